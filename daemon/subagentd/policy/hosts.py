"""Host patterns, such as `example.org`, `*.example.org:443` and `[::1]:8080`. Pure."""

import contextlib
import re
from collections.abc import Iterable
from ipaddress import ip_address
from typing import NamedTuple

from subagent_protocol.settings import HOST_PATTERN

_MAX_CHARS = 260


class Target(NamedTuple):
    host: str
    """In lower case, with no final dot and no brackets."""
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def parse_target(text: str) -> Target:
    """One host, with or without a port. Raises ValueError."""
    is_plain = len(text) <= _MAX_CHARS and text.isascii() and "*" not in text
    if is_plain and re.fullmatch(HOST_PATTERN, text):
        target = _split(text)
        if target.port is None or 0 < target.port < 1 << 16:
            return target
    raise ValueError(f"{text[:80]!r} is not a host, such as example.org or example.org:8443")


def patterns_of(allowed: Iterable[str], granted: Iterable[str]) -> list[str]:
    """A grant is for one host. A model chose its spelling, so it is never a wildcard."""
    return [*allowed, *(host for host in granted if "*" not in host)]


def allows(patterns: Iterable[str], host: str, port: int | None) -> bool:
    host = canonical(host)
    return any(
        name == host or (name.startswith("*") and host.endswith(name[1:]))
        for name in _hosts_for(patterns, port)
    )


def allows_address(patterns: Iterable[str], address: str, port: int | None) -> bool:
    """Whether it is written out. No wildcard covers a private address."""
    return canonical(address) in _hosts_for(patterns, port)


def _hosts_for(patterns: Iterable[str], port: int | None) -> list[str]:
    return [each.host for each in map(_split, patterns) if each.port in (None, port)]


def _split(text: str) -> Target:
    host, colon, port = text.rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):
        return Target(canonical(host), int(port))
    return Target(canonical(text), None)


def canonical(host: str) -> str:
    host = host.strip("[]").lower().removesuffix(".")
    with contextlib.suppress(ValueError):
        return str(ip_address(host))
    return host
