"""Finding agents. Only those with a run under way are in memory; the others load on demand."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec.json import decode
from msgspec.structs import replace

from subagent_protocol import params
from subagent_protocol.delegation import shorten
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.records import AgentRecord, Reason, Status, Worktree
from subagent_protocol.results import AgentPage, TranscriptPage
from subagentd.admission.groups import Group
from subagentd.config.folders import project_root
from subagentd.run.agent import Agent
from subagentd.run.context import ModelSource
from subagentd.run.outcome import CannotGoOn, Outcome
from subagentd.run.progress import Progress
from subagentd.run.saved_work import update_landing
from subagentd.run.services import RunServices
from subagentd.run.spec import AgentSpec
from subagentd.run.state import RunState
from subagentd.store.agents import StoredAgent


class AgentRegistry:
    def __init__(self, services: RunServices) -> None:
        self.live: dict[str, Agent] = {}
        """An agent stays here until its end is stored."""
        self._services = services
        self._store = services.store
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def add(
        self, state: RunState, models: ModelSource, group: Group | None, parent: Agent | None
    ) -> Agent:
        def forget() -> None:
            if self.live.get(agent.record.id) is agent:  # else it has been resumed
                del self.live[agent.record.id]

        agent = Agent(state, models, self._services, self.wait_for_successes, group, parent)
        self.live[agent.record.id] = agent
        agent.ended.add_done_callback(lambda _: self._store.when_stored(forget))
        return agent

    def under_way(self, agent_id: str) -> Agent | None:
        agent = self.live.get(agent_id)
        return agent if agent and not agent.ended.done() else None

    def lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    async def find(self, reference: params.AgentRef) -> AgentRecord:
        """The live record if there is one, else the stored one."""
        if agent := self.live.get(reference.id):
            return agent.record
        wanted = reference.id.strip()
        if not self._store.failing:
            await self._store.stored_unless_full()  # it may have been spawned a moment ago
        found = await self._store.matching(wanted, lambda: project_root(reference.cwd))
        if not found:
            whose = " in this project" if reference.cwd else ""
            message = f"No agent has the id {quote(wanted)}, or that name{whose}. List the agents."
            raise RpcError(ErrorKind.notFound, message)
        if len(found) > 1:
            listed = ", ".join(f"{record.id} ({record.status})" for record in found)
            message = f"{quote(wanted)} fits several agents, such as {listed}. Give a whole id."
            raise RpcError(ErrorKind.ambiguous, message, ids=[record.id for record in found])
        record = found[0]
        if agent := self.live.get(record.id):
            return agent.record
        # If it ended, and left memory, while the store was being read, then read again.
        return record if record.status.ended else (await self._store.load(record.id)).record

    async def snapshot(self, record: AgentRecord) -> AgentRecord:
        """The record as it is now, once that is stored."""
        snapshot = replace(record)
        await self._store.stored()
        self._store.check_record(record.id)
        return snapshot

    async def snapshot_as_read(self, record: AgentRecord) -> AgentRecord:
        """As `snapshot`, for a caller who will thereby have read the result."""
        snapshot = await self.snapshot(record)
        if snapshot.status.ended and not self.under_way(record.id):
            self._store.set_unseen(record.id, False)
            if snapshot.result is not None:
                self._store.set_unread(record.id, False)
        return snapshot

    async def get(self, reference: params.AgentRef) -> AgentRecord:
        return await self.snapshot_as_read(await self.find(reference))

    async def transcript(self, request: params.Transcript) -> TranscriptPage:
        record = await self.snapshot(await self.find(request))
        page = await self._store.transcript(record.id, request.cursor or 0, request.limit)
        if page.cursor is None and record.status.ended:
            self._store.mark_read(record.id)
        return page

    async def list_page(self, request: params.ListAgents) -> AgentPage:
        return await self._store.list_page(
            project=await project_root(request.cwd),
            session=request.session_id,
            group=request.group,
            statuses=[request.status] if isinstance(request.status, Status) else request.status,
            type_name=request.type,
            before=request.cursor,
            limit=request.limit,
        )

    async def members(self, group: Group) -> list[AgentRecord]:
        """Oldest first."""
        await self._store.stored_unless_full()
        records: list[AgentRecord] = []
        request = params.ListAgents(cwd=group.project, group=group.name, limit=1000)
        while True:
            records += (page := await self.list_page(request)).agents
            if page.cursor is None:
                return records[::-1]
            request = replace(request, cursor=page.cursor)

    @asynccontextmanager
    async def at_rest(
        self, reference: params.AgentRef, *, to_remove: bool = False
    ) -> AsyncIterator[RunState]:
        """An ended agent, which no one else can resume, merge or remove meanwhile."""
        async with self.lock(agent_id := (await self.find(reference)).id):
            if agent := self.under_way(agent_id):
                status = agent.record.status
                message = f"Agent {agent_id} is still {status}. Wait for its end, or stop it."
                raise RpcError(ErrorKind.wrongState, message, id=agent_id, status=status)
            await (self._store.stored_unless_full() if to_remove else self._store.stored())
            unstored = self.live.get(agent_id) if self._store.failing else None
            yield unstored.state if unstored else await self.load(agent_id)

    async def tree_saved(self, agent_id: str, worktree: Worktree) -> None:
        """For a tree that was saved only after its agent's run had ended."""
        with suppress(RpcError):  # it has been resumed or removed since
            async with self.at_rest(params.AgentRef(id=agent_id)) as state:
                state.set_worktree(worktree, announce=True)
                await update_landing(state, self._services.worktrees)

    async def load(self, agent_id: str) -> RunState:
        return self._state_of(await self._store.load(agent_id))

    async def latest(self, agent_id: str) -> RunState:
        """Running or not. Hold its lock to change it."""
        if not self.under_way(agent_id):
            await self._store.stored(patient=True)
        agent = self.under_way(agent_id)
        return agent.state if agent else await self.load(agent_id)

    async def unfinished(self) -> list[RunState]:
        return [self._state_of(stored) for stored in await self._store.unfinished()]

    async def wait_for_successes(self, ids: Sequence[str]) -> list[AgentRecord]:
        """Their records, in order. Raises CannotGoOn at the first failure."""
        ends: asyncio.Queue[AgentRecord] = asyncio.Queue()

        def has_ended(record: AgentRecord, _: object) -> None:
            ends.put_nowait(record)

        for agent_id in ids:
            try:
                record = await self.find(params.AgentRef(id=agent_id))
            except RpcError as error:
                raise _dependency_failed(agent_id, f"cannot be found. {error}") from None
            if agent := self.under_way(agent_id):
                agent.ended.add_done_callback(partial(has_ended, agent.record))
            else:
                ends.put_nowait(record)
        ended = {}
        for _ in ids:
            record = await ends.get()
            if not record.status.succeeded:
                cause = shorten(record.error or "", 300)
                raise _dependency_failed(record.id, f"ended as {record.status}. {cause}")
            ended[record.id] = record
        return [ended[agent_id] for agent_id in ids]

    def _state_of(self, stored: StoredAgent) -> RunState:
        spec, progress = decode(stored.spec, type=AgentSpec), decode(stored.progress, type=Progress)
        return RunState(stored.record, spec, progress, self._store, self._services.bus)


def _dependency_failed(agent_id: str, how: str) -> CannotGoOn:
    cause = f"Agent {agent_id}, which it waits for, {how}".strip()
    return CannotGoOn(Outcome(Status.ABORTED, Reason.DEPENDENCY, cause))
