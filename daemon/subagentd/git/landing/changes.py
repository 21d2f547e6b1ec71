"""What a move does to the files of a checkout and of its submodules."""

import os
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from subagentd.git.command import GITLINK, Git
from subagentd.git.raw_diff import Change, tree_changes
from subagentd.git.submodule_checkout import checkout_at, registered
from subagentd.git.submodules import SHOW_LINKS
from subagentd.git.tree_plan import TreePlan

ABSENT = "000000"


class Switch(NamedTuple):
    """One repository's part of a move."""

    git: Git
    old: str
    new: str
    path: str = ""
    """Of a submodule, from the top checkout."""


def between(git: Git, old: str, new: str) -> dict[str, Change]:
    return dict(tree_changes(git, SHOW_LINKS, old, new))


def in_submodules(outer: Switch, plan: TreePlan) -> Iterator[Switch]:
    """Of those that the person has checked out, outer ones first."""
    changes = between(outer.git, outer.old, outer.new)
    moved = {path: c for path, c in changes.items() if c.old_mode == c.new_mode == GITLINK}
    names = registered(outer.git, outer.old) if moved else {}
    for path, change in moved.items():
        if path in names and (git := checkout_at(f"{outer.git.folder}/{path}", plan)):
            inner = Switch(git, change.old, change.new, os.path.join(outer.path, path))
            if git.commit_at("HEAD") != inner.new:
                yield inner
            if git.commit_at(inner.old) and git.commit_at(inner.new):
                yield from in_submodules(inner, plan)


def first_non_folder(checkout: str, path: str) -> str:
    """The first step on the way to it that is no plain folder, or else the path itself."""
    for parent in PurePosixPath(path).parents[-2::-1]:
        if os.path.islink(folder := f"{checkout}/{parent}") or not os.path.isdir(folder):
            return str(parent)
    return path
