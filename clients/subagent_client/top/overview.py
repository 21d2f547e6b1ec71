"""The first screen: the queue, and a row for each agent."""

from textual.events import Click

from subagent_client.top import agent_actions
from subagent_client.top.canvas import Line
from subagent_client.top.conversation import Conversation
from subagent_client.top.dialogs import TextDialog
from subagent_client.top.row_order import Row
from subagent_client.top.state import Agent
from subagent_client.top.table import Table, details
from subagent_client.top.totals import totals
from subagent_client.top.view import AppContext, View, keys, rule
from subagent_protocol import methods
from subagent_protocol.params import SetSetting
from subagent_protocol.wire import Params

HEAD_LINES = 2
FOOT_LINES = 4


class Overview(View):
    BINDINGS = [
        *agent_actions.AGENT_KEYS,
        *keys({"enter": "open", "i": "app.inbox", "p": "pause", "l": "limit", "q": "app.quit"}),
    ]

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self.selected: Agent | None = None
        self._cursor = self._top = 0
        self._chosen = False

    def draw(self, width: int, height: int) -> list[Line]:
        order = self.context.order
        rows, table = order.rows, Table(order, width)
        self.body_height = room = max(height - HEAD_LINES - FOOT_LINES, 1)
        # The cursor stays on an agent that was chosen. Until then the view stays at the top.
        chosen = self.selected if self._chosen else None
        self._select(order.index.get(chosen.record.id) if chosen else 0)
        self._top = min(self._top, max(self._cursor - 1, 0), max(len(rows) - room, 0))
        self._top = max(self._top, self._cursor - room + 1)
        shown = range(self._top, min(self._top + room, len(rows)))
        body = [table.row(rows[index], index == self._cursor) for index in shown]
        if not rows and self.context.state.loaded:
            body = [(), [('No agents yet. Start one with: subagent spawn "PROMPT"', "dim")]]
        place = f"{shown.start + 1:,}-{shown.stop:,} of {len(rows):,}" if len(rows) > room else ""
        return [
            totals(self.context.state.queue, order, width),
            table.titles(),
            *body,
            *[()] * (room - len(body)),
            rule(width, place),
            *(details(self.selected, order, width) if self.selected else [()] * 3),
        ]

    def hints(self) -> dict[str, str]:
        pause = "unpause" if self._paused else "pause"
        waiting = self.context.state.inbox.total
        opening = {"enter": "open"} if self.selected else {}
        return (
            opening
            | agent_actions.available_keys(self.selected)
            | {
                "i": f"inbox {waiting:,}" if waiting else "inbox",
                "p": pause,
                "l": "limit",
                "q": "quit",
            }
        )

    @property
    def _paused(self) -> bool:
        queue = self.context.state.queue
        return queue is not None and "user" in queue.paused_by

    def _select(self, index: int | None, upwards: bool = False) -> None:
        rows = self.context.order.rows
        index = max(min(self._cursor if index is None else index, len(rows) - 1), 0)
        if rows and not isinstance(rows[index], Row):  # a heading, which has a row on either side
            index += -1 if upwards and index else 1
        row = rows[index] if rows else None
        self._cursor, self.selected = index, row.agent if isinstance(row, Row) else None

    def action_move(self, lines: int) -> None:
        self._chosen = self._cursor + lines >= 0
        self._select(self._cursor + lines, upwards=lines < 0)
        self.canvas.redraw()

    def action_jump(self, to_end: bool) -> None:
        self.action_move(len(self.context.order.rows) * (1 if to_end else -1))

    async def on_click(self, click: Click) -> None:
        if 0 <= (line := click.screen_y - HEAD_LINES) < self.body_height:
            self.action_move(self._top + line - self._cursor)
            if click.chain == 2:
                await self.action_open()

    async def action_open(self) -> None:
        if self.selected:
            self._chosen = True
            await self.app.push_screen(Conversation(self.context, self.selected))

    async def action_act(self, key: str) -> None:
        await agent_actions.act(self, self.selected, key)

    def action_pause(self) -> None:
        method = methods.QUEUE_RESUME if self._paused else methods.QUEUE_PAUSE
        self.attempt(lambda: self.context.client.call(method, Params()))

    async def action_limit(self) -> None:
        async def apply(text: str) -> None:
            typed = text.strip()
            # What is no number goes as it is, for the daemon to say what it wants.
            value = int(typed) if typed.isdecimal() and len(typed) < 10 else typed
            change = SetSetting("maxConcurrent", value)
            applied = await self.context.client.call(methods.SETTINGS_SET, change)
            self.context.show_notice(
                applied.message, "green" if applied.level == "info" else "yellow"
            )

        await self.app.push_screen(
            TextDialog(self.context, "How many agents may run at once?", apply)
        )
