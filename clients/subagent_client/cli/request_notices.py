"""Telling someone who only waits that an agent needs an approval or an answer."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from subagent_client import describe
from subagent_client.client import Client
from subagent_client.errors import DaemonUnavailable
from subagent_client.pending import answer_command, open_approvals
from subagent_client.printable import one_line
from subagent_protocol import events
from subagent_protocol.approvals import Approval
from subagent_protocol.errors import RpcError
from subagent_protocol.records import AgentRecord, Status

# A short wait is spared the extra connection, which over ssh is a login.
QUIET_SECONDS = 0.5
QUESTION_CHARS = 2000
_EVENTS = (events.APPROVAL_REQUESTED, events.QUESTION_ASKED)


@contextlib.asynccontextmanager
async def announce_requests(
    client: Client, awaited: Callable[[AgentRecord], bool], say: Callable[[str], None]
) -> AsyncIterator[None]:
    """Meanwhile, says what the awaited agents and their subagents ask for, and how to answer."""
    announced: set[str | tuple[str, int]] = set()

    async def announce(approval: Approval) -> None:
        if approval.approval_id in announced:
            return
        with contextlib.suppress(RpcError):  # removed meanwhile
            record = await client.get(approval.agent_id)
            while not awaited(record):
                if not record.parent_id:
                    return
                record = await client.get(record.parent_id)
            announced.add(approval.approval_id)
            say(f"{approval.agent_id} {describe.approval(approval)}")
            say(f"Answer with: {answer_command(approval, approval.agent_id)}")

    def announce_question(record: AgentRecord) -> None:
        # A child's question goes to its parent.
        if not (question := record.question) or record.parent_id or not awaited(record):
            return
        if (key := (record.id, question.deadline)) not in announced:
            announced.add(key)
            say(f"{record.id} asks: {one_line(question.text, QUESTION_CHARS)}")
            say(f"Answer with: {answer_command(question, record.id)}")

    async def watch() -> None:
        await asyncio.sleep(QUIET_SECONDS)
        # The wait itself reports a daemon that has gone.
        with contextlib.suppress(RpcError, DaemonUnavailable):
            async with client.subscribe(events=_EVENTS) as stream:
                for approval in await open_approvals(client):
                    await announce(approval)
                for record in await client.list(status=[Status.WAITING]):
                    announce_question(record)
                async for event in stream:
                    if event.event == events.APPROVAL_REQUESTED:
                        await announce(event.typed())
                    elif event.id:
                        with contextlib.suppress(RpcError):  # removed meanwhile
                            announce_question(await client.get(event.id))

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.wait([watching])
