"""Merging commits that both moved a submodule, and moving the user's submodules along."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from subagentd.git import submodules
from subagentd.git.command import Git, GitError, listed
from subagentd.git.filters import usage
from subagentd.git.refusal import refusal
from subagentd.git.submodule_checkout import checkout_at, registered
from subagentd.git.submodules import Submodule
from subagentd.git.tree_state import TreeState
from subagentd.util.unicode import valid_text


def merged(git: Git, state: TreeState, ours: str, theirs: str) -> tuple[str, list[str] | None]:
    """As `Git.merged`, which takes any two commits of a submodule that diverge for a conflict."""
    tree, conflicts = git.merged(ours, theirs)
    if not conflicts or not (modules := submodules.of(git, state)):
        return tree, conflicts
    resolved, left = {}, set(conflicts)
    for path, our, their in submodules.moved_links(git, ours, theirs):
        if path in conflicts and path in modules:
            commit, inside = combined(modules[path], our, their)
            if commit:
                resolved[path] = commit
            if commit or inside:
                left = left - {path} | {f"{path}/{name}" for name in inside}
    return submodules.with_links(git, tree, resolved), sorted(left) or None


def combined(module: Submodule, ours: str, theirs: str) -> tuple[str | None, list[str]]:
    """A commit with both, which is the same every time, or else the files in conflict."""
    git = module.git
    if not (git.commit_at(ours) and git.commit_at(theirs)):
        return None, []
    # A side that went back, or to another line of history, does not want what it left behind.
    if not all(git.is_ancestor(module.state.plan.head, side) for side in (ours, theirs)):
        return None, []
    for old, new in ((ours, theirs), (theirs, ours)):
        if git.is_ancestor(old, new):
            return new, []
    tree, conflicts = merged(git, module.state, ours, theirs)
    if conflicts is not None:
        return None, conflicts
    return git.repeatable_commit(tree, [ours, theirs], f"Merge commit '{theirs[:12]}'"), []


class _Move(NamedTuple):
    path: str
    checkout: Git
    old: str
    new: str


def _moves(git: Git, state: TreeState, old: str, new: str, above: str = "") -> Iterator[_Move]:
    """Of the submodules that the user has checked out, outer ones first."""
    changes = submodules.moved_links(git, old, new) if state.plan.has_submodules else []
    names = registered(git, old) if changes else {}
    for path, before, after in changes:
        if path in names and (checkout := checkout_at(f"{git.folder}/{path}", state.plan)):
            yield _Move(above + path, checkout, before, after)
            if checkout.commit_at(before) and checkout.commit_at(after):
                yield from _moves(checkout, state, before, after, f"{above}{path}/")


@contextlib.contextmanager
def moving_along(git: Git, state: TreeState, old: str, new: str) -> Iterator[None]:
    """Around moving a checkout from `old` to `new`. If either fails, the submodules go back."""
    moves = [m for m in _moves(git, state, old, new) if m.checkout.commit_at("HEAD") != m.new]
    for move in moves:
        _refuse_if_in_use(move)
    with contextlib.ExitStack() as undo:
        for path, checkout, before, after in moves:
            branch = checkout("branch", "--show-current")
            try:
                _switch(checkout, "--detach", after)
            except GitError as error:
                raise refusal(
                    f"The submodule {path} cannot be moved ({error})", "", [path]
                ) from None
            undo.callback(_switch, checkout, *([branch] if branch else ["--detach", before]))
        yield
        undo.pop_all()


def move_back(git: Git, state: TreeState, old: str, new: str) -> None:
    """After a crash between moving the submodules and moving the checkout itself."""
    if state.plan.has_submodules and git.commit_at("HEAD") == old:
        for move in _moves(git, state, old, new):
            if move.checkout.commit_at("HEAD") == move.new:
                _switch(move.checkout, "--detach", move.old)


def _switch(checkout: Git, *target: str) -> None:
    checkout("switch", "-q", "--no-overwrite-ignore", "--no-guess", *target)


def _refuse_if_in_use(move: _Move) -> None:
    path, checkout, old, new = move
    if checkout.commit_at("HEAD") != old:
        problem = f"The submodule {path} is not at the commit that your HEAD records"
        raise refusal(problem, "Commit that, or run `git submodule update`.", [path])
    if not checkout.commit_at(new):
        raise refusal(f"The submodule {path} lacks the commit {new[:12]}", "", [path])
    changing = checkout.items("diff-tree", "-r", "-z", "--name-only", old, new)
    usage.try_checkout(checkout, new, changing)
    form = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules")
    if edited := {entry[3:] for entry in checkout.items("status", *form)}.intersection(changing):
        files = sorted(f"{path}/{name}" for name in edited)
        advice = "Commit, stash or move them, and merge again."
        raise refusal(f"You have uncommitted changes in {listed(files)}", advice, files)


def notes(git: Git, state: TreeState, old: str, new: str) -> list[str]:
    """What is left for the person to do after a merge."""
    if not state.submodules:
        return []
    found = [
        f"The submodule {change.path} is now at {change.new[:12]}, which none of its remotes has. "
        "Push that commit before you push this merge."
        for its, change in submodules.inner_changes(git, state, old, new)
        if its("rev-list", "-1", change.new, "--not", "--remotes")
    ]
    found += (
        f"{path} is no longer a submodule. Its folder stays until you delete it."
        for path in submodules.links(git, old).keys() - submodules.links(git, new).keys()
        if os.path.lexists(f"{git.folder}/{path}/.git")
    )
    return list(map(valid_text, found))
