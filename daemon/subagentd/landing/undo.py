"""Taking back an agent's changes, in the person's checkout or on the agent's own branch."""

import asyncio
import os
from functools import partial

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.messages import UserMessage
from subagent_protocol.undo import Undo, Undone
from subagent_protocol.wire import now
from subagentd.agents.registry import AgentRegistry
from subagentd.checkpoints.undo import UndoRequest, undo
from subagentd.planning.fork import fork_point
from subagentd.run import commit_message
from subagentd.run.checkpoints import checkpoint_root
from subagentd.run.saved_work import update_landing
from subagentd.run.services import RunServices
from subagentd.run.state import RunState
from subagentd.util.listing import listed

NOTE = "Undone"


class UndoService:
    def __init__(self, registry: AgentRegistry, services: RunServices) -> None:
        self._registry = registry
        self._services = services

    async def undo(self, request: Undo) -> Undone:
        services = self._services
        async with self._registry.at_rest(request) as state:
            record, spec = state.record, state.spec
            if not spec.tree and (shared := spec.ancestor_tree):
                message = f"It worked in the tree of {shared.agent_id}. Undo that agent."
                raise RpcError(ErrorKind.wrongState, message)
            root, position = checkpoint_root(services.checkpoints, state), 0
            if request.turn:
                history = await services.store.history(record.id, 0)
                position = fork_point([m for _, m in history], request.turn).message_count
            keep = await asyncio.to_thread(_within, request, root, record.project)
            wanted = UndoRequest(
                record.id,
                record.run,
                position,
                keep,
                request.doubtful,
                request.redo,
                bool(spec.tree),
            )
            work = partial(services.checkpoints.use, root, spec.env, partial(undo, request=wanted))
            if spec.tree and record.worktree:
                undone, worktree = await services.worktrees.change_files(
                    spec.tree, record.worktree, f"Undo: {record.description}", work
                )
                had_landed = bool(record.landing and not record.landing.is_open)
                state.set_worktree(worktree, announce=False)
                await update_landing(state, services.worktrees)
                # Work that has neither landed nor a report keeps its description.
                if undone.count and (had_landed or state.progress.messages):
                    _add_to_message(state, undone)
                if worktree.error:
                    raise RpcError(ErrorKind.git, worktree.error, applied=True)
            else:
                undone = await work()
            if undone.count:
                _tell(state, undone, request.turn)
            await services.store.change_stored()
            return undone


def _within(request: Undo, root: str, project: str) -> list[bytes]:
    """Blocks. The paths to keep, as checkpoints name them."""
    kept = []
    for given in request.keep:
        folder, name = os.path.split(os.path.normpath(os.path.join(request.cwd or root, given)))
        path = os.path.join(os.path.realpath(folder), name, "")
        inside = path.removeprefix(f"{root}/").removeprefix(f"{project}/")
        kept.append(os.fsencode(inside.removesuffix("/")))
    return kept


def _add_to_message(state: RunState, undone: Undone) -> None:
    """Or the next squash would announce the very work that it takes back."""
    verb = "Restore" if undone.redone else "Undo"
    if message := commit_message.from_report(f"{verb} the changes to {listed(undone.files)}"):
        state.add_commit_message(message)


def _tell(state: RunState, undone: Undone, turn: int | None) -> None:
    """The person, and the model in case it is resumed."""
    files = listed(undone.files)
    which = f"after turn {turn} " if turn else ""
    if undone.redone:
        note, said = None, f"The user has restored your changes to {files}."
    else:
        note = f"{NOTE}: its changes {which}to {files}."
        said = f"The user has undone your changes {which}to {files}. Read these again first."
    state.add_message(UserMessage(said, "context", now()))
    state.replace_note(NOTE, note)
