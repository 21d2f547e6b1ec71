"""Measuring text and messages in bytes, and cutting them to a size. Pure."""

from collections.abc import Sequence

from msgspec.json import encode
from msgspec.structs import replace

from subagent_protocol.messages import (
    AssistantMessage,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagentd.providers.usage import IMAGE_BYTES

LEAST_BYTES = 500
GAP = "\n[…]\n"
RESULT_CUT = (
    "\n[Cut after {lines} lines, because the rest does not fit your context. Ask for less at a "
    "time: read with offset and limit, or narrow the command. It ends:]\n"
)


def size_of(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        return len(encode(message.content))
    if isinstance(message, ToolResult):
        return output_size(message) + sum(len(file.text.encode()) for file in message.instructions)
    return output_size(message)


def output_size(message: ToolResult | UserMessage) -> int:
    return len(message.content.encode()) + len(message.images) * IMAGE_BYTES


def ends(text: str, limit: int) -> str:
    """At most `limit` bytes. The middle gives way."""
    data = text.encode()
    if len(data) <= limit:
        return text
    half = max(limit - len(GAP.encode()), 0) // 2
    return GAP.join(
        part.decode(errors="ignore") for part in (data[:half], data[len(data) - half :])
    )


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The cap on each size that brings their sum down to `total`. The small ones stay whole."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - index)):
            return max(share, LEAST_BYTES)
        total -= size
    return max(sizes, default=0)


def shortened(message: Message, limit: int) -> Message:
    """To about `limit` bytes. What the user said is never cut, nor are instructions."""
    if isinstance(message, ToolResult) and output_size(message) > limit:
        return replace(message, content=_shortened_output(message.content, limit), images=())
    if isinstance(message, AssistantMessage) and size_of(message) > limit:
        each = limit // (len(message.calls) + 1)
        blocks: list[Text | Thinking | ToolCall] = [Text(ends(message.text, each))]
        blocks += [_shortened_call(call, each) for call in message.calls]
        return replace(message, content=blocks)
    return message


def _shortened_output(text: str, limit: int) -> str:
    """Mostly its start, from which a reader can go on. A command's verdict is at the end."""
    data, limit = text.encode(), limit - len(RESULT_CUT)
    if len(data) <= limit:
        return f"{text}\n(Image left out: it does not fit your context.)"
    start, end = data[: limit * 7 // 8], data[-(limit // 8) :]
    note = RESULT_CUT.format(lines=start.count(b"\n"))
    return note.join(part.decode(errors="ignore") for part in (start, end))


def _shortened_call(call: ToolCall, limit: int) -> ToolCall:
    arguments = {
        name: value if len(encode(value)) <= limit else "(left out here to save room)"
        for name, value in call.arguments.items()
    }
    return replace(call, arguments=arguments)
