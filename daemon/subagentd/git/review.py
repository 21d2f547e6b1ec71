"""Showing an agent's work, merging it, and deleting its branches."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import Diffstat
from subagent_protocol.worktrees import ChangedFiles, Diff
from subagentd.git import branches, lineage, partial_clone, submodule_branches, submodules
from subagentd.git.command import Git, GitError, joined
from subagentd.git.landing import ledger
from subagentd.git.landing.own_work import OwnWork
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text

MAX_PATCH_BYTES = 2 << 20

Shown = TypeVar("Shown", Diff, ChangedFiles)
View = Callable[[Git, str | None, str, str, TreeState | None], Shown]
"""A way to show a change, given its branch and its two sides."""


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


def own_diffstat(git: Git, state: TreeState, tip: str) -> Diffstat:
    return diffstat(git, lineage.own_base(git, state, tip), tip, state)


def diff(
    git: Git, store: TreeStore, state: TreeState, branch: str | None, tip: str, view: View[Shown]
) -> Shown:
    return view(git, branch, *_preview(store, state, tip, git.objects), state)


def compare(git: Git, branch: str | None, base: str, new: str, state: TreeState | None) -> Diff:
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


def _preview(store: TreeStore, state: TreeState, tip: str, objects: str | None) -> tuple[str, str]:
    """Before and after a merge. If none can be made, the agent's side of it."""
    plan = state.plan
    if tip != plan.base:
        with contextlib.suppress(GitError):
            git = Git(plan.origin, plan.env).with_objects(objects)
            head = git("rev-parse", "HEAD")
            work = OwnWork(git, store, state, tip, head)
            tree, conflicts = work.merged()
            return (head, tree) if conflicts is None else (work.base(), tip)
    return plan.base, tip


def unmerged_branches(git: Git, store: TreeStore, state: TreeState) -> list[str]:
    tips = ((name, branches.tip_of(git, name)) for name in state.branches)
    own = [name for name, tip in tips if tip and not _is_merged(git, store, state, tip)]
    return own + submodule_branches.unmerged(git, state)


def delete_branches(git: Git, store: TreeStore, state: TreeState, force: bool) -> str | None:
    """All of them or none. Returns where the main one stood."""
    tips = {name: tip for name in state.branches if (tip := branches.tip_of(git, name))}
    for name in tips:
        if folder := branches.checked_out_at(git, name):
            message = (
                f"{name} is checked out in {valid_text(folder)}. Switch to another branch first."
            )
            raise RpcError(ErrorKind.wrongState, message)
    if not force and (unmerged := unmerged_branches(git, store, state)):
        message = (
            f"The work on {listed(unmerged)} is not merged. Merge it, or drop it with --force."
        )
        raise RpcError(ErrorKind.unmerged, message, branches=unmerged)
    orders = [f"delete refs/heads/{name} {tip}\n" for name, tip in tips.items()]
    orders.append(f"delete {branches.pin_ref(state.plan.agent_id)}\n")
    git("update-ref", "--no-deref", "--stdin", stdin="".join(orders).encode())
    submodule_branches.delete(git, state)
    if tips and store.landings.exists():
        ledger.forget(git, store, state, tips.values())
    return tips.get(state.branch or "")


def _is_merged(git: Git, store: TreeStore, state: TreeState, tip: str) -> bool:
    landed = (each.commit for each in ledger.landings_of(store, state, tip))
    equivalents = [tip, *filter(git.commit_at, landed)]
    form = "--format=%(refname:lstrip=2)"
    holders = git("for-each-ref", form, *(f"--contains={c}" for c in equivalents), "refs/heads")
    if set(holders.split()).difference(state.branches):
        return True
    # Squashed or picked by hand: merging it would change nothing.
    try:
        checkout = Git(state.plan.origin, state.plan.env)
        work = OwnWork(checkout, store, state, tip, checkout("rev-parse", "HEAD"))
        return work.merged() == (checkout.tree_of(work.onto), None) and not work.cancels_out()
    except GitError:
        return False
