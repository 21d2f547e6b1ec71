"""Serving the daemon: a thread for each sandbox, which starts its commands.

Linux keeps namespaces, capabilities, Landlock and seccomp for each thread, and a child inherits
those of the thread that starts it. So one thread joins each sandbox and confines itself, where a
process for each would cost megabytes. Only the user namespace belongs to the whole process, so all
sandboxes are made inside the launcher's.

Its standard output is a socket to the daemon. When that closes it exits, which ends every sandbox.

Where the system does not let it join a sandbox, a copy runs in each one, as its process 1.
"""

import contextlib
import errno
import marshal
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

from subagentd.workspace.local.launcher.confinement import (
    confine,
    drop_capabilities,
    forbid_tracing,
    restrict_process,
)
from subagentd.workspace.local.launcher.covering import cover
from subagentd.workspace.local.launcher.mounting import carrying, finish_mounts, mount_overlays
from subagentd.workspace.local.launcher.system import call, close, is_inside

# Spares each start the import of typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PIDFD_OPEN, _CLONE_FS, _WNOTHREAD = 434, 0x200, 0x20000000
_OVERLAYS = ord("o")


class _OomScore:
    """Commands inherit ours. It is high only while one starts, as our death ends them all."""

    def __init__(self) -> None:
        self._file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        self._usual = os.read(self._file, 16)
        self._starting = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def raised(self, score: bytes) -> Iterator[None]:
        self._count(1, score)
        try:
            yield
        finally:
            self._count(-1, score)

    def _count(self, change: int, score: bytes) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._starting += change
            os.write(self._file, score if self._starting else self._usual)


_AroundStart = Callable[[], contextlib.AbstractContextManager[None]]


def _serve_daemon() -> None:
    daemon = socket.socket(fileno=1)
    try:
        oom_score = _OomScore()
        with socket.socket(fileno=socket.recv_fds(daemon, 1, 1)[1][0]) as holder:
            namespace = os.open(f"/proc/{_first_process(holder)}/ns/user", os.O_RDONLY)
        call("setns", namespace, 0)
        restrict_process()
        _require_pidfds()
    except OSError as error:
        _answer(daemon, error)
        return
    _answer(daemon, None, namespace)
    while message := _receive(daemon):
        kind, descriptors = message
        try:
            if kind == _OVERLAYS:
                request, channel = descriptors
                serve = partial(_serve_overlays, request, channel)
            else:
                request, channel, lifeline, *overlays = descriptors
                serve = partial(_serve_sandbox, request, channel, lifeline, overlays, oom_score)
            threading.Thread(target=serve, daemon=True).start()
        except (ValueError, RuntimeError):  # Out of descriptors or threads: only this one fails.
            close(*descriptors)


def _serve_overlays(request: int, channel_fd: int) -> None:
    with socket.socket(fileno=channel_fd) as channel:
        try:
            descriptors = mount_overlays(*marshal.loads(_read(request)))
        except OSError as error:
            _answer(channel, error)
            return
        _answer(channel, None, *descriptors)
        close(*descriptors)


def _serve_sandbox(
    request: int, channel_fd: int, lifeline_fd: int, namespace: list[int], oom_score: _OomScore
) -> None:
    """`namespace` holds the one with the tree's overlays, if it has any."""
    with socket.socket(fileno=channel_fd) as channel, socket.socket(fileno=lifeline_fd) as lifeline:
        try:
            mounts, covers, overlays, network, landlock, priority = marshal.loads(_read(request))
            niceness, score = priority
            pid = _first_process(lifeline)
            call("unshare", _CLONE_FS)
            if overlays and not namespace:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            with carrying(namespace[0], *overlays) if overlays else contextlib.nullcontext():
                _join(pid, network)
            finish_mounts(*mounts)
            cover(*covers)
            drop_capabilities()
            bars_sockets = confine(network, landlock)
            os.nice(niceness)  # It too belongs to the thread.
        except OSError as error:
            _answer(channel, error)
            return
        finally:
            close(*namespace)
        _answer(channel, (pid, bars_sockets))
        _serve_commands(channel, lifeline, partial(oom_score.raised, score))


def _serve_from_inside(request: int, channel_fd: int) -> None:
    """It needs no capability, since bubblewrap has made every mount."""
    channel = socket.socket(fileno=channel_fd)
    try:
        oom_score = _OomScore()
        forbid_tracing()
        _require_pidfds()
        mounts, _, _, network, landlock, (niceness, score) = marshal.loads(_read(request))
        finish_mounts(*mounts)
        bars_sockets = confine(network, landlock)
        os.nice(niceness)
    except OSError as error:
        _answer(channel, error)
        return
    # Without a handler, process 1 cannot be signalled from inside.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signals, lifeline = socket.socketpair()
    lifeline.setblocking(False)
    signal.set_wakeup_fd(lifeline.fileno(), warn_on_full_buffer=False)
    serving = (channel, lifeline, partial(oom_score.raised, score))
    threading.Thread(target=_serve_commands, args=serving, daemon=True).start()
    _answer(channel, bars_sockets)
    # Orphans become this thread's children, while commands are the other's.
    while signals.recv(4096):
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG | _WNOTHREAD)[0]:
                pass


def _first_process(lifeline: socket.socket) -> int:
    """It writes a line once bubblewrap has set everything up, and the kernel adds its pid."""
    line, extras, _, _ = lifeline.recvmsg(1, socket.CMSG_SPACE(12))
    if not line:
        raise ConnectionError
    pid: int = struct.unpack("3i", extras[0][2])[0]
    return pid


def _join(pid: int, network: bool) -> None:
    # The mounts come last, since they change what /proc is.
    for name in (*(() if network else ("net",)), "ipc", "uts", "cgroup", "pid", "mnt"):
        if name != "cgroup" or os.path.exists("/proc/self/ns/cgroup"):
            with open(f"/proc/{pid}/ns/{name}", "rb", buffering=0) as namespace:
                call("setns", namespace.fileno(), 0)


def _serve_commands(channel: socket.socket, lifeline: socket.socket, around: _AroundStart) -> None:
    """Returns when the daemon has closed the channel, and every command has been waited for."""
    running: dict[int, tuple[subprocess.Popen[bytes], socket.socket]] = {}
    events, is_open = select.poll(), True
    events.register(channel, select.POLLIN)
    while is_open or running:
        for ready, _ in events.poll():
            if ready in running:
                events.unregister(ready)
                os.close(ready)
                process, report = running.pop(ready)
                with report:
                    _answer(report, process.wait())
            elif not (message := _receive(channel)):
                events.unregister(channel)
                lifeline.close()
                is_open = False
            elif message[0] in (socket.AF_INET, socket.AF_INET6):
                _hand_over_socket(*message)
            elif len(descriptors := message[1]) < 4:  # Out of descriptors.
                close(*descriptors)
            else:
                report = socket.socket(fileno=descriptors.pop())
                try:
                    with around():
                        process, pidfd = _start(report, *descriptors)
                except (OSError, ValueError) as error:
                    with report:
                        _answer(report, error)
                else:
                    running[pidfd] = process, report
                    events.register(pidfd, select.POLLIN)
                    _answer(report, process.pid)


def _start(
    report: socket.socket, request: int, stdio: int, errors: int
) -> tuple[subprocess.Popen[bytes], int]:
    try:
        argv, cwd, env, has_input = marshal.loads(_read(request))
        report.recv(1)  # From here on, the daemon takes it that the command may have begun.
        os.chdir(cwd)
        stdin = stdio if has_input else subprocess.DEVNULL
        process = subprocess.Popen(
            argv,
            env=env,
            stdin=stdin,
            stdout=stdio,
            stderr=errors,
            start_new_session=True,
            # The kernel adds the command's pid to this, as the daemon knows it.
            preexec_fn=partial(_answer, report, None) if is_inside() else None,
        )
    finally:
        close(stdio, errors)
    try:
        return process, call("syscall", _PIDFD_OPEN, process.pid, 0)
    except OSError:
        process.kill()
        process.wait()
        raise


def _hand_over_socket(family: int, descriptors: list[int]) -> None:
    """It stays in this thread's network namespace, though the daemon binds or connects it."""
    for descriptor in descriptors:  # There is none if we are out of them.
        with socket.socket(fileno=descriptor) as report:
            try:
                with socket.socket(family) as made:
                    _answer(report, None, made.fileno())
            except OSError as error:
                _answer(report, error)


def _receive(channel: socket.socket) -> tuple[int, list[int]] | None:
    """A message is one byte: an address family to ask for a socket, `_OVERLAYS`, or a dot."""
    with contextlib.suppress(ConnectionError):
        message, descriptors, _, _ = socket.recv_fds(channel, 1, 4)
        if message:
            return message[0], descriptors
    return None


def _answer(channel: socket.socket, value: object, *descriptors: int) -> None:
    """Sends a result or, for an exception, the arguments of an OSError."""
    answer: tuple[Any, Any] = (value, None)
    if isinstance(value, Exception):
        path = getattr(value, "filename", None)
        answer = (None, (*value.args, os.fsdecode(path)) if path else value.args)
    with contextlib.suppress(OSError):
        socket.send_fds(channel, [marshal.dumps(answer)], descriptors)


def _read(descriptor: int) -> bytes:
    with open(descriptor, "rb", buffering=0) as file:
        return file.readall()


def _require_pidfds() -> None:
    close(call("syscall", _PIDFD_OPEN, os.getpid(), 0))  # Fails before Linux 5.3.


def run() -> None:
    if is_inside():
        _serve_from_inside(*map(int, sys.argv[1:]))
    else:
        _serve_daemon()
    os._exit(0)  # without unwinding threads that are inside sandboxes
