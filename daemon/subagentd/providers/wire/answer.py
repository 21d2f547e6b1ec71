"""One streamed answer, from its events to a message. No I/O."""

import json
import os
from abc import ABC, abstractmethod
from typing import Any, TypeVar, cast

import msgspec

from subagent_protocol.events import DeltaKind
from subagent_protocol.messages import (
    AssistantMessage,
    StopDetails,
    StopReason,
    Text,
    Thinking,
    ToolCall,
)
from subagent_protocol.records import Usage
from subagent_protocol.wire import now
from subagentd.providers.base import AnswerCut, Model, StreamSink
from subagentd.providers.failures import AttemptFailed, readable, stream_failure
from subagentd.providers.text import BAD_JSON, Json, StreamedText, parse_arguments
from subagentd.providers.usage import estimated, priced
from subagentd.providers.wire.request import Block, unused_id
from subagentd.providers.wire.stops import says_window_is_full
from subagentd.util.nesting import MAX_DEPTH, nests_deeper
from subagentd.util.unicode import valid_text

T = TypeVar("T")

MAX_ANSWER_BYTES = 8 << 20
"""Of text, thinking and tool arguments together, as UTF-8."""
PART_BYTES = 512
"""About what a block or a call takes in memory when it is empty."""
# For all else that is kept of a stream: its blocks, ids, signatures, and items that repeat deltas.
_MAX_HELD_BYTES = 4 * MAX_ANSWER_BYTES
_MAX_EVENT_DEPTH = 2 * MAX_DEPTH  # an event may wrap arguments or a schema of the full depth


class Answer(ABC):
    def __init__(self, model: Model, sink: StreamSink) -> None:
        self._model, self._sink = model, sink
        self.has_begun = False
        self._output_size = self._held_size = self._long_writes = 0
        self._shown: dict[DeltaKind, list[str]] = {"thinking": [], "text": []}
        self._stop_reason = ""
        """In the server's words."""
        self._explanation = ""
        self._cut_call: str | None = None

    def read(self, events: list[bytes]) -> bool:
        """Take the events of one network read. True once the answer is over. Raises AnswerCut."""
        is_over = self._read(events)
        if self._output_size > MAX_ANSWER_BYTES or self._held_size > _MAX_HELD_BYTES:
            raise self._cut()
        return is_over

    @abstractmethod
    def _read(self, events: list[bytes]) -> bool: ...

    @abstractmethod
    def _reported_usage(self) -> Usage: ...

    @abstractmethod
    def _content(self) -> tuple[list[Block], StopReason]:
        """Raises AttemptFailed if the stream ended before the answer did."""

    @property
    def has_usage(self) -> bool:
        return self._usage() is not None

    def usage_so_far(self, sent_bytes: int) -> Usage | None:
        """What it cost if it ends here. Most servers give their figures only at the very end."""
        if (usage := self._usage()) or not self.has_begun:
            return usage
        return estimated(sent_bytes, self._output_size, self._model.prices)

    def _usage(self) -> Usage | None:
        usage = self._reported_usage()
        return priced(usage, self._model.prices, self._long_writes) if usage != Usage() else None

    def message(self, used_ids: set[str]) -> AssistantMessage:
        blocks, stop = self._content()
        if stop == "refusal":
            blocks = [block for block in blocks if not isinstance(block, ToolCall)]
        elif stop == "length":
            blocks = [block for block in blocks if not self._note_if_cut(block)]
        ids: set[str] = set()
        for block in blocks:
            if isinstance(block, ToolCall):
                if not block.id or block.id in used_ids or block.id in ids:
                    block.id = unused_id(os.urandom(8).hex(), used_ids)
                ids.add(block.id)
        if ids and stop == "stop":
            stop = "toolUse"
        message = AssistantMessage(blocks, self._model.name, stop, self._usage() or Usage(), now())
        if stop in ("refusal", "length"):
            why = ": ".join(filter(None, (self._stop_reason or stop, self._explanation)))
            message.stop_details = StopDetails(
                readable(self._model, why),
                self._cut_call and readable(self._model, self._cut_call),
                stop == "length" and self._has_filled_window(message.usage),
            )
        return message

    def _note_if_cut(self, block: Block) -> bool:
        if isinstance(block, ToolCall) and block.malformed is not None:
            self._cut_call = block.name
            return True
        return False

    def _has_filled_window(self, usage: Usage) -> bool:
        """Most servers have one reason for both limits, so their count has to tell."""
        window, limit = self._model.context_window, self._model.max_tokens
        tokens = usage.input + usage.cache_read + usage.cache_write + usage.output
        is_full = bool(window and tokens >= 0.98 * window and not (limit and usage.output >= limit))
        return is_full or says_window_is_full(self._stop_reason)

    def _cut(self) -> AnswerCut:
        """Its tool calls are dropped: a model that has lost its way is not to be acted on."""
        thinking, text = "".join(self._shown["thinking"]), "".join(self._shown["text"])
        blocks: list[Block] = [Thinking(thinking)] if thinking else []
        blocks += [Text(text)] if text else []
        return AnswerCut(
            f"The answer of {self._model.name} passed the limit of {MAX_ANSWER_BYTES >> 20} MiB, "
            "and was cut. Set a lower maxTokens for the model in models.json.",
            AssistantMessage(blocks, self._model.name, "cut", Usage(), now()),
        )

    def _count_output(self, piece: str) -> None:
        self.has_begun = True
        self._output_size += len(piece if piece.isascii() else piece.encode(errors="replace"))

    def _emit_delta(self, kind: DeltaKind, text: StreamedText, pieces: list[str]) -> None:
        if (joined := "".join(pieces)) and (valid := text.add(joined)):
            room = max(MAX_ANSWER_BYTES - self._output_size, 0)
            self._count_output(valid)
            if self._output_size > MAX_ANSWER_BYTES:
                valid = valid.encode()[:room].decode(errors="ignore")
            if valid:
                self._shown[kind].append(valid)
                self._sink.delta(kind, valid)


class TextAndThinkingAnswer(Answer):
    """For APIs that stream one text and one thinking, rather than blocks."""

    def __init__(self, model: Model, sink: StreamSink) -> None:
        super().__init__(model, sink)
        self._text, self._thinking = StreamedText(), StreamedText()

    @abstractmethod
    def _read_events(self, events: list[bytes], text: list[str], thinking: list[str]) -> bool:
        """Add the events' pieces to the two lists. True once the answer is over."""

    def _read(self, events: list[bytes]) -> bool:
        text: list[str] = []
        thinking: list[str] = []
        try:
            return self._read_events(events, text, thinking)
        finally:  # what came before an error was billed too
            if thinking:
                self._emit_delta("thinking", self._thinking, thinking)
            self._emit_delta("text", self._text, text)


def ended_early() -> AttemptFailed:
    return AttemptFailed("ended the stream before the answer was complete", retry=True)


def call_from(
    call_id: str, name: str, text: str, *, cut_short: bool, echo: Json | None = None
) -> ToolCall:
    """In an answer that was cut short, a call with no arguments may not have reached them."""
    text = valid_text(text)
    arguments = parse_arguments(text) if text.strip() or cut_short else {}
    malformed = text if arguments is None else None
    return ToolCall(valid_text(call_id), valid_text(name), arguments or {}, malformed, echo)


def argument_text(arguments: Any) -> str:
    """Some servers send the object itself."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def decode_event(event: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    # Each level takes two bytes, so most events are too short to need the check.
    if len(event) > 2 * _MAX_EVENT_DEPTH and nests_deeper(event, _MAX_EVENT_DEPTH):
        summary = f"sent an event that is nested more than {_MAX_EVENT_DEPTH} levels deep"
        raise AttemptFailed(summary, retry=False)
    try:
        return decoder.decode(event)
    except BAD_JSON:
        pass  # half a surrogate pair, broken UTF-8, or an error in an array
    text = event.decode(errors="replace").strip()
    try:
        value = json.loads(text) if text not in ("", "[DONE]") else {}
        if not isinstance(value, dict):
            raise stream_failure(value)
        return cast(T, msgspec.convert(value, decoder.type))
    except BAD_JSON as error:
        raise AttemptFailed("sent an unreadable event", f"{error}: {text}", retry=True) from None


def number(usage: Any, *path: str) -> float | None:
    """A figure from a usage object. One that makes no sense must not cost the whole answer."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int | float) and 0 <= usage < 1e12 else None


def count(usage: Any, *path: str) -> int:
    return int(number(usage, *path) or 0)


def openai_usage(usage: Any, sent_field: str, output_field: str) -> Usage:
    sent, details = count(usage, sent_field), f"{sent_field}_details"
    read = count(usage, details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    written = count(usage, details, "cache_write_tokens")
    written = written or count(usage, "cache_creation_input_tokens")  # LiteLLM's, for Claude
    # Gemini and xAI bill for thinking, but count it in the total alone.
    output = max(count(usage, output_field), count(usage, "total_tokens") - sent if sent else 0)
    fresh = max(sent - read - written, 0)
    return Usage(fresh, output, read, written, _billed(usage))


def _billed(usage: Any) -> float | None:
    """With a key of one's own, OpenRouter's `cost` is only its fee, and the vendor bills too."""
    cost = number(usage, "cost")
    if cost and usage.get("is_byok") is not True:
        return float(cost)
    whole, *parts = (
        number(usage, "cost_details", f"upstream_inference_{part}cost") or 0.0
        for part in ("", "prompt_", "completions_")
    )
    upstream = whole or sum(parts)
    return float(upstream + (cost or 0)) if upstream else None
