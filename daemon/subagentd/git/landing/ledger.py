"""Which agents' commits have landed, and as which commits.

It is kept by commit and not by agent, since a successor has its predecessor's commits.
"""

import os
import threading
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from subagentd.git import lineage
from subagentd.git.command import Git
from subagentd.git.commit_graph import CommitGraph
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.util.files import write_atomically

_writing = threading.Lock()


class LandedAs(msgspec.Struct, frozen=True):
    """It counts only for a target that has `commit`, which may never have landed."""

    commit: str
    without: tuple[str, ...] = ()
    """Another agent's work, which lay under this and was left out."""
    ref: str | None = None
    """The target, once it has really moved."""
    agent: str | None = None
    """Whose merge moved it."""


def landings_of(store: TreeStore, state: TreeState, commit: str) -> list[LandedAs]:
    found = _read(_file(store, state, commit))
    return (
        [*found, LandedAs(state.merged[1])] if state.merged and state.merged[0] == commit else found
    )


def note(store: TreeStore, state: TreeState, commits: Iterable[str], landing: LandedAs) -> None:
    with _writing:
        for commit in commits:
            file = _file(store, state, commit)
            if landing not in (known := _read(file)):
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, msgspec.msgpack.encode([*known, landing]))


def forget(git: Git, store: TreeStore, state: TreeState, tips: Collection[str]) -> None:
    """The commits of a removed agent's branches, unless another agent may still bring them."""
    known = lineage.of(state)
    gone = set(git("rev-list", *tips, "--not", "--all").split())
    if kept := CommitGraph(git, tips, known.foreign).parents.keys() - gone:
        others = (each for each in store.states() if each.plan.agent_id != state.plan.agent_id)
        kin = [each.start for each in others if known.predecessors or _may_have_others_work(each)]
        unmerged = git("rev-list", *tips, "--not", *lineage.PERSONS_BRANCHES).split()
        gone |= CommitGraph(git, kept, [*known.foreign, *kin]).parents.keys() - unmerged
    with _writing:
        for commit in gone:
            _file(store, state, commit).unlink(missing_ok=True)


def _may_have_others_work(state: TreeState) -> bool:
    return not state.plan.lineage or bool(lineage.of(state).predecessors)


def _file(store: TreeStore, state: TreeState, commit: str) -> Path:
    return store.landings / store.key_for(state.plan.git_dir, commit)


def _read(file: Path) -> list[LandedAs]:
    if not os.path.exists(file):
        return []
    return msgspec.msgpack.decode(file.read_bytes(), type=list[LandedAs])
