"""A policy as a profile for macOS's sandbox. All of it blocks.

The last rule that matches decides, so a folder's rule comes before those inside it. A path is
always a parameter, and so can never be read as a rule.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

from subagentd.policy.paths import PathPolicy
from subagentd.policy.protected import entries
from subagentd.policy.rules import HIDDEN, READ, WRITE, path_and_parents

_SYSCTLS = (
    *("hw.", "machdep.", "net.routetable.", "sysctl.proc_", "vm.loadavg", "kern.argmax"),
    # Not all of `kern.`, which gives other processes' variables.
    *("kern.hostname", "kern.max", "kern.ngroups", "kern.os", "kern.secure_kernel"),
    *("kern.sysv.", "kern.usrstack", "kern.version", "kern.proc.pid.", "kern.proc.pgrp."),
)
# No service that starts programs or holds passwords.
_SERVICES = ("system.opendirectoryd.libinfo", "bsd.dirhelper")
_NETWORK_SERVICES = (
    *("SystemConfiguration.DNSConfiguration", "SystemConfiguration.configd"),
    *("networkd", "ocspd", "trustd.agent"),
)
_PROCESSES = (
    "(allow process-exec process-fork ipc-posix-sem pseudo-tty)",
    "(allow signal (target same-sandbox))",
    "(allow process-info* (target same-sandbox))",
    "(allow system-socket (socket-domain AF_UNIX))",
)
_DEVICES = (
    '(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero"))',
    '(allow file-read* file-write* (subpath "/dev/fd"))',
    '(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))',
    '(deny file-read* (regex #"^/dev/ttys"))',
    # Only the terminals that it opened itself.
    "(allow file-read* file-write* file-ioctl"
    ' (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))',
)
_NETWORK = (
    "(allow system-socket)",
    '(allow network-bind network-inbound (local ip "*:*"))',
    '(allow network-outbound (remote ip "*:*"))',
    '(allow network-outbound (literal "/private/var/run/mDNSResponder"))',
)
_RULES = {
    HIDDEN: ("deny file-read* file-write*",),
    READ: ("allow file-read*", "deny file-write*"),
    WRITE: ("allow file-read* file-write*",),
}


class Profile(NamedTuple):
    text: str
    parameters: dict[str, str]

    def with_ports(self, ports: Iterable[int]) -> "Profile":
        rules = [f'(allow network-outbound (remote ip "localhost:{port:d}"))' for port in ports]
        return self._replace(text="\n".join([self.text, *rules]))


def make_profile(policy: PathPolicy, *, network: bool) -> Profile:
    names: dict[str, str] = {}

    def parameter(path: str) -> str:
        return f'(param "{names.setdefault(path, f"P{len(names)}")}")'

    lines = ["(version 1)", "(deny default)", *_PROCESSES]
    lines += [f'(allow sysctl-read (sysctl-name-prefix "{name}"))' for name in _SYSCTLS]
    services = (*_SERVICES, *(_NETWORK_SERVICES if network else ()))
    lines += [f'(allow mach-lookup (global-name "com.apple.{name}"))' for name in services]
    levels = _levels(policy)
    for path, level in sorted(levels.items()):
        lines += [f"({rule} (subpath {parameter(path)}))" for rule in _RULES[level]]
    # A path cannot be resolved unless each folder and link on the way can be looked at.
    shown = [path for path, level in levels.items() if level != HIDDEN]
    for path in sorted(filter(policy.rules.hides, _with_parents(shown))):
        lines.append(f"(allow file-read-metadata (literal {parameter(path)}))")
    # Rules go by name, so what they name must not be moved, nor any folder above it.
    for path in sorted(_with_parents([*levels, *policy.links])):
        if policy.rules.level(path) == WRITE:
            lines.append(f"(deny file-write-create file-write-unlink (literal {parameter(path)}))")
    covers = policy.covers
    # Git can still look at a hidden file, and so finds it unchanged.
    lines += [f"(deny file-read-data file-write* (subpath {parameter(p)}))" for p in covers.hidden]
    lines += [f"(deny file-write* (subpath {parameter(path)}))" for path in covers.read_only]
    lines += [f"(deny file-write-unlink (literal {parameter(path)}))" for path in covers.pinned]
    lines += _DEVICES
    own_sockets = f"unix-socket (subpath {parameter(policy.scratch)})"
    lines.append(f"(allow network-bind network-inbound (local {own_sockets}))")
    lines.append(f"(allow network-outbound (remote {own_sockets}))")
    lines += _NETWORK if network else ()
    return Profile("\n".join(lines), {name: path for path, name in names.items()})


def _levels(policy: PathPolicy) -> dict[str, int]:
    rules = policy.rules
    levels = {path: rules.level(path) for path in ("/", *rules.grants, *rules.limits)}
    for home in policy.writable_homes:
        # No start-up file may appear there, so only what it holds now can be written.
        levels[home] = READ
        for entry in entries(home):
            if not entry.is_symlink():
                levels[entry.path] = rules.level(entry.path)
    return levels


def _with_parents(paths: Iterable[str]) -> set[str]:
    return {each for path in paths for each in path_and_parents(os.path.normpath(path))}
