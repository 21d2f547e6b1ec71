"""The MCP servers of the user's `mcp.json`, or of a project's `.mcp.json` on top of those."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from subagent_protocol.errors import quote
from subagent_protocol.params import CallersServer
from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagentd.config.formats.json_file import BadFile, read_object
from subagentd.config.mcp import tool_patterns
from subagentd.config.mcp.server import McpServer, read_server

USER_FILE = "mcp.json"
PROJECT_FILE = ".mcp.json"
MAX_SERVERS = 100


class McpServers(NamedTuple):
    """Only those that may be used."""

    users: tuple[McpServer, ...] = ()
    projects: tuple[McpServer, ...] = ()
    requests: tuple[str, ...] = ()
    """What the project's file asks for, granted or not."""
    diagnostics: tuple[Diagnostic, ...] = ()

    def given_by(self, patterns: Sequence[str]) -> list[tuple[McpServer, tuple[str, ...]]]:
        """By name, the servers that a type has tools of, each with the patterns that concern it."""
        pairs = [
            (server, tool_patterns.of_server(patterns, server.prefix, is_projects=is_projects))
            for servers, is_projects in ((self.users, False), (self.projects, True))
            for server in servers
        ]
        return sorted((pair for pair in pairs if pair[1]), key=lambda pair: pair[0].prefix)

    def with_callers(self, given: Sequence[CallersServer]) -> "McpServers":
        """They count as the user's own. An entry of the user's with the same name is used instead,
        since only that can say how it is confined."""
        users = {server.prefix.lower(): server for server in self.users}
        problems = []
        for each in given:
            try:
                if server := read_server(each.name, msgspec.to_builtins(each)):
                    users.setdefault(server.prefix.lower(), replace(server, is_callers=True))
            except ValueError as error:
                message = f"the MCP server {quote(each.name)} {error}"
                problems.append(Diagnostic("The editor's settings", message, None, "error"))
        return self._replace(
            users=tuple(users.values()),
            projects=tuple(each for each in self.projects if each.prefix.lower() not in users),
            diagnostics=(*problems, *self.diagnostics),
        )


def read_servers(path: Path, inherited: McpServers, granted: Container[str] | None) -> McpServers:
    """Blocks. `granted` is None for the user's own file, which needs no trust."""
    servers, requests, problems = [], [], []
    taken = {server.prefix.lower() for server in inherited.users}
    try:
        entries = _entries(path)
    except BadFile as error:
        entries, problems = {}, [error.diagnostic]

    def report(name: str, message: str, *, is_error: bool) -> None:
        where = BadFile(path, "").diagnostic.path
        message = f"the MCP server {quote(name)} {message}"
        problems.append(Diagnostic(where, message, None, "error" if is_error else "warning"))

    for name, entry in entries.items():
        try:
            server = read_server(name, entry)
        except ValueError as error:
            report(name, str(error), is_error=True)
            continue
        if server is None:
            continue
        if server.prefix.lower() in taken:
            report(name, "is not used: one of yours, or one above it, has the name", is_error=False)
            continue
        taken.add(server.prefix.lower())
        if granted is not None:
            requests.append(server.request(granted))
            if requests[-1] not in granted:
                report(name, "is not used until you run `subagent trust`", is_error=False)
                continue
        servers.append(server)
    if granted is None:
        return McpServers(tuple(servers), diagnostics=tuple(problems))
    return McpServers(
        inherited.users, tuple(servers), tuple(requests), (*problems, *inherited.diagnostics)
    )


def _entries(path: Path) -> dict[str, object]:
    content = {fold(key): value for key, value in read_object(path).items() if key != "$schema"}
    entries = content.get("mcpservers", None if content else {})
    if not isinstance(entries, dict):
        raise BadFile(path, 'must have the form {"mcpServers": {"NAME": {...}}}')
    if len(entries) > MAX_SERVERS:
        raise BadFile(path, f"has over {MAX_SERVERS} servers")
    return entries
