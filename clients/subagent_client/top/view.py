"""What the screens share: the daemon, a canvas, the keys that move, and the bottom line."""

from collections.abc import Awaitable, Callable

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from subagent_client.client import Client
from subagent_client.errors import DaemonUnavailable
from subagent_client.printable import one_line
from subagent_client.top.canvas import Canvas, Line, Span
from subagent_client.top.pager import Pager, paragraphs
from subagent_client.top.row_order import RowOrder
from subagent_client.top.state import DashboardState
from subagent_protocol.errors import RpcError

FAILURES = (RpcError, DaemonUnavailable)
WHEEL_LINES = 3


def keys(actions: dict[str, str]) -> list[BindingType]:
    # With priority a key is acted on before the next is read, so none lands on the wrong screen.
    return [Binding(key, action, priority=True) for key, action in actions.items()]


class AppContext:
    """What outlives any one screen."""

    def __init__(self, client: Client, changed: Callable[[], None]) -> None:
        self.client, self.changed = client, changed
        self.state = DashboardState()
        self.notice: Span | None = None
        self.order, self._order_version = RowOrder({}), 0

    def update_order(self) -> None:
        """Once a frame, so that a key acts on the rows that were seen."""
        if self._order_version != self.state.order_version:
            self.order = RowOrder(dict(self.state.agents))
            self._order_version = self.state.order_version

    def show_notice(self, text: str, style: str = "yellow") -> None:
        self.notice = text, style
        self.changed()


class View(Screen[None]):
    BINDINGS = keys(
        {
            "up,k": "move(-1)",
            "down,j": "move(1)",
            "pageup": "page(-1)",
            "pagedown,space": "page(1)",
            "home,g": "jump(False)",
            "end,G": "jump(True)",
        }
    )

    def __init__(self, context: AppContext) -> None:
        super().__init__()
        self.context = context
        self.canvas = Canvas(self._draw_all)
        self.body_height = 1

    def compose(self) -> ComposeResult:
        yield self.canvas

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def hints(self) -> dict[str, str]:
        raise NotImplementedError

    def action_move(self, lines: int) -> None:
        raise NotImplementedError

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.body_height - 1, 1))

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(WHEEL_LINES)

    def on_screen_resume(self) -> None:
        self.update()

    def update(self) -> None:
        """The state has changed."""
        self.canvas.redraw()

    def attempt(self, work: Callable[[], Awaitable[object]]) -> None:
        """Make a request without holding up the keys, and show why if it fails."""

        async def guarded() -> None:
            try:
                await work()
            except FAILURES as error:
                self.context.show_notice(str(error), "red")

        self.app.run_worker(guarded())

    def _draw_all(self, width: int, height: int) -> list[Line]:
        foot: list[Line] = []
        if self.context.notice:
            text, style = self.context.notice
            notice = Pager(paragraphs(one_line(text, 3 * width), style)).view(width, 4)
            foot += filter(None, notice)
        hints = self.hints().items()
        gap = "  " if sum(len(k) + len(v) + 3 for k, v in hints) <= width + 2 else " "
        foot.append([span for k, v in hints for span in ((k, "cyan"), (f" {v}{gap}", "none"))])
        return self.draw(width, max(height - len(foot), 1)) + foot


def rule(width: int, label: str = "") -> Line:
    return [((f" {label} ──" if label else "").rjust(width, "─"), "dim")]


class PagerScreen(View):
    """A title above text that scrolls."""

    BINDINGS = keys({"escape,q": "app.pop_screen"})

    def __init__(self, context: AppContext, title: str, pager: Pager) -> None:
        super().__init__(context)
        self._title, self.pager = title, pager

    def head(self, width: int) -> list[Line]:
        return [[(one_line(self._title, width), "bold")]]

    def draw(self, width: int, height: int) -> list[Line]:
        head = [*self.head(width), rule(width)]
        self.body_height = height - len(head) - 1
        body = self.pager.view(width, self.body_height)
        return [*head, *body, rule(width, self.pager.progress)]

    def hints(self) -> dict[str, str]:
        return {"esc": "back", "↑↓": "scroll"}

    def action_move(self, lines: int) -> None:
        self.pager.move(lines)
        self.canvas.redraw()

    def action_jump(self, to_end: bool) -> None:
        self.pager.jump(to_end)
        self.canvas.redraw()
