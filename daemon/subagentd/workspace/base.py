"""All that a run needs from the place where it works.

It is cut at the tool call, so that files and processes need not be on the daemon's machine.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Protocol

from subagent_protocol.messages import Image, ReplacedFile
from subagentd.config.rules.definitions import Hook
from subagentd.policy.access import Access
from subagentd.policy.env_files import ProjectSecrets
from subagentd.workspace.hosted_process import HostedProcess, Program

ENGINE_USES = "engines"
"""In the state folder: a file for each engine that may have pods."""
SETUP_SECONDS = 1800
SANDBOX_LOST = "\n[The sandbox was ended from outside, which killed this. It may be run again.]\n"
"""Ends the output of such a command."""


class WorkspaceError(Exception):
    """The run cannot go on where it is."""


class ToolError(Exception):
    """The call failed. The message goes to the model, and says how to do better."""


class LimitPassed(Exception):
    """A hosted process was killed. The message names the limit and its setting."""


class TextWithImages(NamedTuple):
    text: str
    images: tuple[Image, ...]


class TextWithReplaced(NamedTuple):
    text: str
    replaced: tuple[ReplacedFile, ...]


ToolOutput = str | TextWithImages | TextWithReplaced


class CommandResult(NamedTuple):
    status: int | None
    """None on a timeout."""
    output: str
    """The end of it, masked."""


class HookResult(NamedTuple):
    """Not masked yet."""

    status: int | None
    """None on a timeout."""
    stdout: str
    stderr: str


PermittedHook = Callable[[bytes], Awaitable[HookResult]]
"""Runs a hook with this input. Raises Denied."""


class Workspace(Protocol):
    cwd: str
    """As its commands have it."""
    host_cwd: str
    """The same folder for the daemon. In a tree, the two may differ."""
    env: Mapping[str, str]
    access: Access
    secrets: ProjectSecrets
    interrupted_output: str
    """What the last shell command had printed, if it was cancelled."""

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        """Run a file tool or the shell tool. Raises ToolError."""

    async def run_command(self, command: str, *, seconds: float) -> CommandResult:
        """Run a shell command for the daemon, such as a check. Raises Denied."""

    async def permit_hook(self, hook: Hook) -> PermittedHook:
        """Ask for any consent that one of the run's hooks needs. Raises Denied."""

    def fits_hook(self, hook: Hook, patterns: list[str], path: str) -> bool:
        """Blocks. Whether a path that a model gave fits a pattern in the hook's matcher."""

    def real_path(self, path: str) -> str:
        """Blocks. Where a path leads, as commands have it. If that is unknown, the path itself."""

    def file_stamp(self, path: str) -> object:
        """Blocks. It differs once the file has been written."""

    async def host_process(self, program: Program) -> HostedProcess:
        """Start a program to talk to, which lives until `close`. Raises Denied."""

    async def close(self, *, keep_hosted: bool = False) -> None:
        """End whatever was left running. The workspace can still be used afterwards."""
