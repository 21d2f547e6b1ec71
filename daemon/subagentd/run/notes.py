"""Keeping a record's notes few, short, free of secrets and harmless in a terminal.

Each kind has room of its own, so that a flood of denials cannot crowd out what a save dropped.
"""

from collections.abc import Callable, Iterable

from subagent_protocol.notes import (
    DENIED,
    EARLIER,
    FROM_SUBAGENT,
    NOTICE,
    UNANSWERED,
    tallied,
    tally,
)
from subagent_protocol.records import AgentRecord
from subagentd.policy.secrets import CONTEXT_CHARS, Mask

Notes = tuple[str, ...]

ROOM = {DENIED: 10, UNANSWERED: 5, NOTICE: 10, FROM_SUBAGENT: 10, "": 30}
ROOM_FOR_THE_END = 10
"""More for notes of no kind, since those of the save and the merge come last."""
QUOTING_CHARS = 500
MAX_CHARS = 2000


class NoteTaker:
    """For one run."""

    def __init__(self) -> None:
        self.mask: Callable[[], Mask] = Mask
        self._counted: set[int] = set()

    def add(self, notes: Notes, text: str, once: str, *, is_late: bool) -> tuple[Notes, bool]:
        """The notes, and whether this one is new among them. Only a denial is counted twice."""
        mask = self.mask()
        once = once and cleaned(once, mask)
        if hash(once or text) in self._counted or (once and any(n.startswith(once) for n in notes)):
            return notes, False
        note = cleaned(text, mask)
        after = with_note(notes, note, is_late=is_late)
        if note not in after and not (note.startswith(DENIED) or tallied(note)):
            self._counted.add(hash(once or text))
        return after, note in after and note not in notes


def cleaned(text: str, mask: Mask) -> str:
    """A note of a kind quotes a model, so it is one line and cannot pass for several."""
    kind = _kind(text)
    most = QUOTING_CHARS if kind else MAX_CHARS
    shown = mask.hide(text[: most + CONTEXT_CHARS], end=most)
    kept = "" if kind else "\n\t"
    shown = "".join(c if c.isprintable() or c in kept else ascii(c)[1:-1] for c in shown)
    return shown if max(len(text), len(shown)) <= most else f"{shown[: most - 1]}…"


def with_note(notes: Notes, note: str, *, is_late: bool = False) -> Notes:
    """It is counted instead if its kind has no room, or if it is a denial that is there already."""
    start, kind = _start(note), _kind(note)
    if note in notes and not tallied(note) and kind != DENIED:
        return notes
    own = [each for each in notes if _start(each) == start]
    room = ROOM[kind] + ROOM_FOR_THE_END * (is_late and not kind)
    if not (tallied(note) or note in own or sum(not tallied(each) for each in own) >= room):
        return (*(each for each in notes if each != EARLIER + note), note)
    count = (tallied(note) or 1) + sum(map(tallied, own))
    return (*(each for each in notes if not (each in own and tallied(each))), tally(start, count))


def with_all(notes: Notes, more: Iterable[str], *, is_late: bool = False) -> Notes:
    for note in more:
        notes = with_note(notes, note, is_late=is_late)
    return notes


def as_earlier(notes: Notes) -> Notes:
    """For the next run."""
    return with_all((), (EARLIER + note.removeprefix(EARLIER) for note in notes), is_late=True)


def on_end(child: AgentRecord) -> Notes:
    """Its parent may not mention a failure."""
    return (f"It ended as {child.status}. {child.error}",) if child.error else ()


def on_branch(child: str, branch: str) -> str:
    return f"The work of its subagent {child} is left on the branch {branch}."


def for_parent(notes: Notes, child: str, parents: Notes) -> list[str]:
    """Less what the parent has from the child's earlier runs, or says of itself too."""
    passed = []
    for note in notes:
        kind = _kind(note)
        start = kind or FROM_SUBAGENT
        if note.startswith(EARLIER) or (not kind and note in parents):
            continue
        count = tallied(note)
        passed.append(tally(start, count) if count else f"{start}({child}) {note[len(kind) :]}")
    return passed


def _kind(note: str) -> str:
    return next(kind for kind in ROOM if note.removeprefix(EARLIER).startswith(kind))


def _start(note: str) -> str:
    return EARLIER * note.startswith(EARLIER) + _kind(note)
