"""What the launcher gives up, as a whole and in each sandbox's thread."""

import contextlib
import ctypes
import errno
import os
import socket
import struct

from subagentd.workspace.local.launcher.system import call, is_inside

# The versions of Landlock that can bar sockets made outside: abstract ones, and those with a path.
_BARS_ABSTRACT_SOCKETS, _BARS_NAMED_SOCKETS = 6, 9

# These numbers are the same on every architecture.
_IO_URING_SETUP, _LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 425, 444, 445, 446
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38
_FS_REFER, _FS_RESOLVE_UNIX, _SCOPE_ABSTRACT_UNIX = 1 << 13, 1 << 16, 1
_CAP_WAKE_ALARM = 35
# The audit number of the architecture, and its number for socket().
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}


def forbid_tracing() -> None:
    """Until its program is loaded, a command shares our memory, with other runs' requests."""
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def restrict_process() -> None:
    forbid_tracing()
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    with open("/proc/sys/kernel/cap_last_cap", "rb") as file:
        for capability in range(int(file.read()) + 1):
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)


def confine(network: bool, landlock: bool) -> bool:
    """Returns whether the kernel bars every socket that was made outside."""
    try:
        version = call("syscall", _LANDLOCK_CREATE, None, 0, 1) if landlock else 0
    except OSError:
        version = 0
    if version >= _BARS_ABSTRACT_SOCKETS:
        _bar_outside_sockets(version)
    elif network:
        _forbid_unix_sockets()
        with contextlib.suppress(PermissionError):
            if not is_inside() and os.readlink("/proc/1/exe"):
                raise OSError("commands could trace process 1, which is free to open Unix sockets")
    return version >= _BARS_NAMED_SOCKETS


def drop_capabilities() -> None:
    """One stays permitted. It allows nothing in a user namespace, and goes when a program loads.

    Until then it keeps other commands from taking the new one's descriptors, which are ours.
    """
    sets = struct.pack("6I", 0, 0, 0, 0, 1 << (_CAP_WAKE_ALARM - 32), 0)
    call("capset", struct.pack("Ii", 0x20080522, 0), sets)


def _bar_outside_sockets(version: int) -> None:
    handled = _FS_RESOLVE_UNIX | _FS_REFER if version >= _BARS_NAMED_SOCKETS else 0
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_ABSTRACT_UNIX)
    ruleset = call("syscall", _LANDLOCK_CREATE, attributes, len(attributes), 0)
    if handled:
        # Any rule on files forbids moves between folders, unless they are allowed again.
        top = os.open("/", os.O_PATH)
        call("syscall", _LANDLOCK_ADD, ruleset, 1, struct.pack("=Qi", _FS_REFER, top), 0)
        os.close(top)
    call("syscall", _LANDLOCK_RESTRICT, ruleset, 0)
    os.close(ruleset)


def _forbid_unix_sockets() -> None:
    """Abstract sockets come with the host's network, and a filter cannot tell them from others."""
    if os.uname().machine not in _SOCKET_CALLS:
        raise OSError("on this architecture, network access needs Linux 6.12 with Landlock")
    architecture, socket_call = _SOCKET_CALLS[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    # An operation, the steps to skip if true and if false, and an operand.
    steps = [
        (load, 0, 0, 4),
        (if_equal, 0, 7, architecture),
        (load, 0, 0, 0),
        (if_at_least, 5, 0, 0x40000000),  # The x32 calls.
        (if_equal, 4, 0, _IO_URING_SETUP),
        (if_equal, 0, 2, socket_call),
        (load, 0, 0, 16),
        (if_equal, 1, 0, socket.AF_UNIX),
        (answer, 0, 0, 0x7FFF0000),
        (answer, 0, 0, 0x50000 | errno.EACCES),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
