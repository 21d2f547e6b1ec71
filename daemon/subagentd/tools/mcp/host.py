"""A process that holds the SDK's connection to one server, so that the daemon never loads the SDK.

It ends when its stdin closes, which also happens when the daemon is killed.
"""

import asyncio
import contextlib
import os
import sys

import mcp.types as sdk
import msgspec
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from subagent_protocol import __version__
from subagentd.tools.mcp import tool_schemas
from subagentd.tools.mcp.messages import MAX_LINE_BYTES, TOOL_LIST_ID, Call, Launch, Reply, ToolInfo
from subagentd.tools.mcp.oauth import login_advice
from subagentd.tools.mcp.results import reply_for
from subagentd.tools.mcp.transports import over_http, over_stdio
from subagentd.tools.output import shorten, valid

MAX_LISTED = 5000
# How servers over HTTP say that they no longer know a session.
_SESSION_LOST = (sdk.INVALID_REQUEST, sdk.CONNECTION_CLOSED)


class _Host:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._inbox: asyncio.Queue[Call] = asyncio.Queue()

    async def run(self, lines: asyncio.StreamReader) -> None:
        serving = asyncio.create_task(self._serve())
        listening = asyncio.create_task(self._listen(lines))
        await asyncio.wait([serving, listening], return_when=asyncio.FIRST_COMPLETED)
        serving.cancel()
        await asyncio.wait([serving], timeout=4)

    async def _listen(self, lines: asyncio.StreamReader) -> None:
        async for line in lines:
            self._inbox.put_nowait(msgspec.json.decode(line, type=Call))

    async def _serve(self) -> None:
        stdio = self._launch.stdio
        transport = over_http(self._launch) if stdio is None else over_stdio(stdio)
        who = sdk.Implementation(name="subagentd", version=__version__)
        try:
            async with Client(transport, client_info=who, validate_tool_results=False) as client:
                _send(Reply(TOOL_LIST_ID, tools=await self._list(client)))
                await self._take_calls(client)
        except Exception as error:
            _send(Reply(None, self._cause(error)))

    async def _list(self, client: Client) -> list[ToolInfo]:
        tools: dict[str, sdk.Tool] = {}
        cursor = None
        while client.server_capabilities.tools:
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if len(tools) > MAX_LISTED:
                raise ValueError(f"it lists over {MAX_LISTED:,} tools")
            if not (cursor := page.next_cursor):
                break
        names = tool_schemas.names_for(self._launch.server.prefix, tools)
        return [_tool_info(names[own], tools[own]) for own in sorted(names, key=names.__getitem__)]

    async def _take_calls(self, client: Client) -> None:
        running: dict[int, asyncio.Task[None]] = {}

        async def answer(call: Call, tool: str) -> None:
            try:
                _send(await self._call(client, call, tool))
            finally:
                del running[call.id]

        async with asyncio.TaskGroup() as calls:
            while True:
                call = await self._inbox.get()
                if call.tool is not None:
                    running[call.id] = calls.create_task(answer(call, call.tool))
                elif call.id in running:
                    running[call.id].cancel()

    async def _call(self, client: Client, call: Call, tool: str) -> Reply:
        """Raises if the connection is of no more use."""
        try:
            return reply_for(call.id, await client.call_tool(tool, call.arguments), self._launch)
        except AuthorizationRequiredError as error:
            return Reply(call.id, self._cause(error), is_error=True, needs_login=True)
        except (MCPError, OAuthError, ValueError, RuntimeError) as error:
            is_forgotten = self._launch.server.url and getattr(error, "code", 0) in _SESSION_LOST
            if isinstance(error, ConnectionClosedError) or is_forgotten:
                raise
            return Reply(call.id, f"The call failed: {self._cause(error)}", is_error=True)

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = str(error) or type(error).__name__
        if isinstance(error, AuthorizationRequiredError):
            text = login_advice(self._launch.server, error)
        text = self._launch.hide_secrets(text, is_error=True)
        return shorten(valid(text), 2000).rstrip(".")


def _tool_info(name: str, tool: sdk.Tool) -> ToolInfo:
    description = valid(tool.description or tool.title or "")[: tool_schemas.MAX_DESCRIPTION_CHARS]
    reads_only = bool(tool.annotations and tool.annotations.read_only_hint)
    try:
        parameters, fault = tool_schemas.parameters_for(tool.input_schema), None
    except tool_schemas.UnusableSchema as error:
        parameters, fault = {}, str(error)
    return ToolInfo(name, tool.name, description, parameters, reads_only, fault)


def _send(reply: Reply) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.buffer.flush()


async def main() -> None:
    lines = asyncio.StreamReader(MAX_LINE_BYTES)
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    await _Host(msgspec.json.decode(await lines.readline(), type=Launch)).run(lines)
    os._exit(0)  # a run's end waits for this, and unloading the SDK is slow
