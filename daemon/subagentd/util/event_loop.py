"""uvloop, made fit for times when descriptors or threads run short, or the daemon is paused."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context
from functools import partial
from typing import Any

import uvloop

from subagentd.util.thread_pool import ThreadPool

_SPAWN_DESCRIPTORS = 10
"""Three pairs of pipe ends, a pair for the child's errors, and two to spare."""
_LATE_SECONDS = 0.02
_CATCH_UP_SECONDS = 1.0


class _Timeout:
    """A timer that is put off once if it comes due while the loop stands still.

    Timers run before sockets are read, so it would end a wait whose answer has long been there.
    """

    __slots__ = ("_loop", "_seconds", "_timer", "_when")

    def __init__(
        self, loop: uvloop.Loop, when: float, call: Callable[[], object], context: Context | None
    ) -> None:
        self._loop, self._when, self._seconds = loop, when, when - loop.time()
        self._timer = loop.call_later(self._seconds, self._due, call, context=context)

    def when(self) -> float:
        return self._when

    def cancel(self) -> None:
        self._timer.cancel()

    def cancelled(self) -> bool:
        return self._timer.cancelled()

    def _due(self, call: Callable[[], object]) -> None:
        if (late := self._loop.time() - self._when) < _LATE_SECONDS:
            call()
        else:
            # At least that much time was lost, perhaps to what is waited for as well.
            self._timer = self._loop.call_later(min(late + _CATCH_UP_SECONDS, self._seconds), call)


class EventLoop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(ThreadPool(thread_name_prefix="asyncio"))

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> Any:
        """For timeouts, as `asyncio.timeout` and aiohttp use it. `call_later` is never put off."""
        return _Timeout(self, when, partial(callback, *args), context)

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        # If uvloop runs out of descriptors halfway, it leaks those it has and may lose the errno.
        with ExitStack() as trial:
            for _ in range(_SPAWN_DESCRIPTORS // 2):
                for descriptor in os.pipe():
                    trial.callback(os.close, descriptor)
        return await super().subprocess_exec(*args, **options)
