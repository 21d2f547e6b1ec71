"""What the daemon and a host say to each other, as lines of JSON."""

import re
from typing import Any

from msgspec import Struct

from subagent_protocol.messages import Image
from subagentd.config.mcp.server import McpServer
from subagentd.policy.secret_shapes import random_words
from subagentd.policy.secrets import Secrets

MAX_LINE_BYTES = 64 << 20
EXITED = "it exited"
NEEDS_LOGIN = "it needs a login"
TOOL_LIST_ID = 0
"""The id of the reply that lists the server's tools."""


class Launch(Struct):
    """The first line. `stdio` is an inherited socket, which leads to a server over stdio."""

    server: McpServer
    stdio: int | None
    secrets: set[str]
    token_folder: str | None = None

    def hide_secrets(self, text: str, *, is_error: bool) -> str:
        """A short one, such as the password `postgres`, is apt to be part of honest results too."""
        secrets = self.secrets
        if is_error and self.server.is_callers:
            # The editor has filled in its variables, so only its look tells a key in an address.
            parts = re.split("[/?&=]", self.server.url)[3:]
            secrets = secrets | set(filter(random_words, parts))
        return Secrets(secrets, shortest=4 if is_error else 16).hide(text)


class Call(Struct):
    """Without a `tool`, it cancels the call that has this id."""

    id: int
    tool: str | None = None
    arguments: dict[str, Any] = {}


class ToolInfo(Struct):
    """`name` is for the model, and `own_name` for the server. With a `fault` it is not offered."""

    name: str
    own_name: str
    description: str
    parameters: dict[str, Any]
    reads_only: bool
    fault: str | None


class Reply(Struct):
    """Without an `id`, the server is lost, and `text` says why."""

    id: int | None
    text: str = ""
    is_error: bool = False
    images: tuple[Image, ...] = ()
    tools: list[ToolInfo] = []
    needs_login: bool = False
