"""The MCP tools that one run has."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from subagent_protocol.errors import quote
from subagent_protocol.params import CallersServer
from subagentd.config.mcp import tool_patterns
from subagentd.config.mcp.server import McpServer
from subagentd.config.mcp.server_list import McpServers
from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Denied
from subagentd.policy.call_rules import enforce_first
from subagentd.policy.secrets import refuse_markers
from subagentd.tools.base import CHANGES, READS, ToolContext, ToolError
from subagentd.tools.mcp.confinement import ADD_WORKSPACE, Place, confine, place_of
from subagentd.tools.mcp.host_process import ServerLost, ServerSpec
from subagentd.tools.mcp.logins import token_folder
from subagentd.tools.mcp.messages import NEEDS_LOGIN, ToolInfo
from subagentd.tools.mcp.pool import ServerPool
from subagentd.tools.output import valid
from subagentd.workspace.base import TextWithImages, ToolOutput, Workspace

# How programs word what a sandbox does to them.
_REFUSAL = re.compile(
    "EROFS|ENOENT|EACCES|EAI_AGAIN|ENETUNREACH|ECONNREFUSED|read-only file system|no such file"
    "|permission denied|unreachable|connection refused|name resolution|fetch failed",
    re.IGNORECASE,
)


Note = Callable[[str, str], None]
"""Tells the person a text, unless a note that starts with the second one was told already."""


class McpTool:
    def __init__(self, listed: ToolInfo, wanted: ServerSpec, pool: ServerPool, note: Note) -> None:
        self.name = listed.name
        self.description = listed.description
        self.parameters = listed.parameters
        self.traits = READS if listed.reads_only else CHANGES
        self.always_load = wanted.server.always_load
        self._own_name = listed.own_name
        self._spellings = _spellings(listed, wanted.server)
        self._wanted = wanted
        self._pool = pool
        self._note = note

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        try:
            if rules := self._rules_for_it(context.workspace.access.rules or ()):
                call = f"{self.name} {json.dumps(arguments, ensure_ascii=False)}"
                await enforce_first(rules, valid(call), context.approver)
            if not self.traits.parallel:
                refuse_markers(str(arguments))
            return await self._call_recorded(arguments, context)
        except Denied as denial:
            raise ToolError(str(denial)) from None
        finally:
            # Its result is masked next, and the server may have made or changed a .env file.
            await asyncio.to_thread(context.workspace.secrets.refresh)

    def _rules_for_it(self, rules: Sequence[Rule]) -> list[Rule]:
        names = self._spellings
        return [rule for rule in rules if tool_patterns.allows([rule.tool], names)]

    async def _call_recorded(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        server, confinement = self._wanted.server, self._wanted.confinement
        is_apart = confinement and confinement.access.sandboxed and not confinement.sees_workspace
        if is_apart and server.workspace is None:
            # Else one that answers about its working folder would be wrong without a sign.
            start = f"{_the(server)} ran without the project's files"
            mend = f'Add {ADD_WORKSPACE} to its entry if it needs them, or `"workspace": false`'
            self._note(f"{start}. {mend} if not.", start)
        if self.traits.parallel or not confinement or is_apart:
            return await self._call(arguments)
        # A local server may change the project's files, as a command can.
        await context.recorder.begin(str(arguments))
        try:
            return await self._call(arguments)
        finally:
            await context.recorder.end(str(arguments), jobs_remain=False)

    async def _call(self, arguments: dict[str, Any]) -> ToolOutput:
        server = self._wanted.server
        try:
            reply = await self._pool.call(self._wanted, self._own_name, arguments, self._refused)
        except ServerLost as error:
            if str(error).startswith(NEEDS_LOGIN):
                raise self._ask_for_login(str(error)) from None
            self._advise()
            fault = f"failed: {error}. The next call starts it again."
        except TimeoutError:
            fault = f"did not answer in {server.timeout_seconds:g} s. The call may have had effect."
        else:
            if reply.needs_login:
                raise self._ask_for_login(reply.text)
            if reply.is_error:
                if _REFUSAL.search(reply.text):
                    self._advise()
                raise ToolError(reply.text)
            return TextWithImages(reply.text, reply.images)
        raise ToolError(f"{_the(server)} {fault}")

    def _ask_for_login(self, advice: str) -> ToolError:
        start = f"{_the(self._wanted.server)} refused a call"
        self._note(f"{start}: {advice}.", start)
        return ToolError(f"{start}: {NEEDS_LOGIN}, which only the user can give.")

    def _refused(self, note: str) -> None:
        note = f"{note} {_the(self._wanted.server)} tried it."
        self._note(note, note)

    def _advise(self) -> None:
        if self._wanted.confinement and (advice := self._wanted.confinement.advice()):
            start = f"{_the(self._wanted.server)} failed a call"
            self._note(f"{start}. {advice}", start)


class McpToolbox:
    def __init__(
        self, servers_of: Callable[[str], Awaitable[McpServers]], pool: ServerPool, state: Path
    ) -> None:
        self._state = state
        self._servers_of = servers_of
        self._pool = pool

    @contextlib.asynccontextmanager
    async def open(
        self,
        patterns: Sequence[str],
        project: str,
        workspace: Workspace,
        secrets: Mapping[str, str],
        note: Note,
        callers: Sequence[CallersServer] = (),
    ) -> AsyncIterator[list[McpTool]]:
        """The tools, by name. Servers in the workspace end with its last user, so before a save."""
        servers = await self._servers_of(project)
        if callers:
            servers = servers.with_callers(callers)
        _note_absent(patterns, servers, note)
        if not (given := servers.given_by(patterns)):
            yield []
            return
        place = await asyncio.to_thread(place_of, workspace, project, self._state, secrets)
        async with self._pool.working_in(place.root):
            async with asyncio.TaskGroup() as together:
                lists = [
                    together.create_task(
                        self._tools(server, its, server in servers.projects, place, note)
                    )
                    for server, its in given
                ]
            yield [tool for listing in lists for tool in listing.result()]

    async def _tools(
        self,
        server: McpServer,
        patterns: Sequence[str],
        is_projects: bool,
        place: Place,
        note: Note,
    ) -> list[McpTool]:
        advice = ""
        try:
            server, secrets = server.expanded(place.variables)
            confinement = None
            if server.command:
                confinement = await asyncio.to_thread(
                    confine,
                    server,
                    place,
                    self._state,
                    has_secrets=bool(secrets),
                    is_projects=is_projects,
                )
                await self._pool.processes.require_sandbox(confinement)
                advice = confinement.advice()
            tokens = token_folder(server, self._state)
            wanted = ServerSpec(server, secrets, place.project, place.env, confinement, tokens)
            listing = await self._pool.tools(wanted)
        except (ValueError, ServerLost) as error:
            start = f"{_the(server)} did not start"
            note(f"{start}, so its tools are missing: {error}. {advice}".rstrip(), start)
            return []
        given = [
            listed
            for listed in listing
            if tool_patterns.allows(patterns, _spellings(listed, server))
        ]
        if unfit := [f"{listed.name} {listed.fault}" for listed in given if listed.fault]:
            start = f"{_the(server)} has tools that are left out"
            note(f"{start}: {'; '.join(unfit[:5])}.", start)
        return [McpTool(listed, wanted, self._pool, note) for listed in given if not listed.fault]


def _spellings(listed: ToolInfo, server: McpServer) -> tuple[str, str]:
    return listed.name, server.prefix + tool_patterns.safe_name(listed.own_name)


def _the(server: McpServer) -> str:
    whose = " (the editor's; an entry of that name in mcp.json replaces it)" * server.is_callers
    return f"The MCP server {quote(server.name)}{whose}"


def _note_absent(patterns: Sequence[str], servers: McpServers, note: Note) -> None:
    named = [
        pattern for pattern in tool_patterns.split(patterns)[0] if pattern != tool_patterns.EVERY
    ]
    if absent := [pattern for pattern in named if not servers.given_by([pattern])]:
        start = "No MCP server that is set up and trusted has"
        note(f"{start} {', '.join(absent[:10])}. See `subagent types check`.", start)
    elif faults := [fault for fault in servers.diagnostics if fault.severity == "error"]:
        note(f"MCP servers: {faults[0]}", "MCP servers: ")
