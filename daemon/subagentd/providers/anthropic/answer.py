"""Reading a Messages stream."""

from io import StringIO
from typing import Any

import msgspec
from msgspec import Struct

from subagent_protocol.messages import StopReason, Text, Thinking
from subagent_protocol.records import Usage
from subagentd.providers.base import Model, StreamSink
from subagentd.providers.failures import stream_failure
from subagentd.providers.text import StreamedText
from subagentd.providers.usage import BYTES_A_TOKEN
from subagentd.providers.wire.answer import (
    PART_BYTES,
    Answer,
    argument_text,
    call_from,
    count,
    decode_event,
    ended_early,
)
from subagentd.providers.wire.request import Block
from subagentd.providers.wire.stops import broken_off, stop_of
from subagentd.util.unicode import valid_text

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


class _Piece(Struct, gc=False):
    """The start of a block, more of one, or the end of the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    stop_reason: str | None = None
    stop_details: Any = None


class _Start(Struct, gc=False):
    usage: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Piece | None = None
    content_block: _Piece | None = None
    message: _Start | str | None = None
    usage: Any = None
    error: Any = None


_DECODER = msgspec.json.Decoder(_Event)


class _PartialBlock:
    __slots__ = ("arguments", "signature", "start", "text", "unsent")

    def __init__(self, start: _Piece) -> None:
        self.start = start
        self.text = StreamedText()
        self.unsent = [start.text or start.thinking or ""]
        self.arguments = StringIO()
        self.signature = start.signature or ""

    def finish(self, cut_short: bool) -> list[Block]:
        start, text = self.start, self.text.whole()
        if start.type == "tool_use":
            arguments = self.arguments.getvalue() or argument_text(start.input or None)
            return [call_from(start.id or "", start.name or "", arguments, cut_short=cut_short)]
        if start.type == "redacted_thinking" and start.data:
            return [Thinking("", {"redacted": valid_text(start.data)})]
        if start.type == "thinking":
            return [
                Thinking(
                    text, {"signature": valid_text(self.signature)} if self.signature else None
                )
            ]
        return [Text(text)] if text else []


class AnthropicAnswer(Answer):
    def __init__(self, model: Model, sink: StreamSink) -> None:
        super().__init__(model, sink)
        self._drafts: list[_PartialBlock] = []
        self._by_index: dict[int, _PartialBlock] = {}
        self._token_counts = [0] * len(_COUNTS)

    def _read(self, events: list[bytes]) -> bool:
        try:
            return self._read_events(events)
        finally:  # what came before an error was billed too
            for draft in self._drafts:
                if draft.unsent:
                    is_thinking = draft.start.type == "thinking"
                    self._emit_delta(
                        "thinking" if is_thinking else "text", draft.text, draft.unsent
                    )
                    draft.unsent.clear()

    def _read_events(self, events: list[bytes]) -> bool:
        done, by_index = False, self._by_index
        for data in events:
            event = decode_event(data, _DECODER)
            if event.type == "content_block_delta" and (delta := event.delta):
                if (draft := by_index.get(event.index)) is None:
                    raise broken_off("a block has no start")
                if piece := delta.text or delta.thinking:
                    draft.unsent.append(piece)
                elif delta.partial_json:
                    draft.arguments.write(delta.partial_json)
                    self._count_output(delta.partial_json)
                elif delta.signature:
                    draft.signature += delta.signature
                    self._held_size += PART_BYTES + len(data)
            elif event.type == "message_stop":
                done = True
            else:
                self._read_other(event, len(data))
        return done

    def _read_other(self, event: _Event, size: int) -> None:
        if event.error or event.type == "error":
            raise stream_failure(event.error or str(event.message))
        if event.content_block:
            self._by_index[event.index] = draft = _PartialBlock(event.content_block)
            self._drafts.append(draft)
            self._held_size += PART_BYTES + size
            if whole_arguments := event.content_block.input:
                self._count_output(argument_text(whole_arguments))
        if event.delta and event.delta.stop_reason:
            self._stop_reason = event.delta.stop_reason
            if isinstance(details := event.delta.stop_details, dict):
                said = filter(None, (details.get("category"), details.get("explanation")))
                self._explanation = ": ".join(map(str, said))
        if usage := event.message.usage if isinstance(event.message, _Start) else event.usage:
            # Later figures are totals, and leave out what has not changed.
            pairs = zip(_COUNTS, self._token_counts, strict=True)
            self._token_counts = [count(usage, field) or earlier for field, earlier in pairs]
            long_writes = count(usage, "cache_creation", "ephemeral_1h_input_tokens")
            self._long_writes = long_writes or self._long_writes

    def _reported_usage(self) -> Usage:
        fresh, output, read, written = self._token_counts
        if not self._stop_reason:  # the output is counted only at the end
            output = max(output, self._output_size // BYTES_A_TOKEN)
        return Usage(fresh, output, read, written)

    def _content(self) -> tuple[list[Block], StopReason]:
        if not self._stop_reason:
            raise ended_early()
        stop = stop_of(self._stop_reason)
        return [block for draft in self._drafts for block in draft.finish(stop == "length")], stop
