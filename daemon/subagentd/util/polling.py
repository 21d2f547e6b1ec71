"""Waiting for what no event announces."""

import time
from collections.abc import Callable


def succeeds_within(seconds: float, attempt: Callable[[], bool]) -> bool:
    """Blocks. It is tried at least once."""
    deadline = time.monotonic() + seconds
    while not (succeeded := attempt()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return succeeded
