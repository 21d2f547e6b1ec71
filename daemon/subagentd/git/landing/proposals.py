"""The commit that would take an agent's own changes into a target. The target does not change."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.merges import How
from subagentd.git import branches, lineage
from subagentd.git.command import Git, joined
from subagentd.git.commit_graph import CommitGraph
from subagentd.git.landing import foreign_conflicts, ledger, markers, moving, rewriting
from subagentd.git.landing.own_work import OwnWork
from subagentd.git.landing.target import Target
from subagentd.git.refusal import Mendable, refusal
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.util.listing import listed

_REBASED = (
    "Its commits were put on top of {into}, without those under them that are not its own or "
    "have landed before."
)
_FOLDED = (
    "Some of its commits were squashed: by themselves they conflict, hold conflict markers or "
    "your uncommitted changes, or lie on a side branch. {branch} has them as they were."
)
_WITHDRAWN = (
    "The work up to {commits} was left out: it landed before, and you have since amended, rebased "
    "or dropped it."
)
_ALONG = "It takes along the work of {branches}, whether or not that run succeeded."
_AGAIN = "This work landed before, and you then amended, rebased or dropped it. It is back in full."

log = logging.getLogger(__name__)


class ProposalRequest(NamedTuple):
    into: str
    """The target's name, for messages."""
    message: str
    squash: bool = False
    force: bool = False
    is_verbatim: bool = False
    """The message is the user's, so nothing is added to it."""


class Proposal(NamedTuple):
    onto: str
    commit: str
    """It descends from `onto`, or is `onto` if there is nothing to add."""
    how: How
    tip: str
    """The agent's commit that it takes in."""
    notes: tuple[str, ...] = ()
    takes: tuple[str, ...] = ()
    """All the agent's commits that it takes in, as they are or were on its branch."""


def propose(
    git: Git, store: TreeStore, state: TreeState, onto: str, request: ProposalRequest
) -> Proposal:
    """`git` is in the user's checkout. Raises RpcError."""
    work = OwnWork(git, store, state, _tip(git, state), onto)
    if not work.commits:
        return Proposal(onto, onto, "alreadyMerged", work.tip)
    is_ahead = not work.left_out and onto in work.graph.boundary
    tree, conflicts = (git.tree_of(work.tip), None) if is_ahead else work.merged()
    if conflicts is not None:
        foreign_conflicts.refuse(work, conflicts, request.into)
        # A merge by hand would bring what is left out here.
        advice = (
            "" if work.left_out else f" To resolve that by hand, run `git merge {state.branch}`."
        )
        advice += "".join(f" {note}" for note in _withdrawn_notes(work))
        problem = f"{state.branch} conflicts with {request.into} in {listed(conflicts)}"
        raise Mendable(ErrorKind.conflict, f"{problem}. Nothing was changed.{advice}", conflicts)
    if not request.force and (marked := markers.added(git, onto, tree)):
        message = (
            f"{state.branch} adds conflict markers to {listed(marked)}. Nothing was changed. "
            "If they belong there, use --force."
        )
        raise Mendable(ErrorKind.conflict, message, marked)
    if request.squash or work.left_out or (work.again and tree == git.tree_of(onto)):
        proposal = _on_top(work, tree, request)
    else:
        clean = rewriting.without_markers(work)
        notes = (_FOLDED.format(branch=state.branch),) if clean.folded else ()
        if work.continues_target():
            proposal = Proposal(onto, clean.tip, "fastForward", work.tip, notes)
        else:
            commit = git.commit(tree, [onto, clean.tip], request.message)
            proposal = Proposal(onto, commit, "merge", work.tip, notes)
    history = () if proposal.commit == onto else _history_notes(work)
    return proposal._replace(takes=work.takes(), notes=(*proposal.notes, *history))


def note_proposal(git: Git, store: TreeStore, state: TreeState, proposal: Proposal) -> None:
    """Before the target moves, so that no crash makes the work land twice.

    It counts only for a target that has the commit.
    """
    state.merged = proposal.tip, proposal.commit
    store.write(state)
    known = lineage.of(state)
    if proposal.takes and (proposal.commit != proposal.tip or known.originals):
        remade = CommitGraph(git, proposal.takes, [proposal.commit]).parents
        landing = ledger.LandedAs(proposal.commit, known.borrowed)
        ledger.note(store, state, remade.keys() & proposal.takes, landing)


def land(
    store: TreeStore, target: Target, states: Sequence[TreeState], batch: Sequence[Proposal]
) -> list[str] | None:
    """As `moving.move`, for a proposal of each agent, each on top of the one before."""
    old, new = batch[0].onto, batch[-1].commit
    if (notes := [] if old == new else moving.move(store, target, states, old, new)) is None:
        return None
    try:
        for state, each in zip(states, batch, strict=True):
            borrowed, agent = lineage.of(state).borrowed, state.plan.agent_id
            landing = ledger.LandedAs(each.commit, borrowed, target.ref, agent)
            # It takes nothing if a crash came between an earlier move and this note.
            ledger.note(store, state, each.takes or [each.tip], landing)
    except OSError as error:
        log.warning("A merge is done, but could not be noted: %s", error)
    return notes


def put_on_top(git: Git, store: TreeStore, state: TreeState, onto: str) -> list[str]:
    """Bring the target into the agent's branch. Returns the files in conflict. Raises RpcError."""
    tip, branch = _tip(git, state), state.branch
    assert branch
    work = OwnWork(git, store, state, tip, onto)
    if work.again:
        state.wanted_again = sorted(work.again)
        store.write(state)
    if not work.commits or (not work.left_out and onto in work.graph.boundary):
        return markers.added(git, onto, tip) if work.commits else []
    if folder := branches.checked_out_at(git, branch):
        problem = f"The agent cannot mend {branch} while it is checked out in {folder}"
        raise refusal(problem, "Switch to another branch there.")
    # The agent's side comes first, as if it had run the merge itself.
    tree, conflicts = work.merged(agents_side_first=True)
    if conflicts is not None:
        foreign_conflicts.refuse(work, conflicts, "the target")
        tree, conflicts = markers.for_every_conflict(git, tree, conflicts, tip, onto)
    known = lineage.with_users(git, work.lineage, tip, [onto])
    if work.left_out:
        # After a merge, their absence from the files would pass for the agent's change.
        message = git("log", "-1", "--no-show-signature", "--format=%B", tip)
        commit = rewriting.replay(work, tree, message, keep_conflicts=True).tip
        if commit != onto:
            known = replace(known, originals=known.originals | {commit: tuple(work.commits)})
    else:
        commit = git.commit(tree, [tip, onto], "Merge the target")
    state.lineage = known
    store.write(state)
    branches.move(git, branch, commit, tip)
    return conflicts or []


def _tip(git: Git, state: TreeState) -> str:
    if not (tip := branches.tip_of(git, state.branch)):
        why = f"its branch {state.branch} was deleted" if state.branch else "it made no changes"
        raise RpcError(ErrorKind.wrongState, f"Nothing to merge: {why}.")
    return tip


def _history_notes(work: OwnWork) -> list[str]:
    notes = [_AGAIN] if work.again else []
    if others := work.predecessors():
        notes.append(_ALONG.format(branches=listed(others.values())))
    return notes + _withdrawn_notes(work)


def _withdrawn_notes(work: OwnWork) -> list[str]:
    commits = listed(commit[:12] for commit in work.withdrawn)
    return [_WITHDRAWN.format(commits=commits)] if commits else []


def _on_top(work: OwnWork, tree: str, request: ProposalRequest) -> Proposal:
    """With none of the branch's history."""
    git, onto, branch = work.git, work.onto, work.state.branch
    if tree == git.tree_of(onto):
        if work.cancels_out():
            message = (
                f"Nothing to squash: the commits on {branch} add up to no change. "
                f"They stay there, and `git log -p {branch}` shows them."
            )
            raise RpcError(ErrorKind.wrongState, message)
        return Proposal(onto, onto, "alreadyMerged", work.tip)
    notes: tuple[str, ...] = ()
    began_uncommitted = bool(work.snapshots)
    if not request.squash and (len(work.commits) > 1 or not began_uncommitted):
        line = rewriting.replay(work, tree, request.message)
        notes = (_FOLDED.format(branch=branch),) if line.folded else ()
        if line.made > 1 or not line.folded:
            notes = (_REBASED.format(into=request.into), *notes)
            return Proposal(onto, line.tip, "fastForward", work.tip, notes)
    commit = git.commit(tree, [onto], _squash_message(work, request))
    return Proposal(onto, commit, "squash", work.tip, notes)


def _squash_message(work: OwnWork, request: ProposalRequest) -> str:
    """The agent's report does not tell what other agents did before it."""
    if request.is_verbatim or not (others := work.predecessors()):
        return request.message
    below = CommitGraph(work.git, others, [work.onto]).parents
    theirs = filter(below.__contains__, work.takes())
    options = ("--stdin", "--no-walk=unsorted", "--no-merges", "--no-commit-header")
    subjects = work.git("rev-list", *options, "--format=- %s", stdin=joined(theirs, "\n"))
    return f"{request.message}\n\nWith the work of {listed(others.values())}:\n{subjects}"
