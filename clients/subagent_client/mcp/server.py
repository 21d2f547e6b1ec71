"""The MCP side: the tool list, the client's roots, and failures as tool errors."""

import asyncio
import contextlib
import itertools
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from subagent_client.client import Client
from subagent_client.errors import DaemonUnavailable
from subagent_client.mcp import approvals
from subagent_client.mcp.definitions import DEFINITIONS, LIST, as_tool, instructions
from subagent_client.mcp.ends import Ends
from subagent_client.mcp.tools import Paused, ToolAnswer, ToolCall
from subagent_client.printable import printable
from subagent_protocol import __version__, events, methods
from subagent_protocol.agent_types import TypeInfo
from subagent_protocol.delegation import describe_types
from subagent_protocol.errors import RpcError
from subagent_protocol.params import InProject

ROOTS_SECONDS = 5
# The handshake waits for the types, and Claude Code gives a server 5 s to start.
TYPES_SECONDS = 3
FAILURES = (RpcError, DaemonUnavailable, OSError)

Context = ServerRequestContext[Any]


class Bridge:
    """Since 2026-07-28 a client makes no handshake: it listens for changes with a request, and
    gives its roots, or a person's answer, by repeating a call. Earlier kinds are served too."""

    def __init__(self, folder: str, *, follows_roots: bool) -> None:
        self._home = self._folder = os.path.realpath(folder)
        self._follows_roots = follows_roots
        self._clients: dict[str, Client] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._opening = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        self._listeners = InMemorySubscriptionBus()
        self._session: ServerSession | None = None
        self._ends = Ends()
        self._dialogs = approvals.Dialogs()
        self._paused: dict[str, tuple[Client, Paused]] = {}

    async def serve(self) -> None:
        server: Server[Any] = Server(
            "subagentd",
            version=__version__,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._listeners),
        )
        server.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, self._tools_changed
        )
        async with stdio_server() as (reading, writing), self._stack:
            server.instructions = instructions(await self._types_at_start())
            options = server.create_initialization_options(NotificationOptions(tools_changed=True))
            await server.run(reading, writing, options)

    async def _types(self) -> Sequence[TypeInfo]:
        client = await self._client()
        return (await client.call(methods.TYPES_LIST, InProject(client.cwd))).types

    async def _types_at_start(self) -> Sequence[TypeInfo]:
        async def attempt() -> Sequence[TypeInfo]:
            with contextlib.suppress(*FAILURES):  # the tool list says why
                return await self._types()
            return ()

        # A daemon that is slow to start goes on starting.
        listing = asyncio.create_task(attempt())
        self._stack.callback(listing.cancel)
        await asyncio.wait([listing], timeout=TYPES_SECONDS)
        return listing.result() if listing.done() else ()

    async def _list_tools(self, ctx: Context, _: object) -> types.ListToolsResult:
        if ctx.session.can_send_request:
            self._session = ctx.session
            await self._ask_for_roots(ctx)
        try:
            kinds = describe_types(await self._types())
        except FAILURES as error:
            # Many clients never ask again, so they get the tools even now.
            kinds = f"The types could not be listed: {error}"
        return types.ListToolsResult(
            tools=[as_tool(each, printable(kinds)) for each in DEFINITIONS]
        )

    async def _call_tool(
        self, ctx: Context, request: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if request.request_state is None and not await self._follow_roots(ctx, request):
            return types.InputRequiredResult(input_requests={"roots": types.ListRootsRequest()})
        try:
            answer = await self._answer(ctx, request)
        except FAILURES as error:
            answer = ToolAnswer(str(error), failed=True)
        if isinstance(answer, types.InputRequiredResult):
            return answer
        texts = [answer.text, *await self._ends.take_news()]
        return types.CallToolResult(
            content=[types.TextContent(text=printable(text)) for text in texts],
            is_error=answer.failed,
        )

    async def _answer(
        self, ctx: Context, request: types.CallToolRequestParams
    ) -> ToolAnswer | types.InputRequiredResult:
        session, steps = ctx.session, itertools.count(1)

        def call_with(client: Client) -> ToolCall:
            dialogs = self._dialogs if approvals.can_ask(session) else None
            return ToolCall(
                client,
                lambda message: session.report_progress(next(steps), None, message),
                self._ends,
                dialogs,
            )

        if request.request_state is None:
            call = call_with(client := await self._client())
            answer = await call.run(request.name, request.arguments or {})
        elif held := self._paused.pop(request.request_state, None):
            client, paused = held
            call = call_with(client)
            answer = await call.go_on(paused, (request.input_responses or {}).get("approval"))
        else:
            return ToolAnswer(f"That call is over. {LIST.name} has its agent.", failed=True)
        while isinstance(answer, Paused) and session.can_send_request:
            answer = await call.ask(answer, approvals.show(ctx, answer.approval))
        if isinstance(answer, ToolAnswer):
            return answer
        self._paused[state := secrets.token_urlsafe()] = client, answer
        asking = types.ElicitRequest(params=approvals.form(answer.approval))
        return types.InputRequiredResult(input_requests={"approval": asking}, request_state=state)

    async def _follow_roots(self, ctx: Context, request: types.CallToolRequestParams) -> bool:
        """False if the client has to repeat the call with them."""
        before = self._folder
        if ctx.session.can_send_request:
            await self._ask_for_roots(ctx)
        elif self._wants_roots(ctx):
            if request.input_responses is None:
                return False
            if isinstance(given := request.input_responses.get("roots"), types.ListRootsResult):
                self._take_roots(given)
        if self._folder != before:
            await self._tools_changed()
        return True

    def _wants_roots(self, ctx: Context) -> bool:
        capabilities = ctx.session.client_capabilities
        return self._follows_roots and bool(capabilities and capabilities.roots is not None)

    async def _ask_for_roots(self, ctx: Context) -> None:
        if self._wants_roots(ctx):
            # Some clients declare roots and then give none that can be read.
            with contextlib.suppress(MCPError, ValueError):
                asking = ctx.session.send_request(
                    types.ListRootsRequest(), types.ListRootsResult, ROOTS_SECONDS
                )
                self._take_roots(await asking)

    def _take_roots(self, given: types.ListRootsResult) -> None:
        folders = [os.path.realpath(unquote(root.uri.path or "")) for root in given.roots]
        around = [folder for folder in folders if Path(self._home).is_relative_to(folder)]
        self._folder = [*around, *folders, self._home][0]

    async def _client(self) -> Client:
        folder = self._folder
        async with self._opening:
            if folder not in self._clients:
                opening = Client(start="always", cwd=folder)
                self._clients[folder] = await self._stack.enter_async_context(opening)
            if folder not in self._watchers or self._watchers[folder].done():
                ready = asyncio.Event()
                watcher = asyncio.create_task(self._watch(self._clients[folder], ready))
                self._watchers[folder] = watcher
                self._stack.callback(watcher.cancel)
                await ready.wait()
        return self._clients[folder]

    async def _watch(self, client: Client, ready: asyncio.Event) -> None:
        """A failure ends it quietly: the next request reports it, and watches again."""
        with contextlib.suppress(*FAILURES), contextlib.ExitStack() as at_end:
            at_end.callback(ready.set)
            async with client.subscribe(project=True, events=[events.TYPES_CHANGED]) as changes:
                ready.set()
                async for _ in changes:
                    await self._tools_changed()

    async def _tools_changed(self, *_: object) -> None:
        await self._listeners.publish(ToolsListChanged())
        if self._session:
            await self._session.send_tool_list_changed()
