"""Asking the person: for text, for a yes, and about an approval."""

from collections.abc import Awaitable, Callable

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.events import Key
from textual.screen import ModalScreen
from textual.widgets import Static, TextArea

from subagent_client import describe
from subagent_client.approval_choices import ChoiceName, choices
from subagent_client.printable import one_line
from subagent_client.top.canvas import Line
from subagent_client.top.pager import Pager, paragraphs
from subagent_client.top.view import FAILURES, AppContext, PagerScreen, keys
from subagent_protocol import methods
from subagent_protocol.approvals import Approval, Respond

# Not `a`, which opens the request.
APPROVE_KEYS: dict[ChoiceName, str] = {"once": "y", "agent": "t", "project": "P", "always": "A"}


class Dialog(ModalScreen[None]):
    BINDINGS = keys({"escape": "close"})
    DEFAULT_CSS = """
    Dialog { background: transparent; }
    Dialog > Vertical {
        dock: bottom; height: auto; padding: 0 1;
        background: $background; border: round $secondary;
    }
    Dialog TextArea, Dialog TextArea:focus {
        height: auto; max-height: 8; border: none; padding: 0;
    }
    """

    def __init__(self, question: str, hint: str) -> None:
        super().__init__()
        self._question = Static(Text(one_line(question, 1000), "bold"))
        self._hint = Static(Text(hint, "dim"))

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, *self.fields(), self._hint)

    def fields(self) -> list[TextArea]:
        return []

    def action_close(self) -> None:
        if self.is_active:
            self.app.pop_screen()


class ConfirmDialog(Dialog):
    BINDINGS = keys({"y": "agree", "f": "agree_further", "n": "close"})

    def __init__(
        self,
        question: str,
        agreed: Callable[[], None],
        further: tuple[str, Callable[[], None]] | None = None,
    ) -> None:
        """`further` is a second kind of yes, with its words."""
        super().__init__(question, f"y yes  f {further[0]}  n no" if further else "y yes  n no")
        self._agreed, self._further = agreed, further

    def action_agree_further(self) -> None:
        if self._further:
            self.action_close()
            self._further[1]()

    def action_agree(self) -> None:
        self.action_close()
        self._agreed()


class Field(TextArea):
    async def on_key(self, key: Key) -> None:
        """Edit at once. Left to its binding, a backspace can be overtaken by the next letters."""
        if (bound := self.screen.active_bindings.get(key.key)) and bound.node is self:
            key.stop().prevent_default()
            await self.run_action(bound.binding.action)


class TextDialog(Dialog):
    """Stays open until `send` has worked, so that a refusal loses nothing that was typed."""

    BINDINGS = keys({"enter": "send", "ctrl+j": "new_line"})

    def __init__(
        self, context: AppContext, question: str, send: Callable[[str], Awaitable[object]]
    ) -> None:
        super().__init__(question, "enter send  ctrl+j new line  esc cancel")
        self.context, self._send = context, send
        self._field = Field(highlight_cursor_line=False)
        self._field.cursor_blink = False
        self._sending = False

    def fields(self) -> list[TextArea]:
        return [self._field]

    def on_mount(self) -> None:
        self.set_focus(self._field)

    # These two queue behind the keys that the field has yet to take.
    def action_new_line(self) -> None:
        self._field.call_later(self._field.insert, "\n")

    def action_send(self) -> None:
        if not self._sending:
            self._sending = True
            self._field.call_later(lambda: self.app.run_worker(self._deliver()))

    async def _deliver(self) -> None:
        try:
            await self._send(self._field.text)
        except FAILURES as error:
            self._hint.update(Text(one_line(str(error), 1000), "red"))
            if not self.is_active:
                self.context.show_notice(str(error), "red")
        else:
            self.action_close()
        self._sending = False


class ApprovalScreen(PagerScreen):
    """The whole command. It cannot be approved before its end has been on the screen."""

    BINDINGS = keys(
        {key: f"approve('{name}')" for name, key in APPROVE_KEYS.items()}
        | {"e": "edit_prefix", "n": "deny"}
    )

    def __init__(
        self, context: AppContext, label: str, approval: Approval, prefix: str | None = None
    ) -> None:
        self._choices = choices(approval, prefix)
        menu = [f"{APPROVE_KEYS[name]}  {choice.label}" for name, choice in self._choices.items()]
        text = paragraphs("\n".join([f"{label} {describe.approval(approval)}", "", *menu]))
        text[:1] = [(text[0][0], "yellow"), ("", "none")]
        super().__init__(context, "Approve this command?", Pager(text))
        self._label, self._approval = label, approval
        self._read = False

    def hints(self) -> dict[str, str]:
        prefix = {"e": "another prefix"} if self._approval.prefix else {}
        return {"y": "approve", "n": "deny"} | prefix | super().hints()

    def draw(self, width: int, height: int) -> list[Line]:
        lines = super().draw(width, height)
        self._read |= self.pager.at_end
        return lines

    def action_approve(self, name: ChoiceName) -> None:
        if not (choice := self._choices.get(name)):
            self.context.show_notice("That is not one of the choices for this request.")
        elif self._read:
            self.app.pop_screen()
            self.attempt(lambda: self._respond(choice.response))
        else:
            self.context.show_notice("The command goes on below. Scroll to its end first.")

    async def action_edit_prefix(self) -> None:
        async def offer(prefix: str) -> None:
            screen = ApprovalScreen(self.context, self._label, self._approval, prefix.strip())
            await app.switch_screen(screen)

        if self._approval.prefix:
            app = self.app
            app.pop_screen()
            question = "The first words of the commands to allow:"
            await app.push_screen(TextDialog(self.context, question, offer))

    async def action_deny(self) -> None:
        def deny(why: str) -> Awaitable[None]:
            return self._respond(Respond(self._approval.approval_id, "deny", why.strip() or None))

        self.app.pop_screen()
        question = "Deny it. Tell the agent why, or leave this empty."
        await self.app.push_screen(TextDialog(self.context, question, deny))

    async def _respond(self, response: Respond) -> None:
        await self.context.client.call(methods.APPROVALS_RESPOND, response)
        self.context.show_notice("Denied." if response.decision == "deny" else "Approved.", "green")
