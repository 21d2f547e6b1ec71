"""What each kind of engine provides: a pod, and a way to run one program in it.

A container counts as a pod here. All else is shared, and goes through that program's stream.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.base import WorkspaceError

HELPER_FOLDER = "/.subagentd"
"""Writable and empty in a new pod, like /tmp and the tree's path."""
HEARTBEAT = f"{HELPER_FOLDER}/alive"
HEARTBEAT_SECONDS = 15
STALE_SECONDS = 120

# An empty file is the helper's word that its daemon has gone. As process 1, it also reaps orphans.
# A signal from outside the pod has no sender, so an agent's `pkill python` is told from a removal.
KEEP_ALIVE = f"""
import os, signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {{signal.SIGCHLD}})
seen, still = None, 0
while still < {STALE_SECONDS}:
    if sent := signal.sigtimedwait([signal.SIGTERM, signal.SIGINT, signal.SIGQUIT], 1):
        if not sent.si_pid:
            break
        continue
    try:
        status = os.stat({HEARTBEAT!r})
        if not status.st_size:
            break
        now = status.st_mtime_ns
    except OSError:
        now = None
    seen, still = now, still + 1 if now == seen else 0
"""
"""A pod's own process, for `python3 -ISc`. It ends the pod once no daemon is heard from."""


class EngineError(WorkspaceError):
    """Waiting will not mend it. The message names the cause, and what to do."""


class PodRequest(NamedTuple):
    agent_id: str
    tree: str
    """The absolute path at which commands have the tree."""


class Pod(Protocol):
    name: str

    @property
    def env(self) -> Mapping[str, str]:
        """For the command that `exec_argv` gives. None of it reaches the pod."""

    def exec_argv(self, argv: Sequence[str]) -> list[str]:
        """The command on this machine that runs `argv` there, with its stdin and no terminal."""

    async def why_ended(self) -> str:
        """After its stream broke, as in "it ran out of memory". Empty if unknown. Never raises."""

    async def remove(self) -> None:
        """Never raises, and does not wait until it is gone."""


class Engine(Protocol):
    async def start(self, request: PodRequest, waiting: Callable[[str], None]) -> Pod:
        """Returns once a program can be run in it. Raises EngineError.

        While there is no room, or the engine is out of reach for a time, it tells `waiting` why
        and goes on trying. If it fails or is cancelled, it leaves no pod.
        """

    @property
    def has_leftovers(self) -> bool:
        """A pod could not be removed, and may never remove itself."""

    async def sweep(self) -> bool:
        """Remove the pods that an earlier daemon of this store left. False if it could not."""

    async def check(self) -> list[str]:
        """For `doctor`: what would keep a pod from starting, each with how to mend it."""

    async def pinned(self) -> EngineSettings:
        """Its settings with what the surroundings decide now, such as kubectl's context.

        A spawn stores these, so that its later pods go to the same place. Raises EngineError.
        """
