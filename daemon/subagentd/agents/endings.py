"""Waiting for runs and groups to end, and knowing which of them a client is waiting for."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from subagent_protocol import params
from subagent_protocol.groups import GroupState, WaitForGroup
from subagent_protocol.records import AgentRecord
from subagentd.admission.groups import Groups
from subagentd.agents.registry import AgentRegistry
from subagentd.store.agents import AgentStore
from subagentd.util.common_errors import shutting_down


class Endings:
    def __init__(self, registry: AgentRegistry, groups: Groups, store: AgentStore) -> None:
        self._registry = registry
        self._groups = groups
        self._store = store
        self._awaited: Counter[Hashable] = Counter()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the daemon has suspended its runs, so that none will end."""

    async def wait(self, request: params.Wait, give_up: asyncio.Future[None]) -> AgentRecord:
        record = await self._registry.find(request)
        if agent := self._registry.under_way(record.id):
            timeout = None if request.timeout_ms is None else request.timeout_ms / 1000
            with self._awaiting(record.id):
                await self.until(agent.ended, give_up, timeout)
        if give_up.done():
            return record  # to no one, so it is still unread
        return await self._registry.snapshot_as_read(record)

    async def wait_for_group(
        self, request: WaitForGroup, give_up: asyncio.Future[None]
    ) -> GroupState:
        """`any` is satisfied by a run that ended before the call, too."""
        group = await self._groups.find(request)
        self._groups.spawns.hold(group)
        with suppress(TimeoutError), self._awaiting((group.project, group.name)):
            async with asyncio.timeout(
                None if request.timeout_ms is None else request.timeout_ms / 1000
            ):
                while not group.is_done and not give_up.done():
                    if request.until == "any" and (group.totals.succeeded or group.totals.failed):
                        break
                    await self.until(group.next_end(), give_up)
        state = group.state
        await self._store.stored()
        return state

    def is_awaited(self, agent_id: str, project: str | None, group: str | None) -> bool:
        """Whether a client waits for its end, or for that of its group."""
        return agent_id in self._awaited or (project, group) in self._awaited

    async def until(
        self,
        wanted: asyncio.Future[None],
        give_up: asyncio.Future[None] | None = None,
        seconds: float | None = None,
    ) -> None:
        """Raises RpcError if the daemon stops first."""
        if not wanted.done():
            ends = {wanted, self.closed, give_up or self.closed}
            await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if self.closed.done() and not wanted.done():
                raise shutting_down()

    def close(self) -> None:
        self.closed.set_result(None)

    @contextmanager
    def _awaiting(self, key: Hashable) -> Iterator[None]:
        self._awaited[key] += 1
        try:
            yield
        finally:
            self._awaited[key] -= 1
            if not self._awaited[key]:
                del self._awaited[key]
