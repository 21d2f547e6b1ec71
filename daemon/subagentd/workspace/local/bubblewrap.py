"""The machine's bubblewrap: how a sandbox is started with it."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import NamedTuple

from subagent_protocol.environment import needed_by_python
from subagentd.policy.paths import PathPolicy
from subagentd.policy.programs import system_program
from subagentd.policy.tree_notes import Layer
from subagentd.util.files import OpenFolder
from subagentd.workspace.local.backend import Opener, OpenSandbox, SandboxError, SandboxLost
from subagentd.workspace.local.bubblewrap_advice import INSTALL, mend_for
from subagentd.workspace.local.channel import has_hung_up, receive_descriptor
from subagentd.workspace.local.launcher import read_source
from subagentd.workspace.local.mounts import MountPlan, Mounts
from subagentd.workspace.local.overlays import Overlays
from subagentd.workspace.local.priority import NICENESS, OOM_SCORE
from subagentd.workspace.local.sandbox import BubblewrapProcess, BubblewrapSandbox
from subagentd.workspace.local.self_contained import SelfContainedSandbox

_ISOLATION = (
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
# It allows nothing in a user namespace. But commands lack it, and so cannot trace process 1.
_UNTRACEABLE = ("--cap-add", "CAP_WAKE_ALARM")
_ROOT = ("--ro-bind", "/", "/")
# Process 1 only keeps the sandbox open. With SIGCHLD ignored, the kernel reaps its orphans.
_HOLD_OPEN = "trap '' CHLD; echo; exec \"$0\""
_SELF_CONTAINED = (
    "The shared launcher could not be used, so each sandbox has its own. That takes more time and "
    "memory, and no command runs in a project where a protected path is a link."
)


class _Launcher(NamedTuple):
    process: asyncio.subprocess.Process
    channel: socket.socket
    user_namespace: int


class Bubblewrap:
    has_mounts = True
    name = "bubblewrap"

    def __init__(self, env: Mapping[str, str]) -> None:
        self.limitation = ""
        self.use_landlock = True
        # Whether the kernel keeps commands from outside sockets. Otherwise mounts must cover them.
        self.bars_sockets = False
        self._env = env
        self._program = ""
        self._first_process: list[str] = []
        self._python = ""
        self._launcher_source = b""
        self._launcher: _Launcher | None = None
        self._launching = asyncio.Lock()
        self._overlays = Overlays(self._launcher_channel)

    def locate(self) -> str | None:
        self.limitation = ""
        if sys.platform != "linux":
            return "The sandbox needs Linux or macOS."
        name = self._env.get("SUBAGENTD_BWRAP") or "bwrap"
        self._program = name if os.path.isabs(name) else system_program(name, self._env) or ""
        bash, cat = (system_program(each, self._env) or f"/bin/{each}" for each in ("bash", "cat"))
        self._first_process = [bash, "--norc", "-c", _HOLD_OPEN, cat]
        self._python = os.path.realpath(sys.executable)
        # Read now, before any command has run: the daemon's own code may lie in a workspace.
        self._launcher_source = read_source()
        return None if os.path.exists(self._program) else f"bubblewrap is not installed. {INSTALL}."

    def prepare(self, policy: PathPolicy, *, network: bool) -> Opener:
        return partial(self._open_planned, policy, self._plan(policy, overlays=True), network)

    @contextlib.asynccontextmanager
    async def overlaid(self, tree: str, layers: list[Layer]) -> AsyncIterator[OpenFolder]:
        if self.limitation:
            raise SandboxError("overlays need the shared launcher")
        async with self._overlays.mounted(tree, layers) as mounted:
            yield mounted.folder

    def prefix(self, policy: PathPolicy) -> tuple[list[str], dict[str, str]]:
        """Blocks. The words and variables that confine one command offline, with no launcher."""
        mounts = Mounts(policy, overlays=False, mask_sockets=True).plan(stages=False)
        sealing = [word for path in mounts.read_only for word in ("--remount-ro", path)]
        isolation = ("--unshare-user", "--unshare-net", *_ISOLATION)
        words = [self._program, *isolation, *mounts.arguments, *sealing]
        while policy.scratch in words:  # nothing that it writes outlasts it
            at = words.index(policy.scratch)
            words[at - 1 : at + 1] = ["--tmpfs"]
        return words, {"TMPDIR": "/tmp"}

    async def fall_back(self) -> bool:
        had_not, self.limitation = not self.limitation, _SELF_CONTAINED
        await self.close()
        return had_not

    def advice(self, error: str) -> str:
        return mend_for(error)

    async def open(self, mounts: MountPlan, *, network: bool) -> BubblewrapSandbox:
        opening = self._open_self_contained if self.limitation else self._open_joined
        offline = () if network else ("--unshare-net",)
        sandbox = await opening([*_ISOLATION, *offline, *mounts.arguments], mounts, network)
        self.bars_sockets = sandbox.bars_sockets
        return sandbox

    async def close(self) -> None:
        """End the launcher, and with it any sandbox that is still open."""
        if launcher := self._launcher:
            self._launcher = None
            launcher.channel.close()
            os.close(launcher.user_namespace)
            await launcher.process.wait()

    def _plan(self, policy: PathPolicy, *, overlays: bool) -> MountPlan:
        mounts = Mounts(policy, overlays=overlays, mask_sockets=not self.bars_sockets)
        return mounts.plan(stages=not self.limitation)

    async def _open_planned(
        self, policy: PathPolicy, mounts: MountPlan, network: bool
    ) -> OpenSandbox:
        try:
            sandbox = await self.open(mounts, network=network)
        except SandboxError:
            # Overlays need bubblewrap 0.10, and not every file system can lie under one.
            mounts = await asyncio.to_thread(self._plan, policy, overlays=False)
            sandbox = await self.open(mounts, network=network)
        return OpenSandbox(sandbox, mounts.watch, mounts.in_memory)

    async def _open_joined(
        self, arguments: list[str], mounts: MountPlan, network: bool
    ) -> BubblewrapSandbox:
        async with contextlib.AsyncExitStack() as stack:
            descriptors = []
            if overlays := mounts.overlays:
                mounted = self._overlays.mounted(overlays.tree, overlays.layers)
                descriptors.append((await stack.enter_async_context(mounted)).namespace)
            sandbox = await self._join(arguments, self._request(mounts, network), descriptors)
            sandbox.on_close.push_async_exit(stack.pop_all())
            return sandbox

    async def _running_launcher(self) -> _Launcher:
        async with self._launching:
            if not self._launcher or has_hung_up(self._launcher.channel):
                await self.close()
                self._launcher = await self._start_launcher()
            return self._launcher

    async def _launcher_channel(self) -> socket.socket:
        return (await self._running_launcher()).channel

    async def _join(
        self, arguments: list[str], request: object, descriptors: list[int]
    ) -> BubblewrapSandbox:
        _, channel, namespace = await self._running_launcher()
        argv = [self._program, "--userns", str(namespace), *arguments, *_UNTRACEABLE]
        process = BubblewrapProcess([*argv, *self._first_process], namespace)
        try:
            return await BubblewrapSandbox.open(process, channel, request, *descriptors)
        except SandboxError:
            if has_hung_up(channel):
                raise SandboxLost from None
            raise

    async def _open_self_contained(
        self, arguments: list[str], mounts: MountPlan, network: bool
    ) -> BubblewrapSandbox:
        if mounts.links:
            raise SandboxError(
                f"on this system the link {mounts.links[0]} cannot be kept from being replaced. "
                "Put what it points to in its place."
            )
        sealing = [word for path in mounts.read_only for word in ("--remount-ro", path)]
        return await SelfContainedSandbox.launch(
            [self._program, "--unshare-user", *arguments, *sealing],
            self._python,
            self._launcher_env(),
            self._launcher_source,
            self._request(mounts._replace(read_only=[]), network),
        )

    def _request(self, mounts: MountPlan, network: bool) -> object:
        finishing = (mounts.expected, mounts.links, mounts.staged, mounts.read_only)
        overlays = mounts.overlays and (mounts.overlays.sources, mounts.overlays.writable)
        covers = [*mounts.covers.pinned], [*mounts.covers.read_only], {**mounts.covers.hidden}
        return finishing, covers, overlays, network, self.use_landlock, (NICENESS, OOM_SCORE)

    def _launcher_env(self) -> dict[str, str]:
        # One heap for all of its threads.
        return {"LC_ALL": "C.UTF-8", "MALLOC_ARENA_MAX": "1"} | needed_by_python(self._env)

    async def _start_launcher(self) -> _Launcher:
        # Bubblewrap makes its user namespace, because on some systems no other program may.
        holder = BubblewrapProcess([self._program, "--unshare-user", *_ROOT, *self._first_process])
        ours, theirs = await holder.new_channel()
        process = None
        try:
            async with holder.starting(ours):
                with theirs, holder.lifeline:
                    socket.send_fds(ours, [b"."], [holder.lifeline.fileno()])
                    process = await asyncio.create_subprocess_exec(
                        *(self._python, "-ISB", "-", "subagentd-launcher"),
                        env=self._launcher_env(),
                        cwd="/",
                        stdin=asyncio.subprocess.PIPE,
                        stdout=theirs.fileno(),
                        start_new_session=True,
                    )
                assert process.stdin
                if not process.stdin.is_closing():
                    process.stdin.write(self._launcher_source)
                process.stdin.close()
                namespace = await receive_descriptor(ours)
        except SandboxError:
            if process and await process.wait() in (-signal.SIGKILL, -signal.SIGTERM):
                raise SandboxLost from None
            raise
        await holder.wait()
        return _Launcher(process, ours, namespace)
