"""What the dashboard knows: the records, kept current by events."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from subagent_client.activity import Activity
from subagent_protocol import events
from subagent_protocol.approvals import Approval, ApprovalAnswered
from subagent_protocol.inbox import Inbox
from subagent_protocol.records import AgentRecord, Status
from subagent_protocol.worktrees import Removed


@dataclass(slots=True, eq=False)
class Agent:
    record: AgentRecord
    order: int
    """Rises with each spawn and resume, as the queue's own order does."""
    earlier_turns: int | None = None
    """Those of earlier runs, if the resume was seen. The turn limit counts from there."""
    activity: Activity = field(default_factory=lambda: Activity("working"))
    approval: Approval | None = None
    revision: int = 0
    """Rises whenever the transcript may have grown."""

    @property
    def label(self) -> str:
        return self.record.name or self.record.id[:8]


class DashboardState:
    def __init__(self) -> None:
        self.agents: dict[str, Agent] = {}
        self.queue: events.QueueState | None = None
        self.inbox = Inbox([], 0, 0)
        self.loaded = False
        self.order_version = 0
        """Rises whenever the rows may need another order."""
        self._orders = itertools.count()
        self._seq = 0

    def load(self, records: Iterable[AgentRecord], approvals: Iterable[Approval], seq: int) -> None:
        """Start anew from `records`, oldest first, as they stood at `seq` or later."""
        self.agents = {record.id: Agent(record, next(self._orders)) for record in records}
        for approval in approvals:
            if agent := self.agents.get(approval.agent_id):
                agent.approval = approval
        self._seq, self.loaded = seq, True
        self.order_version += 1

    def apply(self, event: events.Event) -> None:
        """An event from before the list tells what an agent is doing, and alters no record."""
        if event.id is None:
            return
        data = event.typed()
        is_news = event.seq is not None and event.seq > self._seq
        if is_news and isinstance(data, AgentRecord) and event.id not in self.agents:
            self.agents[event.id] = Agent(data, next(self._orders))
        if not (agent := self.agents.get(event.id)):
            return
        agent.activity.update(event.event, data)
        if isinstance(data, AgentRecord) and data.status is not Status.RUNNING:
            agent.activity.text = ""  # the transcript has it now
        if event.event in (events.CREATED, events.RESUMED):
            agent.order, agent.earlier_turns = next(self._orders), data.turn_count
            self.order_version += 1
        if is_news:
            agent.revision += 1
            self._update(agent, data)

    def _update(self, agent: Agent, data: object) -> None:
        match data:
            case AgentRecord():
                agent.record = data
                self.order_version += 1
            case events.TurnEnd():
                for counter in data.__struct_fields__:
                    setattr(agent.record, counter, getattr(data, counter))
            case events.ModelChanged():
                agent.record.model = data.model
            case Approval():
                agent.approval = data
            case ApprovalAnswered():
                agent.approval = None
            case Removed():
                del self.agents[agent.record.id]
                self.order_version += 1
