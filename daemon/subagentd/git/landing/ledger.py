"""Which agents' commits landed as other commits, by a squash or by being made again.

It is kept by commit and not by agent, since a successor has its predecessor's commits.
"""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.util.files import write_atomically

_writing = threading.Lock()


class Landing(msgspec.Struct, frozen=True):
    """It counts only for a target that has `commit`, which may never have landed."""

    commit: str
    without: tuple[str, ...] = ()
    """Another agent's work, which lay under this and was left out."""


def landings_of(store: TreeStore, state: TreeState, commit: str) -> list[Landing]:
    found = _read(_file(store, state, commit))
    return (
        [*found, Landing(state.merged[1])] if state.merged and state.merged[0] == commit else found
    )


def note(store: TreeStore, state: TreeState, commits: Iterable[str], landing: Landing) -> None:
    with _writing:
        for commit in commits:
            file = _file(store, state, commit)
            if landing not in (known := _read(file)):
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, msgspec.msgpack.encode([*known, landing]))


def forget(store: TreeStore, state: TreeState, commits: Iterable[str]) -> None:
    """For commits that no ref or tree leads to any more."""
    with _writing:
        for commit in commits:
            _file(store, state, commit).unlink(missing_ok=True)


def _file(store: TreeStore, state: TreeState, commit: str) -> Path:
    return store.landings / store.key_for(state.plan.git_dir, commit)


def _read(file: Path) -> list[Landing]:
    if not os.path.exists(file):
        return []
    return msgspec.msgpack.decode(file.read_bytes(), type=list[Landing])
