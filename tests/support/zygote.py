"""Starts a command by forking a process that has done its imports, which are most of a start.

Each is a real process running the real `main`. Tests of starting itself use `Daemon.launch` and
`Cli.start`.
"""

import asyncio
import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import traceback

LANG = "C.UTF-8"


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

    def terminate(self):
        if self.returncode is None:
            self.send_signal(signal.SIGTERM)

    async def wait(self):
        await self._exited.wait()
        return self.returncode


@functools.cache
def _zygote(program):
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, program]
        env = {"LANG": LANG, "PATH": os.environ["PATH"]}
        process = subprocess.Popen(command, stdin=theirs, env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


async def fork(argv, env, cwd, descriptors):
    """The process gets `descriptors` as its 0, 1, 2 and so on."""
    request = json.dumps([argv, env, cwd], default=os.fspath).encode()
    reading, writing = os.pipe()
    # With its length, since another may follow before it is read.
    header = len(request).to_bytes(4)
    socket.send_fds(_zygote(argv[0]), [header, request], [writing, *descriptors])
    os.close(writing)
    report = open(reading, "rb", buffering=0)  # noqa: SIM115
    return Forked(int(await asyncio.to_thread(report.readline)), report)


def _import(*names):
    for name in names:
        importlib.import_module(name)


def _load_daemon():
    from subagentd.main import main
    from subagentd.tools.builtin import builtin_tools

    _import("subagentd.runtime", "subagentd.providers.http", "subagentd.util.event_loop")
    _import("encodings.idna", "git", "psutil", "uvloop", "watchfiles", "yaml")
    # The rest fills caches that every daemon would fill alike.
    builtin_tools()
    _prepare_structs()
    if sys.platform == "linux":
        importlib.import_module("inotify_simple").INotify().close()  # the first runs ldconfig

    def run():
        status = 0
        try:
            main()
        except SystemExit as stop:
            status = stop.code
        except BaseException:
            traceback.print_exc()
            status = 1
        os._exit(status)

    return run


def _prepare_structs():
    import msgspec

    structs = [msgspec.Struct]
    for struct in structs:
        structs += struct.__subclasses__()
        with contextlib.suppress(TypeError, NameError):  # some are never decoded
            msgspec.json.Decoder(struct)


def _load_client():
    from subagent_client.cli import main

    # Not the commands, so that each still has to import what it needs.
    _import("subagent_client.cli.main_group", "subagent_client.client")
    _prepare_structs()
    return main


def _serve():
    """Returns in each new process, with what was asked of it."""
    reports = {}

    def reap(*_):
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with contextlib.suppress(BrokenPipeError), open(reports.pop(ended[0]), "w") as file:
                    print(os.waitstatus_to_exitcode(ended[1]), file=file)

    signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeups, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    with wakeups, waker, socket.socket(fileno=os.dup(0)) as requests:
        while True:
            if wakeups in select.select([wakeups, requests], [], [])[0]:
                wakeups.recv(4096)
                reap()
                continue
            header, descriptors, *_ = socket.recv_fds(requests, 4, 8)
            if not header:
                os._exit(0)
            request = requests.recv(int.from_bytes(header), socket.MSG_WAITALL)
            report = descriptors.pop(0)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in (report, *reports.values()):
                    os.close(descriptor)
                return *json.loads(request), descriptors
            reports[pid] = report
            with contextlib.suppress(BrokenPipeError):
                os.write(report, b"%d\n" % pid)
            for descriptor in descriptors:
                os.close(descriptor)


def _become(argv, env, cwd, descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number, inheritable=number < 3)
        os.close(descriptor)
    # The old ones remember what kind of file they had.
    sys.stdin = open(0, errors=sys.stdin.errors, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.argv = argv
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)


if __name__ == "__main__":
    gc.disable()
    main = {"subagentd": _load_daemon, "subagent": _load_client}[sys.argv[1]]()
    gc.freeze()  # or each one's first collection would copy every page
    gc.enable()
    _become(*_serve())
    main()
