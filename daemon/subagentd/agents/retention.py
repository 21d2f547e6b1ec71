"""Removing what is old. It never takes unmerged work, or a result that no one has read."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from subagent_protocol.errors import RpcError
from subagent_protocol.params import Collect
from subagent_protocol.results import Collected
from subagent_protocol.wire import now
from subagentd.agents.registry import AgentRegistry
from subagentd.agents.removal import Removal
from subagentd.store.agents import AgentStore
from subagentd.store.events import EventLog
from subagentd.store.groups import GroupStore
from subagentd.store.sessions import SessionStore
from subagentd.store.shrinking import Shrinker
from subagentd.store.workflow_runs import WorkflowRunStore

log = logging.getLogger(__name__)

FIRST_AFTER_SECONDS = 300
EVERY_SECONDS = 6 * 3600
DAY_MS = 86_400_000


class Retention:
    def __init__(
        self,
        removal: Removal,
        registry: AgentRegistry,
        agents: AgentStore,
        events: EventLog,
        sessions: SessionStore,
        groups: GroupStore,
        workflow_runs: WorkflowRunStore,
        shrinker: Shrinker,
        days: Callable[[], float],
    ) -> None:
        self._removal = removal
        self._registry = registry
        self._agents = agents
        self._events = events
        self._sessions = sessions
        self._groups = groups
        self._workflow_runs = workflow_runs
        self._shrinker = shrinker
        self._days = days
        self._collecting = asyncio.Lock()

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.sleep(FIRST_AFTER_SECONDS)
        while True:
            try:
                await self.collect(Collect())
            except RpcError as error:
                log.warning("Old agents could not be removed. %s", error)
            await asyncio.sleep(EVERY_SECONDS)

    async def collect(self, request: Collect) -> Collected:
        days, done = self._days() if request.days is None else request.days, Collected(0, 0, 0, 0)
        before = now() - round(days * DAY_MS)
        async with self._collecting, self._agents.using_reserve(for_files=not request.dry_run):
            size = await self._shrinker.size()
            if days or request.days is not None:
                done = await self._remove_older(before, dry_run=request.dry_run)
            if request.dry_run:
                return done
            note = await self._shrinker.shrink()
            return replace(done, freed_bytes=max(size - await self._shrinker.size(), 0), note=note)

    async def _remove_older(self, before: int, *, dry_run: bool) -> Collected:
        removed = unread = unmerged = 0
        after = (0, "")
        while old := await self._agents.ended_before(before, after):
            after = old[-1].ended_at, old[-1].id
            read = [agent for agent in old if not agent.unread]
            unread += len(old) - len(read)
            # Together, so that they share commits.
            gone = await asyncio.gather(
                *(self._removal.expire(a.id, a.ended_at, dry_run=dry_run) for a in read)
            )
            removed += sum(gone)
            unmerged += len(gone) - sum(gone)
        if not dry_run:
            self._sessions.remove_unused(before)
            self._groups.remove_empty()
            self._workflow_runs.remove_ended(before)
            await self._agents.change_stored()
        # A client that follows an open run may still have to replay from its start.
        open_runs = self._registry.live.values()
        before = min([before, *(agent.record.created_at - 1 for agent in open_runs)])
        events = await self._events.trim(before, dry_run=dry_run)
        return Collected(removed, events, unread, unmerged)
