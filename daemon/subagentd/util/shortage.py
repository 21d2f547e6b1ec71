"""Waiting out a lack of descriptors, memory or processes, which says nothing about the work."""

import asyncio
import contextlib
import errno
import os
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 300.0
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
# EAGAIN is how fork says that there are too many processes.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)


def is_shortage(error: BaseException | None) -> bool:
    """Also if it was reworded on its way up, even `from None`."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _SHORTAGES:
            return True
        error = error.__cause__ or error.__context__
    return False


@contextlib.contextmanager
def suppress_unless_shortage(kind: type[Exception] = OSError) -> Iterator[None]:
    """In place of `suppress(kind)`, where a shortage must not pass for a file's absence."""
    try:
        yield
    except kind as error:
        if is_shortage(error):
            raise


def shortage_named_in(complaint: str) -> OSError | None:
    """A cause to raise from, if a program that we started ended a line with a shortage's name."""
    for number in _SHORTAGES:
        if f": {os.strerror(number)}\n" in f"{complaint}\n":
            return OSError(number, os.strerror(number))
    return None


async def outwait_shortage(
    attempt: Callable[[], Awaitable[T]],
    *,
    seconds: float = PATIENCE_SECONDS,
    unless: Callable[[], bool] = lambda: False,
) -> T:
    """Call `attempt` until no shortage fails it. After `seconds`, its error stands.

    An attempt that fails must be safe to repeat, or `unless` must say that it no longer is.
    """
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not is_shortage(error) or unless() or time.monotonic() >= deadline:
                raise
        # Nothing announces the end of a shortage. The jitter keeps those who wait from colliding.
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
