"""Showing an agent's work, merging it, and deleting its branches."""

import contextlib
import re
from collections import Counter

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import Diffstat
from subagent_protocol.worktrees import Diff
from subagentd.git import branches, partial_clone, submodule_branches, submodule_merge, submodules
from subagentd.git.command import Git, GitError, joined, listed
from subagentd.git.landing.proposals import cancels_out, our_side
from subagentd.git.tree_state import TreeState
from subagentd.util.unicode import valid_text

MAX_PATCH_BYTES = 2 << 20


def diffstat(git: Git, old: str, new: str, state: TreeState | None = None) -> Diffstat:
    """With the state of a tree, also of what changed inside its submodules."""
    counts: Counter[str] = Counter()
    for its, before, after, _ in submodules.comparisons(git, state, old, new):
        unreadable = partial_clone.unreadable_changes(its, before, after)
        sides = (before, after, *partial_clone.without(unreadable))
        summary = its("diff-tree", "-r", "-M", "--shortstat", submodules.SHOW_LINKS, *sides)
        counts.update({word: int(n) for n, word in re.findall(r"(\d+) (file|ins|del)", summary)})
        counts["file"] += len(unreadable)
    return Diffstat(counts["file"], counts["ins"], counts["del"])


def diff(git: Git, state: TreeState, branch: str | None, tip: str) -> Diff:
    return compare(git, branch, *_preview(state, tip, git.objects), state)


def compare(
    git: Git, branch: str | None, base: str, new: str, state: TreeState | None = None
) -> Diff:
    patch = b""
    for its, before, after, folder in submodules.comparisons(git, state, base, new):
        unreadable = partial_clone.unreadable_changes(its, before, after)
        patch += joined((f"Changed, but not fetched: {folder}{p}" for p in unreadable), "\n")
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv", submodules.SHOW_LINKS)
        prefixes = (f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}")
        sides = (before, after, *partial_clone.without(unreadable))
        if len(patch) <= MAX_PATCH_BYTES:
            patch += its.first_bytes(MAX_PATCH_BYTES + 1, "diff-tree", *options, *prefixes, *sides)
    if truncated := len(patch) > MAX_PATCH_BYTES:
        patch = patch[: patch.rfind(b"\n", 0, MAX_PATCH_BYTES) + 1]
    totals = diffstat(git, base, new, state)
    return Diff(branch, base, totals, patch.decode(errors="replace"), truncated)


def _preview(state: TreeState, tip: str, objects: str | None) -> tuple[str, str]:
    """Before and after a merge. If none can be made, the agent's side of it."""
    plan = state.plan
    if tip != plan.base:
        with contextlib.suppress(GitError):
            git = Git(plan.origin, plan.env).with_objects(objects)
            head = git("rev-parse", "HEAD")
            ours = our_side(git, state, head)
            tree, conflicts = submodule_merge.merged(git, state, ours, tip)
            return (head, tree) if conflicts is None else (git("merge-base", ours, tip), tip)
    return plan.base, tip


def unmerged_branches(git: Git, state: TreeState) -> list[str]:
    tips = ((name, branches.tip_of(git, name)) for name in state.branches)
    own = [name for name, tip in tips if tip and not _is_merged(git, state, tip)]
    return own + submodule_branches.unmerged(git, state)


def delete_branches(git: Git, state: TreeState, force: bool) -> str | None:
    """All of them or none. Returns where the main one stood."""
    tips = {name: tip for name in state.branches if (tip := branches.tip_of(git, name))}
    for name in tips:
        if folder := branches.checked_out_at(git, name):
            message = (
                f"{name} is checked out in {valid_text(folder)}. Switch to another branch first."
            )
            raise RpcError(ErrorKind.wrongState, message)
    if not force and (unmerged := unmerged_branches(git, state)):
        message = (
            f"The work on {listed(unmerged)} is not merged. Merge it, or drop it with --force."
        )
        raise RpcError(ErrorKind.unmerged, message, branches=unmerged)
    orders = [f"delete refs/heads/{name} {tip}\n" for name, tip in tips.items()]
    orders.append(f"delete {branches.pin_ref(state.plan.agent_id)}\n")
    git("update-ref", "--no-deref", "--stdin", stdin="".join(orders).encode())
    submodule_branches.delete(git, state)
    return tips.get(state.branch or "")


def _is_merged(git: Git, state: TreeState, tip: str) -> bool:
    equivalents, last = [tip], state.merged
    if last and all(map(git.commit_at, last)) and git.is_ancestor(tip, last[0]):
        equivalents.append(last[1])
    form = "--format=%(refname:lstrip=2)"
    holders = git("for-each-ref", form, *(f"--contains={c}" for c in equivalents), "refs/heads")
    if set(holders.split()).difference(state.branches):
        return True
    # Squashed or picked by hand: merging it would change nothing.
    try:
        checkout = Git(state.plan.origin, state.plan.env)
        head = checkout("rev-parse", "HEAD")
        ours = our_side(checkout, state, head)
        result = submodule_merge.merged(checkout, state, ours, tip)
        changes_nothing = result == (checkout.tree_of(head), None)
        return changes_nothing and not cancels_out(checkout, ours, tip)
    except GitError:
        return False
