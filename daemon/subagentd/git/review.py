"""Showing an agent's work, merging it, and deleting its branches."""

import contextlib
import logging
import os
import re
from collections import Counter
from typing import Literal

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import Diffstat
from subagent_protocol.worktrees import Diff, Merged
from subagentd.git import branches, partial_clone, submodule_branches, submodule_merge, submodules
from subagentd.git.command import Git, GitError, joined, listed
from subagentd.git.filters import drivers, usage
from subagentd.git.merge_journal import MergeJournal, Move
from subagentd.git.tree_state import TreeState
from subagentd.util.unicode import valid_text

MAX_PATCH_BYTES = 2 << 20
_IN_PROGRESS_MARKERS = (
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
)

log = logging.getLogger(__name__)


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
            ours = _our_side(git, state, head)
            tree, conflicts = submodule_merge.merged(git, state, ours, tip)
            return (head, tree) if conflicts is None else (git("merge-base", ours, tip), tip)
    return plan.base, tip


def merge(state: TreeState, journal: MergeJournal, tip: str, squash: bool, message: str) -> Merged:
    """The merge is worked out apart from the user's files, which then only move forward."""
    plan = state.plan
    git = drivers.for_tree(Git(plan.origin, plan.env), plan)
    into, head = _target(git)
    if git.is_ancestor(tip, head):
        return Merged(into, head, "alreadyMerged")
    # A true merge would commit the user's uncommitted changes along with the agent's.
    squash = squash or plan.base != plan.head
    how: Literal["fastForward", "merge", "squash"]
    if not squash and git.is_ancestor(head, tip):
        commit, how = tip, "fastForward"
    else:
        ours = _our_side(git, state, head)
        tree, conflicts = submodule_merge.merged(git, state, ours, tip)
        if conflicts is not None:
            problem = f"{state.branch} conflicts with {into} in {listed(conflicts)}"
            advice = f"To resolve that by hand, run `git merge {state.branch}`."
            if plan.base != plan.head:
                advice = "The agent started from uncommitted changes: commit those first."
            raise _refusal(problem, advice, conflicts)
        if squash and tree == git.tree_of(head):
            if _cancels_out(git, ours, tip):
                message = (
                    f"Nothing to squash: the commits on {state.branch} add up to no change. "
                    f"They stay there, and `git log -p {state.branch}` shows them."
                )
                raise RpcError(ErrorKind.wrongState, message)
            return Merged(into, head, "alreadyMerged")
        commit = git.commit(tree, [head] if squash else [head, tip], message)
        how = "squash" if squash else "merge"
    try:
        with submodule_merge.moving_along(git, state, head, commit):
            _move_checkout(git, journal, Move(into, head, commit, tip))
    except GitError:
        # If git died halfway. Should this fail too, `finish_merge` gets the next try.
        with contextlib.suppress(GitError, OSError):
            if move := journal.unfinished():
                journal.roll_back(git, move)
                journal.end()
        raise
    return Merged(into, commit, how, submodule_merge.notes(git, state, head, commit))


def finish_merge(state: TreeState, journal: MergeJournal) -> Move | None:
    """Carry out a merge that was cut off halfway, or else take it back. Returns it if it stands."""
    if not (move := journal.unfinished()):
        return None
    git = drivers.for_tree(Git(state.plan.origin, state.plan.env), state.plan)
    submodule_merge.move_back(git, state, move.head, move.commit)
    if journal.roll_back(git, move):
        try:
            with submodule_merge.moving_along(git, state, move.head, move.commit):
                _move_checkout(git, journal, move)
        except RpcError as refusal:
            log.warning("An interrupted merge in %s was taken back. %s", git.folder, refusal)
    return move if _is_contained_in(git, move.commit, "HEAD") else None


def _target(git: Git) -> tuple[str, str]:
    git_dir = git("rev-parse", "--absolute-git-dir")
    if any(os.path.exists(os.path.join(git_dir, name)) for name in _IN_PROGRESS_MARKERS):
        problem = f"A merge, rebase or the like is under way in {git.folder}"
        raise _refusal(problem, "Finish it first.", [])
    into, head = git("branch", "--show-current"), git.commit_at("HEAD")
    if not into or not head:
        raise _refusal(f"No branch is checked out in {git.folder}", "Switch to one.", [])
    return valid_text(into), head


def _our_side(git: Git, state: TreeState, head: str) -> str:
    plan = state.plan
    settled = [plan.base] if plan.base != plan.head else []
    if (
        state.merged
        and _is_contained_in(git, state.merged[1], head)
        and git.commit_at(state.merged[0])
    ):
        settled.append(state.merged[0])
    # As parents of a stand-in for HEAD these become the merge base, so only the rest applies.
    return git.commit(git.tree_of(head), [head, *settled], "Merge base") if settled else head


def _cancels_out(git: Git, ours: str, tip: str) -> bool:
    """Merging such commits changes no file, though what they hold is nowhere else."""
    fork = git("merge-base", ours, tip)
    return fork != tip and git.tree_of(fork) == git.tree_of(tip)


def _is_contained_in(git: Git, commit: str, head: str) -> bool:
    return git.commit_at(commit) is not None and git.is_ancestor(commit, head)


def _move_checkout(git: Git, journal: MergeJournal, move: Move) -> None:
    changing = git.items("diff-tree", "-r", "-z", "--name-only", move.head, move.commit)
    usage.try_checkout(git, move.commit, changing)
    status = git.items(
        "status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules"
    )
    advice = "Commit, stash or move them, and merge again."
    if edited := sorted({entry[3:] for entry in status}.intersection(changing)):
        raise _refusal(f"You have uncommitted changes in {listed(edited)}", advice, edited)
    options = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures")
    journal.begin(move)
    try:
        git("merge", "-q", *options, move.commit)
    except GitError as error:
        if "index.lock" in str(error):
            journal.end()  # another git holds it, so ours did nothing
        if "would be overwritten" in str(error) or "would lose untracked" in str(error):
            journal.end()
            files = re.findall(r"^\t(.+)", str(error), re.M)
            raise _refusal(
                f"Files of yours are in the way: {listed(files)}", advice, files
            ) from None
        raise


def _refusal(problem: str, advice: str, files: list[str]) -> RpcError:
    message = f"{problem}. Nothing was changed. {advice}"
    return RpcError(ErrorKind.conflict, message, files=[valid_text(path) for path in files[:1000]])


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
        ours = _our_side(checkout, state, head)
        result = submodule_merge.merged(checkout, state, ours, tip)
        changes_nothing = result == (checkout.tree_of(head), None)
        return changes_nothing and not _cancels_out(checkout, ours, tip)
    except GitError:
        return False
