"""What an agent is doing now, worked out from its events."""

from subagent_client import describe
from subagent_client.retry_notice import engine_wait, next_try
from subagent_protocol import events
from subagent_protocol.records import AgentRecord, Check, Status

AWAITING_MODEL = "waiting for the model"


class Activity:
    def __init__(self, doing: str = "") -> None:
        self.doing = doing
        """While no tool runs."""
        self.running: dict[str, events.ToolStart | Check] = {}
        self.text = ""
        """What the model has written in this turn so far."""
        self._effort = ""

    def update(self, name: str, data: object) -> None:
        match data:
            case Check() if name == events.CHECK_STARTED:
                self.running[events.CHECK_STARTED] = data
            case Check():
                self.running.pop(events.CHECK_STARTED, None)
            case AgentRecord():
                running = data.status is Status.RUNNING
                self.doing = AWAITING_MODEL if running else describe.status(data)
                if data.retry:
                    self.doing, self.text = f"waiting, {next_try(data.retry)}", ""
                elif data.engine_wait:
                    self.doing = f"waiting for {engine_wait(data)}"
                # After a restart, what was under way is void.
                if data.status in (Status.QUEUED, Status.INTERRUPTED):
                    self.text = ""
                if data.status is Status.QUEUED or data.status.ended:
                    self.running.clear()
            case events.Delta(kind="thinking"):
                self.doing = "thinking"
            # After a gap the text stays as it is, until it starts anew or comes whole.
            case events.Delta() if data.offset <= len(self.text):
                self.doing, self.text = "writing", self.text[: data.offset] + data.text
            case events.Said(origin="model"):
                self.text = ""
            case events.Retrying() | events.ModelChanged():
                self.doing, self.text = f"retrying: {data.error}", ""
            case events.ToolStart():
                self.running[data.tool_call_id] = data
            case events.ToolEnd():
                self.running.pop(data.tool_call_id, None)
            case events.TurnEnd():
                self.doing, self._effort = AWAITING_MODEL, f" · {describe.effort(data)}"
                self.running.clear()

    @property
    def status_line(self) -> str:
        names = ", ".join(
            f"the check: {each.command}" if isinstance(each, Check) else each.tool
            for each in self.running.values()
        )
        return (f"running {names}" if names else self.doing) + self._effort
