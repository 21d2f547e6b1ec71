"""An OAuth login to an MCP server, through the SDK, into the store that the daemon's hosts read."""

import asyncio
import contextlib
import dataclasses
import logging
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import click
import httpx2
from mcp.client import oauth as sdk

from subagent_client.cli.options import read_stdin
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol.mcp_logins import CLIENT_NAME, McpLogin, uses_proxy

# In a process of its own, a browser can neither block the login nor take the terminal.
_OPEN_BROWSER = "import sys, webbrowser; webbrowser.open(sys.argv[1])"


class _Steps(sdk.OAuthSteps):
    def __init__(self, client: sdk.RegisteredClient | None, more_scopes: Sequence[str]) -> None:
        self._client = client
        self._more_scopes = more_scopes

    async def select_scopes(self, ctx: sdk.StepContext, discovery: sdk.Discovery, /) -> list[str]:
        ctx = dataclasses.replace(ctx, additional_scopes=self._more_scopes)
        return await super().select_scopes(ctx, discovery)

    async def get_client(
        self, ctx: sdk.StepContext, discovery: sdk.Discovery, scopes: Sequence[str], /
    ) -> sdk.RegisteredClient:
        """Unlike one in the settings, it is stored with the tokens, so hosts need no secret."""
        return self._client or await super().get_client(ctx, discovery, scopes)


async def log_in(target: McpLogin, scope: str, *, opens_browser: bool, asks_secret: bool) -> None:
    options, client = target.oauth, None
    scopes = options.scopes.split() if isinstance(options.scopes, str) else options.scopes
    # A client that was registered for Claude Code has this address.
    is_fixed = bool(options.client_id or options.callback_port)
    with _worded():
        settings = sdk.ServerSettings(
            scopes=scopes or None,
            redirect_uri=f"http://localhost:{options.callback_port}/callback" if is_fixed else None,
            allow_fixed_redirect_uri=is_fixed,
        )
        if options.client_id:
            issuer = (await _auth(target).discover()).authorization_server.issuer
            secret = _secret_for(issuer) if asks_secret else None
            client = sdk.RegisteredClient(
                issuer=issuer, client_id=options.client_id, client_secret=secret
            )
        await _auth(
            target,
            server_settings={target.url: settings},
            steps=_Steps(client, scope.split()),
            open_url=partial(_send_person, opens_browser=opens_browser),
        ).authorize()


async def log_out(target: McpLogin) -> str:
    """Says what happened."""
    with _worded():
        auth = _auth(target)
        had_tokens = await auth.get_tokens() is not None
        if await auth.delete_tokens():
            return "Logged out."
    if had_tokens:
        return "Logged out here, but the server did not revoke the tokens."
    return "You were not logged in."


def _auth(target: McpLogin, **options: Any) -> sdk.UserAuth:
    return sdk.BrowserAuth(
        CLIENT_NAME,
        store=sdk.FileOAuthStore(target.folder, encryption_key=None),
        http_client_factory=partial(httpx2.AsyncClient, trust_env=uses_proxy(target.url)),
        **options,
    ).for_server(target.url)


@contextlib.contextmanager
def _worded() -> Iterator[None]:
    logging.getLogger("mcp").addHandler(logging.NullHandler())
    try:
        yield
    except sdk.PreRegistrationRequiredError as error:
        raise click.ClickException(
            f"{one_line(error.issuer)} does not register clients itself. Register one there for "
            'http://localhost:PORT/callback, and add `"oauth": {"clientId": "ID", '
            '"callbackPort": PORT}` to the server\'s entry.'
        ) from None
    except (sdk.OAuthError, ValueError) as error:
        # After its first sentence, the SDK advises a programmer.
        cause = str(error).partition(". ")[0]
        raise click.ClickException(f"{one_line(cause, 400)}.") from None


def _secret_for(issuer: str) -> str:
    if sys.stdin.isatty():
        secret = click.prompt(f"Client secret for {one_line(issuer)}", hide_input=True, err=True)
    else:
        secret = read_stdin()
    if not secret.strip():
        raise click.UsageError("The client secret is empty.")
    return str(secret.strip())


async def _send_person(start: str, *, opens_browser: bool) -> None:
    """`start` is on the SDK's listener, and redirects to the login. The callback cancels this."""
    async with httpx2.AsyncClient(trust_env=False) as listener:
        address = (await listener.get(start)).headers["Location"]
        output.note(f"To log in, open this address:\n\n{address}\n")
        if opens_browser:
            nowhere = subprocess.DEVNULL
            subprocess.Popen(  # noqa: ASYNC220
                [sys.executable, "-I", "-c", _OPEN_BROWSER, start],
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                start_new_session=True,
            )
        if not sys.stdin.isatty():
            return
        output.note("If the browser is on another machine, paste the address where it ends up.")
        while line := await _typed_line():
            with contextlib.suppress(httpx2.InvalidURL, httpx2.HTTPError):
                callback = httpx2.URL(start).copy_with(raw_path=httpx2.URL(line.strip()).raw_path)
                if (await listener.get(callback)).is_success:
                    return
            output.note("That is not the address of this login's last page. Paste all of it.")


async def _typed_line() -> str:
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_ready.set)
    try:
        await is_ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline()
