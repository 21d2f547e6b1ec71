"""Markdown with frontmatter: YAML where it is valid, and otherwise read a field at a time."""

import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from subagent_protocol.errors import quote
from subagent_protocol.spelling import fold
from subagentd.config.formats.json_file import BadFile, decode
from subagentd.config.formats.yaml_values import InvalidYaml, YamlField, YamlRefused, load_fields

MAX_HEADER_CHARS = 100_000
MAX_HEADER_LINES = 2_000

_OPENING = re.compile(r"(?:[^\S\n]*+\n)*+([ \t]*+)-{3,}+[^\S\n]*+(?:(?:yaml|#.*)?\n|\Z)")
_KEY = re.compile(r"""(\s*+)["']?(\w[\w -]{0,40}?)["']?\s*+[:=\uff1a]\s*+(.*)""")
_FREE_TEXT_FIELDS = ("description", "whentouse")
_NOT_KEYS = ("user", "assistant", "commentary", "example", "examples", "http", "https")
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


class Document(Struct, frozen=True):
    fields: dict[str, Any]
    """By folded key. A value is text, None, a list or a dict: never a boolean or a number."""
    body: str
    pairs: tuple[YamlField, ...] = ()
    """The fields as they were written, with their lines. `fields` has the first of a repeat."""
    header: str | None = None
    header_line: int = 0
    body_line: int = 1


def parse(data: bytes, path: str, is_field: Callable[[str], bool] = lambda _: False) -> Document:
    """`is_field` names the folded keys that are never taken for a line of a description."""
    text = text_of(data, path)
    if not (opening := _OPENING.match(text)):
        return Document({}, text.strip(), body_line=_line_of_first_word(text, 0))
    start = opening.end()
    first_line = text.count("\n", 0, start) + 1
    closing = _closing(text, start, len(opening[1]))
    if not closing:
        message = "has frontmatter that is never closed; end it with a `---` line"
        raise BadFile(path, message, text.count("\n", 0, opening.end(1)) + 1)
    header = text[start : closing.start() + 1]
    if len(header) > MAX_HEADER_CHARS or header.count("\n") > MAX_HEADER_LINES:
        limits = f"{MAX_HEADER_CHARS:,} characters or {MAX_HEADER_LINES:,} lines"
        raise BadFile(path, f"has frontmatter of over {limits}", first_line)
    try:
        try:
            pairs = load_fields(header, first_line)
        except InvalidYaml:
            entries = _entries(textwrap.dedent(header), first_line, is_field)
            pairs = [_recover(*entry) for entry in entries]
    except YamlRefused as error:
        raise BadFile(path, error.message, error.line) from None
    fields = {fold(pair.key): pair.value for pair in reversed(pairs)}
    body, body_line = text[closing.end() :].strip(), _line_of_first_word(text, closing.end())
    return Document(fields, body, tuple(pairs), header, first_line, body_line)


def text_of(data: bytes, path: str) -> str:
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFile(path, "is not valid UTF-8; save it as UTF-8", line) from None
    if "\0" in text:
        raise BadFile(path, "holds NUL bytes; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")


def _line_of_first_word(text: str, start: int) -> int:
    return text.count("\n", 0, len(text) - len(text[start:].lstrip())) + 1


def _closing(text: str, start: int, indent: int) -> re.Match[str] | None:
    # An indented fence may be text in a block, and `...` a line of an example.
    for fence in (rf"[ \t]{{0,{min(indent, 80)}}}-{{3,}}+", r"\.\.\."):
        if found := re.compile(rf"\n{fence}[^\S\n]*+(?=\n|\Z)").search(text, start - 1):
            return found
    return None


def _entries(
    header: str, first_line: int, is_field: Callable[[str], bool]
) -> Iterator[tuple[str, list[str], int]]:
    """Each key, the lines of its value, and its line number."""
    key, start, in_example = "", 0, False
    lines: list[str] = []
    for number, line in enumerate(header.split("\n"), first_line):
        found = _KEY.match(line)
        prose = fold(key) in _FREE_TEXT_FIELDS
        if not found:
            begins = False
        elif not key:
            begins = True
        elif found[1]:
            # Nothing nests under a value that is already there, so this indent is a slip.
            begins = lines[0][:1] not in "|>{#" and is_field(fold(found[2]))
        else:
            word = found[2]
            looks_like_key = word[0].islower() and " " not in word and word not in _NOT_KEYS
            begins = not prose or is_field(fold(word)) or (looks_like_key and not in_example)
        if found and begins:
            if key:
                yield key, lines, start
            key, lines, start, in_example = found[2], [found[3].rstrip()], number, False
        elif key and (prose or line[:1] in " \t-#]}"):
            lines.append(line.rstrip())
        elif line.strip()[:1] not in "#":
            raise YamlRefused(f"has a line that is not `key: value`: {quote(line, 30)}", number)
        if "example>" in line:
            in_example = line.rfind("<example>") > line.rfind("</example>")
    if key:
        yield key, lines, start


def _recover(key: str, lines: list[str], number: int) -> YamlField:
    """One field as YAML, or failing that as the text that was typed."""
    while len(lines) > 1 and lines[-1].rstrip()[:1] in "#":
        lines.pop()
    text = "\n".join(lines)
    try:
        [pair] = load_fields(f"key: {text.expandtabs(2)}\n", number)
        return YamlField(key, pair.value, number)
    except (InvalidYaml, ValueError):
        text = text.strip()
    if (closer := _CLOSERS.get(text[:1])) and closer not in text[1:]:
        raise YamlRefused(f"`{key}` opens with {text[0]} and lacks the closing {closer}", number)
    if text[:1] in "\"'" and text[-1:] == text[:1] and fold(key) in _FREE_TEXT_FIELDS:
        text = text[1:-1]
    elif lines[0].strip() in ("|", ">", "|-", ">-"):
        text = textwrap.dedent("\n".join(lines[1:])).strip()
    return YamlField(key, text, number)
