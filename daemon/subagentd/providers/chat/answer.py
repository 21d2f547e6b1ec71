"""Reading a Chat Completions stream."""

from typing import Any

from subagent_protocol.messages import StopReason, Text, Thinking
from subagent_protocol.records import Usage
from subagentd.providers.base import Model, StreamSink
from subagentd.providers.chat.calls import CallAssembler
from subagentd.providers.chat.chunks import DECODER, Choice, Part
from subagentd.providers.chat.reasoning_details import ReasoningDetails
from subagentd.providers.error_body import filtered
from subagentd.providers.failures import stream_failure
from subagentd.providers.text import Json, valid_json
from subagentd.providers.wire.answer import (
    TextAndThinkingAnswer,
    decode_event,
    ended_early,
    openai_usage,
)
from subagentd.providers.wire.request import Block
from subagentd.providers.wire.stops import stop_of

_USUAL_ENDS = ("", "stop", "tool_calls")


class ChatAnswer(TextAndThinkingAnswer):
    def __init__(self, model: Model, sink: StreamSink) -> None:
        super().__init__(model, sink)
        self._thinking_field = ""
        self._chunk: Json | None = None
        self._details = ReasoningDetails()
        self._calls = CallAssembler()
        self._token_counts: Any = None
        self._refused = self._done = False

    def _read_events(self, events: list[bytes], text: list[str], thinking: list[str]) -> bool:
        for event in events:
            if event.strip() == b"[DONE]":
                self._done = True
                break
            chunk = decode_event(event, DECODER)
            if groq := chunk.x_groq:
                chunk.usage, chunk.error = chunk.usage or groq.usage, chunk.error or groq.error
            if chunk.usage:
                self._token_counts = chunk.usage
            if chunk.error:
                raise stream_failure(chunk.error)
            for choice in chunk.choices or ():
                if choice.finish_reason or choice.error:
                    self._read_end(choice)
                if (delta := choice.delta) is None:
                    continue
                if content := delta.content:
                    if isinstance(content, str):
                        text.append(content)
                    else:
                        _split_parts(content, text, thinking)
                        self._note_chunks(content)
                elif delta.refusal:
                    text.append(delta.refusal)
                    self._refused = True
                # Some servers send the same thinking in both fields.
                if delta.reasoning_content:
                    thinking.append(delta.reasoning_content)
                    self._thinking_field = "reasoning_content"
                elif delta.reasoning:
                    thinking.append(delta.reasoning)
                    self._thinking_field = "reasoning"
                if delta.reasoning_details:
                    for detail in delta.reasoning_details:
                        self._details.add(detail)
                if delta.tool_calls:
                    for fragment in delta.tool_calls:
                        self._count_output(self._calls.add(fragment))
        self._held_size = self._calls.held_size + self._details.held_size
        return self._done

    def _read_end(self, choice: Choice) -> None:
        if choice.error:
            raise stream_failure(choice.error)
        if self._stop_reason in _USUAL_ENDS:  # a gateway's closing "stop" undoes no other reason
            # OpenRouter's own reason may hide that of the service behind it.
            reasons = dict.fromkeys([choice.finish_reason, str(choice.native_finish_reason or "")])
            self._stop_reason = ": ".join(filter(None, reasons))
            self._explanation = ", ".join(filtered(choice.content_filter_results))

    def _note_chunks(self, parts: list[Part]) -> None:
        for part in parts:
            if part.signature:
                self._chunk = {"signature": part.signature}
            elif part.thinking and self._chunk is None:
                self._chunk = {}

    def _reported_usage(self) -> Usage:
        return openai_usage(self._token_counts, "prompt_tokens", "completion_tokens")

    def _content(self) -> tuple[list[Block], StopReason]:
        finish, text, thinking = self._stop_reason, self._text.whole(), self._thinking.whole()
        if self._refused:
            finish = self._stop_reason = "refusal"
            self._explanation = text
        stop = stop_of(finish)
        calls = self._calls.finish(cut_short=stop == "length")
        if not finish and not (self._done and (text or calls) and self._calls.ends_whole):
            raise ended_early()

        content: list[Block] = []
        if details := self._details.whole():
            content.append(Thinking(thinking, {"reasoning_details": valid_json(details)}))
        elif thinking and self._chunk is not None:
            content.append(Thinking(thinking, {"chunk": valid_json(self._chunk)}))
        elif thinking:
            field = self._thinking_field
            content.append(Thinking(thinking, {"field": field} if field else None))
        if text:
            content.append(Text(text))
        return [*content, *calls], stop


def _split_parts(parts: list[Part], text: list[str], thinking: list[str]) -> None:
    for part in parts:
        text.append(part.text or "")
        if isinstance(part.thinking, list):
            thinking += [inner.text or "" for inner in part.thinking]
        elif part.thinking:
            thinking.append(part.thinking)
