"""A program that works in a workspace, and that the daemon talks to over its stdin and stdout."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Literal, NamedTuple, cast

from subagentd.policy.access import Denied
from subagentd.policy.path_context import PathContext
from subagentd.policy.rules import is_within

_STDERR_BYTES = 8192
_STDERR_PAUSE_SECONDS = 0.005
_LEAVE_SECONDS = 0.5


class OwnSandbox(NamedTuple):
    """A program's own sandbox, which cannot work inside ours."""

    off: Mapping[str, str]
    """The variables that it gets inside ours."""
    trial: Sequence[str] = ()
    """More arguments, with which it only tries its sandbox. For where that stays on."""


class Program(NamedTuple):
    command: str
    args: Sequence[str]
    env: Mapping[str, str]
    state: tuple[str, ...]
    network: bool
    works_on: Literal["state", "copy", "whole copy"] = "state"
    """A copy that is not whole lacks the largest entries."""
    own_sandbox: OwnSandbox | None = None
    how_to_install: str = ""


def prepare_state(paths: Sequence[str], context: PathContext) -> tuple[str, ...]:
    """Blocks. Makes the missing folders, and leaves out missing files: names with an extension."""
    places, real = context.places, os.path.realpath
    kept = [context.env.get("HOME") or places.home, places.home, places.config, places.state]
    for path in paths:
        if held := [each for each in (*kept, places.socket) if is_within(real(each), real(path))]:
            raise Denied(f"Its state folder {path} would expose {held[0]}. Name a narrower one.")
        if not os.path.lexists(path) and not os.path.splitext(path)[1]:
            os.makedirs(path, 0o700, exist_ok=True)
    return tuple(filter(os.path.exists, paths))


class HostedProcess:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __init__(self) -> None:
        self.stderr = bytearray()
        """The end of it."""
        self.left_out: tuple[str, ...] = ()
        """What its new copy of its state lacks."""
        self.has_printed = False
        """Whether any of its stderr has been read, which may begin after its first answers."""
        self._ours, self._theirs = socket.socketpair()
        self._task: asyncio.Task[int] | None = None

    async def start(self, run: Callable[..., Coroutine[None, None, int]]) -> None:
        self.reader, self.writer = await asyncio.open_unix_connection(sock=self._ours)
        self._task = asyncio.create_task(run(self._keep, stdio=self._theirs.fileno()))
        self._task.add_done_callback(self._end_output)

    @property
    def exit(self) -> asyncio.Task[int]:
        """Its status, or why it could not be started."""
        assert self._task
        return self._task

    def hand_over(self) -> int:
        """The socket, for another process to talk on. Call it before anything else is awaited."""
        cast(asyncio.Transport, self.writer.transport).pause_reading()
        return self._ours.fileno()

    async def close(self) -> None:
        if self._task:
            # The end of its input is its cue to save its state and leave.
            self.writer.transport.abort()
            await asyncio.wait([self._task], timeout=_LEAVE_SECONDS)
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
        self._ours.close()
        self._theirs.close()

    def _end_output(self, _: object) -> None:
        """Even if a child that it left behind still holds the socket."""
        with contextlib.suppress(OSError):
            self._theirs.shutdown(socket.SHUT_WR)

    async def _keep(self, chunk: bytes) -> None:
        self.has_printed = True
        self.stderr += chunk
        del self.stderr[:-_STDERR_BYTES]
        await asyncio.sleep(_STDERR_PAUSE_SECONDS)  # else an endless writer would take the CPU
