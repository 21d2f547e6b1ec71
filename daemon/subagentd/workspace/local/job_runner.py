"""Runs one workspace's jobs under its limits, and ends what they leave running."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import UNSET

from subagentd.config.settings.resource_limits import ResourceLimits
from subagentd.policy.access import Denied
from subagentd.policy.path_context import PathContext
from subagentd.util.shortage import outwait_shortage
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.base import (
    SANDBOX_LOST,
    LimitPassed,
)
from subagentd.workspace.local.backend import Sandbox, SandboxError, retry_if_lost
from subagentd.workspace.local.census import may_have_left_a_process
from subagentd.workspace.local.environment import command_environment, search_environment
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job import Command, Job, Sink, Start
from subagentd.workspace.local.limiter import Limiter
from subagentd.workspace.local.network.openings import NetworkOpenings
from subagentd.workspace.local.process_tree import ProcessTree
from subagentd.workspace.local.reaper import Reaper
from subagentd.workspace.local.sandboxes import (
    READ_ONLY,
    Sandboxes,
    SandboxMode,
    require_working_folder,
)
from subagentd.workspace.local.tree_access import TreeAccess
from subagentd.workspace.local.usage_watch import Footprint, UsageWatch

_RESTARTED = b"[The sandbox was renewed after a change outside it. Background jobs have ended.]\n"

T = TypeVar("T")


class SearchPlan(NamedTuple):
    env: dict[str, str]
    sandbox: Sandbox | None
    """One that is open. Without it, a search starts one that cannot write."""


class JobRunner:
    def __init__(
        self,
        context: PathContext,
        files: FileView,
        tree: TreeAccess,
        sandboxes: Sandboxes,
        openings: NetworkOpenings,
        reaper: Reaper,
        watch: UsageWatch,
    ) -> None:
        self._context = context
        self._files = files
        self._tree = tree
        self._sandboxes = sandboxes
        self._openings = openings
        self._reaper = reaper
        self._watch = watch
        self._limiter: Limiter | None = None
        self._running: set[Job] = set()
        self._lingering: list[Job] = []
        self._mark = ""
        self._jobs_started = self._commands_run = 0
        self._ran_on_host = False
        self._jobs_were_ended = False

    @property
    def has_background_jobs(self) -> bool:
        return bool(self._lingering)

    async def run(
        self,
        argv: Sequence[str],
        sink: Sink,
        mode: SandboxMode | None,
        more_env: Mapping[str, str] | None = None,
        stdio: int | None = None,
    ) -> int:
        attempt = partial(self._run_once, argv, sink, mode, more_env or {}, stdio)
        return await self.outwait_shortage(partial(retry_if_lost, attempt))

    async def run_hosted(
        self,
        argv: Sequence[str],
        mode: SandboxMode | None,
        env: Mapping[str, str],
        sink: Sink,
        stdio: int,
    ) -> int:
        # Otherwise what an earlier run left would end each later one as it starts.
        await (await self._get_limiter()).allow_tidying()
        status = await self.run(argv, sink, mode, env, stdio)
        if breach := self.take_breach():
            raise LimitPassed(breach)
        return status

    def plan_search(self) -> SearchPlan:
        """Blocks."""
        return SearchPlan(search_environment(self._context), self._sandboxes.find_for_search())

    async def search(self, argv: Sequence[str], sink: Sink, plan: SearchPlan) -> int:
        return await retry_if_lost(partial(self._search_once, argv, sink, plan))

    def take_breach(self) -> str:
        """What to tell the agent, once, if a command or a background job has passed a limit."""
        return self._limiter.take_breach() if self._limiter else ""

    async def outwait_shortage(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A file tool that fails has changed nothing, and nor has a command that never began."""
        before = self._commands_run
        return await outwait_shortage(attempt, unless=lambda: self._commands_run > before)

    async def close(self) -> None:
        try:
            if self._mark:
                await uninterrupted(self._close())
        finally:
            await self._tree.close()

    async def _run_once(
        self,
        argv: Sequence[str],
        sink: Sink,
        mode: SandboxMode | None,
        more_env: Mapping[str, str],
        stdio: int | None,
    ) -> int:
        limiter = await self._get_limiter()
        async with self._new_job(argv) as job:
            policy = await self._files.load_policy()
            env = command_environment(self._context, policy, in_sandbox=mode is not None)
            cwd = self._files.cwd if mode else self._context.cwd
            env |= await self._tree.before_command(in_sandbox=mode is not None) | {"PWD": cwd}
            await limiter.settled()
            start, sandbox = await self._starter(mode)
            if mode is None:
                await asyncio.to_thread(self._files.scratch)
            elif self._jobs_were_ended:
                self._jobs_were_ended = False
                await sink(_RESTARTED)
            offline = sandbox if mode and not mode.network else None
            try:
                async with (
                    self._openings.command(offline, {**env, **more_env}) as env,
                    limiter.command(partial(self._left_a_job, job, mode)),
                ):
                    status = await job.run(start, Command(argv, cwd, env, stdio), sink)
            finally:
                self._commands_run += job.has_started
            if job.lost_sandbox:
                await sink(SANDBOX_LOST.encode())
            return status

    async def _search_once(self, argv: Sequence[str], sink: Sink, plan: SearchPlan) -> int:
        async with self._new_job(argv) as job:
            if plan.sandbox and plan.sandbox.is_alive:
                start: Start = plan.sandbox.start
            else:
                start, _ = await self._starter(READ_ONLY if self._files.in_sandbox else None)
            status = await job.run(start, Command(argv, self._files.cwd, plan.env), sink)
        if job.lost_sandbox:
            raise Denied(SANDBOX_LOST.strip())
        return status

    @contextlib.asynccontextmanager
    async def _new_job(self, argv: Sequence[str]) -> AsyncIterator[Job]:
        refuse_nul(argv)
        self._mark = self._mark or self._reaper.new_mark()
        self._jobs_started += 1
        job = Job(f"{self._mark}-{self._jobs_started}.")
        self._running.add(job)
        try:
            yield job
        except SandboxError as error:
            raise Denied(f"Nothing was run, because the sandbox failed: {error}") from None
        except FileNotFoundError:
            await asyncio.to_thread(require_working_folder, self._context.cwd)
            raise
        finally:
            self._running.remove(job)
            self._lingering = [each for each in (*self._lingering, job) if each.lingers]

    async def _starter(self, mode: SandboxMode | None) -> tuple[Start, Sandbox | None]:
        if mode is None:
            self._ran_on_host = True
            return self._reaper.start, None
        sandbox, renewed = await self._sandboxes.get(mode)
        # A writing agent's read-only sandbox has only served searches.
        if renewed and self._lingering and mode.writes == self._context.access.can_write:
            self._jobs_were_ended = True
        return sandbox.start, sandbox

    async def _close(self) -> None:
        if self._limiter:
            await self._limiter.stop()
        jobs, self._lingering = self._lingering, []
        tree = ProcessTree(self._mark, [session for job in jobs for session in job.sessions()])
        self._mark = ""
        ran_on_host, self._ran_on_host = self._ran_on_host, False
        try:
            if ran_on_host or not self._sandboxes.are_idle():
                await tree.end()
        finally:
            for job in jobs:
                job.close_pipe()
            if jobs:
                self._reaper.forget_ended()
            await self._sandboxes.close()
            if self._limiter:
                await self._limiter.remove_cgroup()

    async def _get_limiter(self) -> Limiter:
        """Made for the first command, so that a run which only reads pays nothing."""
        await self._watch.why_no_cgroups()
        if not self._limiter:
            limits = (
                ResourceLimits()
                if self._context.access.limits is UNSET
                else self._context.access.limits
            )
            scratch = self._context.scratch
            self._limiter = Limiter(limits, scratch, self._watch, self._footprint, self._kill_all)
        return self._limiter

    def _footprint(self) -> Footprint:
        sandboxes = self._sandboxes
        return Footprint(
            self._mark, self._sessions(), sandboxes.first_pids(), sandboxes.tmpfs_paths()
        )

    def _sessions(self) -> list[int]:
        return [session for job in (*self._running, *self._lingering) for session in job.sessions()]

    def _left_a_job(self, job: Job, mode: SandboxMode | None) -> bool:
        if mode is not None:
            return not self._sandboxes.are_idle()
        return job.pid is not None and may_have_left_a_process(job.pid)

    async def _kill_all(self) -> None:
        """A sandbox's end takes all its processes at once, and frees its files in memory."""
        try:
            if self._ran_on_host:
                await ProcessTree(self._mark, self._sessions()).kill()
        finally:
            await self._sandboxes.close()


def refuse_nul(words: Sequence[str]) -> None:
    if any("\0" in word for word in words):
        raise ValueError("a command or pattern cannot hold a NUL character")
