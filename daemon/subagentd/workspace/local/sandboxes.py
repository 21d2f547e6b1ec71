"""One run's sandboxes. Each starts on first use, and serves every later command of its mode."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from subagentd.policy.path_context import PathContext
from subagentd.policy.paths import PathPolicy
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.backend import Backend, Opener, OpenSandbox, Sandbox
from subagentd.workspace.local.mounts import mount_points
from subagentd.workspace.local.placeholders import Placeholders
from subagentd.workspace.local.rule_covers import RuleCovers


class SandboxMode(NamedTuple):
    writes: bool
    network: bool
    paths: tuple[str, ...] = ()
    """Private ones that only this sandbox shows."""
    commits: bool = False


READ_ONLY = SandboxMode(writes=False, network=False)


class Sandboxes:
    def __init__(
        self,
        context: PathContext,
        backend: Backend,
        placeholders: Placeholders,
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._note = note
        self._covers = RuleCovers()
        self._context = context
        self._backend = backend
        self._placeholders = placeholders
        self._usual = SandboxMode(context.access.can_write, context.access.network)
        self._open: dict[SandboxMode, OpenSandbox] = {}
        self._ended_jobs = False
        self._lock = asyncio.Lock()

    async def get(self, mode: SandboxMode) -> tuple[Sandbox, bool]:
        """A sandbox that fits the policy now, and whether an outdated one was ended for it."""
        async with self._lock:
            was_open = mode in self._open
            if was_open and (sandbox := await asyncio.to_thread(self._current, mode)):
                return sandbox, False
            sandbox = await uninterrupted(self._start(mode))
            if self._ended_jobs and mode.writes == self._usual.writes:
                self._ended_jobs = False
                return sandbox, True
            return sandbox, was_open

    async def show(self, granted: tuple[str, ...]) -> tuple[str, ...]:
        """Returns what every sandbox shows. Only a revoked path is worth ending a job for."""
        if granted != self._context.approved:
            async with self._lock:
                is_idle = self.are_idle()
                if is_idle or not set(self._context.approved) <= set(granted):
                    self._ended_jobs |= not is_idle
                    self._context = self._context._replace(approved=granted)
                    for mode in list(self._open):
                        await uninterrupted(self._close(mode))
        return self._context.approved

    async def end(self, mode: SandboxMode) -> None:
        async with self._lock:
            if mode in self._open:
                await self._close(mode)

    def find_for_search(self) -> Sandbox | None:
        """Blocks. The one that commands use or else a read-only one, if it fits the policy now."""
        found = filter(None, map(self._current, (self._usual, READ_ONLY)))
        return next(found, None)

    def are_idle(self) -> bool:
        return all(each.sandbox.is_idle() for each in self._open.values())

    def first_pids(self) -> list[int]:
        return [pid for each in self._alive() if (pid := each.sandbox.first_pid)]

    def tmpfs_paths(self) -> list[str]:
        """As the daemon reaches them."""
        return [
            f"/proc/{each.sandbox.first_pid}/root{path}"
            for each in self._alive()
            for path in each.in_memory
        ]

    async def release_placeholders(self) -> None:
        """End those in which nothing runs and that need placeholders, so that these go."""
        async with self._lock:
            for mode in list(self._open):
                if self._placeholders.any_made_for((self, mode)):
                    await uninterrupted(self._close_if_idle(mode))

    async def close(self) -> None:
        async with self._lock:
            for mode in list(self._open):
                await self._close(mode)

    def _alive(self) -> list[OpenSandbox]:
        return [each for each in self._open.values() if each.sandbox.is_alive]

    def _current(self, mode: SandboxMode) -> Sandbox | None:
        each = self._open.get(mode)
        is_current = each and each.watch.is_unchanged() and self._covers.are_current(mode)
        return each.sandbox if each and is_current and each.sandbox.is_alive else None

    async def _start(self, mode: SandboxMode) -> Sandbox:
        if mode in self._open:
            await self._close(mode)
        starting = asyncio.ensure_future(self._launch(mode))
        try:
            if mode == self._usual and READ_ONLY in self._open:
                await self._close_if_idle(READ_ONLY)  # Searches move to the new one.
        finally:
            await asyncio.wait([starting])
        return starting.result()

    async def _launch(self, mode: SandboxMode) -> Sandbox:
        try:
            opening = await asyncio.to_thread(self._prepare, mode)
            self._open[mode] = opened = await opening()
        except BaseException:
            await asyncio.to_thread(self._placeholders.release, (self, mode))
            raise
        for text in self._covers.notes:
            self._note(text)
        return opened.sandbox

    def _prepare(self, mode: SandboxMode) -> Opener:
        require_working_folder(self._context.cwd)
        approved = (*self._context.approved, *mode.paths)
        context = self._context._replace(approved=approved, may_commit=mode.commits)
        policy = PathPolicy(context, writes=mode.writes, for_shell=True)
        os.makedirs(policy.scratch, 0o700, exist_ok=True)
        self._placeholders.hold((self, mode), mount_points(policy))
        policy.covers = self._covers.plan(mode, context, policy)
        with contextlib.suppress(FileNotFoundError):  # removed meanwhile, so plan again
            return self._backend.prepare(policy, network=mode.network)
        return self._backend.prepare(policy, network=mode.network)

    async def _close_if_idle(self, mode: SandboxMode) -> None:
        if self._open[mode].sandbox.is_idle():
            await self._close(mode)

    async def _close(self, mode: SandboxMode) -> None:
        await self._open.pop(mode).sandbox.close()
        await asyncio.to_thread(self._placeholders.release, (self, mode))


def require_working_folder(cwd: str) -> None:
    """Blocks."""
    if not os.path.isdir(cwd):
        raise FileNotFoundError(f"The working folder {cwd} no longer exists.")
