"""OAuth logins to MCP servers. A client logs in, and the daemon's hosts use what it stored."""

from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from subagent_protocol.params import Environment, InProject

CLIENT_NAME = "subagentd"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class OAuthOptions(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The `oauth` of a server's entry."""

    client_id: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65_535)] = 0
    scopes: str | tuple[str, ...] = ""


class McpServerRef(InProject, kw_only=True):
    """`server` is the name of an entry, or an address."""

    server: Annotated[str, Meta(min_length=1, max_length=4096)]
    env: Environment | None = None


class McpLogin(Struct, rename="camel"):
    """Tokens are kept in `folder`, under `url`, in the format of the Python MCP SDK."""

    url: str
    oauth: OAuthOptions
    folder: str


def uses_proxy(url: str) -> bool:
    return urlsplit(url).hostname not in _LOOPBACK
