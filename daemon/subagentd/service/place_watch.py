"""Noticing that the daemon's socket or lock files may have been removed or replaced."""

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from subagentd.service.instance import CannotStart, Instance
from subagentd.util.uninterrupted import uninterrupted

log = logging.getLogger(__name__)

# Lets whoever removes a folder, or replaces the socket, finish first.
SETTLE_SECONDS = 0.1
WITHOUT_INOTIFY_SECONDS = 1.0


async def stay_reachable(instance: Instance, serve: Callable[[socket.socket], None]) -> None:
    """Until it is cancelled. `serve` gets each new listener."""
    last_fault = ""
    async with aclosing(_changes(instance)) as changes:
        async for _ in changes:
            try:
                await uninterrupted(asyncio.to_thread(instance.restore))
                last_fault = ""
            except (OSError, CannotStart) as error:
                if str(error) != last_fault:
                    log.warning("The socket or a lock file cannot be restored: %s", error)
                last_fault = str(error)
            serve(instance.listener)


async def _changes(instance: Instance) -> AsyncGenerator[None, None]:
    """The config watcher cannot serve: it would hear of every write to the database."""
    if sys.platform == "linux":
        from inotify_simple import INotify, flags

        places = instance.places
        names = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF
        # A client's look at the lock covers what sends no event, such as an unmount.
        masks = {places.socket.parent: names, places.state: names}
        masks[places.store_lock] = flags.CLOSE_NOWRITE
        loop, told = asyncio.get_running_loop(), asyncio.Event()
        with contextlib.suppress(OSError), INotify(nonblocking=True) as inotify:

            def watch() -> list[int]:
                watches = []
                for path, mask in masks.items():
                    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                        watches.append(inotify.add_watch(path, mask))
                return watches

            while True:
                before = watch(), instance.listener
                yield
                if (watch(), instance.listener) != before:
                    continue  # what was just made had no watch, and may have gone again
                loop.add_reader(inotify.fileno(), told.set)
                try:
                    await told.wait()
                finally:
                    loop.remove_reader(inotify.fileno())
                told.clear()
                await asyncio.sleep(SETTLE_SECONDS)
                inotify.read(timeout=0)
    while True:
        yield
        await asyncio.sleep(WITHOUT_INOTIFY_SECONDS)
