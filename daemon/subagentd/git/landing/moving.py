"""Moving a target, and the checkout that has it, wholly or not at all."""

import contextlib
import logging
import re
from collections.abc import Sequence

from subagent_protocol.errors import RpcError
from subagentd.git import submodule_merge
from subagentd.git.command import Git, GitError, listed
from subagentd.git.filters import drivers, usage
from subagentd.git.landing import target as targets
from subagentd.git.landing.journal import MergeJournal, Move
from subagentd.git.landing.target import Target
from subagentd.git.refusal import refusal
from subagentd.git.tree_state import TreeState, TreeStore

_ADVICE = "Commit, stash or move them, and merge again."

log = logging.getLogger(__name__)


def require_room(target: Target, state: TreeState, old: str, new: str) -> None:
    """Raises RpcError if one agent's step would touch the person's uncommitted work."""
    _require_untouched(_checkout(state), old, new)


def move(
    store: TreeStore, target: Target, states: Sequence[TreeState], old: str, new: str
) -> list[str] | None:
    """`states` are those of the agents that land. Returns notes, or None if it is not at `old`."""
    state = states[-1]
    if targets.tip(target, state.plan) != old:
        return None
    git, journal = _checkout(state), MergeJournal(store.merges / state.plan.agent_id)
    finish(store, state)
    try:
        with submodule_merge.moving_along(git, state, old, new):
            _move_checkout(git, journal, Move(target.name, old, new))
    except GitError:
        # If git died halfway. Should this fail too, `finish` gets the next try.
        with contextlib.suppress(GitError, OSError):
            if unfinished := journal.unfinished():
                journal.roll_back(git, unfinished)
                journal.end()
        raise
    journal.end()
    return submodule_merge.notes(git, state, old, new)


def finish(store: TreeStore, state: TreeState) -> None:
    """Carry out a move that was cut off halfway, or else take it back."""
    journal = MergeJournal(store.merges / state.plan.agent_id)
    if not (unfinished := journal.unfinished()):
        return
    git = _checkout(state)
    submodule_merge.move_back(git, state, unfinished.head, unfinished.commit)
    if journal.roll_back(git, unfinished):
        try:
            with submodule_merge.moving_along(git, state, unfinished.head, unfinished.commit):
                _move_checkout(git, journal, unfinished)
        except RpcError as error:
            log.warning("An interrupted merge in %s was taken back. %s", git.folder, error)
    journal.end()


def _checkout(state: TreeState) -> Git:
    return drivers.for_tree(Git(state.plan.origin, state.plan.env), state.plan)


def _require_untouched(git: Git, old: str, new: str) -> None:
    changing = git.items("diff-tree", "-r", "-z", "--name-only", old, new)
    usage.try_checkout(git, new, changing)
    status = git.items(
        "status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules"
    )
    if edited := sorted({entry[3:] for entry in status}.intersection(changing)):
        raise refusal(f"You have uncommitted changes in {listed(edited)}", _ADVICE, edited)


def _move_checkout(git: Git, journal: MergeJournal, move: Move) -> None:
    _require_untouched(git, move.head, move.commit)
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
            raise refusal(
                f"Files of yours are in the way: {listed(files)}", _ADVICE, files
            ) from None
        raise
