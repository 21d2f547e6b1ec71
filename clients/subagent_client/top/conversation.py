"""One agent's conversation, live."""

import asyncio
import io

from subagent_client.display.screen import Screen
from subagent_client.display.transcript_printer import TranscriptPrinter
from subagent_client.top import agent_actions
from subagent_client.top.canvas import Line, Span
from subagent_client.top.pager import Pager, paragraphs
from subagent_client.top.row_order import Row
from subagent_client.top.state import Agent
from subagent_client.top.table import Table
from subagent_client.top.view import FAILURES, AppContext, PagerScreen, keys

BLANK = ("", "none")
UNDER_DIALOG = 3


class CapturedScreen(Screen):
    """Takes what `subagent logs` would print, so that the two read alike."""

    def __init__(self) -> None:
        super().__init__(io.StringIO())
        self.fresh: list[Span] = []

    def print(self, text: str, style: str = "") -> None:
        if style in ("", "bold"):  # someone speaks
            self.fresh.append(BLANK)
        self.fresh += paragraphs(text.replace("\r\n", "\n").rstrip("\n"), style or "none")


class Conversation(PagerScreen):
    BINDINGS = [*agent_actions.AGENT_KEYS, *keys({"f": "toggle_full"})]

    def __init__(self, context: AppContext, agent: Agent) -> None:
        super().__init__(context, agent.label, Pager([], follow=True))
        self._agent_id = agent.record.id
        self._full = False
        self._wake = asyncio.Event()

    @property
    def agent(self) -> Agent | None:
        return self.context.state.agents.get(self._agent_id)

    def on_mount(self) -> None:
        self.run_worker(self._follow(), exclusive=True)

    def update(self) -> None:
        self._wake.set()
        super().update()

    def on_screen_suspend(self) -> None:
        self.canvas.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        # What is typed is most often about the newest lines, so they move out of its way.
        return super().draw(width, height if self.is_active else height - UNDER_DIALOG)

    def head(self, width: int) -> list[Line]:
        if not self.agent:
            return [[("This agent has been removed.", "yellow")]]
        table = Table(self.context.order, width)
        return [table.titles(), table.row(Row(self.agent, ""))]

    def hints(self) -> dict[str, str]:
        detail = {"f": "brief" if self._full else "full"}
        return super().hints() | agent_actions.available_keys(self.agent) | detail

    async def action_act(self, key: str) -> None:
        await agent_actions.act(self, self.agent, key)

    def action_toggle_full(self) -> None:
        self._full = not self._full
        self.on_mount()

    async def _follow(self) -> None:
        printed = CapturedScreen()
        log = TranscriptPrinter(
            self.context.client, self._agent_id, printed, full=self._full, as_entry=None
        )
        content: list[Span] = []
        settled, revision = 0, None
        while agent := self.agent:
            self._wake.clear()
            # The draft stays in view until the message that replaces it is here.
            if revision != agent.revision:
                revision = agent.revision
                try:
                    await log.catch_up()
                except FAILURES as error:
                    self.context.show_notice(str(error), "red")
            if printed.fresh or revision == agent.revision:
                content[settled:] = printed.fresh[not settled :]
                settled, printed.fresh = len(content), []
                if draft := agent.activity.text:
                    content += [BLANK, *paragraphs(draft.replace("\r\n", "\n"))]
                for note in agent.record.notes:
                    content += [BLANK, *paragraphs(f"Note: {note}", "yellow")]
                self.pager.content = content
                self.canvas.redraw()
            await self._wake.wait()
