"""bash: one shell command."""

import asyncio
import json
import re
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType

from subagent_protocol.approvals import Permission
from subagent_protocol.patches import BEGIN
from subagentd.policy.access import Access, note_denial
from subagentd.policy.addresses import reach_of, without_lookup
from subagentd.policy.domain_rules import denial_of_domain
from subagentd.policy.hosts import Target, parse_target
from subagentd.tools.base import CHANGES, ToolError
from subagentd.tools.capture import Capture
from subagentd.tools.output import valid, with_note
from subagentd.tools.project_programs import missing_program, where_is
from subagentd.tools.sandbox_hints import hint, suspect_lines
from subagentd.tools.typed import MAX_WHY, Arguments, LocalTool, TypedTool
from subagentd.workspace.local.workspace import LocalWorkspace

_MAX_TIMEOUT_SECONDS = 24 * 3600
_DESCRIPTION = (
    "Run a command in a new bash, in the working folder, with no input. Returns the last 2000 "
    "lines or 50 KB of stdout and stderr. Jobs started with & live until your run ends; "
    "send their output to a file."
)
# GPT models know it as a program too.
_NO_PATCH_PROGRAM = re.compile(r": apply_?patch: (?:command )?not found$", re.MULTILINE)
_NOT_PATCHED = (
    "No patch was applied: there is no such program here. If you have the tool apply_patch, "
    "call that with the patch."
)


class BashArguments(Arguments):
    command: str
    timeout: Annotated[float, Meta(gt=0, description="Seconds")] = 120
    needs: Annotated[Permission | UnsetType, Meta(description="Asks the user, if blocked")] = UNSET
    hosts: Annotated[tuple[str, ...], Meta(description="Hosts to ask for, if refused")] = ()
    read_path: Annotated[str, Meta(description="Asks for a hidden path")] = ""
    why: Annotated[str, Meta(description="The reason for asking")] = ""

    @classmethod
    def mend(cls, given: dict[str, Any]) -> dict[str, Any]:
        return super().mend({**given, "needs": given.get("needs") or None})


def bash_tool() -> LocalTool:
    return TypedTool("bash", _DESCRIPTION, BashArguments, _run, CHANGES)


async def _run(arguments: BashArguments, workspace: LocalWorkspace) -> str:
    seconds = min(arguments.timeout, _MAX_TIMEOUT_SECONDS)
    needs = None if arguments.needs is UNSET else arguments.needs
    why = valid(arguments.why[:MAX_WHY])
    hosts = [parse_target(host) for host in arguments.hosts]
    is_local = not workspace.engine
    if is_local and (needs == "unsandboxed" or not workspace.files.in_sandbox):
        workspace.tree.refuse_naming_checkout(arguments.command)
    is_allowed = await workspace.check_command(arguments.command, needs)
    capture = Capture(workspace)
    try:
        async with workspace.reaching(() if needs else hosts, arguments.command, why):
            status = await workspace.bash(
                arguments.command,
                capture.add,
                seconds,
                needs,
                why,
                arguments.read_path,
                is_allowed=is_allowed,
            )
        output = await capture.text()
    except asyncio.CancelledError:
        workspace.interrupted_output = capture.latest()
        raise
    if refused := workspace.take_refused_hosts():
        output = with_note(output, _how_to_ask(refused, workspace.access))
    if BEGIN in arguments.command and _NO_PATCH_PROGRAM.search(output):
        output = with_note(output, _NOT_PATCHED)
    breach = workspace.take_breach()
    advice = ""
    if is_local and (released := await workspace.tree.release_busy(output)):
        advice = (
            f"{', '.join(released)} was a mount, which can be emptied but not removed or renamed. "
            "It is a plain folder now, so repeat what failed."
        )
    elif is_local and workspace.files.in_sandbox and needs != "unsandboxed" and not breach:
        advice = await _advice(arguments, output, workspace, status != 0, bool(refused))
        if advice:
            note_denial(workspace.approver, advice, f"bash {arguments.command}")
    if is_local and not advice and (program := missing_program(output)):
        advice = await asyncio.to_thread(where_is, workspace.files, program)
    if status == 0 and not breach:
        return with_note(output, advice) if advice else output or "[No output.]"
    if status is None:
        failure = f"Timed out after {seconds:g} s and was killed. Raise timeout if it needs longer."
    else:
        failure = f"Exit status {status}." if status >= 0 else f"Killed by signal {-status}."
    raise ToolError(with_note(output, f"{failure} {breach or advice}".rstrip()))


async def _advice(
    arguments: BashArguments, output: str, workspace: LocalWorkspace, failed: bool, refused: bool
) -> str:
    """With `refused`, the proxy's own note has explained the network."""
    if not (lines := suspect_lines(arguments.command, output, failed=failed)):
        return ""
    access = workspace.access
    has_network = access.network or arguments.needs == "network" or refused
    return await asyncio.to_thread(hint, lines, workspace.files, access, has_network=has_network)


def _how_to_ask(refused: dict[Target, str], access: Access) -> str:
    said = f"The sandbox refused a connection: {'; '.join(refused.values())}."
    hosts = [
        str(each)
        for each in refused
        if "barred" not in map(reach_of, without_lookup(each.host) or [])
        and not denial_of_domain(access.rules or (), each.host)
    ]
    return (
        f"{said} To ask, repeat with why, and add to hosts: {json.dumps(hosts)}" if hosts else said
    )
