"""A Workspace whose commands run in a pod. Its file tools work on the tree at home, as ever."""

import asyncio
import contextlib
import io
import os
import signal
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import partial
from typing import Any

from subagent_protocol.approvals import Permission
from subagentd.config.rules.definitions import Hook
from subagentd.policy.access import Denied
from subagentd.policy.env_files import is_env_file, named_in
from subagentd.policy.hosts import Target
from subagentd.policy.rules import is_within
from subagentd.policy.secrets import refuse_markers
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text
from subagentd.workspace.base import CommandResult, HookResult, PermittedHook, ToolError, ToolOutput
from subagentd.workspace.hosted_process import HostedProcess, Program
from subagentd.workspace.local.hook_host import keeping
from subagentd.workspace.local.job import Sink
from subagentd.workspace.local.job_runner import refuse_nul
from subagentd.workspace.local.workspace import LocalWorkspace, OnEngine
from subagentd.workspace.remote import hook_files
from subagentd.workspace.remote.connection import HelperFailed, PodLost
from subagentd.workspace.remote.engine import EngineError
from subagentd.workspace.remote.helper import change_sets
from subagentd.workspace.remote.news import News
from subagentd.workspace.remote.pod_files import FileCall, PodFileView
from subagentd.workspace.remote.pod_shell import ATTEMPTS, Command, PodShell, Unknown
from subagentd.workspace.remote.pod_tree import PodTree

_ONLY_THERE = "It is only in the container: it will not be on the branch, and goes with that."
_POD_FAULTS = PodLost, HelperFailed, EngineError


class RemoteWorkspace(LocalWorkspace):
    _view_type = PodFileView
    files: PodFileView

    def __init__(self, pod: PodTree, setup: str | None, *local: Any, **options: Any) -> None:
        """Each new pod runs `setup` first."""
        super().__init__(*local, **options)
        self._pod = pod
        self.engine = OnEngine(pod.name, pod.has_network)
        self._has_setup = bool(setup)
        self._news = news = News(self.approver)
        self._shell = PodShell(
            pod, setup, self._context, self.files, self.secrets, self._passed, self.recorder, news
        )

    async def prepare(self) -> None:
        await super().prepare()
        await self._shell.ready()
        for folder in {self._shell.top, self.cwd} if self._has_setup else ():
            await self._learn_pods_secrets(await self._env_files_in(folder))

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        try:
            if name == "bash":
                output = await super().call_tool(name, arguments)
            else:
                output = await self._call_file_tool(name, arguments)
        except ToolError as error:
            raise ToolError(self._news.added_to(str(error))) from error
        if isinstance(output, str):
            return self._news.added_to(output)
        return output._replace(text=self._news.added_to(output.text))

    def _finding(
        self, tool: str, arguments: dict[str, Any]
    ) -> contextlib.AbstractAsyncContextManager[FileCall]:
        return self.files.for_call(tool, arguments, self._pod.current, self._shell.in_step)

    async def _call_file_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        for _ in range(ATTEMPTS):
            try:
                if (sync := self._pod.current) and sync.has_jobs:
                    await self._shell.pull(sync)
                async with self._finding(name, arguments) as call:
                    return await self._use_files(name, arguments, call)
            except PodLost as lost:
                how = str(lost)
            except (HelperFailed, EngineError) as error:
                raise ToolError(valid_text(str(error))) from error
        raise ToolError(valid_text(f"The container was lost: {how}."))

    async def _use_files(self, name: str, arguments: dict[str, Any], call: FileCall) -> ToolOutput:
        await self._learn_copied_secrets(call)
        try:
            output = await super().call_tool(name, arguments)
        except ToolError as error:
            raise ToolError(call.in_pod(str(error))) from error
        root, shell = self._context.root, self._shell
        shell.written |= {path[len(root) + 1 :] for path in call.written if is_within(path, root)}
        # The tree has changed, so from here on the call must not be repeated.
        with contextlib.suppress(PodLost, EngineError):
            if call.sync and (copies := [f"/{path}" for path in call.changed_copies]):
                await shell.put(call.sync, call.entries())
                if ignored := [path for path in copies if is_within(path, shell.top)]:
                    self._news.tell(f"Git ignores {listed(ignored)}. {_ONLY_THERE}")
            # A server may be watching.
            if (sync := self._pod.current) and sync.has_jobs and shell.written:
                await shell.in_step()
        if isinstance(output, str):
            return call.in_pod(output)
        return output._replace(text=call.in_pod(output.text))

    async def _env_files_in(self, folder: str) -> list[str]:
        with contextlib.suppress(OSError, *_POD_FAULTS):
            async with self._finding("ls", {"path": folder}) as call:
                names = await asyncio.to_thread(os.listdir, call.places[folder])
                return [f"{folder}/{name}" for name in names if is_env_file(name)]
        return []

    async def _learn_pods_secrets(self, paths: Iterable[str]) -> None:
        """The search at home misses a file that git ignores, such as a .env that setup made."""
        for path in paths:
            with contextlib.suppress(*_POD_FAULTS):
                if self._pod.current:
                    async with self._finding("read", {"path": path}) as call:
                        await self._learn_copied_secrets(call)

    async def _learn_copied_secrets(self, call: FileCall) -> None:
        if call.copies:
            await asyncio.to_thread(self.secrets.mask_for, *call.places.values())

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
        await self._learn_pods_secrets(env_files := named_in(command, self.cwd))
        try:
            status = await self._shell.run(Command(command, self.cwd, seconds, sink), command)
        finally:
            await asyncio.to_thread(self._learn_secrets, command)
        await self._learn_pods_secrets(env_files)
        return status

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
        for _ in range(ATTEMPTS):
            try:
                status, output = await self._run_command(command, seconds)
            except Unknown as unknown:
                status, output = -signal.SIGKILL, str(unknown)
            else:
                break
        return CommandResult(status, self.secrets.mask.hide(self._news.added_to(output)))

    async def permit_hook(self, hook: Hook) -> PermittedHook:
        root, home = self._context.root, self.files.reading.home
        checkout, sync = self._context.isolated_from or root, self._pod.current
        travels = sync.tracker.holds_plain if sync else lambda _: False
        planned = await asyncio.to_thread(hook_files.plan, hook, checkout, home, travels)
        return partial(self._run_hook, hook, planned)

    async def _run_hook(self, hook: Hook, planned: hook_files.PodHook, given: bytes) -> HookResult:
        stdout, stderr, top = bytearray(), bytearray(), self._shell.top
        streams = keeping(stdout), keeping(stderr), io.BytesIO(given)
        command = Command(planned.command, top, hook.seconds, *streams, {"CLAUDE_PROJECT_DIR": top})
        about = f"{hook.command}\n{given.decode()}"
        status = await self._shell.run(command, about, planned.entries() if planned.files else ())
        return HookResult(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    async def host_process(self, program: Program) -> HostedProcess:
        raise Denied(f"An outside agent cannot run on the engine {self._pod.name}.")

    async def hand_to_shell(self, path: str) -> str:
        folder, name = os.path.split(path)
        entries = change_sets.entries_of(folder, {name: True}, lambda *_: None)
        with contextlib.suppress(PodLost, HelperFailed):  # the read tool finds it at home too
            if sync := self._pod.current:
                await self._shell.put(sync, (each._replace(path=f"tmp/{name}") for each in entries))
                await asyncio.to_thread(os.unlink, path)
                return f"/tmp/{name}"
        return path

    async def close(self, *, keep_hosted: bool = False) -> None:
        """The pod stays until whoever made its PodTree closes that."""
        try:
            await self._shell.close()
        finally:
            await super().close(keep_hosted=keep_hosted)
