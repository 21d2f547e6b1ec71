"""Running commands in the pod, and finding and ending what they started."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, NamedTuple

MARK_VARIABLE = "SUBAGENTD_JOB"
OOM_COUNTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_PR_SET_CHILD_SUBREAPER = 36
_READ_BYTES = 1 << 18
_TRAILING_SECONDS = 0.1
_GRACE_SECONDS = 1.0

Output = Callable[[bytes], None]


class _Process(NamedTuple):
    parent: int
    session: int


def go_on_below_a_reaper() -> None:
    """Returns in a child. The parent adopts what jobs orphan, and in the end kills it."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if helper := os.fork():
        while os.wait()[0] != helper:
            pass
        reaper = os.getpid()
        end(lambda: _below({reaper}, _living()) - {reaper})
        os._exit(0)


def oom_kills() -> int:
    """How many of the container's processes the kernel has killed for lack of memory."""
    for path in OOM_COUNTS:
        with contextlib.suppress(OSError, KeyError, ValueError), open(path) as file:
            return int(dict(line.split() for line in file)["oom_kill"])
    return 0


def _living() -> dict[int, _Process]:
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, _, session, *_ = file.read().rpartition(b")")[2].split()
            if state != b"Z":
                found[int(name)] = _Process(int(parent), int(session))
    return found


def _below(tops: Iterable[int], living: Mapping[int, _Process]) -> set[int]:
    found = set(tops)
    while more := {pid for pid, each in living.items() if each.parent in found} - found:
        found |= more
    return found


def _has_mark(pid: int, mark: str) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        return f"{MARK_VARIABLE}={mark}".encode() in file.read()
    return False


class Jobs:
    def __init__(self) -> None:
        self._own = {os.getpid(), os.getppid()}
        self._name = os.urandom(6).hex()

    def of_all(self) -> set[int]:
        """Without ctypes there is no reaper, and only the mark tells an orphan."""
        living = _living()
        marked = (pid for pid in living if _has_mark(pid, self._name))
        return _below([*self._own, *marked], living) - self._own

    def run(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        given: IO[bytes] | None,
        outputs: Sequence[Output],
        cancelled: int,
    ) -> int:
        """With one output, stderr goes there too. `cancelled` is a pipe that may become readable.

        What the command leaves running lives on, unless it is cancelled.
        """
        mark = f"{self._name}-{os.urandom(4).hex()}"
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**env, MARK_VARIABLE: mark},
            stdin=given or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if outputs[1:] else subprocess.STDOUT,
            start_new_session=True,
            bufsize=0,
        )

        def its_own() -> set[int]:
            living = _living()
            tops = (p for p in living if living[p].session == process.pid or _has_mark(p, mark))
            return _below(tops, living)

        pipes = {pipe: outputs[at] for at, pipe in enumerate(_pipes_of(process))}
        _forward(process, pipes, cancelled, lambda: end(its_own))
        for pipe in pipes:
            threading.Thread(target=_discard, args=[pipe], daemon=True).start()
        return process.wait()


def _pipes_of(process: "subprocess.Popen[bytes]") -> list[IO[bytes]]:
    return [pipe for pipe in (process.stdout, process.stderr) if pipe]


def _forward(
    process: "subprocess.Popen[bytes]",
    pipes: dict[IO[bytes], Output],
    cancelled: int,
    kill: Callable[[], None],
) -> None:
    """Until soon after the exit. Only the pipes that a background job holds stay in `pipes`."""
    exited, telling = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(telling)

    threading.Thread(target=wait, daemon=True).start()
    deadline, is_last = None, False
    with selectors.PollSelector() as selector, open(exited, "rb"):
        for source in (exited, cancelled):
            selector.register(source, selectors.EVENT_READ)
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ, pipe)
        while (pipes or deadline is None) and not is_last:
            left = None if deadline is None else deadline - time.monotonic()
            is_last = left is not None and left <= 0
            for key, _ in selector.select(left):
                if key.data and (chunk := os.read(key.fd, _READ_BYTES)):
                    pipes[key.data](chunk)
                    continue
                selector.unregister(key.fileobj)
                if key.data:
                    del pipes[key.data]
                    key.data.close()
                elif key.fd == cancelled:
                    kill()
                else:
                    deadline = time.monotonic() + _TRAILING_SECONDS


def _discard(pipe: IO[bytes]) -> None:
    """Background jobs would die of a closed pipe, and block on a full one."""
    with pipe:
        while pipe.read(_READ_BYTES):
            time.sleep(0.01)


def end(find: Callable[[], set[int]]) -> None:
    """Terminate, wait, and kill. It looks again each time, since they may fork."""
    told: set[int] = set()
    start = time.monotonic()
    while (pids := find()) and (waited := time.monotonic() - start) < 3 * _GRACE_SECONDS:
        is_late = waited > _GRACE_SECONDS
        for pid in pids if is_late else pids - told:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL if is_late else signal.SIGTERM)
        told |= pids
        time.sleep(0.005)
