"""Which hosts one workspace's commands may reach, and which they were refused."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from subagent_protocol.errors import RpcError
from subagent_protocol.notes import DENIED
from subagentd.policy import hosts
from subagentd.policy.access import Access, Approver, Denied
from subagentd.policy.addresses import reach_of, without_lookup
from subagentd.policy.call_rules import named
from subagentd.policy.domain_rules import denial_of_domain
from subagentd.policy.hosts import Target

_MAX_REFUSALS = 10
_MAX_REMEMBERED = 1000

LookUp = Callable[[str], Awaitable[list[str]]]
# The caller's own proxy for an address, if it has one.
Upstream = Callable[[SplitResult], str | None]


class Route(NamedTuple):
    addresses: Sequence[str]
    port: int
    upstream: SplitResult | None = None
    """The proxy that is at those addresses, if the host itself is not."""


class HostFilter:
    def __init__(
        self,
        access: Access,
        approver: Approver,
        look_up: LookUp,
        upstream: Upstream,
        note: Callable[[str], None],
    ) -> None:
        self._note = note
        self._noted: set[str] = set()
        self._allowed = access.allowed_hosts or ()
        self._rules = access.rules or ()
        self._approver = approver
        self._look_up = look_up
        self._upstream = upstream
        self._for_command: list[str] = []
        self._refused: dict[Target, str] = {}
        self._in_use: dict[asyncio.Task[object], tuple[Target, list[str]]] = {}

    @contextlib.asynccontextmanager
    async def asking_for(
        self, wanted: Sequence[Target], command: str, why: str
    ) -> AsyncIterator[None]:
        """Around one command. What was approved for it alone ends with it, connections too."""
        for each in wanted:
            if reason := self.forbids(each):
                raise Denied(f"Not run: {reason}. Do without it, or say what you need.")
        new = [str(each) for each in dict.fromkeys(wanted) if not self._is_known(each)]
        for host in new:
            await self._approver.approve_host(host, command, why)
        self._for_command += new
        try:
            yield
        finally:
            for host in new:
                self._for_command.remove(host)
            for task, (target, addresses) in self._in_use.items() if new else ():
                if not self.allows(target) or self._usable(addresses, target) != addresses:
                    task.cancel()

    def forbids(self, target: Target) -> str:
        """Why no setting or approval can open it, if that is so."""
        rule = denial_of_domain(self._rules, target.host)
        return f"the {named(rule)} forbids {target.host}" if rule else ""

    def allows(self, target: Target) -> bool:
        return hosts.allows(self._patterns(), *target)

    def names(self, target: Target) -> bool:
        """Whether it is allowed in so many words, and not by a wildcard."""
        return hosts.allows_address(self._patterns(), *target)

    @contextlib.asynccontextmanager
    async def route(self, target: Target, scheme: str) -> AsyncIterator[Route]:
        """Around one connection. Raises Denied, or OSError if the host cannot be found."""
        task, port = asyncio.current_task(), target.port
        assert task and port
        if reason := self.forbids(target):
            raise self._refuse(target.host, target, reason)
        if not self.allows(target):  # before the lookup, which would send the name out
            raise self._refuse(target.host, target, f"{target.host} is not an allowed host")
        self._in_use[task] = target, []
        try:
            upstream = self._upstream_for(target, scheme)
            try:
                found = await self._addresses(target.host)
            except OSError:
                if not upstream:  # Behind a proxy, often only the proxy can look names up.
                    raise
                found = []
            usable = self._usable(found, target)
            if found != usable and (upstream or not usable):
                raise self._refuse_address(next(a for a in found if a not in usable), target)
            self._in_use[task] = target, usable
            if upstream:
                port = upstream.port or (443 if upstream.scheme == "https" else 80)
                usable = await self._addresses(upstream.hostname or "")
            yield Route(usable, port, upstream)
        finally:
            del self._in_use[task]

    def take_refusals(self) -> dict[Target, str]:
        refused, self._refused = self._refused, {}
        return refused

    def _patterns(self) -> list[str]:
        return hosts.patterns_of(
            self._allowed, (*self._approver.grants().hosts, *self._for_command)
        )

    def _is_known(self, target: Target) -> bool:
        return self.names(target) if without_lookup(target.host) else self.allows(target)

    def _usable(self, addresses: Sequence[str], target: Target) -> list[str]:
        return [
            address
            for address in addresses
            if (reach := reach_of(address)) == "public"
            or (reach == "private" and self.names(Target(address, target.port)))
        ]

    async def _addresses(self, host: str) -> list[str]:
        try:
            return without_lookup(host) or await self._look_up(host)
        except UnicodeError as error:
            raise OSError(str(error)) from None

    def _upstream_for(self, target: Target, scheme: str) -> SplitResult | None:
        try:
            proxy = self._upstream(urlsplit(f"{scheme}://{target}"))
        except RpcError as error:
            raise OSError(error.message) from None
        return urlsplit(proxy) if proxy else None

    def _refuse_address(self, address: str, target: Target) -> Denied:
        kind = "a private address, which must be allowed too"
        if reach_of(address) == "barred":
            kind = "a link-local or special address, which is never allowed"
        return self._refuse(address, target, f"{target.host} is at {address}, {kind}")

    def _refuse(self, host: str, target: Target, reason: str) -> Denied:
        # An address is asked for with its port, as other services may listen there.
        ask = Target(host, target.port if without_lookup(host) else None)
        if len(self._refused) < _MAX_REFUSALS:
            self._refused[ask] = reason
        message = f"The sandbox refused a connection: {reason}."
        if message not in self._noted:  # programs try a host again and again
            if len(self._noted) < _MAX_REMEMBERED:
                self._noted.add(message)
            self._note(DENIED + message)
        return Denied(message, is_noted=True)
