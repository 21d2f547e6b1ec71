"""The `subagentd` command."""

import argparse
import contextlib
import faulthandler
import gc
import logging
import os
import resource
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable

from subagent_protocol import __version__
from subagent_protocol.places import Places
from subagentd.policy.programs import leave_projects
from subagentd.service.instance import AlreadyRunning, CannotStart, Instance
from subagentd.service.logs import start_logging
from subagentd.service.systemd import ServiceManager
from subagentd.util.gc_tuning import GcTuner

log = logging.getLogger("subagentd")

STOP_SECONDS = 4.5
LEFTOVER_THREAD_SECONDS = 0.5
# Commands inherit it, and some programs close every possible descriptor as they start.
WANTED_DESCRIPTORS = 65_536
STOPPED = "The daemon was stopped. Start it with `subagent daemon start`."


def main() -> None:
    if sys.argv[1:2] == ["acp"]:
        # The ACP registry starts an agent with `uvx PACKAGE`, which runs the command of that name.
        client = os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), "subagent")
        os.execv(client, [client, *sys.argv[1:]])
    arguments = _parser().parse_args()
    ready_fd: int | None = arguments.ready_fd
    places = Places.from_env()
    start_logging(places.log, os.environ.get("JOURNAL_STREAM"))
    manager = ServiceManager(os.environ, started_by_client=ready_fd is not None)
    if arguments.doctor:
        return _examine(places)

    def report(line: str) -> None:
        if ready_fd is not None:
            # Whoever started the daemon may have gone.
            with contextlib.suppress(OSError), open(ready_fd, "w", errors="replace") as pipe:
                pipe.write(line + "\n")

    inherited = None
    try:
        inherited = manager.listener()
        unasked = not _has_client(inherited) if inherited else arguments.launchd
        if unasked and places.stopped_marker.exists():
            # Neither a login nor a restart by the manager undoes `subagent daemon stop`.
            log.info("%s", STOPPED)
            return manager.notify("READY=1", f"STATUS={STOPPED}")
        instance = Instance(places, inherited)
        return _run(places, instance, manager, lambda: report("ready"), arguments.owner_fd)
    except CannotStart as error:
        report("running" if isinstance(error, AlreadyRunning) else str(error))
        log.error("%s", error)
        manager.notify(f"STATUS={error}")
        if inherited:
            _turn_away(inherited, f"The daemon could not start. {error}")
        # launchd would try again for ever after any other status.
        sys.exit(os.EX_CONFIG if inherited else 0 if arguments.launchd else 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="subagentd",
        description="Run the daemon in the foreground. `subagent` starts one when it needs it.",
    )
    parser.add_argument("--version", action="version", version=f"subagentd {__version__}")
    parser.add_argument(
        "--ready-fd",
        type=int,
        metavar="N",
        help='write "ready", "running" or why it cannot start to this descriptor, and close it',
    )
    parser.add_argument(
        "--owner-fd",
        type=int,
        metavar="N",
        help="end once the other end of this socket has closed, and no client or work is left",
    )
    parser.add_argument(
        "--doctor",
        action="store_true",
        help="start nothing, and print the result of daemon.doctor for the current folder",
    )
    parser.add_argument(
        "--launchd",
        action="store_true",
        help="exit with 0 if it was stopped or cannot start, so that launchd does not try again",
    )
    return parser


def _run(
    places: Places,
    instance: Instance,
    manager: ServiceManager,
    on_ready: Callable[[], None],
    owner_fd: int | None,
) -> None:
    env = _environment()
    leave_projects()
    os.chdir("/")  # so that it holds no project's folder open
    faulthandler.enable()  # the watchdog's SIGABRT then logs where the loop was stuck
    _raise_descriptor_limit()

    # Imported only now: a second instance is turned away, and the socket listens, much sooner.
    gc.disable()  # none of it is garbage
    import asyncio

    import uvloop

    from subagentd.runtime import SubagentRuntime
    from subagentd.store.schema import UnusableStore, refusing_faults
    from subagentd.util.event_loop import EventLoop

    gc.freeze()
    gc.enable()
    deadline_set = False

    def feed_watchdog() -> None:
        # From the loop, so that a loop that is stuck goes unfed.
        if seconds := manager.ping_seconds:
            manager.notify("WATCHDOG=1")
            asyncio.get_running_loop().call_later(seconds, feed_watchdog)

    def ready() -> None:
        GcTuner().install()
        log.info("subagentd %s is listening on %s.", __version__, places.socket)
        manager.notify("READY=1", f"STATUS=Listening on {places.socket}")
        feed_watchdog()
        on_ready()

    def stopping() -> None:
        nonlocal deadline_set
        if not deadline_set:
            deadline_set = True
            # Its timer needs neither the loop nor the GIL, and it logs what was stuck.
            faulthandler.dump_traceback_later(STOP_SECONDS, exit=True)
            manager.notify("STOPPING=1")

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        runtime = SubagentRuntime(places, env)

        def on_signal(*_: object) -> None:
            # Not the loop's kind of handler, which would wait its turn.
            stopping()
            if not loop.is_closed():
                loop.call_soon_threadsafe(runtime.request_shutdown)

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, on_signal)
        if owner_fd is not None:
            os.set_inheritable(owner_fd, False)
        await runtime.serve(instance, ready, stopping, owner_fd)
        # All is saved, so a thread that is stuck is not worth waiting for.
        leave = threading.Timer(LEFTOVER_THREAD_SECONDS, os._exit, [0])
        leave.daemon = True
        leave.start()

    try:
        with refusing_faults(places.state / "subagentd.db"):
            uvloop.run(serve(), loop_factory=EventLoop)
    except UnusableStore as error:
        raise CannotStart(str(error)) from error
    finally:
        instance.release()


def _raise_descriptor_limit() -> None:
    """Each streaming agent holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, WANTED_DESCRIPTORS)), hard))


def _has_client(listener: socket.socket) -> bool:
    return bool(select.select([listener], [], [], 0)[0])


def _turn_away(listener: socket.socket, why: str) -> None:
    """Left waiting, these clients would make systemd start the daemon again and again."""
    from subagent_protocol.errors import ErrorKind, RpcError
    from subagentd.rpc.refusal import refuse

    listener.setblocking(False)
    with contextlib.suppress(OSError):
        while True:
            refuse(listener.accept()[0], listener, RpcError(ErrorKind.shuttingDown, why))


def _examine(places: Places) -> None:
    import msgspec
    import uvloop

    from subagent_protocol.doctor import Examine
    from subagentd.runtime import SubagentRuntime

    request = Examine(cwd=os.getcwd(), env=_environment())
    leave_projects()
    report = uvloop.run(SubagentRuntime.examine_without_daemon(places, request))
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")


def _environment() -> dict[str, str]:
    """What is not valid Unicode cannot be stored."""
    return {k: v for k, v in os.environ.items() if _is_unicode(k + v)}


def _is_unicode(text: str) -> bool:
    return text == text.encode(errors="replace").decode()
