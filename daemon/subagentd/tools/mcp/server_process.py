"""Starts a server over stdio in a workspace of its own, since it outlives any one run."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from subagent_protocol.approvals import Asked
from subagent_protocol.places import expand_home
from subagentd.config.mcp.server import McpServer
from subagentd.policy.access import Denied, Grants
from subagentd.policy.rules import is_within
from subagentd.tools.mcp.confinement import ADD_NO_SANDBOX, REGISTRY_SETTINGS, Confinement
from subagentd.util.files import open_folder
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.factory import Workspaces
from subagentd.workspace.hosted_process import HostedProcess, Program
from subagentd.workspace.local.network.openings import NetworkOptions

_SCRATCH = "mcp"
# Programs on PATH look for these under HOME.
_TOOLCHAINS = (
    *(".asdf", ".tool-versions", ".pyenv", ".rustup", ".volta", ".nvm"),
    *(".local/lib", ".local/share/mise", ".config/mise"),
    *REGISTRY_SETTINGS,
)


class _NobodyToAsk:
    async def approve(self, permission: Asked, command: str, why: str) -> None:
        raise Denied(why)

    async def approve_host(self, host: str, command: str, why: str) -> None:
        raise Denied(f"An MCP server cannot ask for {host}.")

    async def approve_path(self, path: str, command: str, why: str) -> None:
        raise Denied(f"An MCP server cannot ask for {path}.")

    async def approve_fetch(self, url: str, host: str, *, is_private: bool) -> None:
        await self.approve_host(host, url, "")

    async def approve_rule(self, rule_or_reason: str, call: str) -> None:
        raise Denied(rule_or_reason)

    def note(self, text: str, once: str) -> None:
        """No rule for an agent's calls applies here, so there is nothing to tell."""

    def grants(self) -> Grants:
        return Grants()


class ServerProcesses:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    async def tidy(self) -> None:
        """Remove the temporary folders that a killed daemon left."""
        await self._workspaces.discard(_SCRATCH)

    async def require_sandbox(self, confinement: Confinement) -> None:
        """Raises ValueError."""
        if confinement.access.sandboxed and await self._workspaces.sandbox_fault():
            raise ValueError(
                "the sandbox does not work here, and `subagent doctor` says why. "
                f"To run it with all your rights, add {ADD_NO_SANDBOX} to its entry"
            )

    @contextlib.asynccontextmanager
    async def running(
        self,
        server: McpServer,
        confinement: Confinement,
        env: Mapping[str, str],
        on_refusal: Callable[[str], None],
    ) -> AsyncIterator[HostedProcess]:
        """Raises Denied or OSError."""
        name = f"{_SCRATCH}/{os.urandom(8).hex()}"
        program = await asyncio.to_thread(_prepare, server, confinement, env)
        workspace = self._workspaces.open(
            name,
            cwd=confinement.cwd,
            root=confinement.root,
            env={**env, "PATH": program.env.get("PATH", env["PATH"])},
            access=confinement.access,
            approver=_NobodyToAsk(),
            isolated_from=confinement.isolated_from,
            network=NetworkOptions(note=on_refusal),
        )

        async def close() -> None:
            await workspace.close()
            await self._workspaces.discard(name)

        try:
            yield await workspace.host_process(program)
        finally:
            await uninterrupted(close())


def _prepare(server: McpServer, confinement: Confinement, env: Mapping[str, str]) -> Program:
    """Blocks."""
    own_env = dict(server.env)
    state = [os.path.normpath(expand_home(path, env)) for path in server.state]
    command = expand_home(server.command, env)
    if "/" in command:
        command = os.path.normpath(os.path.join(confinement.cwd, command))
    if not confinement.sees_workspace:
        os.makedirs(f"{confinement.root}/home", 0o700, exist_ok=True)
    if home := confinement.home:
        os.makedirs(home, 0o700, exist_ok=True)
        if "HOME" in env:
            _link_home(home, env["HOME"], state)
        state.append(home)
        own_env.setdefault("HOME", home)
    return Program(command, server.args, own_env, tuple(state), network=False)


def _link_home(home: str, real_home: str, state: Sequence[str]) -> None:
    """Links lead from its own home to what it may use of the real one."""
    toolchains = filter(os.path.exists, (f"{real_home}/{name}" for name in _TOOLCHAINS))
    for path in sorted((*state, *toolchains)):
        if is_within(path, real_home) and path != real_home:
            parent, name = os.path.split(f"{home}/{os.path.relpath(path, real_home)}")
            # The server may have put links there, and a parent may be one of ours.
            with contextlib.suppress(NotADirectoryError), open_folder(parent, create=True) as at:
                _link(path, name, at)


def _link(target: str, name: str, folder: int) -> None:
    """What the server made under that name, before it was given the real one, is set aside."""
    try:
        os.symlink(target, name, dir_fd=folder)
    except FileExistsError:
        with contextlib.suppress(OSError):
            if os.readlink(name, dir_fd=folder) == target:
                return
        os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
        os.symlink(target, name, dir_fd=folder)
