"""One agent's events, printed as they come."""

from subagent_client import describe
from subagent_client.activity import Activity
from subagent_client.display.screen import Screen
from subagent_client.printable import one_line
from subagent_client.retry_notice import RetryNotice
from subagent_protocol import events
from subagent_protocol.records import Check, Retry


class Progress:
    """Prints a run so that its answer is seen once.

    With `echo`, stdout is the same terminal, so text is printed line by line as it arrives.
    Without, a turn's text is held until more work shows that it was not the answer.
    """

    def __init__(self, screen: Screen, *, echo: bool) -> None:
        self._screen = screen
        self._activity = Activity()
        self._retry_notice = RetryNotice(self._void_text)
        self._echo = echo
        self._printed = ""
        self._held = ""
        self._last_said = ""

    def finish(self, result: str) -> bool:
        """Print what a run that was cut off has left, and say whether `result` was shown."""
        if self._echo and (text := self._activity.text):
            self._end_text(result if result.startswith(text.rstrip()) else text)
        return self._echo and result.strip() == self._last_said.strip()

    def handle(self, event: events.Event) -> None:
        data = event.typed()
        self._activity.update(event.event, data)
        self._screen.status = self._activity.status_line
        self._retry_notice.update(data)
        match data:
            case events.Delta() if self._echo:
                text = self._activity.text
                self._print_up_to(text[: text.rfind("\n") + 1])
            case events.Said(origin="model"):
                self._end_text(data.text)
            case events.Said(origin="steering" | "daemon" | "child"):
                self._line(f"[{data.origin}] {one_line(data.text)}", "yellow")
            case events.ToolStart():
                self._line(f"→ {describe.tool_call(data.tool, data.arguments)}", "cyan")
            case events.ToolEnd(is_error=True):
                self._line(f"  {describe.event(event)}", "red")
            case events.Notified() | Check():
                self._line(describe.event(event), "yellow")
            case events.Compacted():
                self._line(f"Compacted {describe.event(event)}", "yellow")
            case events.Retrying(waits=True):  # the record that follows tells of it
                self._printed = ""
            case events.Retrying(attempt=0):  # it joins others' wait, and has made no request
                self._retry_notice.tell(Retry(event.time + data.delay_ms, event.time, data.error))
            case events.Retrying() | events.ModelChanged():
                self._void_text(f"The model request failed: {describe.event(event)}")
        self._screen.draft = self._activity.text[len(self._printed) :] or self._held

    def _void_text(self, why: str) -> None:
        self._printed = ""
        self._line(why, "yellow")

    def _print_up_to(self, text: str) -> None:
        self._screen.draft = ""
        if not self._printed.startswith(text):
            self._screen.print(text.removeprefix(self._printed))
            self._printed = text

    def _end_text(self, text: str) -> None:
        if self._echo:
            self._print_up_to(text)
            self._printed = ""
            self._last_said = text or self._last_said
        else:
            self._flush()
            self._held = text

    def _flush(self) -> None:
        self._screen.draft = ""
        if self._held.strip():
            self._screen.print(self._held)
        self._held = ""

    def _line(self, text: str, style: str) -> None:
        self._flush()
        self._screen.print(text, style)
