"""One run's conversation: its messages, its open calls, and the answer that is streaming in."""

import asyncio
from typing import Any

from subagent_protocol import events
from subagent_protocol.events import DeltaKind, Retrying, Said, ToolEnd, ToolStart
from subagent_protocol.messages import (
    AssistantMessage,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagent_protocol.records import Usage
from subagent_protocol.wire import now
from subagentd.run.mailbox import Mailbox
from subagentd.run.meter import Meter
from subagentd.run.state import RunState
from subagentd.store.agents import AgentStore
from subagentd.util.ellipsis import cut_after

PREVIEW_CHARS = 200
ARGUMENT_CHARS = 1000
CUT_SHORT = "This call was cut short. Its outcome is unknown: check before you repeat it."
CHILDREN_GO_ON = " Subagents that you started go on, and will report to you."
NEVER_RUN = "Not run, because the run ended first."
CUT_OFF = "An answer was cut off, so its share of the tokens and the cost is an estimate."


def result_of(call: ToolCall, content: str, *, is_error: bool) -> ToolResult:
    return ToolResult(call.id, call.name, content, is_error, now())


class Transcript:
    """It is also the StreamSink of the run's model requests."""

    def __init__(self, state: RunState, meter: Meter, mailbox: Mailbox, store: AgentStore) -> None:
        self.last_text: str | None = None
        self._state = state
        self._progress = state.progress
        self._meter = meter
        self._mailbox = mailbox
        self._store = store
        # A new agent's first messages, which spare its start a read from the store.
        self._opening: list[Message] | None = None if state.progress.message_count else []
        self._unanswered: dict[str, ToolCall] = {}
        self._streamed: list[str] = []
        self._offsets: dict[DeltaKind, int] = {}

    @property
    def unanswered(self) -> list[ToolCall]:
        return list(self._unanswered.values())

    async def since(self, position: int) -> list[Message]:
        self._opening = None
        return [message for _, message in await self._load(position)]

    async def message_at(self, position: int) -> Message | None:
        found = await self._load(self._progress.message_count, position)
        return dict(found).get(position)

    async def history(self) -> list[tuple[int, Message]]:
        """What the model is to see, with positions. After a compaction it is not all."""
        opening, self._opening = self._opening, None
        if opening:
            return list(enumerate(opening))
        start = self._progress.context_from
        messages = await self._load(start, *self._progress.prompts)
        summaries = [item for item in messages if is_summary(item[1])]
        prompts = [item for item in messages if item[0] < start]
        recent = [item for item in messages[len(prompts) :] if not is_summary(item[1])]
        return [*prompts, *summaries[-1:], *recent]

    async def recover(self) -> None:
        """Learn from the store where a run of an earlier daemon stood."""
        for _, message in await self._load(self._progress.prompts[-1]):
            self._track(message)
        self.interrupt_calls("")

    async def ready_for_request(self) -> None:
        """Raises OverBudget. Waits while the store fails, so as not to pay for lost work."""
        if self._store.failing:
            await self._state.stored()
        self._state.require_whole()
        self._meter.check()

    def append(self, message: Message) -> None:
        self._state.add_message(message)
        if self._opening is not None:
            self._opening.append(message)
        self._track(message)
        if isinstance(message, AssistantMessage):
            self._model_spoke(message)
        elif isinstance(message, ToolResult):
            self._call_ended(message)
        elif message.origin in ("steering", "daemon", "child"):
            self._state.emit(events.MESSAGE, Said(message.origin, message.content))

    async def wait_for_mail(self) -> None:
        while not self._mailbox.has_mail:
            await asyncio.shield(self._mailbox.next_arrival())

    def deliver_mail(self) -> list[UserMessage]:
        for message in (messages := self._mailbox.take()):
            self.append(message)
        return messages

    def delta(self, kind: DeltaKind, text: str) -> None:
        offset = self._offsets.get(kind, 0)
        self._offsets[kind] = offset + len(text)
        if kind == "text":
            self._streamed.append(text)
        self._state.emit_delta(kind, offset, text)

    def retrying(self, retry: Retrying) -> None:
        self.discard_stream()
        self._meter.check()
        self._state.emit(events.RETRYING, retry)

    def wasted(self, usage: Usage, *, is_estimate: bool) -> None:
        if is_estimate:
            self._state.note(CUT_OFF)
        self._meter.add(usage)

    def discard_stream(self) -> None:
        self._streamed.clear()
        self._offsets.clear()

    def start_call(self, call: ToolCall) -> None:
        # One that was waiting for an answer when the last daemon stopped has started already.
        if call.id not in self._progress.started_calls:
            self._state.start_call(call.id)
            started = ToolStart(call.id, call.name, _shorten(call.arguments))
            self._state.emit(events.TOOL_START, started)

    def interrupt_calls(self, output: str) -> None:
        """Started calls are never run again, but one that waits for an answer has done nothing."""
        progress = self._progress
        if progress.approval or self._state.record.question or progress.question_answer is not None:
            return
        text = f"{output}\n{CUT_SHORT}".lstrip() + CHILDREN_GO_ON * bool(progress.children)
        self.fail_started_calls(text)

    def fail_started_calls(self, text: str) -> None:
        for call in self.unanswered:
            if call.id in self._progress.started_calls:
                self.append(result_of(call, text, is_error=True))

    def close(self, interrupted_output: str) -> None:
        """Leave a transcript that can be resumed: every call answered, and nothing dropped."""
        if text := "".join(self._streamed):
            model = self._state.record.model
            self.append(AssistantMessage([Text(text)], model, "cut", Usage(), now()))
        if len(self._progress.started_calls) > 1:  # those beside a call that asked did run
            self._state.clear_approval()
        self.interrupt_calls(interrupted_output)
        for call in self.unanswered:
            self.append(result_of(call, NEVER_RUN, is_error=True))
        self._state.clear_approval()
        if unread := sum(message.origin == "steering" for message in self.deliver_mail()):
            self._state.note(
                f"The run ended before {unread} steering message(s) were read; a resume has them."
            )

    async def _load(self, start: int, *earlier: int) -> list[tuple[int, Message]]:
        return await self._store.history(self._state.record.id, start, earlier)

    def _track(self, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            self._unanswered |= {call.id: call for call in message.calls}
            if (text := message.text).strip():
                self.last_text = text
        elif isinstance(message, ToolResult):
            self._unanswered.pop(message.tool_call_id, None)

    def _model_spoke(self, message: AssistantMessage) -> None:
        self.discard_stream()
        if message.stop_reason != "cut" and not self._state.record.runner:
            self._meter.add(message.usage)
        if text := message.text:
            self._state.emit(events.MESSAGE, Said("model", text))

    def _call_ended(self, result: ToolResult) -> None:
        self._mailbox.drop_report_in(result)
        if result.tool_call_id in self._progress.started_calls:
            self._state.end_call(result.tool_call_id)
            preview = result.content[:PREVIEW_CHARS]
            ended = ToolEnd(result.tool_call_id, result.tool_name, result.is_error, preview)
            self._state.emit(events.TOOL_END, ended)


def is_summary(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.origin == "summary"


def _shorten(value: Any, depth: int = 4) -> Any:
    if isinstance(value, str):
        return cut_after(value, ARGUMENT_CHARS)
    if isinstance(value, dict):
        return {key: _shorten(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list):
        return [_shorten(item, depth - 1) for item in value[:20]] if depth else "…"
    return value
