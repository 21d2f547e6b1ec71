"""A Workspace whose commands run in a pod. Its file tools work on the tree at home, as ever."""

import asyncio
import contextlib
import io
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import Any

from subagent_protocol.approvals import Permission
from subagent_protocol.notes import DENIED
from subagentd.config.rules.definitions import Hook
from subagentd.policy.access import Denied
from subagentd.policy.hosts import Target
from subagentd.policy.rules import is_within
from subagentd.policy.secrets import refuse_markers
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text
from subagentd.workspace.base import (
    SETUP_SECONDS,
    CommandResult,
    HookResult,
    PermittedHook,
    ToolError,
    ToolOutput,
)
from subagentd.workspace.hosted_process import HostedProcess, Program
from subagentd.workspace.local.environment import NON_INTERACTIVE
from subagentd.workspace.local.hook_host import keeping
from subagentd.workspace.local.job import Sink
from subagentd.workspace.local.job_runner import refuse_nul
from subagentd.workspace.local.workspace import LocalWorkspace
from subagentd.workspace.recorder import NO_RECORDER
from subagentd.workspace.remote import hook_files
from subagentd.workspace.remote.connection import HelperFailed, PodLost
from subagentd.workspace.remote.engine import EngineError, PodRequest
from subagentd.workspace.remote.helper import change_sets
from subagentd.workspace.remote.incoming import Admission, Refusal
from subagentd.workspace.remote.pod_files import FileCall, PodFileView
from subagentd.workspace.remote.pod_tree import PodTree
from subagentd.workspace.remote.tree_sync import TreeSync

_ATTEMPTS = 4
_SETUP_OUTPUT_BYTES = 2000
_NAMED_PATHS = 10
_ONLY_THERE = "It is only in the container: it will not be on the branch, and goes with that."


class Unknown(Denied):
    """The pod was lost while a command ran."""


class RemoteWorkspace(LocalWorkspace):
    has_local_shell = False
    _view_type = PodFileView
    files: PodFileView

    def __init__(self, pod: PodTree, setup: str | None, *local: Any, **options: Any) -> None:
        """Each new pod runs `setup` first."""
        super().__init__(*local, **options)
        self._pod = pod
        self._setup = setup
        self._written: set[str] = set()
        self._news: list[str] = []

    async def prepare(self) -> None:
        await super().prepare()
        await self._ready()

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        try:
            if name == "bash":
                output = await super().call_tool(name, arguments)
            else:
                output = await self._call_file_tool(name, arguments)
        except ToolError as error:
            raise ToolError(self._with_news(str(error))) from error
        if isinstance(output, str):
            return self._with_news(output)
        return output._replace(text=self._with_news(output.text))

    async def _call_file_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if (sync := self._pod.current) and sync.has_jobs:
                    await self._pull(sync)
                async with self.files.for_call(name, arguments, sync, self._in_step) as call:
                    return await self._use_files(name, arguments, call)
            except PodLost as lost:
                if not attempts_left:
                    raise ToolError(f"The container was lost: {lost}.") from lost
            except (HelperFailed, EngineError) as error:
                raise ToolError(valid_text(str(error))) from error
        raise AssertionError

    async def _use_files(self, name: str, arguments: dict[str, Any], call: FileCall) -> ToolOutput:
        try:
            output = await super().call_tool(name, arguments)
        except ToolError as error:
            raise ToolError(call.in_pod(str(error))) from error
        root = self._context.root
        self._written |= {path[len(root) + 1 :] for path in call.written if is_within(path, root)}
        # The tree has changed, so from here on the call must not be repeated.
        with contextlib.suppress(PodLost):
            if (sync := self._pod.current) and (copies := call.changed_copies):
                await sync.put(call.entries())
                if any(is_within(f"/{path}", self._top) for path in copies):
                    self._tell(f"Git ignores {listed(f'/{p}' for p in copies)}. {_ONLY_THERE}")
            if sync and sync.has_jobs and self._written:  # a server may be watching
                await self._in_step()
        if isinstance(output, str):
            return call.in_pod(output)
        return output._replace(text=call.in_pod(output.text))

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
        self.interrupted_output = ""
        refuse_markers(command)
        refuse_nul([command])
        if needs == "unsandboxed" or read_path:
            raise Denied(
                "Not run. Commands run in a container, which has nothing of the user's machine. "
                "Go on without that, or say what you need."
            )
        if needs == "network":
            self._require_network()
        await self._look_for_secrets()
        try:
            return await self._run(command, command, self.cwd, {}, seconds, output=sink)
        finally:
            await asyncio.to_thread(self._learn_secrets, command)

    @contextlib.asynccontextmanager
    async def reaching(
        self, hosts: Sequence[Target], command: str, why: str
    ) -> AsyncIterator[None]:
        if hosts:
            self._require_network()
        yield

    def _require_network(self) -> None:
        if not self._pod.has_network:
            raise Denied(
                f"Not run. The engine {self._pod.name} has no network, and no approval can give "
                "it one. Go on without it, or say what you need."
            )

    async def run_command(self, command: str, *, seconds: float) -> CommandResult:
        """A lost pod must not fail a check, and none of that attempt's changes have come home."""
        for _ in range(_ATTEMPTS):
            try:
                status, output = await self._run_command(command, seconds)
            except Unknown as unknown:
                status, output = -signal.SIGKILL, str(unknown)
            else:
                break
        return CommandResult(status, self.secrets.mask.hide(self._with_news(output)))

    async def permit_hook(self, hook: Hook) -> PermittedHook:
        checkout = self._context.isolated_from or self._context.root
        planned = await asyncio.to_thread(hook_files.plan, hook, checkout, self.files.reading.home)
        return partial(self._run_hook, hook, planned)

    async def _run_hook(self, hook: Hook, planned: hook_files.PodHook, given: bytes) -> HookResult:
        stdout, stderr = bytearray(), bytearray()
        status = await self._run(
            planned.command,
            f"{hook.command}\n{given.decode()}",
            self._top,
            {"CLAUDE_PROJECT_DIR": self._top},
            hook.seconds,
            planned,
            given=io.BytesIO(given),
            output=keeping(stdout),
            errors=keeping(stderr),
        )
        return HookResult(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    async def host_process(self, program: Program) -> HostedProcess:
        raise Denied(f"An outside agent cannot run on the engine {self._pod.name}.")

    async def hand_to_shell(self, path: str) -> str:
        folder, name = os.path.split(path)
        entries = change_sets.entries_of(folder, {name: True}, lambda *_: None)
        with contextlib.suppress(PodLost, HelperFailed):  # the read tool finds it at home too
            if sync := self._pod.current:
                await sync.put(each._replace(path=f"tmp/{name}") for each in entries)
                await asyncio.to_thread(os.unlink, path)
                return f"/tmp/{name}"
        return path

    async def close(self, *, keep_hosted: bool = False) -> None:
        """The pod stays until whoever made its PodTree closes that."""
        try:
            with contextlib.suppress(PodLost, HelperFailed):
                if sync := self._pod.current:
                    connection = sync.connection
                    with connection.hurried():
                        await connection.finishing(connection.call("end_jobs", type(None)))
                        sync.has_jobs = False
                        await self._pull(sync, thorough=True)
        finally:
            await super().close(keep_hosted=keep_hosted)

    @property
    def _top(self) -> str:
        return self.files.in_shell(self._context.root)

    async def _ready(self) -> TreeSync:
        context = self._context
        request = PodRequest(os.path.basename(context.scratch), self._top)
        rules = (await self.files.load_policy()).path_rules
        return await self._pod.ready(request, context.root, rules, self._set_up)

    async def _set_up(self, sync: TreeSync, how_last_was_lost: str) -> None:
        if how_last_was_lost:
            self._tell(
                f"The container was lost ({how_last_was_lost}), and a new one was made from the "
                "worktree. Background jobs, /tmp and the files that git ignores went with it."
            )
        if not self._setup:
            return
        end = bytearray()

        async def keep(chunk: bytes) -> None:
            end.extend(chunk)
            del end[: -4 * _SETUP_OUTPUT_BYTES]

        status = await self._execute(sync, self._setup, self._top, {}, SETUP_SECONDS, output=keep)
        await sync.connection.call("end_jobs", type(None))
        sync.has_jobs = False
        # The tree has what it did the first time, and the agent's work on top of that.
        await sync.pull(lambda _: Refusal("", False))
        if status != 0:
            mask = await asyncio.to_thread(self.secrets.refresh)
            said = mask.hide_tail(end.decode(errors="replace"), _SETUP_OUTPUT_BYTES).strip()
            self._tell(f"worktreeSetup failed in the new container: {said}")

    async def _in_step(self) -> TreeSync:
        """A living pod that has all that the tree does. Raises EngineError."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            sync, written = await self._ready(), set(self._written)
            try:
                failed = await sync.push(written)
            except PodLost:
                if attempts_left:
                    continue
                raise
            self._written -= written
            self._report("The container could not be given", failed)
            break
        return sync

    async def _run(
        self,
        command: str,
        about: str,
        cwd: str,
        env: Mapping[str, str],
        seconds: float,
        hook: hook_files.PodHook | None = None,
        **streams: Any,
    ) -> int | None:
        """It returns only once the command's changes are in the tree. Raises Denied."""
        try:
            sync = await self._in_step()
            if hook and hook.files:
                await sync.put(hook.entries())
        except (PodLost, HelperFailed, EngineError) as error:
            raise Denied(valid_text(f"Not run. {error}")) from error
        recorder = self.recorder if self.access.can_write else NO_RECORDER
        await recorder.begin(about)
        try:
            try:
                return await self._execute(sync, command, cwd, env, seconds, **streams)
            finally:
                if self._pod.current is sync:
                    await self._pull(sync)
                elif (task := asyncio.current_task()) and not task.cancelling():
                    raise PodLost(sync.connection.lost)
        except HelperFailed as error:
            raise Denied(valid_text(f"Not run. {error}")) from error
        except PodLost as lost:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from lost
            how = await self._pod.how_lost(str(lost))
            raise Unknown(
                valid_text(
                    f"The container was lost during this call ({how}). Its outcome is unknown: "
                    "none of its changes to files were kept. Check before you repeat it."
                ),
                is_noted=True,
            ) from lost
        finally:
            await recorder.end(about, jobs_remain=sync.has_jobs and self._pod.current is sync)

    async def _execute(
        self,
        sync: TreeSync,
        command: str,
        cwd: str,
        env: Mapping[str, str],
        seconds: float,
        **streams: Any,
    ) -> int | None:
        """None on a timeout."""
        # Else a read-only agent's `git status` would rewrite the index each time.
        locks = {} if self.access.can_write else {"GIT_OPTIONAL_LOCKS": "0"}
        env = {**NON_INTERACTIVE, **locks, **self._passed, **env}
        sync.has_jobs = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                status, sync.has_jobs = await sync.connection.call(
                    "run",
                    tuple[int, bool],
                    command=command,
                    cwd=cwd,
                    env=env,
                    is_hook="errors" in streams,
                    **streams,
                )
                return status
        return None

    async def _pull(self, sync: TreeSync, *, thorough: bool = False) -> None:
        rules = self.files.reading.path_rules
        admission = Admission(self._context.root, self.access.can_write, rules)
        refused = await sync.pull(admission.judge, thorough=thorough)
        whys = {path: refusal.why for path, refusal in refused.items() if refusal.why}
        self._report(f"{DENIED}Changes were not kept in", whys)

    def _report(self, start: str, whys: Mapping[str, str]) -> None:
        by_cause: dict[str, list[str]] = {}
        for path, why in whys.items():
            by_cause.setdefault(why[:200], []).append(path)
        for why, paths in list(by_cause.items())[:_NAMED_PATHS]:
            self._tell(f"{start} {listed(paths)}: {why}.")

    def _tell(self, text: str) -> None:
        """The person at once, and the model with the next result."""
        self.approver.note(text := valid_text(text), text)
        if text not in self._news:
            self._news = [*self._news[-_NAMED_PATHS:], text]

    def _with_news(self, text: str) -> str:
        news, self._news = self._news, []
        return "\n".join([text.rstrip("\n"), *(f"[{each}]" for each in news)]) if news else text
