"""Hosts outside programs, such as other agents and MCP servers, each in a sandbox of its own."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from subagentd.policy.access import Denied
from subagentd.policy.path_context import PathContext
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.hosted_process import HostedProcess, Program, prepare_state
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job_runner import JobRunner
from subagentd.workspace.local.permissions import Permissions
from subagentd.workspace.local.program_finder import ProgramFinder
from subagentd.workspace.local.tree_access import TreeAccess
from subagentd.workspace.state_copies import CopiedState, copies_folder, copy_state

_TRIAL_SECONDS = 180


class Confined(NamedTuple):
    """The parts of a workspace that serves one program."""

    files: FileView
    permissions: Permissions
    jobs: JobRunner
    tree: TreeAccess


class ProgramHost:
    def __init__(
        self,
        context: PathContext,
        files: FileView,
        finder: ProgramFinder,
        permissions: Permissions,
        confine: Callable[[PathContext], Confined],
    ) -> None:
        self._context = context
        self._access = context.access
        self._files = files
        self._finder = finder
        self._permissions = permissions
        self._confine = confine
        self._hosted = contextlib.AsyncExitStack()

    async def start(self, program: Program) -> HostedProcess:
        try:
            path = await asyncio.to_thread(self._finder.locate, program.command)
        except Denied as error:
            raise Denied(f"{error} {program.how_to_install}".strip()) from None
        scripts = await asyncio.to_thread(self._private_files, program.args)
        state = await asyncio.to_thread(prepare_state, program.state, self._context)
        is_agent = program.works_on != "state"
        copied = await self._copy_state(program, state) if is_agent and state else CopiedState()
        access = replace(
            self._access,
            network=self._access.network or program.network,
            readable=(*self._access.readable, path, *scripts),
            state=(*state, *copied.shared),
            copies=copied.copies if is_agent else UNSET,
        )
        separate = self._confine(self._context._replace(access=access))
        self._hosted.push_async_callback(separate.jobs.close)
        await separate.permissions.sandbox_fault()
        if not access.can_write and not separate.files.in_sandbox:
            raise Denied(
                "Only the sandbox can keep it read-only, as its type asks. That needs bubblewrap, "
                "and the setting `sandbox` on. `subagent doctor` says which is missing."
            )
        argv = [path, *program.args]
        mode = await separate.permissions.permit(shlex.join(argv), None, "")
        env = program.env
        if own := program.own_sandbox:
            env = {**own.off, **env} if mode else env
            if own.trial and not own.off.items() <= env.items():
                await _try_own_sandbox(
                    partial(separate.jobs.run_hosted, [*argv, *own.trial], mode, env)
                )
        self._hosted.push_async_callback((process := HostedProcess()).close)
        process.left_out = copied.left_out
        await process.start(partial(separate.jobs.run_hosted, argv, mode, env))
        return process

    async def close(self) -> None:
        await uninterrupted(self._hosted.aclose())

    async def _copy_state(self, program: Program, state: tuple[str, ...]) -> CopiedState:
        if not await self._permissions.permit_copying(state, [program.command, *program.args]):
            return CopiedState()
        folder, whole = copies_folder(self._context.scratch), program.works_on == "whole copy"
        return await asyncio.to_thread(copy_state, state, folder, whole=whole)

    def _private_files(self, words: Sequence[str]) -> list[str]:
        """Blocks. Judged by their spelling, so that no link of an agent's chooses one."""
        paths = map(os.path.normpath, filter(os.path.isabs, words))
        return [*filter(os.path.isfile, filter(self._files.reading.is_private, paths))]


async def _try_own_sandbox(run: Callable[..., Coroutine[None, None, int]]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((trial := HostedProcess()).close)
        await trial.start(run)
        await asyncio.wait([trial.exit], timeout=_TRIAL_SECONDS)
        if not trial.exit.done() or trial.exit.result():
            said = trial.stderr.decode(errors="replace").strip()[-1000:]
            raise Denied(
                "Its own sandbox does not work here, so it could run no command. Inside the "
                f"daemon's it needs none: see `subagent doctor`.\n{said}".strip()
            )
