"""The one conversation format. It becomes a provider's own only at the call."""

from typing import Any, Literal

from msgspec import UNSET, UnsetType

from subagent_protocol.records import Usage
from subagent_protocol.wire import Timestamp, Wire

Origin = Literal["context", "prompt", "steering", "daemon", "child", "summary"]
MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
StopReason = Literal["stop", "toolUse", "length", "refusal", "cut"]


class Text(Wire, tag="text", tag_field="type"):
    text: str


class Thinking(Wire, tag="thinking", tag_field="type"):
    """`echo` is what the provider wants back, unchanged, in later requests."""

    text: str
    echo: dict[str, Any] | None = None


class ToolCall(Wire, tag="toolCall", tag_field="type"):
    """If the model's arguments were no JSON object, they are empty and `malformed` has the text."""

    id: str
    name: str
    arguments: dict[str, Any]
    malformed: str | None = None
    echo: dict[str, Any] | None = None


class Image(Wire):
    """`data` is base64."""

    media_type: MediaType
    data: str


class UserMessage(Wire, tag="user", tag_field="role"):
    """A `summary` stands, in later requests, for the messages before position `keepsFrom`."""

    content: str
    origin: Origin
    time: Timestamp
    keeps_from: int | None = None
    images: tuple[Image, ...] = ()


class StopDetails(Wire):
    """The provider's `reason` for a `refusal` or a `length`.

    `cutCall` names the tool of an unfinished call, which was dropped. With `windowFull`, the limit
    was the context window.
    """

    reason: str
    cut_call: str | None = None
    window_full: bool = False


class AssistantMessage(Wire, tag="assistant", tag_field="role"):
    """A `stopReason` of `cut` marks the text that had arrived when the run ended."""

    content: list[Text | Thinking | ToolCall]
    model: str
    stop_reason: StopReason
    usage: Usage
    time: Timestamp
    stop_details: StopDetails | UnsetType = UNSET

    @property
    def text(self) -> str:
        return "".join([block.text for block in self.content if isinstance(block, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]


class Instructions(Wire):
    """An instruction file. A project's `path` is relative to its root."""

    path: str
    text: str


class ReplacedFile(Wire):
    """What a file held before a call overwrote or deleted it, masked. No model gets it.

    `path` is as the call gave it. `text` is null if it was too large to keep, or not text.
    """

    path: str
    text: str | None


class ToolResult(Wire, tag="toolResult", tag_field="role"):
    """The model gets `instructions` after the content: they apply to what the call touched."""

    tool_call_id: str
    tool_name: str
    content: str
    is_error: bool
    time: Timestamp
    images: tuple[Image, ...] = ()
    instructions: tuple[Instructions, ...] = ()
    replaced: tuple[ReplacedFile, ...] = ()


Message = UserMessage | AssistantMessage | ToolResult
