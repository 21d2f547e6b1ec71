"""The note of a move, from just before git touches a checkout until that is in order again."""

import hashlib
import os
import threading
from pathlib import Path

import msgspec

from subagentd.git.landing.target import Target
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeStore
from subagentd.util.files import write_atomically

_locks: dict[Path, threading.Lock] = {}


class Move(msgspec.Struct):
    plan: TreePlan
    """Of an agent that lands. It says how to run git."""
    target: Target
    checkout: str | None
    old: str
    new: str
    submodules: list[tuple[bytes, str, str]] = []
    """Each one's path, and its commits before and after."""


class MergeJournal:
    """A repository has one, since the person can switch a checkout from one target to another."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.lock = _locks.setdefault(file, threading.Lock())
        """To whoever holds it, a move in the journal is one that was cut off."""

    def begin(self, move: Move) -> None:
        write_atomically(self._file, msgspec.msgpack.encode(move))

    def end(self) -> None:
        self._file.unlink(missing_ok=True)

    def unfinished(self) -> Move | None:
        if not self._file.exists():
            return None
        return msgspec.msgpack.decode(self._file.read_bytes(), type=Move)

    @property
    def began(self) -> int:
        """In nanoseconds, by the clock that stamps files."""
        return self._file.stat().st_mtime_ns


def journal_of(store: TreeStore, target: Target) -> MergeJournal:
    return MergeJournal(store.merges / hashlib.sha256(os.fsencode(target.git_dir)).hexdigest()[:32])


def open_journals(store: TreeStore) -> list[MergeJournal]:
    return [MergeJournal(file) for file in store.merges.glob("[!.]*")]
