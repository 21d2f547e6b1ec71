"""The daemon's part in a person's login to a server. It never holds a token."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.mcp_logins import McpLogin, McpServerRef, OAuthOptions
from subagent_protocol.results import Done
from subagentd.config.mcp.server import PROJECT_VARIABLES, McpServer
from subagentd.config.projects import Project
from subagentd.tools.mcp.pool import ServerPool


def token_folder(server: McpServer, state: Path) -> str | None:
    """None for a server that takes no login, since its entry has a command or credentials."""
    has_header = any(name.lower() == "authorization" for name, _ in server.headers)
    if not server.url or has_header or "@" in urlsplit(server.url).netloc:
        return None
    return str(state / "mcp-logins")


class McpLogins:
    def __init__(
        self,
        open_project: Callable[[str | None], Awaitable[Project]],
        pool: ServerPool,
        state: Path,
        env: Mapping[str, str],
    ) -> None:
        self._open_project = open_project
        self._pool = pool
        self._state = state
        self._env = env

    async def describe(self, request: McpServerRef) -> McpLogin:
        project = await self._open_project(request.cwd)
        env = self._env if request.env is None else request.env
        variables = {**env, **dict.fromkeys(PROJECT_VARIABLES, project.root or "")}
        try:
            server, _ = _find(request.server, project).expanded(variables)
            if not (folder := token_folder(server, self._state)):
                raise ValueError("only one with a `url` and no credentials of its own takes one")
        except ValueError as error:
            message = f"There is no login for that MCP server: {error}."
            raise RpcError(ErrorKind.invalidParams, message) from None
        return McpLogin(server.url, server.oauth or OAuthOptions(), folder)

    async def changed(self, request: McpServerRef) -> Done:
        self._pool.reset((await self.describe(request)).url)
        return Done()


def _find(name: str, project: Project) -> McpServer:
    servers = {each.name: each for each in project.types.mcp.users + project.types.mcp.projects}
    if name in servers:
        return servers[name]
    if name.startswith(("http://", "https://")):
        return McpServer("", url=name)
    raise RpcError(
        ErrorKind.invalidParams,
        f"No MCP server {quote(name)} is set up and trusted.{suggest(name, servers)} "
        "See `subagent types check`.",
    )
