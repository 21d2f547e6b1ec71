"""What the commands share: the client, `--json`, and text from stdin."""

import asyncio
import contextlib
import functools
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import click

from subagent_client.client import Client
from subagent_client.display.output import note
from subagent_client.transport import REMOTE, LocalSocket, Start, remote_folder
from subagent_protocol.file_content import as_text, media_type
from subagent_protocol.results import LIMITS

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_client(
    start: Start = "unless-stopped", *, lasting: bool = False
) -> Callable[[Callable[..., Awaitable[int | None]]], Callable[..., int | None]]:
    """Run an async command, which is given an open client and may return an exit status.

    Ctrl-C cancels it, and a second one ends the process without waiting. Under CI, a daemon
    that it starts is temporary, unless that is to be `lasting`.
    """

    def decorate(command: Callable[..., Awaitable[int | None]]) -> Callable[..., int | None]:
        async def connected(arguments: dict[str, Any]) -> int | None:
            is_temporary = is_ci_set() and not lasting
            async with open_client(start, arguments.pop("cwd", None), is_temporary) as client:
                return await command(client, **arguments)

        return functools.wraps(command)(lambda **arguments: asyncio.run(connected(arguments)))

    return decorate


def is_ci_set() -> bool:
    return os.environ.get("CI", "").strip().lower() not in ("", "0", "false")


@contextlib.asynccontextmanager
async def open_client(start: Start, cwd: str | None, is_temporary: bool) -> AsyncIterator[Client]:
    """With `is_temporary`, a daemon that it starts ends once no one needs it."""
    cwd, transport = working_folder(cwd), None
    async with contextlib.AsyncExitStack() as stack:
        if is_temporary and not os.environ.get(REMOTE):
            from subagent_client.launch import temporary_daemon

            owner_fd = await stack.enter_async_context(temporary_daemon())
            transport = LocalSocket(os.environ, start, owner_fd=owner_fd)
        async with Client(start=start, cwd=cwd, transport=transport, notify=note) as client:
            yield client


def working_folder(given: str | None) -> str:
    if given and remote_folder(os.environ):
        raise click.UsageError("Give either -C or a remote folder, not both.")
    try:
        return given or os.getcwd()
    except FileNotFoundError:
        raise click.UsageError("The current folder no longer exists.") from None


def read_stdin(if_image: Callable[[bytes], str] | None = None) -> str:
    # A little past the limit is enough for the request to be refused.
    data = sys.stdin.buffer.read(LIMITS.max_frame_bytes + 4)
    if if_image and media_type(data):
        return if_image(data)
    if (text := as_text(data)) is None:
        images = ", or a PNG, JPEG, GIF or WebP image" if if_image else ""
        raise click.UsageError(f"The input on stdin is binary. Give UTF-8 text{images}.")
    return text


def text_argument(
    name: str, if_image: Callable[[bytes], str] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """An argument that comes from stdin if it is `-`, or if it is left out in a pipe."""

    def resolve(ctx: click.Context, param: click.Parameter, value: str | None) -> str:
        if ctx.resilient_parsing or ctx.params.get("workflow"):  # a workflow has its own prompts
            return value or ""
        each = ctx.params.get("each") if value is None else None
        if value == "-" or (
            value is None and each is not sys.stdin.buffer and not sys.stdin.isatty()
        ):
            value = read_stdin(if_image)
        if each and not value:  # each line is a whole prompt
            return "{}"
        if not value or value.isspace():
            raise click.UsageError(f"Give a {name}, as an argument or on stdin.", ctx)
        return value

    return click.argument(name, required=False, callback=resolve)
