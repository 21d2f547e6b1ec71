"""A daemon that a command started for itself, and that ends once no one needs it."""

import asyncio
import os
from collections.abc import Iterator
from typing import Any, Protocol

from subagentd.workflows.scheduler import Scheduler

SETTLE_SECONDS = 0.5
"""For the owner's own connections to close. What lasts longer is taken to be someone else's."""


class Runtime(Protocol):
    scheduler: Scheduler

    def work_under_way(self) -> Iterator[asyncio.Future[Any]]: ...
    def request_shutdown(self) -> None: ...


async def end_after_owner(owner_fd: int, runtime: Runtime) -> None:
    """The owner sends nothing. It waits for this end to close: at exit, or if the daemon stays."""
    loop, earlier = asyncio.get_running_loop(), await _active_schedules(runtime)
    owner_left = asyncio.Event()
    loop.add_reader(owner_fd, owner_left.set)
    try:
        await owner_left.wait()
    finally:
        loop.remove_reader(owner_fd)
    staying = loop.call_later(SETTLE_SECONDS, os.close, owner_fd)
    # Whoever has added a schedule counts on this daemon to keep time.
    while await _active_schedules(runtime) <= earlier:
        if not (work := next((each for each in runtime.work_under_way() if not each.done()), None)):
            staying.cancel()
            runtime.request_shutdown()
            return
        await asyncio.wait([work])


async def _active_schedules(runtime: Runtime) -> set[str]:
    return {each.id for each in (await runtime.scheduler.listing(None)).schedules if each.next_at}
