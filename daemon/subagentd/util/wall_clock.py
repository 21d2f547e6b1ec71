"""Waiting for a time of day. The loop's clock follows neither a laptop's sleep nor a set clock."""

import asyncio
import time
from collections.abc import Callable

from subagent_protocol.wire import now

STEP_SECONDS = 2.0
_SHORTEST_SECONDS = 0.001


def next_look(when: float) -> float:
    """How long to wait before looking again whether `when`, in epoch milliseconds, has come."""
    step = STEP_SECONDS - time.monotonic() % STEP_SECONDS  # all who wait wake together
    return max(min((when - now()) / 1000, step), _SHORTEST_SECONDS)


class WallTimer:
    """Calls back once the wall clock shows `when`, in epoch milliseconds."""

    def __init__(self, when: float, callback: Callable[[], object]) -> None:
        self._when, self._callback = when, callback
        self._wait()

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(next_look(self._when), self._look)

    def _look(self) -> None:
        if now() < self._when:
            self._wait()
        else:
            self._callback()
