"""macOS's sandbox. Each command is started through `sandbox-exec`, with the run's profile."""

import contextlib
import os
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NoReturn

from subagentd.policy.git_config import save_copy
from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import READ
from subagentd.policy.tree_notes import Layer
from subagentd.workspace.local.backend import Opener, OpenSandbox, SandboxError
from subagentd.workspace.local.job import Command, Job, Process
from subagentd.workspace.local.path_watch import PathWatch, identity
from subagentd.workspace.local.process_tree import ProcessTree
from subagentd.workspace.local.reaper import Reaper
from subagentd.workspace.local.seatbelt_profile import Profile, make_profile

# There are no overlays, so caches move to the temporary folder.
_CACHES = {
    "XDG_CACHE_HOME": ".cache",
    "npm_config_cache": ".npm",
    "GOCACHE": ".go-build",
    "xcrun_db": ".xcrun_db",
}
_INCLUDES = re.compile(rb"(?m)^\[include(if)?[] ].*\n.*\n")


class Seatbelt:
    name = "sandbox-exec"
    has_mounts = False
    limitation = ""

    def __init__(self, env: Mapping[str, str], reaper: Reaper) -> None:
        self._program = env.get("SUBAGENTD_SANDBOX_EXEC") or "/usr/bin/sandbox-exec"
        self._reaper = reaper

    def locate(self) -> str | None:
        # A relative path would be looked for in the workspace.
        if os.path.isabs(self._program) and os.access(self._program, os.X_OK):
            return None
        return f"{self._program} is not a program's full path. Set SUBAGENTD_SANDBOX_EXEC to one."

    def prepare(self, policy: PathPolicy, *, network: bool) -> Opener:
        env = _variables(policy)
        profile = make_profile(policy, network=network)
        sandbox = SeatbeltSandbox(self._program, profile, env, self._reaper)
        # The rules name where links led when they were made.
        watch = PathWatch({path: identity(path) for path in (*policy.links, *policy.rules.limits)})

        async def opened() -> OpenSandbox:
            return OpenSandbox(sandbox, watch, [])

        return opened

    def overlaid(self, tree: str, layers: list[Layer]) -> NoReturn:
        raise SandboxError("there are no overlays here")

    def prefix(self, policy: PathPolicy) -> tuple[list[str], dict[str, str]]:
        """Blocks. The words and variables that confine one command offline."""
        os.makedirs(policy.scratch, 0o700, exist_ok=True)
        env = _variables(policy) | {"TMPDIR": policy.scratch}
        return _words(self._program, make_profile(policy, network=False)), env

    async def fall_back(self) -> bool:
        return False

    def advice(self, error: str) -> str:
        return "It cannot run inside another sandbox, so start the daemon from a terminal."

    async def close(self) -> None:
        """It keeps no process."""


class SeatbeltSandbox:
    first_pid = None
    is_alive = True

    def __init__(
        self, program: str, profile: Profile, env: Mapping[str, str], reaper: Reaper
    ) -> None:
        self.on_close = contextlib.AsyncExitStack()
        self._program = program
        self._profile = profile
        self._env = env
        self._reaper = reaper
        self._jobs: list[Job] = []

    def is_idle(self) -> bool:
        self._jobs = [job for job in self._jobs if job.sessions()]
        return not self._jobs

    async def start(self, command: Command, output: int, job: Job) -> Process:
        argv = [*_words(self._program, self._profile), *command.argv]
        confined = command._replace(argv=argv, env={**command.env, **self._env})
        process = await self._reaper.start(confined, output, job)
        self._jobs.append(job)
        return process

    def share_ports(self, ports: Iterable[int]) -> None:
        self._profile = self._profile.with_ports(ports)

    async def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """The host's loopback is the only one, and the proxy must not lead there."""
        raise ConnectionRefusedError

    async def close(self) -> None:
        jobs, self._jobs = self._jobs, []
        async with self.on_close:
            for job in jobs:
                if sessions := job.sessions():
                    await ProcessTree(job.mark, sessions).kill()


def _words(program: str, profile: Profile) -> list[str]:
    defined = [f"-D{name}={path}" for name, path in profile.parameters.items()]
    return [program, "-p", profile.text, *defined, "--"]


def _variables(policy: PathPolicy) -> dict[str, str]:
    """Blocks. Call it before the profile is made, for it adds a rule."""
    env = {name: f"{policy.scratch}/{folder}" for name, folder in _CACHES.items()}
    moved = (name for name in policy.disposable_variables if name not in _CACHES)
    env |= {name: f"{policy.scratch}/.caches/{name}" for name in moved}
    if git_config := _public_git_config(policy):
        env["GIT_CONFIG_GLOBAL"] = git_config
        policy.rules.grants[git_config] = READ
    return env


def _public_git_config(policy: PathPolicy) -> str | None:
    """Blocks. No file can be put in another's place here, and git fails on one that is hidden."""
    if not policy.replaces_git_config:
        return None
    paths = (os.path.realpath(f"{policy.home}/{n}") for n in (".config/git/config", ".gitconfig"))
    copies = [Path(policy.stand_ins[path]) for path in paths if path in policy.stand_ins]
    text = _INCLUDES.sub(b"", b"".join(copy.read_bytes() for copy in copies))
    folder = os.path.dirname(next(iter(policy.stand_ins.values())))
    return os.path.realpath(save_copy(text, folder))
