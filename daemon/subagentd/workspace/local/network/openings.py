"""A workspace's proxy and forwarded ports, which each of its offline sandboxes gets."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

from subagent_protocol.records import Port
from subagentd.policy import addresses
from subagentd.policy.access import Access, Approver
from subagentd.workspace.local.backend import Sandbox, SandboxError, SandboxLost
from subagentd.workspace.local.network.host_filter import HostFilter, LookUp, Upstream
from subagentd.workspace.local.network.listening import PortForwarder
from subagentd.workspace.local.network.relay import (
    LOOPBACK,
    Listener,
    Stream,
    forward,
    host_socket,
    listen,
)

_DIRECT = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
# These would win over the usual variables, and name a proxy that the sandbox cannot reach.
_OWN_PROXY_VARIABLES = frozenset(
    (
        *("all_proxy", "pip_proxy", "cargo_http_proxy"),
        *("npm_config_proxy", "npm_config_https_proxy", "npm_config_noproxy"),
    )
)


class NetworkOptions(NamedTuple):
    upstream: Upstream = lambda _: None
    on_ports: Callable[[tuple[Port, ...]], None] | None = None
    """Is told all forwarded ports whenever they change. Without it, none is forwarded."""
    note: Callable[[str], None] = lambda _: None
    """Is told of each host that is refused."""
    look_up: LookUp = addresses.look_up
    keeps_port_numbers: bool = False
    """Only for a person's own command. An agent's port would otherwise get what is meant for a
    service that is down, such as a model server or a database, and keep that from starting."""


class _Opened(NamedTuple):
    proxy: Listener
    local_ports: list[Listener]
    forwarder: PortForwarder | None


class NetworkOpenings:
    def __init__(self, access: Access, approver: Approver, options: NetworkOptions) -> None:
        self.options = options
        self.hosts = HostFilter(access, approver, options.look_up, options.upstream, options.note)
        self._local_ports = sorted(set(access.local_ports or ()))
        self._opened: dict[Sandbox, _Opened] = {}
        self._opening = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def command(
        self, sandbox: Sandbox | None, env: dict[str, str]
    ) -> AsyncIterator[dict[str, str]]:
        """Around each command, with its sandbox if that is offline. Gives its variables."""
        if not sandbox:
            yield env
            return
        async with self._opening:
            proxy, _, forwarder = self._opened.get(sandbox) or await self._open(sandbox)
        ours = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.port}")
        ours["no_proxy"] = _DIRECT
        kept = {
            name: text for name, text in env.items() if name.lower() not in _OWN_PROXY_VARIABLES
        }
        if forwarder:
            forwarder.command_began()
        try:
            yield kept | ours | {name.upper(): text for name, text in ours.items()}
        finally:
            if forwarder:
                forwarder.command_ended()

    async def _open(self, sandbox: Sandbox) -> _Opened:
        has_own_loopback, listeners = sandbox.first_pid is not None, []
        inside = sandbox.new_socket if has_own_loopback else host_socket
        try:
            for port in self._local_ports if has_own_loopback else ():
                serve = partial(forward, host_socket, LOOPBACK, port)
                listeners.append(Listener(await listen(inside, LOOPBACK, port), serve))
            sockets = await listen(inside, LOOPBACK[:1], 0)
        except BaseException as error:
            for listener in listeners:
                listener.stop_listening()
            if isinstance(error, OSError) and not sandbox.is_alive:
                raise SandboxLost from None
            if isinstance(error, OSError):
                raise SandboxError(f"its ports could not be opened: {error}") from error
            raise
        proxy, forwarder = Listener(sockets, partial(self._serve_proxy, sandbox)), None
        sandbox.share_ports([proxy.port, *self._local_ports])
        if self.options.on_ports and has_own_loopback:
            ours, keeps = {proxy.port, *self._local_ports}, self.options.keeps_port_numbers
            forwarder = PortForwarder(sandbox, ours, self._report, keeps_numbers=keeps)
        self._opened[sandbox] = opened = _Opened(proxy, listeners, forwarder)
        sandbox.on_close.push_async_callback(self._close, sandbox)
        return opened

    async def _serve_proxy(self, sandbox: Sandbox, client: Stream) -> None:
        # Most daemons never need h11.
        await asyncio.to_thread(importlib.import_module, f"{__package__}.proxy")
        from subagentd.workspace.local.network import proxy

        await proxy.serve(self.hosts, sandbox.new_socket, client)

    def _report(self) -> None:
        assert self.options.on_ports
        forwarders = (each.forwarder for each in self._opened.values() if each.forwarder)
        self.options.on_ports(tuple(port for each in forwarders for port in each.ports))

    async def _close(self, sandbox: Sandbox) -> None:
        proxy, local_ports, forwarder = self._opened.pop(sandbox)
        for listener in (proxy, *local_ports):
            await listener.close()
        if forwarder:
            await forwarder.close()
