"""The limits that a background run must pass, and the reasons for which the queue is paused."""

import sys
from collections.abc import Callable
from weakref import WeakValueDictionary

from subagent_protocol import events
from subagent_protocol.events import Pauser, QueueState
from subagent_protocol.records import AgentRecord
from subagent_protocol.settings import Settings
from subagentd.admission.pressure import Pressure
from subagentd.admission.queue import AdmissionQueue, Gate
from subagentd.admission.slot import QueueSlot
from subagentd.events.bus import EventBus


class Admission:
    def __init__(
        self,
        settings: Callable[[str | None], Settings],
        bus: EventBus,
        on_change: Callable[[], None],
    ) -> None:
        """`settings` are a project's, or for None the daemon's."""
        self.queue = AdmissionQueue(lambda: self._limit(None), Pressure(), self._announce)
        self._settings = settings
        self._bus = bus
        self._on_change = on_change
        self._last_order = 0
        self._paused_by: set[Pauser] = set()
        self._gates: WeakValueDictionary[tuple[str, str], Gate] = WeakValueDictionary()

    @property
    def state(self) -> QueueState:
        queue = self.queue
        load = queue.gate.limit(), queue.gate.held, queue.waiting
        short_of = None if queue.paused else queue.short_of
        return QueueState(queue.paused, *load, sorted(self._paused_by), short_of)

    def order_for(self, stored: int) -> int:
        """A recovered run keeps its place, and a new one, whose place is 0, goes behind all."""
        self._last_order = max(self._last_order, stored) if stored else self._last_order + 1
        return stored or self._last_order

    def slot(
        self, record: AgentRecord, order: int, provider_limit: int | None, group: Gate | None
    ) -> QueueSlot:
        if record.foreground:
            return QueueSlot(self.queue, None, order)
        project = record.project
        gates = [self._gate(("project", project), lambda: self._limit(project))]
        if most := provider_limit:
            # Else agents that wait for one provider would fill the slots that others could use.
            gates.append(self._gate(("provider", record.model.partition("/")[0]), lambda: most))
        engine = entrance = None
        if name := record.engine:
            # A run that waits still has its pod, or has asked for one.
            gates.append(engine := self._gate(("engine", name), lambda: self._engine_limit(name)))
            gates.append(entrance := self._gate(("entrance", name), self.queue.gate.limit))
        lane = (*gates, group) if group else tuple(gates)
        return QueueSlot(self.queue, lane, order, engine, entrance)

    def pause(self, by: Pauser, paused: bool) -> None:
        if paused == (by in self._paused_by):
            return
        self._paused_by ^= {by}
        self.queue.paused = bool(self._paused_by)
        self.queue.drain()
        self._announce()

    def _limit(self, project: str | None) -> int:
        return self._settings(project).max_concurrent

    def _engine_limit(self, name: str) -> int:
        engine = self._settings(None).engines.get(name)
        return (engine and engine.max_agents) or sys.maxsize

    def _announce(self) -> None:
        self._on_change()
        self._bus.emit(events.QUEUE_CHANGED, self.state)

    def _gate(self, key: tuple[str, str], limit: Callable[[], int]) -> Gate:
        gate = self._gates.setdefault(key, Gate(limit))
        gate.limit = limit
        return gate
