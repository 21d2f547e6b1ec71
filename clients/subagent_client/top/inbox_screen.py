"""What needs a person, with the table's keys for the agent of each item."""

from collections.abc import Callable

from subagent_client import describe
from subagent_client.describe_rows import NOTES_MARK
from subagent_client.printable import one_line
from subagent_client.top import agent_actions
from subagent_client.top.canvas import Line, fit
from subagent_client.top.conversation import Conversation
from subagent_client.top.state import Agent
from subagent_client.top.totals import totals
from subagent_client.top.view import AppContext, View, keys, rule
from subagent_protocol import methods
from subagent_protocol.inbox import Dismiss, InboxItem
from subagent_protocol.wire import now

HEAD_LINES = 2
FOOT_LINES = 4
NEEDS_ANSWER = ("approval", "question", "key")
COLOURS = dict.fromkeys(NEEDS_ANSWER, "yellow") | {"conflict": "red", "failed": "red"}


class InboxScreen(View):
    BINDINGS = [
        *agent_actions.AGENT_KEYS,
        *keys({"enter": "open", "c": "clear", "i,escape": "app.pop_screen", "q": "app.quit"}),
    ]

    def __init__(self, context: AppContext, refresh_inbox: Callable[[], None]) -> None:
        super().__init__(context)
        self._refresh_inbox = refresh_inbox
        self._items: list[InboxItem] = []
        """As last drawn, so that a key acts on what was seen."""
        self._cursor = self._top = 0

    @property
    def _item(self) -> InboxItem | None:
        return self._items[self._cursor] if self._items else None

    @property
    def _agent(self) -> Agent | None:
        return self.context.state.agents.get(self._item.id) if self._item else None

    @property
    def _agent_to_open(self) -> Agent | None:
        """A conversation is no place to give a key."""
        return self._agent if self._item and self._item.kind != "key" else None

    def draw(self, width: int, height: int) -> list[Line]:
        state, before = self.context.state, self._item
        self._items = items = state.inbox.items
        # The cursor stays on its item, or else takes the one that has moved into its place.
        places = (index for index, item in enumerate(items) if before and item.id == before.id)
        self._select(next(places, self._cursor))
        self.body_height = room = max(height - HEAD_LINES - FOOT_LINES, 1)
        self._top = min(self._top, self._cursor, max(len(items) - room, 0))
        self._top = max(self._top, self._cursor - room + 1)
        shown = items[self._top : self._top + room]
        body = [self._row(item, width) for item in shown] or [[("Nothing needs you.", "dim")]]
        place = f"{self._cursor + 1:,} of {state.inbox.total:,}" if items else ""
        return [
            totals(state.queue, self.context.order, width),
            [(_columns("INBOX", "AGENT", "WHAT", "AGE", width), "bold underline")],
            *body,
            *[()] * (room - len(body)),
            rule(width, place),
            *self._details(width),
        ]

    def _row(self, item: InboxItem, width: int) -> Line:
        name = item.name or item.description or item.id
        age = describe.duration((now() - item.since) // 1000 * 1000).replace(".0s", "s")
        kind = item.kind + NOTES_MARK * bool(item.notes)
        text = _columns(kind, name, item.summary, age, width)
        return [(text, "reverse" if item is self._item else COLOURS.get(item.kind, "none"))]

    def _details(self, width: int) -> list[Line]:
        if not (item := self._item):
            return [()] * 3
        notes = f"{NOTES_MARK} {' '.join(item.notes)}" if item.notes else ""
        lines = (item.summary, "bold"), (notes, "yellow"), (item.command, "dim")
        return [[(one_line(text, width), style)] for text, style in lines]

    def hints(self) -> dict[str, str]:
        opening = {"enter": "open"} if self._agent_to_open else {}
        clear = {"c": "clear"} if self._item and self._item.kind not in NEEDS_ANSWER else {}
        acting = agent_actions.available_keys(self._agent)
        return opening | acting | clear | {"i": "table", "q": "quit"}

    def _select(self, index: int) -> None:
        self._cursor = max(min(index, len(self._items) - 1), 0)

    def action_move(self, lines: int) -> None:
        self._select(self._cursor + lines)
        self.canvas.redraw()

    def action_jump(self, to_end: bool) -> None:
        self.action_move(len(self._items) * (1 if to_end else -1))

    async def action_open(self) -> None:
        if self._item and (agent := self._agent_to_open):
            if self._item.kind == "unread":
                self.action_clear()
            await self.app.push_screen(Conversation(self.context, agent))
        else:
            self._name_the_command()

    async def action_act(self, key: str) -> None:
        if self._agent:
            await agent_actions.act(self, self._agent, key)
        else:
            self._name_the_command()

    def _name_the_command(self) -> None:
        """For a key, a workflow, a schedule, or an agent that is older than the table's rows."""
        if self._item:
            self.context.show_notice(f"For this one, run: {self._item.command}")

    def action_clear(self) -> None:
        async def dismiss(item: InboxItem) -> None:
            await self.context.client.call(methods.INBOX_DISMISS, Dismiss(ids=[item.id]))
            self._refresh_inbox()

        if (item := self._item) and item.kind in NEEDS_ANSWER:
            self.context.show_notice("It stays until it is answered.")
        elif item:
            self.attempt(lambda: dismiss(item))


def _columns(kind: str, name: str, summary: str, age: str, width: int) -> str:
    start = f"{fit(kind, 9)} {fit(one_line(name), max(width // 5, 13))} "
    return fit(start + one_line(summary, width), width - 5) + age.rjust(5)
