"""A time to wait for, whatever a laptop's sleep or a change of the clock does meanwhile."""

import asyncio
import time


class Moment:
    """It has come when either clock says so: one stands still in sleep, and one can be set back."""

    STEP = 5.0
    """The longest that a timer should run before it looks again."""

    __slots__ = ("_steady", "_wall")

    def __init__(self, unix_time: float) -> None:
        self._wall, self._steady = unix_time, time.monotonic() + unix_time - time.time()

    @classmethod
    def after(cls, seconds: float) -> "Moment":
        return cls(time.time() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(min(self._wall - time.time(), self._steady - time.monotonic()), 0)

    async def wait(self) -> None:
        while seconds := self.seconds_left:  # noqa: ASYNC110
            await asyncio.sleep(min(seconds + 0.001, self.STEP))
