"""The SDK's MCP server on loopback, with an authorization server that agrees to every login."""

import asyncio
import contextlib
import secrets
import socket
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Authority:
    """A refresh token works once."""

    def __init__(self, url):
        self.url = url
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued = []
        self.refreshes = 0
        self.rejections = 0
        self.rejections_before_refresh = 0
        """A refresh waits for so many, so that several hosts want one at once."""
        self.declines = False
        self._rejected = asyncio.Condition()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if self.declines:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 600,
            scopes=params.scopes or [],
            **params.model_dump(exclude={"state", "scopes"}),
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, code.scopes)

    async def load_refresh_token(self, client, token):
        self.refreshes += 1
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        async with self._rejected:
            await self._rejected.wait_for(lambda: self.rejections >= self.rejections_before_refresh)
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        if token not in self.access:
            async with self._rejected:
                self.rejections += 1
                self._rejected.notify_all()
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.issued += [access, refresh]
        grant = {"client_id": client.client_id, "scopes": scopes, "resource": self.url}
        self.access[access] = AccessToken(token=access, **grant)
        self.refresh[refresh] = RefreshToken(token=refresh, **grant)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class _Embedded(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def protected_server(*, registers=True, scopes=("read",)):
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    authority = Authority(f"{origin}/mcp")
    settings = AuthSettings(
        issuer_url=origin,
        resource_server_url=authority.url,
        validate_token_resource=True,
        required_scopes=list(scopes),
        client_registration_options=ClientRegistrationOptions(enabled=registers),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("wiki", auth_server_provider=authority, auth=settings, log_level="ERROR")

    @server.tool()
    async def whoami() -> str:
        token = get_access_token()
        return f"{token.client_id} has {token.token} and {authority.issued[-1]}"

    config = uvicorn.Config(
        server.streamable_http_app(), log_config=None, ws="none", timeout_graceful_shutdown=1
    )
    serving = asyncio.create_task((http := _Embedded(config)).serve([listener]))
    try:
        yield authority
    finally:
        http.should_exit = True
        await serving
