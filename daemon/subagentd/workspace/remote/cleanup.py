"""Keeps a silent pod or an engine that is out of reach from holding up a stop or a shutdown."""

import asyncio
from collections.abc import Coroutine
from typing import Any
from weakref import WeakSet

from subagentd.util.background_tasks import BackgroundTasks
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.connection import Connection

_REMOVAL_SECONDS = 15
# The daemon gives its whole shutdown 4.5 s.
_LAST_EXCHANGE_SECONDS = 2
_LAST_REMOVAL_SECONDS = 3


class Cleanup:
    def __init__(self) -> None:
        self.connections = WeakSet[Connection]()
        self.removals = 0
        """How many are under way."""
        self._tasks = BackgroundTasks()
        self._out_of_time: asyncio.Future[object] = asyncio.get_running_loop().create_future()

    async def see_to(self, removal: Coroutine[Any, Any, None]) -> None:
        """Waits for it for a while. Then it goes on alone."""

        async def counted() -> None:
            try:
                await removal
            finally:
                self.removals -= 1

        self.removals += 1
        ends = self._tasks.start(counted()), self._out_of_time
        await uninterrupted(
            asyncio.wait(ends, timeout=_REMOVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        )

    def hurry(self) -> None:
        """The daemon is stopping. What it has acknowledged is at home, and the next one sweeps."""
        loop = asyncio.get_running_loop()
        loop.call_at(loop.time() + _LAST_EXCHANGE_SECONDS, self._give_up_pods)
        loop.call_at(loop.time() + _LAST_REMOVAL_SECONDS, self._out_of_time.cancel)

    def _give_up_pods(self) -> None:
        for connection in self.connections:
            connection.lose("the daemon stopped")
