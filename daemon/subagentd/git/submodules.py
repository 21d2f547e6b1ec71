"""A tree's submodules. Each is a small tree of its own, in the user's repository of that module."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from subagentd.git.command import GITLINK, Git, borrowing_objects, joined, scratch_index
from subagentd.git.filters import drivers
from subagentd.git.raw_diff import tree_changes
from subagentd.git.tree_state import TreeLayout, TreeState, TreeStore

# Or `ignore = all` in .gitmodules would hide a moved link.
SHOW_LINKS = "--ignore-submodules=none"


class Submodule(NamedTuple):
    path: str
    """From the repository directly above it."""
    git: Git
    """In the user's repository, never in the agent's."""
    state: TreeState


class LinkChange(NamedTuple):
    path: str
    old: str
    new: str


def of(git: Git, state: TreeState) -> dict[str, Submodule]:
    """Those that the agent was ever given. If `git` throws its new objects away, so do they."""
    found = {}
    for key, inner in state.submodules.items():
        if os.path.isdir(inner.plan.git_dir):
            its = drivers.for_repository(inner.plan)
            if git.objects:
                its = borrowing_objects(its, f"{git.objects}/module-{_name_for(key)}")
            found[os.fsdecode(key)] = Submodule(os.fsdecode(key), its, inner)
    return found


def layout_of(outer: TreeLayout, path: str) -> TreeLayout:
    layout = TreeLayout(outer.folder / f"module-{_name_for(os.fsencode(path))}")
    layout.tree, layout.scratch = outer.tree / path, outer.scratch
    return layout


class SubmoduleStore(TreeStore):
    """A submodule's state is stored as a part of the state of what holds it."""

    def __init__(self, outer: TreeStore, outer_state: TreeState, path: str) -> None:
        vars(self).update(vars(outer))
        self._outer, self._outer_state, self._path = outer, outer_state, path

    def layout(self, agent_id: str) -> TreeLayout:
        return layout_of(self._outer.layout(agent_id), self._path)

    def write(self, state: TreeState) -> None:
        self._outer.write(self._outer_state)


def links(git: Git, commit: str) -> dict[str, str]:
    """The commit of each submodule, by its path."""
    folders = git.items("ls-tree", "-r", "-d", "-z", "--full-tree", commit)
    entries = (entry.partition("\t") for entry in folders if entry.startswith(GITLINK))
    return {path: fields.split()[2] for fields, _, path in entries}


def moved_links(git: Git, old: str, new: str) -> list[LinkChange]:
    """The paths that are submodules on both sides, at different commits."""
    found = git.items("diff-tree", "-r", "-z", SHOW_LINKS, old, new)
    changes = zip(found[::2], found[1::2], strict=True)
    both = f":{GITLINK} {GITLINK}"
    return [LinkChange(path, *line.split()[2:4]) for line, path in changes if line.startswith(both)]


def linked_in(git: Git, revisions: Iterable[str], *options: str) -> dict[str, set[str]]:
    """By path, each commit to which a submodule is set in these commits of its superproject."""
    commits = git("rev-list", *options, "--stdin", stdin=joined(revisions, "\n"))
    form = ("--stdin", "-m", "--root", "--no-commit-id", SHOW_LINKS)
    linked: dict[str, set[str]] = {}
    for path, change in tree_changes(git, *form, stdin=joined(commits.split(), "\n")):
        if change.new_mode == GITLINK:
            linked.setdefault(path, set()).add(change.new)
    return linked


def set_links(staging: Git, commits: dict[str, str]) -> None:
    if commits:
        entries = (f"{GITLINK} {commit}\t{path}" for path, commit in commits.items())
        staging.set_entries(entries)


def with_links(git: Git, tree: str, commits: dict[str, str]) -> str:
    if not commits:
        return tree
    with scratch_index(git, git.folder, None) as staging:
        staging("read-tree", tree)
        set_links(staging, commits)
        return staging("write-tree", "--missing-ok")


def inner_changes(
    git: Git, state: TreeState, old: str, new: str
) -> Iterator[tuple[Git, LinkChange]]:
    """The moved submodules at any depth whose commits are here, with their whole paths."""
    modules = of(git, state)
    for change in moved_links(git, old, new) if modules else ():
        module = modules.get(change.path)
        if module and module.git.commit_at(change.old) and module.git.commit_at(change.new):
            yield module.git, change
            for its, deeper in inner_changes(module.git, module.state, change.old, change.new):
                yield its, deeper._replace(path=f"{change.path}/{deeper.path}")


def comparisons(
    git: Git, state: TreeState | None, old: str, new: str
) -> Iterator[tuple[Git, str, str, str]]:
    """Each repository that differs, its two sides, and what comes before its paths."""
    yield git, old, new, ""
    for its, change in inner_changes(git, state, old, new) if state else ():
        yield its, change.old, change.new, f"{change.path}/"


def is_plain_folder(folder: Path) -> bool:
    return folder.is_dir() and os.path.realpath(folder) == str(folder)


def _name_for(path: bytes) -> str:
    return hashlib.sha256(path).hexdigest()[:12]
