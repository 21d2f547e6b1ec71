"""Commit messages from agents' reports. Pure."""

import re
import textwrap
from collections.abc import Sequence

from msgspec import UNSET

from subagent_protocol.records import Status
from subagentd.policy.secrets import TAGGED_MARKER, Mask
from subagentd.util.unicode import valid_text

SUBJECT_CHARS = 72
BODY_CHARS = 4000
_READ_CHARS = 60_000
_UNPRINTABLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff]"
)
_LINE_MARKUP = re.compile(r"^(?:(?:#{1,6}|[>*+•✅✓-]|1\.)\s+)+")
_EMPHASIS = re.compile(r"(?<![\w*/`])\*\*(?=[^\s/])(.+?)\*\*(?![*/])")
_WRAPPED = re.compile(r"([*_`\"])([^*_`\"]+)\1")
_LABEL = re.compile(
    r"(?i)(?:(?:final )?(?:summary|report|result)(?: of (?:the )?changes)?|changes(?: made)?"
    r"|here(?: is|['\u2019]s) (?:a (?:\w+ )?summary(?: of (?:what I \w+|(?:the |my )?changes))?"
    r"|what I \w+)"
    r"|subject|title|commit message|tl;dr|(?:all )?done|finished|ok|(?:task )?completed?)"
    r"(?:\s*[:.!]+(?:\s+|$)|\s+[\u2013\u2014-]\s+|$)"
)
_NO_PROSE = re.compile(r"```|~~~|\||\{\s*(?:\"|$)|\[\s*(?:[\[{\"\]]|$)")
_SENTENCE_END = re.compile(r"(?<=\w\w[.!?])\s+(?=[A-Z])")
_SUMMARY_KEYS = ("summary", "title", "subject", "message")


def printable(report: str) -> str:
    """Fit to leave the machine: no control characters, and nothing that looks like a secret."""
    text = _UNPRINTABLE.sub("", re.sub(r"\r\n?", "\n", valid_text(report[:_READ_CHARS])))
    return TAGGED_MARKER.sub("[hidden]", Mask().hide(text)).strip()


def from_report(report: str | None) -> str | None:
    """None if it does not begin with prose."""
    lines = printable(report or "").split("\n")
    for number, line in enumerate(lines):
        if _NO_PROSE.match(line.strip()):
            return None
        if re.search(r"\w", first := _plain(line)):
            return _message(first, "\n".join(lines[number + 1 :]))
    return None


def of_run(status: Status, result: str | None, output: object) -> str | None:
    """The last words of a run that did not succeed are no summary."""
    if not status.succeeded:
        return None
    return from_report(result) if output is UNSET else _from_output(output)


def _from_output(output: object) -> str | None:
    """From the value that an output schema asked for."""
    texts = map(output.get, _SUMMARY_KEYS) if isinstance(output, dict) else [output]
    return next((from_report(text) for text in texts if isinstance(text, str)), None)


def from_description(description: str) -> str:
    return " ".join(printable(description).split()) or "Save an agent's work"


def combined(messages: Sequence[str]) -> str:
    """The first run says what the work is. The later ones add to it."""
    first, *later = messages
    also = "\n".join(f"- {subject_of(message)}" for message in later)
    return f"{first}\n\nFollow-ups:\n{also}" if also else first


def subject_of(message: str) -> str:
    return message.strip().partition("\n")[0]


def body_of(message: str) -> str:
    return message.strip().partition("\n")[2].strip("\n")


def _plain(line: str) -> str:
    text = _EMPHASIS.sub(r"\1", _LINE_MARKUP.sub("", " ".join(line[:BODY_CHARS].split())))
    while label := _LABEL.match(text):
        text = text[label.end() :]
    return wrapped[2] if (wrapped := _WRAPPED.fullmatch(text)) else text


def _message(first: str, rest: str) -> str:
    subject, lead = first, ""
    if len(first) > SUBJECT_CHARS:
        subject, lead = [*_SENTENCE_END.split(first, maxsplit=1), ""][:2]
    subject = subject.rstrip(".:")
    if len(subject) > SUBJECT_CHARS:
        subject, lead = textwrap.wrap(subject, SUBJECT_CHARS - 1)[0] + "…", first
    lead = textwrap.fill(lead, SUBJECT_CHARS, break_long_words=False, break_on_hyphens=False)
    # Git takes a line that starts with # for a comment, and `git am` ends a message at ---.
    rest = re.sub(r"(?m)^#{1,6} +|^---+$|[ \t]+$", "", rest[: BODY_CHARS + 1])
    body = re.sub(r"\n{3,}", "\n\n", f"{lead}\n\n{rest}").strip("\n")
    if len(body) > BODY_CHARS:
        body = body[:BODY_CHARS].rsplit(maxsplit=1)[0] + " …"
    return f"{subject}\n\n{body}".strip()
