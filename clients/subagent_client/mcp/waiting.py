"""Waiting for an agent, and saying meanwhile what it does."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from subagent_client import describe
from subagent_client.client import Client
from subagent_client.family import Family
from subagent_client.pending import open_approvals
from subagent_client.printable import printable
from subagent_protocol import events
from subagent_protocol.approvals import Approval, ApprovalAnswered
from subagent_protocol.records import AgentRecord, Check, Reason

# Clients that renew a call's timeout on progress commonly give it 60 s.
HEARTBEAT_SECONDS = 10
TEXT_CHARS = 200

Found = TypeVar("Found")
Progress = Callable[[str], Awaitable[None]]


def approval_hint(asker: str, agent: str) -> str:
    who = "It" if asker == agent else f"Its subagent {asker}"
    return f"{who} waits for a person's approval: `subagent approve {asker}`, or `subagent deny`."


async def wait(
    client: Client,
    agent: str,
    progress: Progress,
    watch: Callable[[list[Approval]], Found | None],
) -> AgentRecord | Found:
    """Until the run ends, the agent asks a question, or `watch` finds something in the open
    approvals. Cancelling leaves the agent alone."""
    async with Family(client, agent, deltas=True) as stream:
        if _needs_caller(record := await client.get(agent)):
            return record
        if found := watch(await open_approvals(client, agent)):
            return found
        activity = _ProgressReporter(record, stream, progress)
        heartbeat = asyncio.create_task(activity.repeat())
        try:
            while True:
                event = await anext(stream)
                data = event.typed()
                if isinstance(data, Approval | ApprovalAnswered) and (
                    found := watch(await open_approvals(client, agent))
                ):
                    return found
                if not (isinstance(data, AgentRecord) and _needs_caller(data)):
                    await activity.follow(event, data)
                # The event may be stale, and to get a result is what marks it as read.
                elif _needs_caller(record := await client.get(agent)):
                    return record
        finally:
            heartbeat.cancel()


def _needs_caller(record: AgentRecord) -> bool:
    return record.status.ended or record.reason is Reason.QUESTION


class _ProgressReporter:
    def __init__(self, record: AgentRecord, family: Family, progress: Progress) -> None:
        self._family = family
        self._agent = record.id
        self._progress = progress
        self._text = {"text": "", "thinking": ""}
        self._latest = _state(record)

    async def repeat(self) -> None:
        while True:
            await self._send()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def follow(self, event: events.Event, data: object) -> None:
        match data:
            case events.Delta(kind=kind):
                before = self._text[kind] if data.offset else ""
                text = self._text[kind] = (before + data.text)[-TEXT_CHARS:]
                self._latest = text if kind == "text" else f"thinking: {text}"
            case AgentRecord():
                self._latest = _state(data)
            case Approval() | ApprovalAnswered():
                pass
            case events.ToolStart() | events.Retrying() | events.ModelChanged() | Check():
                self._latest = describe.event(event)
            case _:
                return
        await self._send()

    async def _send(self) -> None:
        # What needs a person stays in sight, whatever the agent does meanwhile.
        hints = [approval_hint(each.agent_id, self._agent) for each in self._family.open.values()]
        message = f"{self._agent}: {' '.join(hints) or self._latest}"
        await self._progress(printable(message))


def _state(record: AgentRecord) -> str:
    asks = record.reason is Reason.APPROVAL
    return approval_hint(record.id, record.id) if asks else describe.status(record)
