"""All that needs a person."""

from subagent_protocol.inbox import Inbox, InboxItem, ListInbox
from subagentd.agents.registry import AgentRegistry
from subagentd.config.folders import project_root


class InboxService:
    def __init__(self, registry: AgentRegistry) -> None:
        self._live = registry.live

    async def listing(self, request: ListInbox) -> Inbox:
        project = await project_root(request.cwd)
        items = [
            InboxItem(
                kind="question",
                subject="agent",
                id=record.id,
                name=record.name,
                project=record.project,
                since=record.created_at,
                summary=" ".join(record.question.text.split()),
                command=f"subagent answer {record.id}",
                notes=record.notes,
            )
            for record in (agent.record for agent in self._live.values())
            if record.question
        ]
        here = [item for item in items if project in (None, item.project)]
        return Inbox(here[: request.limit or None], len(here), len(items) - len(here))
