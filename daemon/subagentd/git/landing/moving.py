"""Moving a target, and the checkout that has it, wholly or not at all."""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Sequence

from subagent_protocol.errors import RpcError
from subagentd.git import submodule_merge
from subagentd.git.command import Git, GitError
from subagentd.git.landing import locks, rollback, room, transaction
from subagentd.git.landing import target as targets
from subagentd.git.landing.changes import Switch
from subagentd.git.landing.journal import MergeJournal, Move, journal_of, open_journals
from subagentd.git.landing.target import Position, Target
from subagentd.git.landing.transaction import REFLOG_MESSAGE, RefUpdate, SwitchFailed
from subagentd.git.refusal import refusal
from subagentd.git.submodule_checkout import checkout_at
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.util.listing import listed

# Git says so before it has written anything.
_IN_THE_WAY = re.compile(
    r"^error: [\w ]+ '(.+)' (?:not uptodate|would be (?:overwritten|removed)|would lose)", re.M
)
# A rollback needs some temporary files before it can make room, and theirs may be the full disk.
_RESERVE_BYTES = 1 << 20

log = logging.getLogger(__name__)


def settled_tip(store: TreeStore, target: Target, plan: TreePlan) -> str:
    """As `target.tip`, once no move in the repository is left half done."""
    with (journal := journal_of(store, target)).lock:
        _settle(journal)
    return targets.tip(target, plan)


def settle_all(store: TreeStore) -> None:
    """At the daemon's start. The queue still has the work, and lands it anew."""
    for journal in open_journals(store):
        with journal.lock:
            _try_to_settle(journal)


def require_room(target: Target, state: TreeState, old: str, new: str) -> None:
    """Raises RpcError if one agent's step would touch the person's uncommitted work."""
    if old != new:
        git, position = _find(target, state.plan)
        if position.checkout:
            room.require(Switch(git, old, new), position.commit, state.plan)


def move(
    store: TreeStore, target: Target, states: Sequence[TreeState], old: str, new: str
) -> list[str] | None:
    """`states` are those of the agents that land. Returns notes, or None to start over."""
    plan = states[-1].plan
    with (journal := journal_of(store, target)).lock:
        _settle(journal)
        git, position = _find(target, plan)
        wanted = Move(plan, target, position.checkout, old, new)
        if position.commit != old or not locks.outwait(lambda: _attempt(git, journal, wanted)):
            return None
    try:
        notes = [note for each in states for note in submodule_merge.notes(git, each, old, new)]
    except GitError as error:
        notes = [f"The merge is done, but its submodules could not be looked at: {error}"]
    return list(dict.fromkeys(notes))


def _find(target: Target, plan: TreePlan) -> tuple[Git, Position]:
    """With git in the checkout that has it, if one does."""
    git = targets.git_in(target.detached_in or plan.origin, plan)
    position = targets.locate(git, target)
    if position.checkout and position.checkout != git.folder:
        git = targets.git_in(position.checkout, plan)
    return git, position


def _attempt(git: Git, journal: MergeJournal, move: Move) -> bool:
    if (switches := _switches_if_ready(git, move)) is None:
        return False
    move.submodules = [(os.fsencode(s.path), s.old, s.new) for s in switches if s.path]
    journal.begin(move)
    try:
        has_moved = _carry_out(git, journal, move, switches)
    except Exception as error:
        if _try_to_settle(journal):
            return True
        if isinstance(error, GitError) and locks.lock_named_in(error):
            raise
        if not journal.unfinished() and _switches_if_ready(git, move) is None:
            return False
        if isinstance(error, SwitchFailed) and (files := _IN_THE_WAY.findall(error.errors)):
            problem = f"Files of yours are in the way: {listed(files)}"
            raise refusal(problem, room.ADVICE, files) from None
        raise
    journal.end()
    return has_moved


def _switches_if_ready(git: Git, move: Move) -> list[Switch] | None:
    """Submodules first. If the person has changed something, the next round says whom it stops."""
    top = Switch(git, move.old, move.new)
    try:
        if targets.locate(git, move.target) != (move.old, move.checkout):
            return None
        return [*room.require(top, move.old, move.plan), top] if move.checkout else []
    except RpcError:
        return None


def _carry_out(git: Git, journal: MergeJournal, move: Move, switches: list[Switch]) -> bool:
    with contextlib.ExitStack() as stack:
        try:
            for switch in switches:
                transaction.refresh_index(switch.git)
            updates = _lock_refs(git, move, switches, stack)
        except GitError as error:
            # No file was written, so whatever has changed is the person's doing.
            stack.close()
            if not locks.lock_named_in(error):
                for switch in switches:
                    locks.remove_stale(switch.git, ["index", "HEAD"], journal.began)
                _unlock_target(git, move, journal.began)
            journal.end()
            raise
        # Only now can the person no longer switch or commit.
        if _switches_if_ready(git, move) is None:
            return False
        try:
            with tempfile.TemporaryFile(buffering=0) as reserve:
                reserve.write(bytes(_RESERVE_BYTES))
                transaction.commit(switches, updates)
        except SwitchFailed as error:
            # While the refs are locked, so that no one commits half of it.
            is_refusal = bool(locks.lock_named_in(error) or _IN_THE_WAY.search(error.errors))
            for switch in switches[: error.begun - is_refusal]:
                rollback.restore_files(switch, journal.began)
            if is_refusal:
                journal.end()
            raise
    return True


def _lock_refs(
    git: Git, move: Move, switches: list[Switch], stack: contextlib.ExitStack
) -> list[RefUpdate]:
    def prepared(git: Git, option: str, *commands: str) -> RefUpdate:
        stack.callback((update := RefUpdate(git, option)).close)
        update.prepare(*commands)
        return update

    top = f"update {move.target.ref} {move.new} {move.old}"
    if not move.checkout:
        return [prepared(git, "--create-reflog", top)]
    inner = [prepared(s.git, "--no-deref", f"update HEAD {s.new} {s.old}") for s in switches[:-1]]
    return [*inner, prepared(git, "--no-deref", top, f"update ORIG_HEAD {move.old}")]


def _try_to_settle(journal: MergeJournal) -> bool:
    try:
        return _settle(journal)
    except Exception as error:
        log.warning("A merge could not be taken back, which the next will try again: %s", error)
        return False


def _settle(journal: MergeJournal) -> bool:
    """Take back a move that was cut off, unless the target got there. Returns whether it did."""
    if not (move := journal.unfinished()):
        return False
    if not os.path.isdir(folder := move.checkout or move.plan.origin):
        journal.end()
        return False
    git, began = targets.git_in(folder, move.plan), journal.began
    tip = git.commit_at(move.target.ref)
    has_moved = bool(tip and git.commit_at(move.new) and git.is_ancestor(move.new, tip))
    for path, old, new in move.submodules:
        if inner := checkout_at(f"{folder}/{os.fsdecode(path)}", move.plan):
            locks.remove_stale(inner, ["HEAD"], began)
            left, wanted = (old, new) if has_moved else (new, old)
            if inner.commit_at("HEAD") == left:
                inner("update-ref", "-m", REFLOG_MESSAGE, "--no-deref", "HEAD", wanted, left)
            if not has_moved:
                rollback.restore_files(Switch(inner, old, new), began)
    if move.checkout and not has_moved and git.commit_at(move.new):
        rollback.restore_files(Switch(git, move.old, move.new), began)
    _unlock_target(git, move, began)  # last, as the locks keep the person from committing half
    journal.end()
    return has_moved


def _unlock_target(git: Git, move: Move, began: int) -> None:
    names = ["HEAD", "ORIG_HEAD"] if move.checkout else []
    locks.remove_stale(git, [*names, move.target.ref], began)
