"""One running sandbox, as the daemon sees it: a bubblewrap process, and a launcher's thread."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from subagentd.policy.access import Denied
from subagentd.util.shortage import shortage_named_in
from subagentd.workspace.local.backend import SandboxError, SandboxLost
from subagentd.workspace.local.channel import (
    has_hung_up,
    readable,
    receive,
    receive_descriptor,
    send,
    socket_pair,
)
from subagentd.workspace.local.job import Command, Job, Process

_START_SECONDS = 20
_END_SECONDS = 2
_MAX_ERROR_BYTES = 2000
_LOST_WHILE_STARTING = (
    "The sandbox was ended from outside just as the command was starting, so it may have begun. "
    "The next command gets a new sandbox."
)


class BubblewrapProcess:
    """Its first process writes a line to `lifeline` when it is up, and exits when that closes."""

    def __init__(self, argv: Sequence[str], *descriptors: int) -> None:
        """Call it on the loop's thread: bubblewrap dies with the thread that started it."""
        self.lifeline, inner = socket.socketpair()
        self.lifeline.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        try:
            with inner:
                # Not the loop's own way, which copies the daemon's page tables.
                self._process = subprocess.Popen(
                    argv,
                    # An agent's LD_PRELOAD must not reach what runs before the confinement.
                    env={"SHELL": "/bin/sh"},
                    cwd="/",
                    stdin=inner.fileno(),
                    stdout=inner.fileno(),
                    stderr=subprocess.PIPE,
                    bufsize=0,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
        except OSError as error:
            self.lifeline.close()
            raise SandboxError(f"{argv[0]}: {error.strerror}") from None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def new_channel(self) -> tuple[socket.socket, socket.socket]:
        """A failure ends it."""
        try:
            return socket_pair()
        except OSError:
            self.lifeline.close()
            await self.wait()
            raise

    @contextlib.asynccontextmanager
    async def starting(self, channel: socket.socket) -> AsyncIterator[None]:
        """Around the wait for the launcher's answer. A failure ends it, and raises SandboxError."""
        try:
            with self.lifeline:
                async with asyncio.timeout(_START_SECONDS):
                    yield
        except OSError as error:
            channel.close()
            said = await self.wait()
            ended = f"bubblewrap ended with status {self._process.returncode}"
            raise SandboxError(said or str(error) or ended) from shortage_named_in(said)

    async def wait(self) -> str:
        """For after the lifeline has closed. Returns its errors, once all in it are gone."""
        assert self._process.stderr
        said = b""
        with self._process.stderr as pipe:
            try:
                async with asyncio.timeout(_END_SECONDS):
                    while True:
                        await readable(pipe.fileno())
                        if not (more := os.read(pipe.fileno(), _MAX_ERROR_BYTES)):
                            break
                        said = (said + more)[:_MAX_ERROR_BYTES]
            except TimeoutError:
                self._process.kill()
        if self.is_alive:
            await asyncio.to_thread(self._process.wait)
        return said.decode(errors="replace").strip()


class BubblewrapSandbox:
    def __init__(
        self, process: BubblewrapProcess, channel: socket.socket, first_pid: int, bars_sockets: bool
    ) -> None:
        self.bars_sockets = bars_sockets
        self._process = process
        self._channel = channel
        self.first_pid = first_pid
        self._running = 0
        self.on_close = contextlib.AsyncExitStack()

    @classmethod
    async def open(
        cls, process: BubblewrapProcess, launcher: socket.socket, request: object, *descriptors: int
    ) -> "BubblewrapSandbox":
        ours, theirs = await process.new_channel()
        async with process.starting(ours):
            with theirs, process.lifeline:
                send(launcher, request, theirs.fileno(), process.lifeline.fileno(), *descriptors)
            await readable(ours.fileno())
            return cls(process, ours, *receive(ours))

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive and not has_hung_up(self._channel)

    def is_idle(self) -> bool:
        """Whether no command runs, and none has left a child to the first process."""
        children = f"/proc/{self.first_pid}/task/{self.first_pid}/children"
        with contextlib.suppress(OSError), open(children, "rb", buffering=0) as file:
            return not self._running and not file.read(1)
        return False

    async def start(self, command: Command, output: int, job: Job) -> Process:
        argv = [os.fsencode(word) for word in command.argv]
        env = {os.fsencode(name): os.fsencode(text) for name, text in command.env.items()}
        request = (argv, os.fsencode(command.cwd), env, command.stdio is not None)
        stdio = output if command.stdio is None else command.stdio
        ours, theirs = self._new_report()
        self._running += 1
        try:
            with theirs:
                # The launcher reads this before it starts anything. While it lies unread, the
                # launcher's death shows as a reset, and not as the end of the file.
                ours.send(b".")
                send(self._channel, request, stdio, output, theirs.fileno())
            pid = await self._started(ours)
        except BaseException as error:
            self._running -= 1
            ours.close()
            if isinstance(error, ConnectionResetError | BrokenPipeError):
                raise SandboxLost from None
            if isinstance(error, ConnectionError):
                raise Denied(_LOST_WHILE_STARTING) from None
            raise

        def exited(was_lost: bool) -> None:
            self._running -= 1
            job.lost_sandbox = was_lost
            job.process_exited()

        return SandboxedProcess(pid, ours, exited)

    def share_ports(self, ports: Iterable[int]) -> None:
        """Its loopback is its own."""

    async def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """A TCP socket in its network namespace."""
        ours, theirs = socket_pair()
        with ours:
            with theirs:
                socket.send_fds(self._channel, [bytes([family])], [theirs.fileno()])
            return socket.socket(fileno=await receive_descriptor(ours))

    async def close(self) -> None:
        """Returns once every process in it is gone."""
        self._channel.close()
        async with self.on_close:
            await self._process.wait()

    def _new_report(self) -> tuple[socket.socket, socket.socket]:
        return socket_pair()

    async def _started(self, report: socket.socket) -> int:
        await readable(report.fileno())
        pid: int = receive(report)
        return pid


class SandboxedProcess:
    """A command in the sandbox. It is the launcher's child, so its status comes by a socket."""

    def __init__(self, pid: int, report: socket.socket, on_exit: Callable[[bool], None]) -> None:
        self._pid = pid
        self._report = report
        self._status: int | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(report.fileno(), self._exited, on_exit)

    def get_pid(self) -> int:
        return self._pid

    def get_returncode(self) -> int | None:
        return self._status

    def close(self) -> None:
        if self._report.fileno() >= 0:
            self._loop.remove_reader(self._report.fileno())
            self._report.close()

    def _exited(self, on_exit: Callable[[bool], None]) -> None:
        try:
            self._status, was_lost = receive(self._report), False
        except OSError:
            self._status, was_lost = -signal.SIGKILL, True
        self.close()
        on_exit(was_lost)
