"""One run's place in the queue, or its slot. A foreground run has no lane, and needs neither."""

from collections.abc import Callable

from subagent_protocol.records import Reason
from subagentd.admission.queue import AdmissionQueue, Gate, Lane, Ticket


class QueueSlot:
    def __init__(
        self,
        queue: AdmissionQueue,
        lane: Lane | None,
        order: int,
        lasting: Gate | None = None,
        entrance: Gate | None = None,
    ) -> None:
        """`lasting` is a gate of the lane that the run holds through its waits.

        `entrance` is one that it passes only once. It holds that through waits for its engine,
        or else each run in the queue would ask a full cluster for a pod.
        """
        self._queue = queue
        self._lane = lane
        self._lasting = lasting
        self._entrance = entrance
        self._kept: list[Gate] = []
        self._order = order
        self._ticket: Ticket | None = None

    @property
    def is_queued(self) -> bool:
        return self._ticket is not None and not self._ticket.admitted

    def why_queued(self) -> Reason | None:
        """None if there is room for it now."""
        if self._lane is None:
            return None
        if self._queue.paused:
            return Reason.PAUSED
        if resource := self._queue.shortage_for(self._lane):
            return Reason(resource)
        return None if self._queue.has_room(self._lane) else Reason.CAPACITY

    def request(self, on_admit: Callable[[], None]) -> None:
        """Always in the place that it first had."""
        if self._lane is None:
            on_admit()
        else:
            self._ticket = Ticket(self._order, self._lane, on_admit)
            self._queue.join(self._ticket)

    def release_for_wait(self, *, is_for_engine: bool = False) -> None:
        if self._ticket and self._ticket.admitted:
            once = [gate for gate in self._ticket.gates if gate in (self._lasting, self._entrance)]
            self._lane = tuple(gate for gate in self._ticket.gates if gate not in once)
            for gate in once:
                if is_for_engine or gate is self._lasting:
                    gate.held += 1
                    self._kept.append(gate)
            if not is_for_engine:
                self._give_back(self._entrance)
        elif self._lane:  # a recovered run may wait first, and already have a pod
            self._lane = tuple(gate for gate in self._lane if gate is not self._entrance)
        self._leave()

    def release(self) -> None:
        self._leave()
        if self._kept:
            self._give_back(self._entrance)
            self._give_back(self._lasting)
            self._queue.drain()

    def _give_back(self, gate: Gate | None) -> None:
        if gate and gate in self._kept:
            self._kept.remove(gate)
            gate.held -= 1

    def _leave(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            self._queue.leave(ticket)
