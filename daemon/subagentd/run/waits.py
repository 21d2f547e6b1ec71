"""A run's waiting: in the queue, and without a slot for something outside it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from subagent_protocol.records import Reason
from subagentd.admission.slot import QueueSlot
from subagentd.run.state import RunState


class Waits:
    def __init__(self, state: RunState, slot: QueueSlot) -> None:
        self._state = state
        self._slot = slot
        self._open: list[Reason] = []
        self._readmitted: asyncio.Event | None = None

    def queue_up(self, on_admit: Callable[[], None]) -> None:
        if reason := self._slot.why_queued():
            self._state.enqueue(reason)
        self._slot.request(on_admit)

    def queue_changed(self) -> None:
        if self._slot.is_queued and (reason := self._slot.why_queued()):
            self._state.enqueue(reason)

    async def without_slot(self, reason: Reason, until: Awaitable[object]) -> None:
        """Give up the slot, wait, and queue again. Of calls that wait together, the last queues."""
        self._begin(reason)
        try:
            await until
        finally:
            self._open.remove(reason)
        await self._go_on()

    @asynccontextmanager
    async def for_engine(self, reason: str = "") -> AsyncIterator[Callable[[str], None]]:
        """Wait for an engine without a slot, from the first reason until the block ends.

            async with waits.for_engine() as waiting:
                pod = await engine.start(request, waiting)

        Each call of `waiting` shows a new reason. With none at all, the slot is never given up.
        Leaving the block queues for a slot, which may take long, so what keeps the pod alive
        must be started inside it. An error also queues, since the run may go on after it.
        """
        has_begun = is_over = False

        def waiting(text: str) -> None:
            nonlocal has_begun
            if is_over:
                return
            self._state.set_engine_wait(text)
            if not has_begun:
                has_begun = True
                self._begin(Reason.ENGINE)

        if reason:
            waiting(reason)
        is_cancelled = False
        try:
            yield waiting
        except asyncio.CancelledError:
            is_cancelled = True
            raise
        finally:
            is_over = True
            if has_begun:
                self._open.remove(Reason.ENGINE)
                self._state.set_engine_wait(None)
                if not is_cancelled:
                    await self._go_on()

    def _begin(self, reason: Reason) -> None:
        self._open.append(reason)
        self._show_reason()
        self._slot.release_for_wait(is_for_engine=reason is Reason.ENGINE)
        if self._readmitted:
            self._readmitted.set()

    async def _go_on(self) -> None:
        if self._open:
            self._show_reason()
        else:
            readmitted = self._readmitted = asyncio.Event()
            self.queue_up(readmitted.set)
            await readmitted.wait()
            if self._readmitted is readmitted and not self._open:
                self._state.admit()

    def _show_reason(self) -> None:
        """What needs a person comes first."""
        self._state.wait(Reason.APPROVAL if Reason.APPROVAL in self._open else self._open[-1])
