"""A patch as paragraphs, each of which knows its place in the agent's files."""

import re
from typing import NamedTuple

from subagent_client.top.canvas import Span
from subagent_client.top.pager import paragraphs
from subagent_protocol.worktrees import Diff

STYLES = {"+": "green", "-": "red", "@": "cyan", " ": "none"}


class Place(NamedTuple):
    """A line that was removed has no number."""

    path: str
    line: int | None
    text: str


def patch_lines(diff: Diff) -> list[tuple[Span, Place | None]]:
    found: list[tuple[Span, Place | None]] = []
    in_header, path, number = False, "", 0
    for line in (diff.patch.removesuffix("\n") or "No changes.").split("\n"):
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        place = None
        if in_header:
            if line.startswith(("--- ", "+++ ")) and line[4:] != "/dev/null":
                path = _path(line[4:])
        elif hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            number = int(hunk[1])
        elif line.startswith("-"):
            place = Place(path, None, line[1:])
        elif line.startswith(("+", " ")):
            place, number = Place(path, number, line[1:]), number + 1
        style = "bold" if in_header else STYLES.get(line[:1], "dim")
        found += [(span, place) for span in paragraphs(line, style)]
    if diff.truncated:
        found += [(span, None) for span in paragraphs("\nThe patch is cut short here.", "yellow")]
    return found


def _path(name: str) -> str:
    """Git ends a name that has a space with a tab, and quotes an unusual one as C does."""
    name = name.removesuffix("\t")
    if name.startswith('"'):
        name = name[1:-1].encode().decode("unicode_escape", "replace")
        name = name.encode("latin-1", "replace").decode(errors="replace")
    return name.partition("/")[2]
