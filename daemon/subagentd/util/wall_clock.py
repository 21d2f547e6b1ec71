"""Waiting for a time of day. The loop's clock follows neither a laptop's sleep nor a set clock."""

import asyncio
import time
from collections.abc import Callable

STEP_SECONDS = 2.0
"""The longest that a timer runs before it looks at the clock again."""
_SHORTEST_SECONDS = 0.001


class Moment:
    """It has come when either clock says so: one stands still in sleep, and one can be set back."""

    __slots__ = ("_steady", "_wall")

    def __init__(self, unix_time: float) -> None:
        self._wall, self._steady = unix_time, time.monotonic() + unix_time - time.time()

    @classmethod
    def after(cls, seconds: float) -> "Moment":
        return cls(time.time() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(min(self._wall - time.time(), self._steady - time.monotonic()), 0)

    @property
    def next_look(self) -> float:
        """How long to wait before looking again whether it has come."""
        step = STEP_SECONDS - time.monotonic() % STEP_SECONDS  # all who wait wake together
        return min(self.seconds_left, step) + _SHORTEST_SECONDS

    async def wait(self) -> None:
        while self.seconds_left:  # noqa: ASYNC110
            await asyncio.sleep(self.next_look)


def next_look(when: float) -> float:
    """For `when` in epoch milliseconds, by the wall clock alone."""
    return Moment(when / 1000).next_look


class WallTimer:
    """Calls back once `when`, in epoch milliseconds, has come."""

    def __init__(self, when: float, callback: Callable[[], object]) -> None:
        self._moment, self._callback = Moment(when / 1000), callback
        self._wait()

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._moment.next_look, self._look)

    def _look(self) -> None:
        if self._moment.seconds_left:
            self._wait()
        else:
            self._callback()
