"""The SDK's ways to a server, with a bound on one message, which its own lack. For the host."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
import mcp.types as sdk
from mcp.client.oauth import Challenge
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from subagent_protocol.mcp_logins import uses_proxy
from subagentd.tools.mcp.messages import EXITED, Launch
from subagentd.tools.mcp.oauth import remember_secrets, stored_login
from subagentd.tools.output import decode
from subagentd.util.nesting import TOO_DEEP, nests_deeper

MAX_MESSAGE_BYTES = 32 << 20
TOO_LARGE = f"its reply is too large, at over {MAX_MESSAGE_BYTES >> 20} MiB"


class ServerFault(Exception):
    """The message says what the server did."""


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise ServerFault(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@contextlib.asynccontextmanager
async def over_http(launch: Launch) -> AsyncIterator[Any]:
    server = launch.server
    login = stored_login(server.url, launch.token_folder) if launch.token_folder else None

    async def remember(request: httpx2.Request) -> None:
        if login:
            await remember_secrets(login, launch.secrets, request)

    async def bound(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            is_for_login = login and Challenge.from_response(response, server.url)
            # The SDK would not say which error it was.
            if response.status_code in (401, 403) and not is_for_login:
                mend = "Check its `headers`" + ", or your account's rights" * bool(login)
                raise ServerFault(f"it answered with status {response.status_code}. {mend}")
            response.stream = _Bounded(response.stream)

    async with (
        httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", **dict(server.headers)},
            timeout=None,  # the daemon keeps the time
            auth=login,
            trust_env=uses_proxy(server.url),
            event_hooks={"request": [remember], "response": [bound]},
        ) as http,
        streamable_http_client(
            server.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams


@contextlib.asynccontextmanager
async def over_stdio(descriptor: int) -> AsyncIterator[Any]:
    """Raises ServerFault, in a group, as soon as the server exits: between calls too."""
    stdout, stdin = await asyncio.open_unix_connection(
        sock=socket.socket(fileno=descriptor), limit=MAX_MESSAGE_BYTES
    )
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        try:
            async for line in stdout:
                try:
                    message = sdk.jsonrpc_message_adapter.validate_json(decode(line), by_name=False)
                except ValueError:  # some servers log to stdout
                    if line.startswith(b"{") and nests_deeper(line):
                        raise ServerFault(f"its reply is {TOO_DEEP}") from None
                else:
                    await to_client.send(SessionMessage(message))
        except ValueError:
            raise ServerFault(TOO_LARGE) from None
        except ConnectionError:
            pass
        raise ServerFault(EXITED)

    async def write() -> None:
        async for each in from_client:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            stdin.write(f"{line}\n".encode())

    async with anyio.create_task_group() as pipes:
        pipes.start_soon(read)
        pipes.start_soon(write)
        yield incoming, outgoing
        pipes.cancel_scope.cancel()
