"""What an approval grants for later, and which requests a grant covers. Pure."""

from pathlib import PurePosixPath
from typing import NamedTuple

from subagent_protocol.approvals import Approval, Asked, Grant, Respond
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.policy.addresses import reach_of, without_lookup
from subagentd.policy.hosts import Target, allows, parse_target
from subagentd.policy.prefixes import starts_with


class Need(NamedTuple):
    permission: Asked
    command: str
    host: str | None = None
    path: str | None = None
    is_private: bool = False

    @classmethod
    def for_host(cls, host: str, command: str) -> "Need":
        """The proxy connects to a private address only if that is asked for as such."""
        addresses = without_lookup(parse_target(host).host) or ()
        is_private = any(reach_of(address) != "public" for address in addresses)
        return cls("host", command, host, is_private=is_private)

    @classmethod
    def of(cls, asked: Approval) -> "Need":
        if asked.host and asked.permission == "host":
            return cls.for_host(asked.host, asked.command)
        # A fetch has a reason, the daemon's own, only if it is private.
        is_private = bool(asked.host and asked.why)
        return cls(asked.permission, asked.command, asked.host, asked.path, is_private)

    @property
    def target(self) -> Target | None:
        """None for a fetch from what is not one host, such as a name at a private address."""
        try:
            return parse_target(self.host) if self.host else None
        except ValueError:
            return None


def grant_for(need: Need, prefix: str | None) -> Grant:
    """A host is one grant, whether the shell or web_fetch asked for it."""
    return Grant("host" if need.target else need.permission, need.host, need.path, prefix)


def covers(grant: Grant, need: Need) -> bool:
    if grant.path:
        return bool(need.path and PurePosixPath(need.path).is_relative_to(grant.path))
    if grant.host and grant.permission == "host":
        return (target := need.target) is not None and allows([grant.host], *target)
    if grant.host:
        return (grant.permission, grant.host) == (need.permission, need.host)
    if need.is_private or need.path:
        return False
    if grant.permission != ("network" if need.host else need.permission):
        return False
    return grant.prefix is None or starts_with(need.command, grant.prefix)


def check_response(asked: Approval, response: Respond) -> None:
    """Raises RpcError if it would grant something else than the person can have meant."""
    if fault := _fault(asked, response):
        raise RpcError(ErrorKind.invalidParams, fault)


def _fault(asked: Approval, response: Respond) -> str | None:
    if not asked.takes_grant and response.decision in ("agent", "project"):
        return "A rule or a hook asks about this each time, so it can only be approved once."
    if response.prefix is None:
        if response.decision == "project" and asked.is_broad:
            return (
                "A whole project can be granted a host, a path or the prefix of a plain command, "
                "but not every request of this kind. Approve it once, or for this agent."
            )
        return None
    if response.decision not in ("agent", "project"):
        return "A prefix is for later commands, so it needs the decision agent or project."
    if not asked.takes_prefix:
        return "Only a request to run a command with the network or unsandboxed takes a prefix."
    if not starts_with(asked.command, response.prefix):
        return (
            f"The prefix {quote(response.prefix)} does not cover this command. It must be the "
            "first whole words of a command with no list, pipe, redirection, expansion or "
            "assignment."
        )
    return None
