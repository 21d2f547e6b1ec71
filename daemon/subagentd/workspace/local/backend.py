"""What each way of confining commands provides: bubblewrap on Linux, and Seatbelt on macOS."""

import contextlib
import socket
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from subagentd.policy.access import Denied
from subagentd.policy.paths import PathPolicy
from subagentd.policy.tree_notes import Layer
from subagentd.util.files import OpenFolder
from subagentd.workspace.local.job import Command, Job, Process
from subagentd.workspace.local.path_watch import PathWatch

T = TypeVar("T")

_RETRIES = 3


class SandboxError(Exception):
    """It did not start."""


class SandboxLost(Denied):
    """It was ended from outside before the command began, so a new one may be tried."""

    def __init__(self) -> None:
        super().__init__("Nothing was run: the sandbox kept ending before the command began.")


class Sandbox(Protocol):
    on_close: contextlib.AsyncExitStack

    @property
    def first_pid(self) -> int | None:
        """Its process 1, if it has processes and a loopback of its own."""

    @property
    def is_alive(self) -> bool: ...

    def is_idle(self) -> bool:
        """Whether no command runs, and none has left a process."""

    async def start(self, command: Command, output: int, job: Job) -> Process: ...

    def share_ports(self, ports: Iterable[int]) -> None:
        """Let later commands connect to these on the host's loopback, if that is also its own."""

    async def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """A TCP socket on its own loopback."""

    async def close(self) -> None:
        """Returns once every process in it is gone."""


class OpenSandbox(NamedTuple):
    sandbox: Sandbox
    watch: PathWatch
    """When this changes, the sandbox no longer follows the policy."""
    in_memory: list[str]
    """A path on each tmpfs that commands can write to."""


Opener = Callable[[], Awaitable[OpenSandbox]]


class Backend(Protocol):
    name: str
    has_mounts: bool
    """Whether it can show one path in place of another."""
    limitation: str
    """After `fall_back`, what was given up."""

    def locate(self) -> str | None:
        """Blocks. Finds its programs, or says what is missing and how to get it."""

    def prepare(self, policy: PathPolicy, *, network: bool) -> Opener:
        """Blocks. What it returns starts the sandbox, or raises SandboxError."""

    def overlaid(
        self, tree: str, layers: list[Layer]
    ) -> contextlib.AbstractAsyncContextManager[OpenFolder]:
        """The tree with its overlays, as sandboxes have it. Raises SandboxError if they cannot."""

    async def fall_back(self) -> bool:
        """Change to a way that asks less of the system, if one is left. `locate` undoes it."""

    def advice(self, error: str) -> str:
        """Blocks. How to mend what kept a sandbox from starting."""

    async def close(self) -> None: ...


async def retry_if_lost(attempt: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_RETRIES):
        with contextlib.suppress(SandboxLost):
            return await attempt()
    return await attempt()
