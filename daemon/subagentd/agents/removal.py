"""Removing an ended agent, with its transcript, its tree and its branch."""

from contextlib import suppress

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import AgentRef
from subagent_protocol.worktrees import Remove, Removed
from subagentd.agents.registry import AgentRegistry
from subagentd.run.agent import Agent
from subagentd.run.checkpoints import checkpoint_root
from subagentd.run.phases import Phase
from subagentd.run.services import RunServices
from subagentd.run.state import RunState
from subagentd.util.background_tasks import BackgroundTasks


class Removal:
    def __init__(
        self, registry: AgentRegistry, services: RunServices, tasks: BackgroundTasks
    ) -> None:
        self._registry = registry
        self._services = services
        self._tasks = tasks

    async def remove(self, request: Remove) -> Removed:
        store = self._services.store
        async with (
            store.using_reserve(for_files=True),
            self._registry.at_rest(request, to_remove=True) as state,
        ):
            removed = await self._remove(state, force=request.force)
            await store.change_stored()
        return removed

    async def expire(self, agent_id: str, ended_at: int, *, dry_run: bool) -> bool:
        """Remove it, unless it is needed or resumed, or its work is not known to be merged.

        The caller waits for the store.
        """
        with suppress(RpcError):
            async with self._registry.at_rest(AgentRef(id=agent_id), to_remove=True) as state:
                record, tree = state.record, state.spec.tree
                if record.completed_at != ended_at or self._registry.under_way(
                    record.parent_id or ""
                ):
                    return False
                if (
                    tree
                    and record.worktree
                    and not await self._services.worktrees.is_merged(tree, record.worktree)
                ):
                    return False
                if not dry_run:
                    await self._remove(state, force=False)
                return True
        return False

    def remove_refused(self, agent: Agent) -> None:
        """Once it has ended. The removal is stored together with the spawn, if that ever is."""

        async def remove() -> None:
            with suppress(RpcError):
                await self._remove(agent.state, force=False)

        agent.ended.add_done_callback(lambda _: self._tasks.start(remove()))

    async def _remove(self, state: RunState, *, force: bool) -> Removed:
        services, record, branch, commit = self._services, state.record, None, None
        if record.landing and record.landing.state == "queued":
            message = (
                f"It is in the merge queue. `subagent merge --cancel {record.id}` takes it out."
            )
            raise RpcError(ErrorKind.wrongState, message)
        for other in self._registry.live.values():
            if other.state.phase is Phase.BLOCKED and record.id in other.record.after:
                message = (
                    f"Agent {other.record.id} still waits for its result. Stop that one first."
                )
                raise RpcError(ErrorKind.wrongState, message)
        if (tree := state.spec.tree) and record.worktree:
            branch, commit = await services.worktrees.remove(tree, record.worktree, force=force)
        # Files go first, because on a full disk the databases need their room.
        await services.workspaces.discard(record.id)
        if services.store.lacks_room:
            await services.worktrees.deletions_done()
        root = checkpoint_root(services.checkpoints, state)
        await services.checkpoints.remove(root, state.spec.env, record.id)
        removed = Removed(record.id, branch, commit)
        services.store.remove(record.id)
        services.bus.emit(events.REMOVED, removed, state.scope)
        return removed
