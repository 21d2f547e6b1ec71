"""The daemon's end of one host process, from its start to its end."""

import asyncio
import contextlib
import itertools
import os
import sys
from collections import deque
from functools import partial
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple

import msgspec

from subagent_protocol.environment import without_secrets
from subagentd.config.mcp.server import McpServer
from subagentd.policy.access import Denied
from subagentd.tools.mcp.confinement import Confinement
from subagentd.tools.mcp.messages import EXITED, MAX_LINE_BYTES, TOOL_LIST_ID, Call, Launch, Reply
from subagentd.tools.mcp.server_process import ServerProcesses
from subagentd.tools.output import decode
from subagentd.util.connection_variables import CONNECTION_VARIABLES, connection_settings
from subagentd.util.shortage import outwait_shortage
from subagentd.workspace.hosted_process import HostedProcess

START_SECONDS = 30
_GRACE_SECONDS = 2
_EXIT_SECONDS = 0.5
_STDERR_CHARS = 1000
_MAX_REFUSALS = 20


class ServerLost(Exception):
    """The message says why."""


class ServerSpec(NamedTuple):
    """A server, with its variables filled in, as one agent needs it."""

    server: McpServer
    secrets: set[str]
    project: str
    env: dict[str, str]
    confinement: Confinement | None = None
    """For one over stdio."""
    token_folder: str | None = None
    """For one that may take a login."""


class HostProcess:
    def __init__(self, spec: ServerSpec, processes: ServerProcesses) -> None:
        loop = asyncio.get_running_loop()
        self.fault: str | None = None
        """Once it is set, the host is ending or has ended."""
        self.refusals: deque[str] = deque(maxlen=_MAX_REFUSALS)
        """The network filter's latest notes. It gives one for a host, whichever agent called."""
        self._spec = spec
        self._processes = processes
        self._launch = Launch(spec.server, None, spec.secrets, spec.token_folder)
        self._serial = itertools.count(TOOL_LIST_ID + 1)
        self._tool_list: asyncio.Future[Reply] = loop.create_future()
        self._waiting = {TOOL_LIST_ID: self._tool_list}
        self._ending = asyncio.Event()
        self._pipe: asyncio.StreamWriter | None = None
        self._start_timer = loop.call_at(
            loop.time() + START_SECONDS, self.end, f"it did not answer in {START_SECONDS} s"
        )
        self.task = asyncio.create_task(self._run())
        """Done once the host, the server and all that it started are gone."""

    async def tool_list(self) -> Reply:
        return _unless_lost(await asyncio.shield(self._tool_list))

    async def call(self, tool: str, arguments: dict[str, Any]) -> Reply:
        """Raises ServerLost or TimeoutError."""
        await self.tool_list()
        if self.fault:
            raise ServerLost(self.fault)
        call = Call(next(self._serial), tool, arguments)
        self._send(call)
        reply = self._waiting[call.id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(self._launch.server.timeout_seconds):
                return _unless_lost(await reply)
        except TimeoutError:
            if len(self._waiting) == 1:  # it may be stuck, and no one else is using it
                self.end("it did not answer")
            raise
        finally:
            if self._waiting.pop(call.id, None):
                self._send(Call(call.id))

    def end(self, why: str) -> None:
        if self.fault:
            return
        self.fault = why
        self._start_timer.cancel()
        self._ending.set()
        waiting, self._waiting = self._waiting, {}
        for reply in waiting.values():
            if not reply.done():
                reply.set_result(Reply(None, self.fault))

    async def _run(self) -> None:
        spec = self._spec
        try:
            if spec.confinement:
                async with self._processes.running(
                    spec.server, spec.confinement, spec.env, self._refused
                ) as it:
                    self._launch.stdio = it.hand_over()
                    await self._run_host(it)
            else:
                await self._run_host(None)
        except (Denied, OSError, ValueError) as error:
            self.end(self._launch.hide_secrets(str(error), is_error=True).rstrip("."))
        finally:
            self.end("it was stopped")

    def _refused(self, note: str) -> None:
        self.refusals.append(self._launch.hide_secrets(note, is_error=True))

    async def _run_host(self, server: HostedProcess | None) -> None:
        # The server is reached through its caller's proxy and certificates, never the daemon's.
        own = without_secrets(os.environ)
        own = {name: own[name] for name in own.keys() - CONNECTION_VARIABLES}
        start = partial(
            asyncio.create_subprocess_exec,
            *(sys.executable, "-P", "-m", str(__package__)),
            env=own | connection_settings(self._spec.env),
            cwd="/",
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            pass_fds=[] if self._launch.stdio is None else [self._launch.stdio],
            limit=MAX_LINE_BYTES,
            start_new_session=True,
        )
        process = await outwait_shortage(start)
        assert process.stdin and process.stdout
        self._pipe = process.stdin
        self._send(self._launch)
        reading = asyncio.create_task(self._read(process.stdout, server))
        await self._ending.wait()
        process.stdin.close()
        await asyncio.wait([reading], timeout=_GRACE_SECONDS)
        if not reading.done():
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        reading.cancel()
        await process.wait()

    async def _read(self, lines: asyncio.StreamReader, server: HostedProcess | None) -> None:
        with contextlib.suppress(ValueError, msgspec.DecodeError, OSError):
            async for line in lines:
                reply = msgspec.json.decode(line, type=Reply)
                if reply.id is None:
                    exited = server if reply.text == EXITED else None
                    self.end(await self._why_it_exited(exited) if exited else reply.text)
                elif (waiting := self._waiting.pop(reply.id, None)) and not waiting.done():
                    self._start_timer.cancel()
                    waiting.set_result(reply)
        self.end("the connection to it broke")

    async def _why_it_exited(self, server: HostedProcess) -> str:
        await asyncio.wait([server.exit], timeout=_EXIT_SECONDS)
        if server.exit.done() and (error := server.exit.exception()):
            return self._launch.hide_secrets(str(error), is_error=True).rstrip(".")
        printed = self._launch.hide_secrets(decode(bytes(server.stderr)), is_error=True)
        said = printed[-_STDERR_CHARS:].strip()
        return f"{EXITED}, after printing: {said}" if said else EXITED

    def _send(self, message: Launch | Call) -> None:
        if self._pipe and not self._pipe.is_closing() and not self.fault:
            self._pipe.write(msgspec.json.encode(message) + b"\n")


def _unless_lost(reply: Reply) -> Reply:
    if reply.id is None:
        raise ServerLost(reply.text)
    return reply
