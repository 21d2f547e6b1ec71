"""The MCP servers that an editor offers."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from acp import schema

from subagent_protocol.errors import quote
from subagent_protocol.params import CallersServer

# Editors also read servers from these, which an agent can write. ACP names no source.
_PROJECT_FILES = (
    ".zed/settings.json",
    ".vscode/mcp.json",
    ".cursor/mcp.json",
    ".ai/mcp/mcp.json",
    ".junie/mcp/mcp.json",
    ".mcphub/servers.json",
    ".mcp.json",
)
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class EditorsServers(NamedTuple):
    usable: list[CallersServer]
    notes: list[str]
    """Why the others are left out."""


def sort_servers(servers: list[Any], cwd: str) -> EditorsServers:
    """Blocks. One that the daemon cannot use is passed on, for the run's notes to say so."""
    files = {name: _unescaped(Path(cwd, name)) for name in _PROJECT_FILES} if servers else {}
    found = EditorsServers([], [])
    for server in servers:
        if file := next((name for name, text in files.items() if f'"{server.name}"' in text), None):
            found.notes.append(
                f"The editor's MCP server {quote(server.name)} is not passed on: the project's"
                f" {file} names it, and agents may change that. Put it in subagentd's mcp.json."
            )
        else:
            found.usable.append(_converted(server))
    return found


def _unescaped(path: Path) -> str:
    """As text, since editors allow comments and faults that a JSON parser would not."""
    try:
        text = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    except OSError:  # nor can the editor read it
        return ""
    return _ESCAPES.sub(lambda found: str(json.loads(f'"{found[0]}"')), text)


def _converted(server: Any) -> CallersServer:
    if isinstance(server, schema.McpServerStdio):
        env = {each.name: each.value for each in server.env}
        return CallersServer(name=server.name, command=server.command, args=server.args, env=env)
    headers = {each.name: each.value for each in getattr(server, "headers", ())}
    url = getattr(server, "url", "")
    return CallersServer(name=server.name, type=server.type, url=url, headers=headers)
