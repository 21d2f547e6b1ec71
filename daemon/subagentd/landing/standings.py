"""Bringing a record's `landing` up to date for a client that looks at it."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from subagent_protocol.errors import RpcError
from subagent_protocol.params import AgentRef, ListAgents
from subagent_protocol.records import AgentRecord
from subagent_protocol.results import AgentPage
from subagentd.agents.registry import AgentRegistry
from subagentd.run.saved_work import update_landing
from subagentd.run.services import RunServices
from subagentd.store.overlaps import MAX_OVERLAPS


class Standings:
    def __init__(self, registry: AgentRegistry, services: RunServices) -> None:
        self._registry = registry
        self._worktrees = services.worktrees
        self._store = services.store

    async def get(self, reference: AgentRef) -> AgentRecord:
        """The branches that it overlaps may have been merged by hand, too."""
        record = await self.of(self._registry.get(reference))
        others = record.landing.overlaps if record.landing else []
        if others:
            await asyncio.gather(*(self._look_at(other.id) for other in others))
            [record] = await self.with_overlaps([record])
        return record

    async def of(self, coming: Awaitable[AgentRecord]) -> AgentRecord:
        [record] = await self.with_overlaps([await self.updated(await coming)])
        return record

    async def list_page(self, request: ListAgents) -> AgentPage:
        page = await self._registry.list_page(request)
        return replace(page, agents=await self.with_overlaps(page.agents))

    async def updated(self, record: AgentRecord) -> AgentRecord:
        if not (record.status.ended and record.worktree and record.worktree.branch):
            return record
        latest = await self._look_at(record.id)
        is_same_run = latest and latest.run == record.run
        return replace(record, landing=latest.landing) if latest and is_same_run else record

    async def with_overlaps(self, records: Sequence[AgentRecord]) -> list[AgentRecord]:
        """Copies, because overlaps are never stored."""
        ids = [record.id for record in records if record.landing and record.landing.is_open]
        found = dict(zip(ids, await self._store.overlaps.find(ids), strict=True)) if ids else {}

        def copy(record: AgentRecord) -> AgentRecord:
            if not (record.landing and record.id in found):
                return record
            others = found[record.id]
            shown, is_cut = others[:MAX_OVERLAPS], len(others) > MAX_OVERLAPS
            landing = replace(record.landing, overlaps=shown, more_overlaps=is_cut)
            return replace(record, landing=landing)

        return list(map(copy, records))

    async def _look_at(self, agent_id: str) -> AgentRecord | None:
        """None if it is busy or gone: a look waits for no one's work on it."""
        if self._store.failing or self._registry.lock(agent_id).locked():
            return None
        with suppress(RpcError):
            async with self._registry.at_rest(AgentRef(id=agent_id)) as state:
                if not (state.record.landing and state.record.landing.state == "queued"):
                    await update_landing(state, self._worktrees)
                await self._store.stored()
                return state.record
        return None
