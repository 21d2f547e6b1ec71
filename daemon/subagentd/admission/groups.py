"""Groups of agents: their own limit, their shared budget, and their end."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from msgspec import field
from msgspec.json import decode

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.groups import GroupList, GroupRef, GroupState, SetGroup
from subagent_protocol.records import AgentRecord, Status, Usage
from subagent_protocol.wire import Wire
from subagentd.admission.budget import Caps, Spent
from subagentd.admission.queue import Gate
from subagentd.config.folders import project_of, project_root
from subagentd.events.bus import EventBus
from subagentd.store.events import Scope
from subagentd.store.groups import GroupStore

UNLIMITED = 1 << 30


class GroupTotals(Wire):
    max_concurrent: int = 0
    caps: Caps = Caps()
    spent: Spent = field(default_factory=Spent)
    succeeded: int = 0
    failed: int = 0
    last_ended: str | None = None
    done_announced: bool = field(default=True, name="doneTold")
    workflow: str | None = None


class Group:
    """It is in memory while a member or a request holds it."""

    def __init__(
        self,
        project: str,
        name: str,
        totals: GroupTotals,
        store: GroupStore,
        bus: EventBus,
        spawns: "PendingSpawns",
    ) -> None:
        self.project, self.name, self.totals = project, name, totals
        self.members: dict[str, Callable[[str], None]] = {}
        """By id, what to tell each when the budget is used up."""
        self.gate = Gate(lambda: totals.max_concurrent or UNLIMITED)
        self._store = store
        self._bus = bus
        self._spawns = spawns
        self._next_end: asyncio.Future[None] | None = None

    @property
    def state(self) -> GroupState:
        totals = self.totals
        return GroupState(
            group=self.name,
            project=self.project,
            max_concurrent=totals.max_concurrent,
            max_cost_usd=totals.caps.cost_usd,
            max_tokens=totals.caps.tokens,
            cost_usd=totals.spent.cost_usd,
            tokens=totals.spent.tokens,
            active=len(self.members),
            succeeded=totals.succeeded,
            failed=totals.failed,
            last_ended=totals.last_ended,
            workflow=totals.workflow,
        )

    @property
    def is_done(self) -> bool:
        return not self.members and self.name not in self._spawns

    def next_end(self) -> asyncio.Future[None]:
        self._next_end = self._next_end or asyncio.get_running_loop().create_future()
        return self._next_end

    def join(self, agent_id: str, on_budget_used_up: Callable[[str], None]) -> None:
        self.members[agent_id] = on_budget_used_up
        self.totals.done_announced = False
        self.save()

    def serve_workflow(self, workflow: str, caps: Caps, max_concurrent: int) -> None:
        totals = self.totals
        totals.workflow, totals.caps, totals.max_concurrent = workflow, caps, max_concurrent
        totals.done_announced = False
        self.save()

    def uncount(self, status: Status) -> None:
        """For a member that ends so, but is resumed, or was refused."""
        self.totals.succeeded -= status.succeeded
        self.totals.failed -= not status.succeeded

    def leave(self, record: AgentRecord) -> None:
        del self.members[record.id]
        self.totals.succeeded += record.status.succeeded
        self.totals.failed += not record.status.succeeded
        self.totals.last_ended = record.id
        self.save()
        self._spawns.hold(self)
        self.announce_if_done()

    def announce_if_done(self) -> None:
        if self.is_done and not self.totals.done_announced:
            self.totals.done_announced = True
            self.save()
            self._bus.emit(events.GROUP_DONE, self.state, Scope(project=self.project))
        if next_end := self._next_end:
            self._next_end = None
            next_end.set_result(None)

    def charge(self, usage: Usage) -> None:
        self.totals.spent.add(usage)
        self.save()
        self.enforce()

    def reached(self) -> str | None:
        cap = self.totals.spent.reached(self.totals.caps)
        return cap and f"The group {self.name} reached its {cap}."

    def enforce(self) -> None:
        """Those that have not started never will. The others stop before their next request."""
        if cause := self.reached():
            for tell in list(self.members.values()):
                tell(cause)

    def save(self) -> None:
        self._store.save(self.project, self.name, self.totals, keep=self)


class PendingSpawns:
    """A group is not done while a spawn into it is on its way."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._held: dict[str, set[Group]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._counts

    @contextmanager
    def into(self, name: str | None) -> Iterator[None]:
        if name is None:
            yield
            return
        self.begin(name)
        try:
            yield
        finally:
            self.end(name)

    def begin(self, name: str) -> None:
        self._counts[name] += 1

    def end(self, name: str) -> None:
        self._counts -= Counter([name])
        if name not in self._counts:
            for group in self._held.pop(name, ()):
                group.announce_if_done()

    def hold(self, group: Group) -> None:
        """Look at it again once those spawns have arrived, or been refused."""
        if group.name in self._counts:
            self._held.setdefault(group.name, set()).add(group)


class Groups:
    def __init__(self, store: GroupStore, bus: EventBus, drain: Callable[[], None]) -> None:
        self.spawns = PendingSpawns()
        self._store = store
        self._bus = bus
        self._drain = drain
        self._loaded: WeakValueDictionary[tuple[str, str], Group] = WeakValueDictionary()

    async def of(self, record: AgentRecord) -> Group | None:
        return await self.open(record.project, record.group) if record.group else None

    async def open(self, project: str, name: str) -> Group:
        if not (group := self._loaded.get((project, name))):
            rows = await self._store.load(project, name)
            group = self._adopt(*rows[0]) if rows else self._adopt(project, name, b"{}")
        self.spawns.hold(group)
        return group

    async def find(self, reference: GroupRef) -> Group:
        rows = await self._store.load(await project_root(reference.cwd), reference.group)
        if not rows:
            raise RpcError(ErrorKind.notFound, f"There is no group {quote(reference.group)} here.")
        if len(rows) > 1:
            message = f"Several projects have a group {quote(reference.group)}. Give `cwd`."
            raise RpcError(ErrorKind.ambiguous, message)
        return self._adopt(*rows[0])

    async def listing(self, cwd: str | None) -> GroupList:
        rows = await self._store.load(await project_root(cwd), None)
        return GroupList([self._adopt(*row).state for row in rows])

    async def configure(self, request: SetGroup, turn: asyncio.Lock) -> GroupState:
        async with turn:
            project = await asyncio.to_thread(project_of, request.cwd, must_exist=True)
            group = await self.open(project, request.group)
            totals, caps = group.totals, group.totals.caps
            if request.max_concurrent is not None:
                totals.max_concurrent = request.max_concurrent
            totals.caps = Caps(
                caps.cost_usd if request.max_cost_usd is None else request.max_cost_usd,
                caps.tokens if request.max_tokens is None else request.max_tokens,
                caps.unpriced_tokens if request.max_tokens is None else 0,
            )
            group.save()
            group.enforce()
            self._drain()
        state = group.state
        await self._store.change_stored()
        return state

    def _adopt(self, project: str, name: str, body: bytes) -> Group:
        fresh = Group(
            project, name, decode(body, type=GroupTotals), self._store, self._bus, self.spawns
        )
        return self._loaded.setdefault((project, name), fresh)
