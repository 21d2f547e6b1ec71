"""Reading a Responses stream. Deltas are for show; the message is made of the finished items."""

from typing import Any

import msgspec
from msgspec import Struct

from subagent_protocol.messages import StopReason, Text, Thinking
from subagent_protocol.records import Usage
from subagentd.providers.base import Model, StreamSink
from subagentd.providers.failures import stream_failure
from subagentd.providers.text import Json, valid_json
from subagentd.providers.wire.answer import (
    PART_BYTES,
    TextAndThinkingAnswer,
    argument_text,
    call_from,
    count,
    decode_event,
    ended_early,
    openai_usage,
)
from subagentd.providers.wire.request import Block
from subagentd.providers.wire.stops import broken_off, stop_of
from subagentd.util.unicode import valid_text

_TEXT = ("response.output_text.delta", "response.refusal.delta")
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ITEM_DONE = "response.output_item.done"
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None

    def __post_init__(self) -> None:
        if self.type == "custom_tool_call":
            self.type, self.arguments = "function_call", {"input": self.input}


class _IncompleteDetails(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    incomplete_details: _IncompleteDetails | None = None
    usage: Any = None
    error: Any = None
    error_type: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_DECODER = msgspec.json.Decoder(_Event)


class ResponsesAnswer(TextAndThinkingAnswer):
    def __init__(self, model: Model, sink: StreamSink) -> None:
        super().__init__(model, sink)
        self._items: list[_Item] = []
        self._open_calls = 0
        self._has_deltas = False
        self._end: _Response | None = None

    def _read_events(self, events: list[bytes], text: list[str], thinking: list[str]) -> bool:
        for data in events:
            event = decode_event(data, _DECODER)
            if event.type in _TEXT and isinstance(event.delta, str):
                text.append(event.delta)
            elif event.type in _THINKING and isinstance(event.delta, str):
                thinking.append(event.delta)
            elif event.type in _ARGUMENTS and isinstance(event.delta, str):
                self._count_output(event.delta)
            else:
                if event.item and event.type == _ITEM_DONE:
                    self._held_size += PART_BYTES + len(data)
                    if not self._has_deltas:
                        self._read_as_deltas(event.item, text, thinking)
                self._read_other(event)
                continue
            self._has_deltas = True
        return self._end is not None

    def _read_as_deltas(self, item: _Item, text: list[str], thinking: list[str]) -> None:
        """So that the limit on an answer also holds for a server that sends only whole items."""
        if item.type == "reasoning":
            thinking += _texts(item.content or item.summary)
        elif item.type == "message":
            text += _texts(item.content)
        else:
            self._count_output(argument_text(item.arguments))

    def _read_other(self, event: _Event) -> None:
        if item := event.item:
            self.has_begun = True  # hidden reasoning shows no other sign
            is_done = event.type == _ITEM_DONE
            if is_done:
                self._items.append(item)
            if item.type == "function_call":
                self._open_calls += -1 if is_done else 1
                is_whole = is_done and item.status != "incomplete"
                self._cut_call = None if is_whole else item.name or ""
        elif event.type in _ENDS:
            self._end = end = event.response or _Response()
            self._long_writes = count(
                end.usage, "input_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"
            )
            if event.type != "response.completed":
                end.status = event.type.removeprefix("response.")
            if end.error or end.status == "failed":
                error = end.error or "the response failed"
                # OpenRouter's own name for it, since this API's codes are too few.
                raise stream_failure({"error_type": end.error_type, "error": error})
        elif event.error or event.type == "error":
            raise stream_failure(event.error or {"code": event.code, "message": event.message})

    def _reported_usage(self) -> Usage:
        return openai_usage(self._end and self._end.usage, "input_tokens", "output_tokens")

    def _stop(self) -> StopReason:
        if (end := self._end) is None:
            raise ended_early()
        if end.status == "incomplete":
            reason = end.incomplete_details.reason if end.incomplete_details else None
            self._stop_reason = reason or ""
            if (stop := stop_of(self._stop_reason)) == "stop":
                raise broken_off(f"the response is incomplete ({reason})")
            return stop
        # llama.cpp calls an answer complete when it has run into the limit.
        if (limit := self._model.max_tokens) and self._reported_usage().output >= limit:
            return "length"
        if self._open_calls > 0:
            raise ended_early()
        refusals = [part.refusal or "" for item in self._items for part in item.content or ()]
        self._explanation = "".join(refusals)
        return "refusal" if self._explanation else "stop"

    def _content(self) -> tuple[list[Block], StopReason]:
        stop = self._stop()
        blocks: list[Block] = []
        for item in self._items:
            if item.type == "reasoning":
                blocks.append(_thinking(item))
            elif item.type == "function_call" and item.status != "incomplete":
                call = (item.call_id or "", item.name or "", argument_text(item.arguments))
                blocks.append(call_from(*call, cut_short=stop == "length"))
            elif item.type == "message" and (text := "".join(_texts(item.content))):
                if item.phase:  # it has to go back, and text has no echo of its own
                    blocks.append(Thinking("", {"phase": valid_text(item.phase)}))
                blocks.append(Text(text))
        finished = "".join([block.text for block in blocks if isinstance(block, Text)])
        streamed = self._text.whole()
        if streamed != finished and streamed.startswith(finished):
            blocks.append(Text(streamed[len(finished) :]))
        return blocks, stop


def _texts(parts: list[_Part] | None) -> list[str]:
    return [valid_text(part.text or part.refusal or "") for part in parts or ()]


def _thinking(item: _Item) -> Thinking:
    summary, content = _texts(item.summary), _texts(item.content)
    text = "\n\n".join(content or summary)
    # With nothing but its id, the server would look the item up in a store that we do not use.
    if not (item.encrypted_content or content) or item.status == "incomplete":
        return Thinking(text)
    sent: Json = {"type": "reasoning", "id": item.id}
    sent["summary"] = [{"type": "summary_text", "text": part} for part in summary]
    if content:
        sent["content"] = [{"type": "reasoning_text", "text": part} for part in content]
    if item.encrypted_content:
        sent["encrypted_content"] = item.encrypted_content
    return Thinking(text, {"item": valid_json(sent)})
