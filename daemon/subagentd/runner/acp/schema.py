"""The parts of ACP's messages that are read. Other fields and kinds of update are skipped."""

from typing import Any

from msgspec import Raw

from subagent_protocol.wire import Count, Wire

VERSION = 1
NEEDS_LOGIN, NO_SUCH_METHOD = -32000, -32601
_NULL = Raw(b"null")


class Failure(Wire):
    code: int
    message: str
    data: Any = None


class Frame(Wire):
    jsonrpc: str
    id: int | str | None = None
    method: str | None = None
    params: Raw = _NULL
    result: Raw = _NULL
    error: Failure | None = None


class SessionCapabilities(Wire):
    resume: dict[str, Any] | None = None


class PromptCapabilities(Wire):
    image: bool | None = None


class Capabilities(Wire):
    prompt_capabilities: PromptCapabilities | None = None
    load_session: bool | None = None
    session_capabilities: SessionCapabilities | None = None


class Initialized(Wire):
    protocol_version: int
    agent_capabilities: Capabilities | None = None


class Opened(Wire):
    session_id: str


class Answered(Wire):
    stop_reason: str


class Block(Wire):
    type: str
    text: str | None = None


class Chunk(Wire):
    content: Block


class Output(Wire):
    """Content, a diff or a terminal."""

    content: Block | None = None
    path: str | None = None


class Call(Wire):
    """What is left out stays as it was."""

    tool_call_id: str
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[Output] | None = None
    raw_input: Any = None
    raw_output: Any = None


class Context(Wire):
    used: Count
    size: Count


class Kind(Wire):
    session_update: str


class Notification(Wire):
    session_id: str
    update: Raw


class Option(Wire):
    option_id: str
    kind: str


class PermissionRequest(Wire):
    tool_call: Call
    options: list[Option]
