"""The servers that are running: one for each definition and confinement, while it is used."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from subagentd.config.mcp.server import McpServer
from subagentd.tools.mcp.host_process import HostProcess, ServerLost, ServerSpec
from subagentd.tools.mcp.messages import Reply, ToolInfo
from subagentd.tools.mcp.server_process import ServerProcesses
from subagentd.util.connection_variables import connection_settings
from subagentd.util.uninterrupted import uninterrupted

IDLE_SECONDS = 300.0
RETRY_SECONDS = 30.0
_MAX_REMEMBERED = 256

Key = tuple[McpServer, str, frozenset[tuple[str, str]]]


def _key(spec: ServerSpec) -> Key:
    """Callers share a server only if it has the same rights, proxy and certificates for each."""
    where = repr((spec.project, spec.confinement))
    return spec.server, where, frozenset(connection_settings(spec.env).items())


class ServerPool:
    def __init__(self, processes: ServerProcesses, idle_seconds: float = IDLE_SECONDS) -> None:
        self.processes = processes
        self._idle_seconds = idle_seconds
        self._current: dict[Key, HostProcess] = {}
        self._folders: dict[HostProcess, str] = {}
        """Also of hosts that are still ending."""
        self._users: Counter[HostProcess] = Counter()
        self._idle: dict[HostProcess, asyncio.TimerHandle] = {}
        self._folder_users: Counter[str] = Counter()
        self._lists: dict[tuple[McpServer, str], list[ToolInfo]] = {}
        """By project, so that a new worktree starts no server just to learn its tools."""
        self._failures: dict[Key, tuple[float, str]] = {}

    async def tools(self, spec: ServerSpec) -> list[ToolInfo]:
        """Raises ServerLost."""
        if (known := self._lists.get((spec.server, spec.project))) is not None:
            return known
        until, why = self._failures.get(_key(spec), (0, ""))
        if time.monotonic() < until:
            raise ServerLost(why)
        with self._using(spec) as host:
            return await self._list_tools(host, spec)

    async def call(
        self,
        spec: ServerSpec,
        tool: str,
        arguments: dict[str, Any],
        on_refusal: Callable[[str], None] = lambda _: None,
    ) -> Reply:
        """Raises ServerLost or TimeoutError."""
        with self._using(spec) as host:
            try:
                await self._list_tools(host, spec)
                return await host.call(tool, arguments)
            finally:
                for note in host.refusals:
                    on_refusal(note)

    @contextlib.asynccontextmanager
    async def working_in(self, folder: str) -> AsyncIterator[None]:
        """The servers that see this workspace have ended once the last user leaves."""
        self._folder_users[folder] += 1
        try:
            yield
        finally:
            self._folder_users -= Counter([folder])
            if folder not in self._folder_users:
                await _end([host for host, at in self._folders.items() if at == folder])

    def reset(self, url: str) -> None:
        """After a login or logout, the server at this address may start, and have other tools."""
        self._lists = {key: tools for key, tools in self._lists.items() if key[0].url != url}
        self._failures = {key: why for key, why in self._failures.items() if key[0].url != url}
        for key, host in self._current.items():
            if key[0].url == url and host not in self._users:
                host.end("its login changed")

    async def close(self) -> None:
        await _end(list(self._folders))

    async def _list_tools(self, host: HostProcess, spec: ServerSpec) -> list[ToolInfo]:
        for memory in (self._lists, self._failures):
            if len(memory) > _MAX_REMEMBERED:
                memory.clear()
        try:
            tools = self._lists[spec.server, spec.project] = (await host.tool_list()).tools
        except ServerLost as error:
            # Else every run would wait for a server that hangs.
            until = time.monotonic() + RETRY_SECONDS
            self._failures[_key(spec)] = until, str(error)
            raise
        return tools

    @contextlib.contextmanager
    def _using(self, spec: ServerSpec) -> Iterator[HostProcess]:
        key = _key(spec)
        host = self._current.get(key)
        if host is None or host.fault:
            host = self._current[key] = started = HostProcess(spec, self.processes)
            self._folders[host] = spec.confinement.root if spec.confinement else ""
            host.task.add_done_callback(lambda _: self._forget(key, started))
        self._cancel_idle_timer(host)
        self._users[host] += 1
        try:
            yield host
        finally:
            self._users -= Counter([host])
            if host not in self._users and not host.fault:
                loop = asyncio.get_running_loop()
                self._idle[host] = loop.call_later(self._idle_seconds, host.end, "it was idle")

    def _cancel_idle_timer(self, host: HostProcess) -> None:
        if timer := self._idle.pop(host, None):
            timer.cancel()

    def _forget(self, key: Key, host: HostProcess) -> None:
        self._cancel_idle_timer(host)
        del self._folders[host]
        if self._current.get(key) is host:
            del self._current[key]


async def _end(hosts: list[HostProcess]) -> None:
    for host in hosts:
        host.end("it was stopped")
    if hosts:
        await uninterrupted(asyncio.wait([host.task for host in hosts]))
