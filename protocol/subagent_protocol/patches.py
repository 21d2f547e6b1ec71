"""The text of an `apply_patch` call, which the daemon applies and clients show."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from subagent_protocol.errors import quote

APPLY_PATCH = "apply_patch"
BEGIN, END, END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
MAX_SECTIONS = 200

Action = Literal["Add", "Update", "Delete"]

_ACTIONS: dict[str, Action] = {"Add File": "Add", "Update File": "Update", "Delete File": "Delete"}
_HEADER = re.compile(r"\n\*\*\* ((?:Add|Update|Delete) File|Move to):(.*)")
# The shell's form of the call, which GPT models also know.
_HERE_DOCUMENT = re.compile(r"""(?:apply_patch *)?<< *(['"]?)(\w+)\1\n(.*)\n\2""", re.DOTALL)
_NO_NEWLINE = "\\ No newline at end of file"
_EXPECTED = {
    None: "'*** Add File: ', '*** Update File: ' or '*** Delete File: ', and a path",
    "Add": "'+', as does each line of a new file",
    "Update": "a space (context), '-', '+' or '@@'",
    "Delete": "the next file's header, since a deleted file has no lines",
}


class BadPatch(ValueError):
    """The message says how to write it instead."""


class Hunk(NamedTuple):
    anchors: list[str]
    """The texts of its `@@` lines."""
    lines: list[str]
    """Each starts with a space, `-` or `+`."""
    at_end: bool = False

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]


class Section(NamedTuple):
    """What happens to one file. The lines of a new one are a hunk."""

    action: Action
    path: str
    hunks: list[Hunk]
    move_to: str | None = None

    @property
    def new_text(self) -> str:
        return "".join(f"{line}\n" for hunk in self.hunks for line in hunk.new)


def patch_in(arguments: Mapping[str, Any]) -> str:
    """Empty if there is none. `patch` is a common slip for `input`."""
    text = arguments.get("input") or arguments.get("patch")
    return text if isinstance(text, str) else ""


def paths_in(patch: str) -> list[str]:
    """All that it names, also if it is cut short or has a fault."""
    return list(dict.fromkeys(path.strip() for _, path in _HEADER.findall(patch)))


def only_updates(patch: str) -> bool:
    return all(kind == "Update File" for kind, _ in _HEADER.findall(patch))


def parse(patch: str) -> list[Section]:
    """Raises BadPatch."""
    text = patch.strip().replace("\r\n", "\n")
    wrapped = _HERE_DOCUMENT.fullmatch(text)
    lines = (wrapped[3].strip() if wrapped else text).split("\n")
    if lines[0].rstrip() != BEGIN:
        raise BadPatch(f"the first line must be '{BEGIN}'.")
    if lines[-1] != END:
        raise BadPatch(f"the last line must be '{END}'.")
    if "\0" in patch:
        raise BadPatch("a patch cannot hold a NUL character.")
    sections: list[Section] = []
    blanks = 0
    for number, line in enumerate(lines[1:-1], 2):
        if not line:
            blanks += 1  # they count only between the lines of a hunk
            continue
        try:
            _read_line(sections, line, blanks)
        except BadPatch as fault:
            raise BadPatch(f"line {number} of the patch, {quote(line)}, {fault}.") from None
        blanks = 0
    if not sections:
        raise BadPatch("the patch names no file.")
    for section in sections:
        if section.hunks and not section.hunks[-1].lines:
            section.hunks.pop()
        if section.action == "Update" and not (section.hunks or section.move_to):
            raise BadPatch(f"the update of {quote(section.path)} has no lines.")
    return sections


def _read_line(sections: list[Section], line: str, blanks: int) -> None:
    action = sections[-1].action if sections else None
    hunks = sections[-1].hunks if sections else []
    is_open = bool(hunks) and not hunks[-1].at_end
    if (action == "Update" and line[0] in " -+") or (action == "Add" and line[0] == "+"):
        if not is_open:
            hunks.append(Hunk([], []))
        if blanks and hunks[-1].lines:
            hunks[-1].lines.extend(("+" if action == "Add" else " ") * blanks)
        hunks[-1].lines.append(line)
    elif header := _HEADER.match(f"\n{line}"):
        _read_header(sections, header[1], header[2].strip())
    elif action == "Update" and line.startswith("@@"):
        if not is_open or hunks[-1].lines:
            hunks.append(Hunk([], []))
        if line[2:].strip():
            hunks[-1].anchors.append(line[2:].removeprefix(" "))
    elif hunks and line.rstrip() == END_OF_FILE:
        hunks[-1] = hunks[-1]._replace(at_end=True)
    elif not (hunks and line == _NO_NEWLINE):
        raise BadPatch(f"must start with {_EXPECTED[action]}")


def _read_header(sections: list[Section], kind: str, path: str) -> None:
    if not path:
        raise BadPatch("has no path")
    if kind in _ACTIONS:
        if len(sections) == MAX_SECTIONS:
            raise BadPatch(f"is past the limit of {MAX_SECTIONS} files. Send several patches")
        sections.append(Section(_ACTIONS[kind], path, []))
    elif sections and sections[-1] == Section("Update", sections[-1].path, []):
        sections[-1] = sections[-1]._replace(move_to=path)
    else:
        raise BadPatch("must come right after an '*** Update File: ' line")


def render(sections: Iterable[Section]) -> str:
    return "\n".join([BEGIN, *(line for each in sections for line in _lines_of(each)), END])


def _lines_of(section: Section) -> Iterator[str]:
    yield f"*** {section.action} File: {section.path}"
    if section.move_to:
        yield f"*** Move to: {section.move_to}"
    for hunk in section.hunks:
        if section.action == "Update":
            yield from [f"@@ {anchor}" for anchor in hunk.anchors] or ["@@"]
        yield from hunk.lines
        if hunk.at_end:
            yield END_OF_FILE
