"""Merging commits that both moved a submodule."""

import os

from subagentd.git import submodules
from subagentd.git.command import Git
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
