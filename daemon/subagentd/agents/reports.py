"""An agent's report, in the words that parent agents get."""

from subagent_protocol import delegation
from subagent_protocol.messages import Message
from subagent_protocol.params import Transcript
from subagent_protocol.reports import AgentReport, GetReport
from subagentd.agents.registry import AgentRegistry


async def report(registry: AgentRegistry, request: GetReport) -> AgentReport:
    record = await registry.get(request)
    text = delegation.report(record)
    if request.verbose:
        messages: list[Message] = []
        cursor: int | None = 0
        while cursor is not None:
            page = await registry.transcript(Transcript(id=record.id, cursor=cursor))
            messages += page.messages
            cursor = page.cursor
        text += f"\n\nIts conversation:\n{delegation.outline(messages)}"
    text = delegation.shorten(text, request.max_chars or len(text))
    return AgentReport(text, record.status.ended and not record.status.succeeded, record)
