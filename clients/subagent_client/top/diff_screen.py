"""An agent's diff, with a cursor for commenting on its lines."""

from subagent_client import describe
from subagent_client.top import work_actions
from subagent_client.top.canvas import Line
from subagent_client.top.dialogs import TextDialog
from subagent_client.top.pager import Pager
from subagent_client.top.patch_lines import patch_lines
from subagent_client.top.state import Agent
from subagent_client.top.view import AppContext, PagerScreen, keys
from subagent_protocol import methods
from subagent_protocol.comments import AddComment, SendComments
from subagent_protocol.worktrees import Diff


class DiffScreen(PagerScreen):
    BINDINGS = keys({"c": "comment", "S": "send"} | {k: f"act('{k}')" for k in work_actions.KEYS})

    def __init__(self, context: AppContext, agent: Agent, diff: Diff, waiting: int) -> None:
        """`waiting` counts the comments that have not been sent."""
        self._lines = patch_lines(diff)
        title = f"{agent.label}: {describe.diffstat(diff.diffstat)}"
        super().__init__(context, title, Pager([span for span, _ in self._lines]))
        self._agent, self._waiting, self._cursor = agent, waiting, 0

    def draw(self, width: int, height: int) -> list[Line]:
        content, (plain, _) = self.pager.content, self._lines[self._cursor]
        content[self._cursor] = plain[0], "reverse"
        lines = super().draw(width, height)
        content[self._cursor] = plain
        return lines

    def hints(self) -> dict[str, str]:
        send = {"S": f"send {self._waiting}"} if self._waiting else {}
        return super().hints() | {"c": "comment"} | send | work_actions.available_keys(self._agent)

    def action_move(self, lines: int) -> None:
        self._cursor = max(min(self._cursor + lines, len(self._lines) - 1), 0)
        self.pager.reveal(self._cursor)
        self.canvas.redraw()

    def action_page(self, pages: int) -> None:
        # By the screen's lines, since one line of a patch may be taller than the screen.
        self.pager.move(pages * max(self.body_height - 1, 1))
        self._cursor = self.pager.first_paragraph
        self.canvas.redraw()

    def action_jump(self, to_end: bool) -> None:
        self._cursor = len(self._lines) - 1 if to_end else 0
        super().action_jump(to_end)

    async def action_act(self, key: str) -> None:
        await work_actions.act(self, self._agent, key)

    async def action_comment(self) -> None:
        _, place = self._lines[self._cursor]
        request, opening = AddComment(id=self._agent.record.id, text=""), ""
        subject = "the work as a whole"
        if place and place.line:
            request.path, request.line, request.line_text = place
            subject = f"{place.path}:{place.line}"
        elif place:
            subject = f"a line removed from {place.path}"
            opening = f"About {subject}:\n> {place.text}\n"

        async def add(text: str) -> None:
            request.text = text.strip() and opening + text
            added = await self.context.client.call(methods.COMMENT_ADD, request)
            self._waiting += 1
            quote = f": {added.quote}" if added.quote else "."
            self.context.show_notice(f"Noted on {added.place or subject}{quote}", "green")

        await self.app.push_screen(TextDialog(self.context, f"Comment on {subject}", add))

    def action_send(self) -> None:
        async def send() -> None:
            request = SendComments(id=self._agent.record.id, env=self.context.client.environment())
            sent = await self.context.client.call(methods.COMMENT_SEND, request)
            self._waiting = 0
            comments = describe.count(sent.count, "comment")
            self.context.show_notice(f"Sent {comments} to {self._agent.label}.", "green")

        self.attempt(send)
