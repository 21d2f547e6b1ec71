"""Serves the daemon's requests on stdin and stdout, each in a thread, until the stream ends."""

import contextlib
import io
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any

from subagentd.workspace.remote.helper.change_sets import (
    Entry,
    Limits,
    apply,
    entries_of,
    read,
    write,
)
from subagentd.workspace.remote.helper.frames import (
    CANCEL,
    CHUNK_BYTES,
    DATA,
    ERRORS,
    FAILURE,
    GREETING,
    HEADER,
    PING,
    REPLY,
    frame,
)
from subagentd.workspace.remote.helper.history import History
from subagentd.workspace.remote.helper.lookup import copy_of
from subagentd.workspace.remote.helper.processes import Jobs, end, go_on_below_a_reaper, oom_kills
from subagentd.workspace.remote.helper.tracker import Tracker, is_in, is_own_to_each_end

# Linux refuses a single argument over 128 KiB.
_MAX_INLINE_BYTES = 100_000
_TITLE = b"subagentd"


class Request(io.RawIOBase):
    """What is written to it goes to the daemon."""

    def __init__(self, send: Callable[[int, bytes], None]) -> None:
        self.send = send
        self.given: IO[bytes] | None = None
        self.fault: Exception | None = None
        self.cancelled, self.cancel = os.pipe()

    def add_input(self, data: bytes, folder: str) -> None:
        try:
            self.given = self.given or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self.given.write(data)
        except OSError as error:
            self.fault = error

    def write(self, data: Any) -> int:
        for at in range(0, len(data), CHUNK_BYTES):
            self.send(DATA, bytes(data[at : at + CHUNK_BYTES]))
        return len(data)

    def send_entries(self, entries: Iterable[Entry]) -> None:
        write(entries, self)  # type: ignore[arg-type]

    def entries(self) -> Iterable[Entry]:
        assert self.given
        return read(self.given, Limits())

    def release(self) -> None:
        os.close(self.cancelled)
        os.close(self.cancel)
        if self.given:
            with contextlib.suppress(OSError):  # it flushes
                self.given.close()


class Helper:
    """Each public method is one that the daemon calls."""

    def __init__(self, folder: str, root: str) -> None:
        self._folder = folder
        self._root = os.path.realpath(root)
        self._jobs = Jobs()
        self._oom_kills = oom_kills()
        self._history = History(folder, self._root)
        self._tracker = Tracker(self._root, self._history.git, self._skips)
        self._from_home_only: list[str] = []

    def _skips(self, path: str, is_folder: bool) -> bool:
        return is_own_to_each_end(path) or is_in(path, self._from_home_only)

    def _note(self, path: str, status: os.stat_result | None) -> None:
        if not is_in(path, self._from_home_only):
            self._tracker.note(path, status)

    def prepare(self, request: Request, from_home_only: list[str], **history: str) -> list[str]:
        """Returns the programs that the image lacks."""
        self._from_home_only = from_home_only
        if not os.access(home := os.environ.get("HOME", ""), os.W_OK):
            os.makedirs(home := f"{self._folder}/home", exist_ok=True)
        os.environ["HOME"] = home
        assert request.given
        if not (missing := [name for name in ("bash", "git") if not shutil.which(name)]):
            self._history.receive(request.given, **history)
        return missing

    def take(self, request: Request, is_new: bool = False) -> dict[str, str]:
        def note(path: str, status: os.stat_result | None) -> None:
            if status and path == ".git/index":
                self._history.mark_hidden()
                status = os.lstat(f"{self._root}/{path}")
            self._note(path, status)

        return apply(self._root, request.entries(), note, overrules=True, is_new=is_new)

    def begin(self, _: Request, shallow: list[str], **hidden: Any) -> None:
        """Once it has taken the whole tree."""
        self._history.lend(shallow)
        self._history.hide(**hidden)
        self._forget_changes()

    def _forget_changes(self) -> None:
        for _ in entries_of(self._root, self._tracker.changes(), self._tracker.note):
            pass

    def give(self, request: Request, thorough: bool, most_bytes: int, most: int) -> int:
        """Returns how many paths have changed. If those are too many, none is sent."""
        changes = self._tracker.changes(thorough=thorough)
        if 0 < len(changes) <= most:
            request.send_entries(self._tracker.entries(changes, most_bytes))
        return len(changes)

    def run(
        self, request: Request, command: str, cwd: str, env: dict[str, str], is_hook: bool
    ) -> tuple[int, bool]:
        """Returns the exit status, and whether anything is still running."""
        if not os.path.isdir(cwd):
            raise OSError(f"The working folder {cwd} no longer exists.")
        argv = ["bash", "-c", "--", command]
        outputs = [partial(request.send, kind) for kind in (DATA, ERRORS)[: 1 + is_hook]]
        with contextlib.ExitStack() as stack:
            if len(source := os.fsencode(command)) > _MAX_INLINE_BYTES:
                script = stack.enter_context(tempfile.NamedTemporaryFile(dir=self._folder))
                script.write(source)
                script.flush()
                argv = ["bash", script.name]
            env = {**os.environ, **env, "PWD": cwd}
            status = self._jobs.run(argv, cwd, env, request.given, outputs, request.cancelled)
        return status, bool(self._jobs.of_all())

    def ran_out_of_memory(self, _: Request) -> bool:
        """Since it was last asked."""
        before, self._oom_kills = self._oom_kills, oom_kills()
        return self._oom_kills > before

    def end_jobs(self, _: Request) -> None:
        end(self._jobs.of_all)

    def locate(self, _: Request, path: str) -> tuple[str, str]:
        """Where it leads, and how much of that exists. Those in the tree are relative to it."""
        real = there = os.path.realpath(os.path.expanduser(path))
        while not os.path.lexists(there):
            there = os.path.dirname(there)
        return self._from_root(real), self._from_root(there)

    def _from_root(self, path: str) -> str:
        return path[len(self._root) + 1 :] if is_in(path, [self._root]) else path

    def copy(self, request: Request, path: str, wanted: str) -> None:
        request.send_entries(copy_of(path, wanted))

    def put(self, request: Request) -> dict[str, str]:
        """Files that are not part of the tree at home. Their paths start at the pod's root."""
        return apply("/", request.entries(), lambda *_: None)


class Server:
    def __init__(self, helper: Helper, folder: str, heartbeat: str) -> None:
        self._helper = helper
        self._folder = folder
        self._heartbeat = heartbeat
        self._arriving: dict[int, Request] = {}
        self._running: dict[int, Request] = {}
        self._pinged = threading.Event()
        self._sending, self._changing = threading.Lock(), threading.Lock()

    def serve(self) -> None:
        stream = sys.stdin.buffer
        self.beat(b"alive")
        sys.stdout.buffer.write(GREETING)
        sys.stdout.buffer.flush()
        threading.Thread(target=self._answer_pings, daemon=True).start()
        while len(header := stream.read(HEADER.size)) == HEADER.size:
            number, kind, size = HEADER.unpack(header)
            body = stream.read(size)
            if kind == PING:
                self.beat(b"alive")
                self._pinged.set()
            elif kind == CANCEL:
                self._cancel(number)
            else:
                self._receive(number, kind, body)

    def beat(self, word: bytes) -> None:
        """An empty file ends the pod, and neither a new file nor a full disk must."""
        with contextlib.suppress(OSError):
            if not os.path.exists(self._heartbeat):
                with open(draft := f"{self._heartbeat}.new", "wb") as file:
                    file.write(word)
                os.rename(draft, self._heartbeat)
            with open(self._heartbeat, "r+b") as file:
                file.write(word)
                file.truncate()

    def _answer_pings(self) -> None:
        """Apart, since sending may have to wait for a slow reader, and the beats must not."""
        while self._pinged.wait():
            self._pinged.clear()
            self._send(0, PING, b"")

    def _cancel(self, number: int) -> None:
        if unasked := self._arriving.pop(number, None):
            unasked.release()
        with self._changing:
            if request := self._running.get(number):
                os.write(request.cancel, b".")

    def _receive(self, number: int, kind: int, body: bytes) -> None:
        """A full disk or a limit on processes fails the request, and not the pod."""
        request = self._arriving.pop(number, None) or Request(partial(self._send, number))
        if kind == DATA:
            self._arriving[number] = request
            request.add_input(body, self._folder)
            return
        self._running[number] = request
        try:
            threading.Thread(target=self._answer, args=(number, request, body), daemon=True).start()
        except RuntimeError as error:
            request.fault = error
            self._answer(number, request, body)

    def _answer(self, number: int, request: Request, body: bytes) -> None:
        try:
            if request.fault:
                raise request.fault
            method, arguments = json.loads(body)
            if request.given:
                request.given.seek(0)
            result = getattr(self._helper, method)(request, **arguments)
            kind, answer = REPLY, json.dumps(result)
        except Exception as error:
            place = getattr(error, "filename", None)
            kind, answer = FAILURE, str(getattr(error, "strerror", None) or error)
            answer += f": {place}" if place else ""
        with self._changing:
            del self._running[number]
        request.release()
        self._send(number, kind, answer.encode(errors="replace"))

    def _send(self, number: int, kind: int, body: bytes) -> None:
        with self._sending, contextlib.suppress(OSError):
            sys.stdout.buffer.write(frame(number, kind, body))
            sys.stdout.buffer.flush()


def _rename_process() -> None:
    """So that `pkill -9 python`, or `pkill -f` with a word of the tree's path, spares it."""
    with contextlib.suppress(OSError, ValueError):
        with open("/proc/self/comm", "wb") as file:
            file.write(_TITLE)
        with open("/proc/self/stat", "rb") as file:
            start, stop = map(int, file.read().rpartition(b")")[2].split()[45:47])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(_TITLE.ljust(stop - start, b"\0")[: stop - start])


def run() -> None:
    _, folder, heartbeat, root = sys.argv[1:]
    _rename_process()
    # An ignored signal would be ignored by commands too.
    signal.signal(signal.SIGTERM, lambda *_: None)
    go_on_below_a_reaper()
    server = Server(Helper(folder, root), folder, heartbeat)
    try:
        server.serve()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        server.beat(b"")
        os._exit(0)
