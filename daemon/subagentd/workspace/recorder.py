"""How whatever changes files tells the run's checkpoints."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from subagentd.util.uninterrupted import uninterrupted


class ChangeRecorder(Protocol):
    async def begin(self, command: str | None) -> None:
        """Before a command, or with None before an outside agent works. Raises Denied."""

    async def end(self, command: str, *, jobs_remain: bool) -> None:
        """After a command, however it ended, or one of an outside agent's calls."""

    async def write(
        self, path: str, make: Callable[[], bytes], write: Callable[[bytes], None]
    ) -> None:
        """Carry out a file tool's change, to its end. Both functions block. Raises Denied."""

    async def has_changes(self) -> bool:
        """Whether the agent may have changed a file, in any of its runs."""


class NoRecorder:
    """For changes that are not the agent's work, such as those of worktreeSetup."""

    async def begin(self, command: str | None) -> None:
        pass

    async def end(self, command: str, *, jobs_remain: bool) -> None:
        pass

    async def write(
        self, path: str, make: Callable[[], bytes], write: Callable[[bytes], None]
    ) -> None:
        await uninterrupted(asyncio.to_thread(lambda: write(make())))

    async def has_changes(self) -> bool:
        return True


NO_RECORDER = NoRecorder()
