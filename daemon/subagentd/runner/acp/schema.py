"""The parts of ACP's messages that are read. Other fields and kinds of update are skipped."""

from typing import Annotated, Any

from msgspec import DecodeError, Meta, Raw, Struct, field, json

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
    meta: Any = field(default=None, name="_meta")


class Opened(Wire):
    session_id: str


class Choice(Wire):
    """A value, or a group of them."""

    value: str | None = None
    options: "list[Choice]" = []


class ConfigOption(Wire):
    id: str
    category: str | None = None
    options: list[Choice] = []


class ListedModel(Wire):
    model_id: str


class Models(Wire):
    available_models: list[ListedModel] = []


class Offer(Wire):
    """What a session lets us choose. `models` is the way from before config options."""

    config_options: list[ConfigOption] | None = None
    models: Models | None = None

    def option(self, category: str) -> ConfigOption | None:
        return next((each for each in self.config_options or () if each.category == category), None)

    def choices(self, category: str) -> list[str]:
        if option := self.option(category):
            flat = (each for group in option.options for each in (group, *group.options))
            return [each.value for each in flat if each.value]
        listed = self.models.available_models if self.models and category == "model" else []
        return [each.model_id for each in listed]


class Answered(Wire):
    stop_reason: str


class Block(Wire):
    type: str
    text: str | None = None


class Chunk(Wire):
    content: Block
    message_id: Any = None
    meta: Any = field(default=None, name="_meta")


class Output(Wire):
    """Content, a diff or a terminal."""

    content: Block | None = None
    path: str | None = None
    old_text: str | None = None
    new_text: str | None = None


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
    meta: Any = field(default=None, name="_meta")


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


def offer_in(reply: Raw) -> Offer:
    """An odd one must not cost a run that chooses nothing."""
    try:
        return json.decode(reply, type=Offer)
    except DecodeError:
        return Offer()


def dig(value: Any, *keys: str) -> Any:
    """For extensions, which may have any shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_block(text: str) -> dict[str, str]:
    # A leading slash would make it one of the agent's own commands.
    return {"type": "text", "text": f"Next:\n{text}" if text.lstrip().startswith("/") else text}
