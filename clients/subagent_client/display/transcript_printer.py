"""Printing an agent's conversation."""

import textwrap
from collections.abc import Callable

from subagent_client import describe
from subagent_client.activity import Activity
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.screen import Screen
from subagent_client.errors import NotRunning
from subagent_client.printable import one_line, printable_json
from subagent_client.retry_notice import RetryNotice
from subagent_protocol import events
from subagent_protocol.messages import (
    AssistantMessage,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagent_protocol.patches import APPLY_PATCH, patch_in
from subagent_protocol.records import AgentRecord

OUTPUT_LINES = 5


class TranscriptPrinter:
    """Prints from the transcript alone, so following gives the same lines as reading later."""

    def __init__(
        self,
        client: Client,
        agent: str,
        screen: Screen,
        *,
        full: bool,
        as_entry: Callable[[Message], object] | None,
    ) -> None:
        self._client, self._agent, self._screen = client, agent, screen
        self._full, self._as_entry = full, as_entry
        self._count = 0
        self._last: Message | None = None

    async def catch_up(self) -> None:
        async for message in self._client.transcript(self._agent, skip=self._count):
            self._count, self._last = self._count + 1, message
            if self._as_entry:
                output.json_line(self._as_entry(message))
            else:
                self._print(message)

    async def follow(self) -> AgentRecord:
        activity, retry_notice = Activity(), RetryNotice(self._screen.print_note)
        async with self._client.subscribe(self._agent, deltas=self._screen.live) as stream:
            # Read after subscribing, so that the end cannot fall between the two.
            record = await self._client.get(self._agent)
            activity.update(events.UPDATED, record)
            self._screen.status = activity.status_line
            await self.catch_up()
            retry_notice.update(record)
            while not record.status.ended:
                event = await anext(stream)
                activity.update(event.event, data := event.typed())
                self._screen.draft, self._screen.status = activity.text, activity.status_line
                retry_notice.update(data)
                if event.event in events.FINAL and data.run >= record.run:
                    record = data
                try:
                    if event.event != events.DELTA:
                        await self.catch_up()
                except NotRunning:
                    # A draining daemon leaves as the run ends, and the stream still holds that end.
                    if record.status.ended and not self._end_with(record.result):
                        raise
        return record

    def _end_with(self, result: str | None) -> bool:
        """Close the log without the transcript, and say whether that could be done."""
        if isinstance(self._last, AssistantMessage) and self._last.text == result:
            return True
        if self._as_entry or not result:
            return False
        self._screen.print(result)
        self._screen.print_note(
            "The daemon has stopped. Lines before the result may be missing here."
        )
        return True

    def _print(self, message: Message) -> None:
        show = self._screen.print
        if isinstance(message, UserMessage):
            show(f"[{message.origin}] {message.content}", "bold")
        elif isinstance(message, ToolResult):
            show(self._tool_output(message), "red" if message.is_error else "dim")
        else:
            for block in message.content:
                match block:
                    case Text() if block.text.strip():
                        show(block.text)
                    case Thinking() if self._full:
                        show(f"[thinking] {block.text}", "dim italic")
                    case ToolCall() if self._full and (patch := _patch_of(block)):
                        show(f"→ {block.name}\n{patch}", "cyan")
                    case ToolCall() if self._full:
                        arguments = block.malformed or printable_json(block.arguments)
                        show(f"→ {block.name} {arguments}", "cyan")
                    case ToolCall():
                        show(f"→ {describe.tool_call(block.name, block.arguments)}", "cyan")

    def _tool_output(self, message: ToolResult) -> str:
        text = f"[failed] {message.content}" if message.is_error else message.content
        if not self._full:
            lines = text.rstrip().split("\n")
            kept = [line if len(line) < 200 else one_line(line) for line in lines[:OUTPUT_LINES]]
            if rest := len(lines) - len(kept):
                kept.append(f"… {describe.count(rest, 'more line')}")
            text = "\n".join(kept)
        return textwrap.indent(text, "  ")


def _patch_of(call: ToolCall) -> str:
    return patch_in(call.arguments) if call.name == APPLY_PATCH else ""
