"""One agent's conversation, as the editor shows it."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from acp import schema

from subagent_client import describe
from subagent_client.acp import tool_calls
from subagent_client.acp.content import text_block
from subagent_client.acp.streamed_text import StreamedText
from subagent_client.client import PAGE_SIZE, Client
from subagent_client.printable import printable
from subagent_protocol import events, methods, params
from subagent_protocol.messages import (
    AssistantMessage,
    Message,
    StopReason,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagent_protocol.notes import EARLIER, tallied
from subagent_protocol.records import AgentRecord


class Conversation:
    """Messages come from the transcript, which has them whole, and events say when each is due.

    The transcript runs ahead of the events. A message that was shown before its deltas had been
    read would be shown twice, so what has been fetched waits for its event.
    """

    def __init__(self, client: Client, send: Callable[[Any], Awaitable[None]]) -> None:
        self.typed_here: list[str] = []
        """Prompts that the editor shows already."""
        self.last_stop: StopReason | None = None
        self._client, self._send = client, send
        self._agent = self._folder = ""
        self._fetched: deque[Message] = deque()
        self._position = self._turns = self._seq = 0
        self._more = False
        self._text, self._thinking = StreamedText(), StreamedText()
        self._open_calls: dict[str, tuple[str, ToolCall]] = {}
        """Each with the id that the editor knows it by."""
        self._notes: set[tuple[int, str]] = set()

    @property
    def current_call(self) -> str | None:
        return next((key for key, _ in self._open_calls.values()), None)

    async def catch_up(self, record: AgentRecord) -> int:
        """Show all that is stored, and return the seq at which it stood."""
        self._agent, self._folder = record.id, tool_calls.folder_of(record)
        await self._fetch()
        while self._fetched:
            await self._show_next()
            if self._more and not self._fetched:
                await self._fetch()
        return self._seq

    async def handle(self, data: object) -> None:
        """Show an event's data."""
        match data:
            case events.Delta(kind="text"):
                await self._say(self._text.take(data.offset, data.text))
            case events.Delta():
                await self._think(self._thinking.take(data.offset, data.text))
            case events.Said(origin="model"):
                await self._show_until(lambda m: isinstance(m, AssistantMessage) and bool(m.text))
            case events.Said():
                await self._show_until(
                    lambda m: isinstance(m, UserMessage) and m.content == data.text
                )
            case events.ToolStart(tool_call_id=call):
                if call not in self._open_calls:
                    await self._show_until(lambda _: call in self._open_calls)
                if call in self._open_calls:
                    key, _ = self._open_calls[call]
                    await self._send(
                        schema.ToolCallProgress(tool_call_id=key, status="in_progress")
                    )
            case events.ToolEnd(tool_call_id=call) if call in self._open_calls:
                await self._show_until(lambda _: call not in self._open_calls)
            case events.TurnEnd():
                await self._end_turn(data)
            case events.Retrying():
                await self.note(f"Trying again in {describe.duration(data.delay_ms)}: {data.error}")
            case events.Compacted():
                await self.note("The conversation was summarised, to make room.")
            case AgentRecord():
                await self._update(data)

    async def note(self, text: str) -> None:
        """The bridge's own words, set apart from the model's."""
        quoted = "\n".join(f"> {line}" for line in printable(text).splitlines())
        await self._say(f"\n\n{quoted}\n\n")

    async def _update(self, record: AgentRecord) -> None:
        self._folder = tool_calls.folder_of(record)
        for text in record.notes:
            # A count is shown once it is final, and a note that a resume has kept is not repeated.
            is_old = text.startswith(EARLIER) and any(
                text == EARLIER + each for _, each in self._notes
            )
            if is_old or (tallied(text) and not record.status.ended):
                continue
            if (record.run, text) not in self._notes:
                self._notes.add((record.run, text))
                await self.note(text)

    async def _end_turn(self, turn: events.TurnEnd) -> None:
        def complete(_: object = None) -> bool:
            return self._turns >= turn.turn_count and not self._open_calls

        if not complete():  # an empty answer and a skipped call have no event of their own
            await self._show_until(complete)
        if turn.context_window:
            usage = schema.UsageUpdate(used=turn.context_tokens, size=turn.context_window)
            if turn.usage.cost_usd is not None:
                usage.cost = schema.Cost(amount=turn.usage.cost_usd, currency="USD")
            await self._send(usage)

    async def _fetch(self) -> None:
        skip = self._position + len(self._fetched)
        request = params.Transcript(id=self._agent, limit=PAGE_SIZE, cursor=skip)
        page = await self._client.call(methods.TRANSCRIPT, request)
        self._fetched += page.messages
        self._seq, self._more = page.seq, page.cursor is not None

    async def _show_until(self, is_last: Callable[[Message], bool]) -> None:
        while True:
            if not self._fetched:
                await self._fetch()
            if not self._fetched or is_last(await self._show_next()):
                return

    async def _show_next(self) -> Message:
        message = self._fetched.popleft()
        self._position += 1
        match message:
            case AssistantMessage():
                await self._show_answer(message)
            case ToolResult():
                if opened := self._open_calls.pop(message.tool_call_id, None):
                    await self._send(tool_calls.ended(*opened, message, self._folder))
            case UserMessage(origin="prompt" | "steering"):
                self._text, self._thinking = StreamedText(), StreamedText()
                self.last_stop = None
                await self._show_prompt(message)
            case UserMessage(origin="daemon"):
                await self.note(f"The agent was told: {message.content}")
            case UserMessage(origin="child"):
                await self.note(f"From a subagent: {message.content}")
        return message

    async def _show_prompt(self, prompt: UserMessage) -> None:
        if prompt.content not in self.typed_here:
            content, key = text_block(prompt.content), f"prompt-{self._position}"
            await self._send(schema.UserMessageChunk(content=content, message_id=key))
            return
        self.typed_here.remove(prompt.content)
        if prompt.origin == "steering":
            await self._say("\n\n")  # it stands further up, so nothing else parts the two answers

    async def _show_answer(self, answer: AssistantMessage) -> None:
        self._turns += answer.stop_reason != "cut"
        self.last_stop = answer.stop_reason
        thought = "".join(block.text for block in answer.content if isinstance(block, Thinking))
        # Providers may store thinking in another form than they stream it.
        if thought.startswith(self._thinking.shown):
            await self._think(self._thinking.finish(thought))
        self._thinking = StreamedText()
        await self._say(self._text.finish(answer.text))
        for call in answer.calls:
            # Some models use one id again and again, and ACP wants each once.
            key = printable(f"{self._position}-{call.id}")
            self._open_calls[call.id] = key, call
            await self._send(tool_calls.announced(key, call, self._folder))

    async def _say(self, text: str) -> None:
        if text:
            await self._send(schema.AgentMessageChunk(content=text_block(text)))

    async def _think(self, text: str) -> None:
        if text:
            await self._send(schema.AgentThoughtChunk(content=text_block(text)))
