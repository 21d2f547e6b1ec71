"""Decides which sandbox a command may use, and asks for the consent that it needs."""

import asyncio
import contextlib
import importlib
import shlex
from collections.abc import AsyncIterator, Sequence

from subagent_protocol.approvals import Permission
from subagentd.policy.access import Approver, Denied, PrivatePath
from subagentd.policy.committing import GitFolderGuard, git_folders
from subagentd.policy.path_context import PathContext
from subagentd.policy.path_rules import limiting_paths
from subagentd.policy.programs import system_program
from subagentd.policy.rules import is_within
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job import Sink
from subagentd.workspace.local.path_requests import PathRequests
from subagentd.workspace.local.probe import Probe
from subagentd.workspace.local.sandboxes import (
    Sandboxes,
    SandboxMode,
)


class Permissions:
    def __init__(
        self,
        context: PathContext,
        files: FileView,
        sandboxes: Sandboxes,
        approver: Approver,
        probe: Probe,
    ) -> None:
        self._context = context
        self._access = context.access
        self._files = files
        self._sandboxes = sandboxes
        self._approver = approver
        self._path_requests = PathRequests(approver)
        self._probe = probe

    async def sandbox_fault(self) -> str | None:
        """Why the sandbox does not work, if it is wanted. File tools then see the host's /tmp."""
        fault = await self._probe.fault() if self._access.sandboxed else None
        self._files.in_sandbox = self._access.sandboxed and not fault
        if self._context.isolated_from:
            await self._files.load_policy()  # even the working folder's name depends on it
        return fault

    async def check_paths(self, command: str, needs: Permission | None) -> None:
        if limiting_paths(self._access.rules or ()):
            module = "subagentd.workspace.local.command_paths"
            await asyncio.to_thread(importlib.import_module, module)
            from subagentd.workspace.local.command_paths import check_paths

            is_bound = self._files.in_sandbox and needs != "unsandboxed"
            await check_paths(command, self._files, self._approver, is_bound=is_bound)

    async def check_command(self, command: str) -> bool:
        if not (rules := [rule for rule in self._access.rules or () if rule.tool == "Bash"]):
            return False
        await asyncio.to_thread(importlib.import_module, "subagentd.policy.commands.judging")
        from subagentd.policy.commands.judging import check_command

        return await check_command(rules, command, self._approver)

    async def permit(
        self, command: str, needs: Permission | None, why: str, *, is_allowed: bool = False
    ) -> SandboxMode | None:
        """The sandbox to run a command in, or None for none, once it has any consent it needs.

        That rules allow it counts only where there is no sandbox: it never widens one.
        """
        if not self._access.sandboxed:
            return None
        if fault := await self.sandbox_fault():
            if not is_allowed:
                await self._approver.approve("unsandboxed", command, fault)
            return None
        if needs == "unsandboxed":
            if not self._access.can_write:
                raise Denied(
                    "This agent is read-only, so it cannot leave the sandbox. "
                    "Say in your answer what should be run."
                )
            await self._approver.approve(needs, command, why)
            # Placeholders would fail such commands as `git clone URL .`.
            await self._sandboxes.release_placeholders()
            return None
        if needs == "commit" and await self._permit_commit(command, why):
            return SandboxMode(writes=True, network=self._access.network, commits=True)
        if needs == "network" and not self._access.network:
            await self._approver.approve(needs, command, why)
        return SandboxMode(self._access.can_write, self._access.network or needs == "network")

    async def permit_reading(self, private: PrivatePath, call: str, why: str) -> None:
        """For a tool that reads. Without a reason, nobody is asked."""
        if not (why or self._path_requests.is_granted(private.path)):
            raise private
        await self._path_requests.approve(private.path, call, why)

    async def with_paths(self, mode: SandboxMode, path: str, command: str, why: str) -> SandboxMode:
        hidden: tuple[str, ...] = ()
        try:
            if path:
                await asyncio.to_thread(self._files.resolve, path)
        except PrivatePath as private:
            await self._path_requests.approve(private.path, command, why)
            hidden = private.hidden
        shown = await self._sandboxes.show(self._approver.grants().paths)
        missing = (each for each in hidden if not any(is_within(each, top) for top in shown))
        return mode._replace(paths=tuple(missing))

    @contextlib.asynccontextmanager
    async def for_one_call(self, mode: SandboxMode | None, sink: Sink) -> AsyncIterator[None]:
        """A sandbox that an approval has widened ends with the call, and so do its jobs."""
        if not mode or (not mode.commits and all(map(self._path_requests.is_granted, mode.paths))):
            yield
            return
        guard = await asyncio.to_thread(self._guard_git_folder) if mode.commits else None

        async def end() -> list[str]:
            await self._sandboxes.end(mode)
            return await asyncio.to_thread(guard.restore) if guard else []

        try:
            yield
        finally:
            notes = await uninterrupted(end())
        for note in notes:
            self._approver.note(note, "")
            await sink(f"[{note}]\n".encode())

    async def permit_copying(self, state: tuple[str, ...], argv: Sequence[str]) -> bool:
        """Whether a program can get a copy of its state. If the sandbox makes none, it asks."""
        if not self._access.sandboxed or await self.sandbox_fault():
            return False
        if self._probe.backend.has_mounts:
            return True
        why = (
            f"This sandbox cannot give it a copy of {', '.join(state)}. Hooks and settings "
            "that it writes there would run when you next start the program yourself."
        )
        await self._approver.approve("unsandboxed", shlex.join(argv), why)
        return False

    async def _permit_commit(self, command: str, why: str) -> bool:
        """Whether the sandbox must open the git folder for it. In a worktree it is open."""
        if not self._access.can_write:
            raise Denied("This agent is read-only, so it cannot commit.")
        policy = await self._files.load_policy()
        if self._context.isolated_from:
            return False
        if not await asyncio.to_thread(git_folders, policy.root):
            raise Denied('There is no repository here. To make one, ask with needs: "unsandboxed".')
        await self._approver.approve("commit", command, why)
        return True

    def _guard_git_folder(self) -> GitFolderGuard:
        if not (git := system_program("git", self._context.daemon_env)):
            raise Denied("git is not installed.")
        return GitFolderGuard(git, self._files.reading.root)
