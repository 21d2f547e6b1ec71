"""What an agent's branch holds, and whether a person has merged it without the queue."""

import contextlib
import hashlib
import os
from typing import NamedTuple

from subagentd.git import branches, lineage, review, submodules
from subagentd.git.command import GitError
from subagentd.git.tree_plan import TreePlan
from subagentd.git.trees import Tree
from subagentd.util.unicode import valid_text


class Standing(NamedTuple):
    content: str | None
    """The id of the git tree on the branch. None if the branch is gone."""
    files: list[str]
    """Those whose changes have yet to land."""
    is_merged: bool


def refs_stamp(plan: TreePlan, branch: str) -> str:
    """Blocks, but runs no git. It changes with the agent's branch and with the person's."""
    heads = ("refs/heads", f"refs/heads/{branch}", f"refs/heads/{plan.branch}")
    seen = []
    for name in (*heads, "HEAD", "logs/HEAD", "packed-refs", "reftable"):
        with contextlib.suppress(OSError):
            found = os.stat(os.path.join(plan.git_dir, name))
            seen.append((name, found.st_ino, found.st_mtime_ns))
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]


def examine(tree: Tree, *, is_new: bool) -> Standing:
    """Work that `is_new` has only just got its branch, so none of it can have landed."""
    git, state, base = tree.git, tree.state, tree.plan.base
    content = git.attempt("rev-parse", "-q", "--verify", f"refs/heads/{state.branch}^{{tree}}")[1]
    if not (content := content.strip()):
        last = git.commit_at(state.start)
        return Standing(None, [], bool(last and last != base and _is_with_person(tree, last)))
    tip = branches.tip_of(git, state.branch) or base
    files = _changed(tree, lineage.own_base(git, state, tip), tip)
    if is_new:
        return Standing(content, _listed(files), False)
    if tip != base and _is_with_person(tree, tip):
        return Standing(content, [], True)
    if state.merged and git.commit_at(state.merged[0]):
        if not (newer := _changed(tree, state.merged[0], tip)) and _has_landed(tree, tip):
            return Standing(content, [], True)
        files = newer or files
    with contextlib.suppress(GitError):  # the checkout is gone, or shares no history with it
        head = tree.checkout()("rev-parse", "HEAD")
        fork = git("merge-base", head, tip)
        if fork != base:
            files &= _changed(tree, fork, tip)
        # A squash or a pick by hand has changed each of these files.
        if files and files <= _changed(tree, fork, head) and _has_landed(tree, tip):
            return Standing(content, [], True)
    return Standing(content, _listed(files), False)


def _is_with_person(tree: Tree, commit: str) -> bool:
    return not tree.git("rev-list", "-1", commit, "--not", *lineage.PERSONS_BRANCHES)


def _has_landed(tree: Tree, tip: str) -> bool:
    """Under other commits. To be held by a successor's branch is not to have landed."""
    if review.unmerged_branches(tree.git, tree.store, tree.state):
        return False
    form = "--format=%(refname:lstrip=2)"
    holders = tree.git("for-each-ref", form, f"--contains={tip}", "refs/heads").split()
    return bool(tree.state.merged) or set(holders) <= set(tree.state.branches)


def _changed(tree: Tree, old: str, new: str) -> set[str]:
    """The files inside a submodule stand for it."""
    files: set[str] = set()
    options = ("-r", "-z", "--name-only", "--no-renames", submodules.SHOW_LINKS)
    for git, before, after, folder in submodules.comparisons(tree.git, tree.state, old, new):
        if inside := git.items("diff-tree", *options, before, after):
            files.discard(folder.removesuffix("/"))
            files.update(folder + path for path in inside)
    return files


def _listed(files: set[str]) -> list[str]:
    return sorted(map(valid_text, files))
