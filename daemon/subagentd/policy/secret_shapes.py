"""Secrets that are known by their look. Every search here is linear in the text."""

import re
from collections.abc import Callable, Iterator

Span = tuple[int, int]
Finder = Callable[[str], Iterator[Span]]

_PREFIXED = {
    "sk-": r"[\w-]{20,}+",
    "sk_live_": r"\w{16,}+",
    "sk_test_": r"\w{16,}+",
    "rk_live_": r"\w{16,}+",
    "whsec_": r"[\w+/]{24,}+",
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"\w{30,}+"),
    "github_pat_": r"\w{30,}+",
    "glpat-": r"[\w-]{20,}+",
    "xox": r"[a-z]-[\w-]{20,}+",
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z2-7]{16}(?![\w+/])"),
    "AIza": r"[\w-]{35}(?![\w+/])",
    **dict.fromkeys(("gsk_", "xai-", "hf_", "npm_"), r"[A-Za-z0-9]{30,}+"),
    "pypi-Ag": r"[\w-]{50,}+",
    "SG.": r"[\w-]{22}\.[\w-]{43}",
    "eyJ": r"[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}+",
}
_AFTER_LABEL = {
    # As in the old line of a diff, whose value no file has any more.
    **dict.fromkeys(
        ("PASSWORD=", "SECRET=", "TOKEN=", "API_KEY=", "SECRET_KEY="), r"[\"']?([\w+/=-]{12,}+)"
    ),
    **dict.fromkeys(
        ("Bearer ", "bearer ", "Basic ", "basic ", "_authToken="), r"([\w.~+/=-]{16,}+)"
    ),
    **dict.fromkeys(("secret_access_key", "SECRET_ACCESS_KEY"), r"[\"' =:]{1,6}+([\w+/]{40})"),
}
_PARAMETERS = ("token=", "key=", "secret=", "password=", "sig=", "Signature=")
_IN_QUERY = re.compile(r"[?&][\w-]*\Z")
_LOGIN = re.compile(r"://([^\s/:\"'`<>\[\]\\]{0,256})(?::([^\s/\"'`<>\[\]\\]{1,1024}))?@")
_PLACEHOLDER = re.compile(
    r"[$%][A-Za-z_(].*|.*[{}].*|[*x.]+|(?:my|your)?[_-]?(?:pass(?:word|wd)?|pwd?|secret|token)"
    r"|postgres|mysql|redis|root|admin|guest|test|example|changeme",
    re.I,
)
_WORD = re.compile(r"[A-Za-z0-9]{12,}+")
_LETTER_AND_DIGIT = re.compile(r"[A-Za-z][0-9]|[0-9][A-Za-z]")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")

# In JSON, a key's lines are joined by a backslash and an n.
_KEY_LINE = re.compile(r"(?:(?<=\\n)|(?<![A-Za-z0-9+/\\]))[A-Za-z0-9+/]{60,}+=*+")
_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_KEY_ENDS = re.compile(r"-?-----END [A-Z ]{0,20}PRIVATE KEY")  # a diff may put a dash first
_SHORT_LINE = re.compile(r"(?:(?<=\\n)|(?<![\w+/\\]))[A-Za-z0-9+/]++=*+(?=[\r\n]|\\[rn]| -----END)")
# Room between a key's lines for what grep, diff or source code puts there.
_GAP = 300


def random_words(text: str) -> list[str]:
    """Its long runs of letters and digits that no one would choose as a name."""
    return [
        word
        for word in _WORD.findall(text)
        if _LETTER_AND_DIGIT.search(word) or len(_CASE_CHANGE.findall(word)) * 5 > len(word)
    ]


def is_placeholder(password: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(password))


def url_logins(text: str) -> Iterator[Span]:
    for found in _LOGIN.finditer(text):
        user, password = found.groups()
        if len(user) >= 20 and random_words(user):
            yield found.span(1)
        if password and password != user and not is_placeholder(password):
            yield found.span(2)


def _in_query(parameter: str) -> Finder:
    values = _labelled(parameter, r"([\w.~%+/-]{16,}+)")
    return lambda text: (
        (start, end)
        for start, end in values(text)
        if _IN_QUERY.search(text, max(0, start - 40), start - 1)
    )


def _prefixed(prefix: str, rest: str) -> Finder:
    """The prefix comes before the look behind it, as `re` skips quickly only to a literal."""
    start = re.escape(prefix)
    pattern = rf"{start}(?:(?<![\w-]{start})|(?<=\\n{start})|(?<=^-{start})){rest}"

    def find(text: str) -> Iterator[Span]:
        for found in re.finditer(pattern, text, re.ASCII | re.MULTILINE):
            body = found[0][len(prefix) :]
            is_name = body.islower() or not any(map(str.isalpha, body))
            if random_words(body) or not is_name:
                yield found.span()

    return find


def _labelled(label: str, rest: str) -> Finder:
    def find(text: str) -> Iterator[Span]:
        matches = re.finditer(re.escape(label) + rest, text, re.ASCII)
        return (found.span(1) for found in matches if random_words(found[1]))

    return find


def private_keys(text: str) -> Iterator[Span]:
    """Line by line, so that line numbers stay. Either end will do, since output may be cut."""
    for lines in _blocks(text):
        start, end = lines[0][0], lines[-1][1]
        before = text[max(0, start - _GAP) : start]
        begins = _KEY_BEGINS.search(before, max(0, before.rfind("-----BEGIN")))
        ends = _KEY_ENDS.match(text, max(end, text.find("-----", end, end + 2 * _GAP)))
        if ends or (begins and "-----END" not in before[begins.end() :]):
            yield from lines
        if ends:
            last_lines = _SHORT_LINE.finditer(text, end, ends.end())
            yield from (found.span() for found in last_lines if found.end() <= ends.start())


def _blocks(text: str) -> Iterator[list[Span]]:
    lines: list[Span] = []
    for found in _KEY_LINE.finditer(text):
        if found[0].islower():  # a hash
            continue
        if lines and (len(gap := text[lines[-1][1] : found.start()]) > _GAP or "-----" in gap):
            yield lines
            lines = []
        lines.append(found.span())
    if lines:
        yield lines


def unfinished_key(text: str) -> int | None:
    """Where a private key begins whose end has not come yet."""
    found = _KEY_BEGINS.match(text, max(0, text.rfind("-----BEGIN ")))
    return found.start() if found and not _KEY_ENDS.search(text, found.end()) else None


FINDERS: dict[str, Finder] = {
    **{prefix: _prefixed(prefix, rest) for prefix, rest in _PREFIXED.items()},
    **{label: _labelled(label, rest) for label, rest in _AFTER_LABEL.items()},
    **{parameter: _in_query(parameter) for parameter in _PARAMETERS},
    "://": url_logins,
    "PRIVATE KEY": private_keys,
}
"""By the text without which a finder finds nothing."""
