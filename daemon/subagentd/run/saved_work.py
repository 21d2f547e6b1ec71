"""Keeping the record's `landing` true to the agent's branch, outside the merge queue."""

import asyncio
import logging
from functools import partial

from subagent_protocol.errors import RpcError
from subagent_protocol.records import Landing
from subagentd.git import standing
from subagentd.git.manager import WorktreeManager
from subagentd.git.standing import Standing
from subagentd.run.state import RunState

log = logging.getLogger(__name__)


async def update_landing(
    state: RunState, worktrees: WorktreeManager, *, is_new: bool = False
) -> None:
    """After a save or for a look. It runs git only if a ref has moved, and never raises."""
    plan, worktree, progress = state.spec.tree, state.record.worktree, state.progress
    if not (plan and worktree and (worktree.branch or progress.saved_content)):
        return
    stamp = await asyncio.to_thread(standing.refs_stamp, plan, worktree.branch or "")
    if stamp == progress.refs_stamp:
        return
    try:
        examine = partial(standing.examine, is_new=is_new)
        found = await worktrees.with_tree(plan, worktree, "Could not look at the branch", examine)
    except RpcError as error:
        log.info("The landing of agent %s stays as it was. %s", state.record.id, error)
        return
    # A record of an earlier format has no content to compare with.
    known = progress.saved_content
    is_changed = found.content != known if known else not state.record.status.ended
    state.set_saved_work(_next(state.record.landing, found, is_changed), found, stamp)


def _next(last: Landing | None, found: Standing, is_changed: bool) -> Landing | None:
    if last and last.state == "queued":
        return last
    if last and last.has_landed:
        # Only of a commit that the queue made here can we tell that the person has dropped it.
        may_be_dropped = last.state == "merged" and last.commit
        if found.is_merged or not found.content or not (is_changed or may_be_dropped):
            return last
    elif found.is_merged:
        return Landing("merged")
    elif last and found.files and not is_changed:
        return last
    elif last and found.files:
        return Landing("unmerged", last.into, asked_for=last.asked_for)
    return Landing("unmerged") if found.files else None
