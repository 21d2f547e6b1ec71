"""A Workspace on this machine. The built-in tools reach files and processes only through it."""

import asyncio
import contextlib
import os
import shlex
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from subagent_protocol.approvals import Permission
from subagentd.config.rules.definitions import Hook
from subagentd.policy.access import Approver, Denied, PrivatePath
from subagentd.policy.env_files import ProjectSecrets, named_in
from subagentd.policy.hosts import Target
from subagentd.policy.path_context import PathContext
from subagentd.policy.secrets import CONTEXT_CHARS, refuse_markers
from subagentd.util.shortage import outwait_shortage
from subagentd.workspace.base import (
    CommandResult,
    PermittedHook,
    ToolOutput,
    WorkspaceError,
)
from subagentd.workspace.hosted_process import HostedProcess, Program
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job import Sink
from subagentd.workspace.local.job_runner import JobRunner, SearchPlan
from subagentd.workspace.local.network.openings import NetworkOpenings, NetworkOptions
from subagentd.workspace.local.permissions import Permissions
from subagentd.workspace.local.placeholders import Placeholders
from subagentd.workspace.local.probe import Probe
from subagentd.workspace.local.program_finder import ProgramFinder
from subagentd.workspace.local.program_host import Confined, ProgramHost
from subagentd.workspace.local.reaper import Reaper
from subagentd.workspace.local.rule_guard import RuleGuard
from subagentd.workspace.local.sandboxes import (
    Sandboxes,
)
from subagentd.workspace.local.tree_access import TreeAccess
from subagentd.workspace.local.usage_watch import UsageWatch
from subagentd.workspace.recorder import NO_RECORDER, ChangeRecorder
from subagentd.workspace.seen_files import FileMemory, SeenFiles, UnstoredMemory

if TYPE_CHECKING:
    from subagentd.workspace.local.hook_host import HookHost

_SHELL_OUTPUT_BYTES = 50_000

ToolRunner = Callable[[dict[str, Any], "LocalWorkspace"], Awaitable[ToolOutput]]


class OnEngine(NamedTuple):
    name: str
    has_network: bool


class LocalWorkspace:
    engine: OnEngine | None = None
    """Where its commands run, if not on this machine."""
    _view_type = FileView

    def __init__(
        self,
        context: PathContext,
        tools: Mapping[str, ToolRunner],
        approver: Approver,
        probe: Probe,
        placeholders: Placeholders,
        reaper: Reaper,
        watch: UsageWatch,
        recorder: ChangeRecorder = NO_RECORDER,
        memory: FileMemory | None = None,
        passed: Mapping[str, str] | None = None,
        network: NetworkOptions | None = None,
    ) -> None:
        # For shell commands alone, so they are not in `env`.
        self._passed = passed or {}
        roots = filter(None, (context.root, context.cwd, context.isolated_from))
        self.secrets = ProjectSecrets(roots, self._passed)
        self.recorder = recorder
        self.seen = SeenFiles(memory or UnstoredMemory())
        self.cwd = self.host_cwd = context.cwd
        self.env = context.env
        self.access = context.access
        self.files = self._view_type(context, placeholders, has_mounts=probe.backend.has_mounts)
        self.tree = TreeAccess(context, self.files, probe.backend)
        self.interrupted_output = ""
        self._context = context
        self._tools = tools
        self.approver = approver
        self._probe = probe
        self._placeholders = placeholders
        self._reaper = reaper
        self._watch = watch
        self._openings = NetworkOpenings(self.access, approver, network or NetworkOptions())
        self.rule_guard = RuleGuard(approver)
        sandboxes = Sandboxes(
            context, probe.backend, placeholders, lambda text: approver.note(text, text)
        )
        self._permissions = Permissions(context, self.files, sandboxes, approver, probe)
        self._jobs = JobRunner(
            context, self.files, self.tree, sandboxes, self._openings, reaper, watch
        )
        self._finder = ProgramFinder(context, self.files)
        self._host: ProgramHost | None = None
        self._hooks: HookHost | None = None

    async def prepare(self) -> None:
        if not await asyncio.to_thread(os.path.isdir, self.host_cwd):
            raise WorkspaceError(f"The working folder {self.host_cwd} no longer exists.")
        await self._permissions.sandbox_fault()
        try:
            await outwait_shortage(self.tree.open)
        except OSError as error:
            raise WorkspaceError(f"The worktree's dependencies are not ready: {error}") from error
        self.cwd = self.files.cwd

    def which(self, program: str) -> str | None:
        """Where a program is on the workspace's PATH, unless an agent could have put it there.

        May block.
        """
        return self._finder.which(program)

    async def run(self, argv: Sequence[str], sink: Sink) -> int:
        """Run a program without input, and return its exit status, or minus the fatal signal.

        `sink` gets stdout and stderr, merged. If it raises, or the task is cancelled, all that the
        program started is ended first. Otherwise background children live until `close`.
        """
        mode = await self._permissions.permit(shlex.join(argv), None, "")
        return await self._jobs.run(argv, sink, mode)

    def plan_search(self) -> SearchPlan:
        """Blocks."""
        return self._jobs.plan_search()

    async def search(self, argv: Sequence[str], sink: Sink, plan: SearchPlan) -> int:
        """As `run`, for the daemon's own programs that only read. It never needs an approval."""
        await self._permissions.sandbox_fault()
        return await self._jobs.search(argv, sink, plan)

    async def check_command(self, command: str, needs: Permission | None) -> bool:
        """Holds an agent's own command to the rules. Returns whether they allow all of it."""
        await self._look_for_secrets()
        await self._permissions.check_paths(command, needs)
        return await self._permissions.check_command(command)

    async def bash(
        self,
        command: str,
        sink: Sink,
        seconds: float,
        needs: Permission | None,
        why: str,
        read_path: str = "",
        *,
        is_allowed: bool = False,
    ) -> int | None:
        """As `run`, but None on a timeout. The time that an approval takes does not count."""
        self.interrupted_output = ""
        refuse_markers(command)
        await self._look_for_secrets()
        argv = await self._finder.shell_argv(command)
        mode = await self._permissions.permit(command, needs, why, is_allowed=is_allowed)
        mode = mode and await self._permissions.with_paths(mode, read_path, command, why)
        if not mode and self._context.isolated_from:
            await self.tree.at_own_path()  # first, or checkpoints take the copies for its work
        recorder = NO_RECORDER if mode and not mode.writes else self.recorder
        await recorder.begin(command)
        try:
            async with self._permissions.for_one_call(mode, sink), asyncio.timeout(seconds):
                return await self._jobs.run(argv, sink, mode, self._passed)
        except TimeoutError:
            return None
        finally:
            try:
                await recorder.end(command, jobs_remain=self._jobs.has_background_jobs)
            finally:
                await asyncio.to_thread(self._learn_secrets, command)

    async def _look_for_secrets(self) -> None:
        """A command may show a file and then remove it, and one that is denied is quoted."""
        if not self.secrets.has_looked:
            await asyncio.to_thread(self.secrets.refresh)

    def _learn_secrets(self, command: str) -> None:
        self.secrets.refresh(map(self.files.on_host, named_in(command, self.cwd)))

    def reaching(
        self, hosts: Sequence[Target], command: str, why: str
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Around a command that asks for these hosts. Raises Denied."""
        is_filtered = self.files.in_sandbox and not self.access.network
        return self._openings.hosts.asking_for(hosts if is_filtered else (), command, why)

    def take_refused_hosts(self) -> dict[Target, str]:
        """Those that commands or background jobs tried since the last call, each with why not."""
        return self._openings.hosts.take_refusals()

    @contextlib.asynccontextmanager
    async def showing(
        self, private: PrivatePath, call: str, why: str
    ) -> AsyncIterator["LocalWorkspace"]:
        """A workspace for one call of a tool that reads, once the path is approved."""
        await self._permissions.permit_reading(private, call, why)
        wider = self._separate(self._context._replace(approved=private.hidden))
        wider.seen, wider.secrets = self.seen, self.secrets
        try:
            await wider.prepare()
            yield wider
        finally:
            await wider.close()

    async def hand_to_shell(self, path: str) -> str:
        """The name by which commands find a file of the scratch folder."""
        return path

    def take_breach(self) -> str:
        """What to tell the agent, once, if a command or a background job has passed a limit."""
        if breach := self._jobs.take_breach():
            self.approver.note(breach, "")
        return breach

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        await self.tree.open()  # again, after `close`
        return await self._jobs.outwait_shortage(partial(self._tools[name], arguments, self))

    async def run_command(self, command: str, *, seconds: float) -> CommandResult:
        result = await self._run_command(command, seconds)
        while result.status and await self.tree.release_busy(result.output):
            result = await self._run_command(command, seconds)
        return result

    async def _run_command(self, command: str, seconds: float) -> CommandResult:
        output = bytearray()

        async def keep(chunk: bytes) -> None:
            output.extend(chunk)
            del output[: -_SHELL_OUTPUT_BYTES - CONTEXT_CHARS]

        status = await self.bash(command, keep, seconds, None, "")
        text = self.secrets.mask.hide_tail(output.decode(errors="replace"), _SHELL_OUTPUT_BYTES)
        if breach := self.take_breach():
            return CommandResult(status or -signal.SIGKILL, f"{text}\n[{breach}]")
        return CommandResult(status, text)

    async def host_process(self, program: Program) -> HostedProcess:
        """Start a program to talk to, in a sandbox of its own, until `close`. Raises Denied."""
        self._host = self._host or ProgramHost(
            self._context, self.files, self._finder, self._permissions, self._confine
        )
        return await self._host.start(program)

    async def permit_hook(self, hook: Hook) -> PermittedHook:
        from subagentd.workspace.local.hook_host import HookHost

        self._hooks = self._hooks or HookHost(
            self._context,
            self.files,
            self._finder,
            self._confine,
            self.recorder,
            self._passed,
            lambda: self._jobs.has_background_jobs or bool(self._host),
        )
        return await self._hooks.permit(hook)

    def fits_hook(self, hook: Hook, patterns: list[str], path: str) -> bool:
        from subagentd.policy.hook_rules import fits_any

        paths = map(self.files.on_host, (os.path.normpath(path), self.real_path(path)))
        return fits_any(hook, patterns, paths, self.files.reading, self._context.isolated_from)

    def real_path(self, path: str) -> str:
        with contextlib.suppress(Denied, OSError, ValueError):
            real = self.files.resolve(path)
            one_path = self.files.one_path
            return one_path.in_sandbox(one_path.on_host(real)) if one_path else real
        return path

    def file_stamp(self, path: str) -> object:
        with contextlib.suppress(Denied, OSError, ValueError):
            status = self.files.status(self.files.on_host(self.files.resolve(path)))
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def _confine(self, context: PathContext) -> Confined:
        separate = self._separate(context)
        return Confined(separate.files, separate._permissions, separate._jobs, separate.tree)

    def _separate(self, context: PathContext) -> "LocalWorkspace":
        return LocalWorkspace(
            context,
            {},
            self.approver,
            self._probe,
            self._placeholders,
            self._reaper,
            self._watch,
            network=self._openings.options._replace(on_ports=None),
        )

    async def close(self, *, keep_hosted: bool = False) -> None:
        """End whatever the run's commands left running."""
        if self._host and not keep_hosted:
            await self._host.close()
        try:
            if hooks := self._hooks:
                self._hooks = None
                await hooks.close()
        finally:
            self.take_breach()  # a background job's, of which no later command has told
            await self._jobs.close()
