"""A person's stored login, as a host uses it. The SDK refreshes it under a lock in the store."""

import shlex
from functools import partial

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, FileOAuthStore, OAuthApp, UserAuth

from subagent_protocol.mcp_logins import CLIENT_NAME, uses_proxy
from subagentd.config.mcp.server import McpServer
from subagentd.policy.secret_shapes import random_words
from subagentd.tools.mcp.messages import NEEDS_LOGIN

_USER = "local"  # where the SDK's BrowserAuth, which the login command uses, keeps tokens


def stored_login(url: str, folder: str) -> UserAuth:
    """With no handler for authorization, it raises where it would have asked a person."""
    app = OAuthApp(
        CLIENT_NAME,
        store=FileOAuthStore(folder, encryption_key=None),
        http_client_factory=partial(httpx2.AsyncClient, trust_env=uses_proxy(url)),
    )
    return app.auth(url, user_id=_USER)


async def remember_secrets(login: UserAuth, secrets: set[str], request: httpx2.Request) -> None:
    """Add the tokens in use to `secrets`, before the server can repeat them."""
    sent = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if sent and sent not in secrets:
        secrets.add(sent)
        if tokens := await login.get_tokens():
            client_secret = tokens.client.client_secret if tokens.client else None
            secrets.update(filter(None, (tokens.refresh_token, client_secret)))


def login_advice(server: McpServer, error: AuthorizationRequiredError) -> str:
    # An editor's server is in no file, so the command would not find its name.
    # Its address may hold a key, and this note is stored.
    address = "ADDRESS" if "?" in server.url or random_words(server.url) else server.url
    command = ["subagent", "mcp", "login", address if server.is_callers else server.name]
    if error.challenge and error.challenge.insufficient_scope and error.challenge.scopes:
        command += ["--scope", " ".join(error.challenge.scopes)]
    may_want_a_key = server.headers or (
        error.challenge and not error.challenge.resource_metadata_url
    )
    other_cause = ", or check its `headers`" if may_want_a_key else ""
    return f"{NEEDS_LOGIN}. Run `{shlex.join(command)}`{other_cause}"
