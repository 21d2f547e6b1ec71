"""A process that ends a killed daemon's unsandboxed commands, and removes its cgroups.

The daemon holds its stdin, and writes "+PID" when a command starts and "-PID" when it exits.
A line that starts with "/" names a cgroup that the daemon divides, and that is to be restored.
It shares a lock with the daemon, so that the next one can wait until the commands have ended.
Sandboxed commands need no ending: bubblewrap dies with the daemon, and takes them along.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import sys
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE

from subagent_protocol.environment import without_secrets
from subagentd.util.path_lock import PathLock
from subagentd.util.polling import succeeds_within
from subagentd.workspace.local.cgroups import restore
from subagentd.workspace.local.job import Command, Job, Process, start_on_host
from subagentd.workspace.local.priority import lower_priority
from subagentd.workspace.local.process_tree import ProcessTree, session_lives

log = logging.getLogger(__name__)

# Less than the daemon has to obey a SIGTERM in, and more than a reaper needs.
PATIENCE_SECONDS = 4.0


class Reaper:
    def __init__(self) -> None:
        self._prefix = os.urandom(8).hex()
        self._process: asyncio.subprocess.Process | None = None
        self._starting = asyncio.Lock()
        self._cgroup: Path | None = None
        self._lock: PathLock | None = None

    def take_over(self, lock_file: Path) -> None:
        """Blocks while a killed daemon's commands live, since they may write where runs go on."""
        self._lock = PathLock(lock_file, fcntl.flock, os.O_CREAT | os.O_RDWR)
        with contextlib.suppress(OSError):  # a full disk must not keep the daemon from starting
            if not succeeds_within(PATIENCE_SECONDS, self._lock.take):
                log.warning("Commands of the last daemon may still be running.")

    def new_mark(self) -> str:
        return self._prefix + os.urandom(8).hex()

    async def start(self, command: Command, output: int, job: Job) -> Process:
        """Start a command on the host, under watch."""
        await self._ensure_running()
        process = await start_on_host(command, output, job)
        lower_priority(process.get_pid(), process.get_pid())
        self._tell(f"+{process.get_pid()}")
        job.when_exited(partial(self._tell, f"-{process.get_pid()}"))
        return process

    async def restore_at_exit(self, cgroup: Path) -> None:
        await self._ensure_running()
        if self._cgroup != cgroup:
            self._cgroup = cgroup
            self._tell(str(cgroup))

    def forget_ended(self) -> None:
        """Before the ids of sessions that have ended can be given to someone else."""
        self._tell("")

    async def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            await self._process.wait()
        if self._lock:
            self._lock.release()

    async def _ensure_running(self) -> None:
        async with self._starting:
            if not self._process or self._process.returncode is not None:
                self._cgroup = None
                if self._lock:
                    with contextlib.suppress(OSError):
                        self._lock.take()  # again, if the wait ran out or the file was removed
                self._process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", __name__, self._prefix),
                    env=without_secrets(os.environ),
                    cwd="/",
                    stdin=PIPE,
                    stdout=DEVNULL,
                    pass_fds=self._lock.descriptors if self._lock else (),
                    start_new_session=True,
                )

    def _tell(self, line: str) -> None:
        if self._process and (pipe := self._process.stdin) and not pipe.is_closing():
            pipe.write(f"{line}\n".encode())


def _watch(prefix: str) -> None:
    exited: dict[int, bool] = {}
    cgroup = None
    for line in sys.stdin:
        if line.startswith("/"):
            cgroup = Path(line.removesuffix("\n"))
        elif line.strip():
            exited[abs(int(line))] = int(line) < 0
        exited = {pid: gone for pid, gone in exited.items() if session_lives(pid, gone)}
    sessions = [pid for pid, gone in exited.items() if session_lives(pid, gone)]
    asyncio.run(ProcessTree(prefix, sessions).end())
    if cgroup:
        restore(cgroup)


if __name__ == "__main__":
    _watch(sys.argv[1])
