"""Starts daemons by forking a process that has done their imports, which are most of a start.

Each is a real process running the real `main`. Tests of starting itself use `Daemon.launch`.
"""

import asyncio
import atexit
import functools
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import traceback

PRELOADED = (
    "subagentd.main",
    "subagentd.runtime",
    "subagentd.providers.http",
    "subagentd.util.event_loop",
    "encodings.idna",
    "git",
    "psutil",
    "uvloop",
    "watchfiles",
    "yaml",
)


class Forked:
    """Enough of asyncio's Process."""

    def __init__(self, pid, report):
        self.pid, self.returncode = pid, None
        self._exited = asyncio.Event()
        loop = asyncio.get_running_loop()

        def exited():
            loop.remove_reader(report.fileno())
            with report:
                self.returncode = int(report.readline())
            self._exited.set()

        loop.add_reader(report.fileno(), exited)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        await self._exited.wait()
        return self.returncode


@functools.cache
def _zygote():
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__]
        env = {"LANG": "C.UTF-8", "PATH": os.environ["PATH"]}
        process = subprocess.Popen(command, stdin=theirs, env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


async def fork_daemon(env, ready_fd):
    reading, writing = os.pipe()
    socket.send_fds(_zygote(), [json.dumps(env).encode()], [writing, ready_fd, 2])
    os.close(writing)
    report = open(reading, "rb", buffering=0)  # noqa: SIM115
    return Forked(int(await asyncio.to_thread(report.readline)), report)


def _become_daemon(env, ready_fd, stderr):
    os.dup2(stderr, 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["subagentd", "--ready-fd", str(ready_fd)]
    try:
        sys.modules["subagentd.main"].main()
    except SystemExit as stop:
        return stop.code
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _watch_over(env, report, ready_fd, stderr):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.close(report)
        os._exit(_become_daemon(env, ready_fd, stderr))
    os.close(ready_fd)
    os.write(report, b"%d\n" % pid)
    os.write(report, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve():
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # or each daemon's first collection would copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while (request := socket.recv_fds(requests, 1 << 20, 3))[0]:
        env, descriptors, *_ = request
        if not os.fork():
            try:
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                _watch_over(json.loads(env), *descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    _serve()
