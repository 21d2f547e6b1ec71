"""Applying a patch's hunks to bytes, so that all else stays as it was. No I/O."""

import io
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from subagent_protocol.errors import quote
from subagent_protocol.patches import END_OF_FILE, Hunk
from subagentd.policy.secrets import Mask
from subagentd.tools.base import ToolError
from subagentd.tools.line_search import LineSearch, Match
from subagentd.tools.nearest import nearest_match
from subagentd.tools.text_file import KEEP_ENCODING, is_utf8


class _Place(NamedTuple):
    number: int
    hunk: Hunk
    anchors: list[Match]
    match: Match

    @property
    def changed_lines(self) -> int:
        """Up to its last change. The context after that may also open the next hunk."""
        trailing = takewhile(lambda line: line[0] == " ", reversed(self.hunk.lines))
        return len(self.match.block) - len(list(trailing))


def apply_hunks(original: bytes, hunks: list[Hunk], mask: Mask) -> bytes:
    """Raises ToolError, with a text that reads on from the file's name."""
    bom = BOM_UTF8 if original.startswith(BOM_UTF8) else b""
    body = original.removeprefix(bom)
    if not is_utf8(body):
        _require_ascii(hunks)
    # Unlike readlines, a loop lets other threads run.
    lines = [line for line in io.BytesIO(body)]  # noqa: C416
    lacks_newline = bool(lines) and not body.endswith(b"\n")
    if lacks_newline:
        lines[-1] += _ending(lines, len(lines) - 2)
    places = list(_Placer(lines, hunks, mask).places())
    _require_unique(places, len(lines))

    result, done = [], 0
    for place in places:
        _require_indentation(place, lines)
        result += lines[done : place.match.at]
        done = place.match.at + place.changed_lines
        result += _changed(lines, place.match.at, done, place.hunk)
    result += lines[done:]
    if lacks_newline and result:
        result[-1] = result[-1].removesuffix(_ending(result, len(result) - 1))
    return bom + b"".join(result)


def _require_ascii(hunks: list[Hunk]) -> None:
    if not all(line.isascii() for hunk in hunks for line in hunk.lines):
        raise ToolError(
            "it is not UTF-8, so a hunk can only have lines of ASCII text, also as context. "
            f"Otherwise: {KEEP_ENCODING}"
        )


def _require_indentation(place: _Place, lines: list[bytes]) -> None:
    """A loose match may hide wrong indentation, which the new lines would bring into the file."""
    added = {_indent(line[1:].encode()) for line in place.hunk.lines if line[0] == "+"}
    old = (line for line in place.hunk.lines if line[0] != "+")
    for at, line in enumerate(old, place.match.at):
        given, real = _indent(line[1:].encode()), _indent(lines[at])
        if given is None or real is None or line[0] != "-":
            continue
        if given != real and given in added:
            raise ToolError(
                f"hunk {place.number} indents line {at + 1} with {quote(given.decode())}, but the "
                f"file has {quote(real.decode())}. Indent the '-' and '+' lines as the file does."
            )


def _indent(line: bytes) -> bytes | None:
    """None for a blank line."""
    return line[: len(line) - len(line.lstrip())] if line.strip() else None


def _ending(lines: list[bytes], at: int) -> bytes:
    return b"\r\n" if lines and lines[max(at, 0)].endswith(b"\r\n") else b"\n"


def _changed(lines: list[bytes], at: int, end: int, hunk: Hunk) -> Iterator[bytes]:
    """Context stays as the file has it. A new line ends like the one it replaces, or follows."""
    removed: deque[int] = deque()
    for line in hunk.lines:
        if line[0] == "+":
            yield line[1:].encode() + _ending(lines, removed.popleft() if removed else at - 1)
            continue
        if line[0] == "-":
            removed.append(at)
        elif at < end:
            removed.clear()
            yield lines[at]
        at += 1


def _encoded(lines: list[str]) -> list[bytes]:
    return [line.encode() for line in lines]


class _Placer:
    """Gives each hunk the first place that fits, after the one before."""

    def __init__(self, lines: list[bytes], hunks: list[Hunk], mask: Mask) -> None:
        self._lines, self._hunks, self._mask = lines, hunks, mask
        wanted = (line.encode() for hunk in hunks for line in (*hunk.anchors, *hunk.old))
        self._search = LineSearch(lines, wanted)

    def places(self) -> Iterator[_Place]:
        start = after_anchors = 0
        anchors: list[Match] = []
        entered: dict[tuple[int, str], Match] = {}
        for number, hunk in enumerate(self._hunks, 1):
            earlier, entered = entered, {}
            for key in enumerate(hunk.anchors):
                # Hunks in one class or function may each name it. One without context needs a
                # line of its own.
                found = earlier.get(key)
                if not (found and (hunk.old or key[0] + 1 < len(hunk.anchors))):
                    earlier = {}
                    found = self._search.find([key[1].encode()], max(start, after_anchors))
                if found:
                    anchors.append(entered.setdefault(key, found))
                    start, after_anchors = max(start, found.at), max(after_anchors, found.at + 1)
                elif not (hunk.old or hunk.at_end):
                    raise ToolError(
                        f"hunk {number} has no context, and its @@ line "
                        f"{quote(self._mask.hide(key[1]))} is not a line from {start + 1} on."
                    )
            if hunk.old:
                place = self._place(number, hunk, anchors, start)
            else:
                is_inside = anchors and not hunk.at_end
                at = max(start, after_anchors) if is_inside else len(self._lines)
                place = _Place(number, hunk, anchors, Match(at, "", ""))
            if all(line[0] == " " for line in hunk.lines):
                # Context alone says where the next hunk is, as an @@ line does.
                anchors.append(place.match)
                start, after_anchors = place.match.at, place.match.at + len(place.match.block)
            else:
                yield place
                anchors, start = [], place.match.at + place.changed_lines
                after_anchors = start

    def _place(self, number: int, hunk: Hunk, anchors: list[Match], start: int) -> _Place:
        old = _encoded(hunk.old)
        match = self._at_end(old, start) if hunk.at_end else None
        if match := match or self._search.find(old, start):
            return _Place(number, hunk, anchors, match)
        # A file's last newline looks like one more empty line.
        if hunk.lines[-1] == " " and old[:-1] and (match := self._at_end(old[:-1], start)):
            return _Place(number, hunk._replace(lines=hunk.lines[:-1]), anchors, match)
        if match := self._search.find(old, 0):
            raise ToolError(
                f"hunk {number} matches at line {match.at + 1}, but must start at line {start + 1} "
                "or later: below its @@ line and the hunk before. Put hunks in the file's order, "
                "and merge those that overlap."
            )
        text = b"".join(self._lines).replace(b"\r\n", b"\n")
        nearest = nearest_match(text, b"\n".join(old), self._mask)
        raise ToolError(f"the context and '-' lines of hunk {number} were not found. {nearest}")

    def _at_end(self, old: list[bytes], start: int) -> Match | None:
        return self._search.find(old, max(start, len(self._lines) - len(old)))


def _require_unique(places: list[_Place], limit: int) -> None:
    """No hunk may fit a later place too, with its anchors, and still leave the next one its own."""
    for place in reversed(places):
        match, end = place.match, limit + len(place.match.block) - place.changed_lines
        if (other := _next_fit(place, end)) >= 0:
            raise ToolError(
                f"hunk {place.number} fits both at line {match.at + 1} and at line {other + 1}. "
                "Add lines of context, or copy the whole first line of its class or function "
                f"after @@, or end it with '{END_OF_FILE}'."
            )
        limit = place.anchors[-1].at if place.anchors and not match.block else match.at


def _next_fit(place: _Place, end: int) -> int:
    match = place.match
    if not (match.block or (place.anchors and not place.hunk.at_end)):
        return -1
    at = match.at + bool(match.block)
    for anchor in place.anchors:
        if (at := anchor.again(at, end)) < 0:
            return -1
    return match.again(at, end) if match.block else at + len(place.anchors[-1].block)
