"""The parts of ACP's messages that are read. Other fields and kinds of update are skipped."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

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


class Cost(Wire):
    amount: Annotated[float, Meta(ge=0, le=1e12)]
    currency: str = "USD"


class Tokens(Wire):
    """Of one prompt. `input_tokens` leaves out the cached ones."""

    total_tokens: Count = 0
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_read_tokens: Count | None = None
    cached_write_tokens: Count | None = None


class TokenCount(Struct):
    input_tokens: Count = 0
    output_tokens: Count = 0


class ModelUsage(Struct):
    model: str


class Quota(Struct):
    """No part of ACP: Gemini's way to report usage, which others have taken up."""

    token_count: TokenCount | None = None
    model_usage: list[ModelUsage] = []


class Extensions(Wire):
    quota: Quota | None = None


class Spending(Wire):
    """A usage update has the cost, and the answer to a prompt has the rest."""

    cost: Cost | None = None
    usage: Tokens | None = None
    meta: Extensions | None = field(default=None, name="_meta")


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
