"""One run's place in the queue, or its slot. A foreground run has no lane, and needs neither."""

from collections.abc import Callable

from subagent_protocol.records import Reason
from subagentd.admission.queue import AdmissionQueue, Gate, Lane, Ticket


class QueueSlot:
    def __init__(
        self, queue: AdmissionQueue, lane: Lane | None, order: int, lasting: Gate | None = None
    ) -> None:
        """`lasting` is a gate of the lane that the run holds through its waits."""
        self._queue = queue
        self._lane = lane
        self._lasting = lasting
        self._kept: Gate | None = None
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

    def release_for_wait(self) -> None:
        if self._lasting and self._ticket and self._ticket.admitted:
            self._kept, self._lasting = self._lasting, None
            self._kept.held += 1
            self._lane = tuple(gate for gate in self._ticket.gates if gate is not self._kept)
        self._leave()

    def release(self) -> None:
        self._leave()
        if kept := self._kept:
            self._kept = None
            kept.held -= 1
            self._queue.drain()

    def _leave(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            self._queue.leave(ticket)
