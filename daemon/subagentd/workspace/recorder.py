"""How whatever changes files tells the run's checkpoints."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from subagentd.util.uninterrupted import uninterrupted

Contents = Mapping[str, bytes | None]
"""By path. None is no file."""


class ChangeRecorder(Protocol):
    async def begin(self, command: str | None) -> None:
        """Before a command, or with None before an outside agent works. Raises Denied."""

    async def end(self, command: str, *, jobs_remain: bool) -> None:
        """After a command, however it ended, or one of an outside agent's calls."""

    async def write(
        self, paths: Sequence[str], make: Callable[[], Contents], write: Callable[[], None]
    ) -> None:
        """Carry out a file tool's change to its end, and record these paths. Raises Denied.

        Both functions block.
        """

    async def has_changes(self) -> bool:
        """Whether the agent may have changed a file, in any of its runs."""


class NoRecorder:
    """For changes that are not the agent's work, such as those of worktreeSetup."""

    async def begin(self, command: str | None) -> None:
        pass

    async def end(self, command: str, *, jobs_remain: bool) -> None:
        pass

    async def write(
        self, paths: Sequence[str], make: Callable[[], Contents], write: Callable[[], None]
    ) -> None:
        def make_and_write() -> None:
            make()
            write()

        await uninterrupted(asyncio.to_thread(make_and_write))

    async def has_changes(self) -> bool:
        return True


NO_RECORDER = NoRecorder()
