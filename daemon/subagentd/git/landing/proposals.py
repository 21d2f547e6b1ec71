"""The commit that would take an agent's own changes into a target. No ref or file changes."""

from typing import NamedTuple

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.merges import How
from subagentd.git import branches, submodule_merge
from subagentd.git.command import Git, listed
from subagentd.git.refusal import Mendable
from subagentd.git.tree_state import TreeState, TreeStore


class Wish(NamedTuple):
    into: str
    """The target's name, for messages."""
    message: str
    squash: bool = False
    force: bool = False


class Proposal(NamedTuple):
    onto: str
    commit: str
    """It descends from `onto`, or is `onto` if there is nothing to add."""
    how: How
    tip: str
    """The agent's commit that it takes in."""


def propose(git: Git, state: TreeState, onto: str, wish: Wish) -> Proposal:
    """`git` is in the user's checkout. Raises RpcError."""
    plan = state.plan
    if not (tip := branches.tip_of(git, state.branch)):
        why = f"its branch {state.branch} was deleted" if state.branch else "it made no changes"
        raise RpcError(ErrorKind.wrongState, f"Nothing to merge: {why}.")
    if git.is_ancestor(tip, onto):
        return Proposal(onto, onto, "alreadyMerged", tip)
    # A true merge would commit the user's uncommitted changes along with the agent's.
    squash = wish.squash or plan.base != plan.head
    if not squash and git.is_ancestor(onto, tip):
        return Proposal(onto, tip, "fastForward", tip)
    ours = our_side(git, state, onto)
    tree, conflicts = submodule_merge.merged(git, state, ours, tip)
    if conflicts is not None:
        advice = f"To resolve that by hand, run `git merge {state.branch}`."
        if plan.base != plan.head:
            advice = "The agent started from uncommitted changes: commit those first."
        problem = f"{state.branch} conflicts with {wish.into} in {listed(conflicts)}"
        raise Mendable(ErrorKind.conflict, f"{problem}. Nothing was changed. {advice}", conflicts)
    if squash and tree == git.tree_of(onto):
        if cancels_out(git, ours, tip):
            message = (
                f"Nothing to squash: the commits on {state.branch} add up to no change. "
                f"They stay there, and `git log -p {state.branch}` shows them."
            )
            raise RpcError(ErrorKind.wrongState, message)
        return Proposal(onto, onto, "alreadyMerged", tip)
    commit = git.commit(tree, [onto] if squash else [onto, tip], wish.message)
    return Proposal(onto, commit, "squash" if squash else "merge", tip)


def note_proposal(git: Git, store: TreeStore, state: TreeState, proposal: Proposal) -> None:
    """Before the target moves, so that no crash makes the work land twice.

    It counts only for a target that has the commit.
    """
    state.merged = proposal.tip, proposal.commit
    store.write(state)


def put_on_top(git: Git, store: TreeStore, state: TreeState, onto: str) -> list[str]:
    """Bring the target into the agent's branch. Returns the files left with conflict markers."""
    assert state.branch
    tip = git("rev-parse", f"refs/heads/{state.branch}")
    if git.is_ancestor(onto, tip):
        return []
    tree, conflicts = submodule_merge.merged(git, state, our_side(git, state, onto), tip)
    branches.move(git, state.branch, git.commit(tree, [tip, onto], "Merge the target"), tip)
    return conflicts or []


def our_side(git: Git, state: TreeState, head: str) -> str:
    plan = state.plan
    settled = [plan.base] if plan.base != plan.head else []
    if (
        state.merged
        and is_contained_in(git, state.merged[1], head)
        and git.commit_at(state.merged[0])
    ):
        settled.append(state.merged[0])
    # As parents of a stand-in for HEAD these become the merge base, so only the rest applies.
    return git.commit(git.tree_of(head), [head, *settled], "Merge base") if settled else head


def cancels_out(git: Git, ours: str, tip: str) -> bool:
    """Merging such commits changes no file, though what they hold is nowhere else."""
    fork = git("merge-base", ours, tip)
    return fork != tip and git.tree_of(fork) == git.tree_of(tip)


def is_contained_in(git: Git, commit: str, head: str) -> bool:
    return git.commit_at(commit) is not None and git.is_ancestor(commit, head)
