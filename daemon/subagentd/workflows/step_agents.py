"""What a run does to its agents. Each action can be repeated after a crash to no further effect."""

import asyncio
import contextlib
from typing import NamedTuple

from subagent_protocol import params
from subagent_protocol.delegation import shorten
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.groups import GroupRef
from subagent_protocol.records import AgentRecord
from subagentd.admission.groups import Group
from subagentd.agents.manager import AgentManager
from subagentd.agents.registry import AgentRegistry
from subagentd.landing.merging import Merging
from subagentd.run.outcome import Outcome


class StepAgents(NamedTuple):
    agents: AgentManager
    registry: AgentRegistry
    merging: Merging

    async def spawn(self, request: params.Spawn, group: Group) -> list[str]:
        first = await self.agents.spawn(request, asyncio.Lock())
        if not first.attempt:
            return [first.id]
        members = await self.registry.members(group)
        return [each.id for each in members if each.attempt and each.attempt.task == first.id]

    async def find(self, agent_id: str) -> AgentRecord | None:
        """None if it has been removed."""
        try:
            return await self.registry.find(params.AgentRef(id=agent_id))
        except RpcError as error:
            if error.kind is not ErrorKind.notFound:
                raise
            return None

    async def take_up(self, record: AgentRecord, like: params.Spawn) -> None:
        """Resume an ended agent that failed, or queue its work again if only the merge did."""
        if not record.status.succeeded:
            cause = f" {shorten(record.error, 2000)}" if record.error else ""
            prompt = f"Your last run ended as {record.status}.{cause}\nGo on with your task."
            resume = params.Resume(
                id=record.id,
                prompt=prompt,
                approve_all=like.approve_all,
                unattended=like.unattended,
                stop_on_disconnect=like.stop_on_disconnect,
                env=like.env,
            )
            await self.agents.resume(resume, asyncio.Lock())
        else:
            await self.merging.queue(record, like)

    async def settled(self, agent_id: str) -> AgentRecord | None:
        """Its record, once it has ended and left the merge queue. None if it has been removed."""
        never: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        while record := await self.find(agent_id):
            if agent := self.registry.under_way(agent_id):
                await asyncio.wait([agent.ended])
            elif self.merging.holds(agent_id):
                await self.merging.wait(params.Wait(id=agent_id), never)
            else:
                return (await self.registry.latest(agent_id)).record
        return record

    async def stop(self, group: Group, agent_ids: list[str], outcome: Outcome) -> None:
        """The merges first, since the queue may resume an agent to mend one."""
        for agent_id in filter(self.merging.holds, agent_ids):
            with contextlib.suppress(RpcError):  # it has left the queue meanwhile
                await self.merging.cancel(params.AgentRef(id=agent_id))
        await self.agents.stop_group(GroupRef(group=group.name), asyncio.Lock(), outcome)


def can_go_on(record: AgentRecord | None) -> bool:
    if record and record.runner and record.status.ended and not record.status.succeeded:
        return "resume" not in record.runner.lacks
    return record is not None


def failure_of(agent_id: str, record: AgentRecord | None) -> str | None:
    if not record:
        return f"Agent {agent_id} has been removed."
    if not record.status.succeeded:
        return f"Agent {agent_id} ended as {record.status}. {record.error or ''}".strip()
    if record.landing and _stayed_out(record):
        return f"The work of {agent_id} stayed out. {record.landing.reason or ''}".strip()
    return None


def _stayed_out(record: AgentRecord) -> bool:
    """An agent that changed nothing has no `landing`."""
    landing = record.landing
    return bool(record.auto_merge and landing and landing.state in ("unmerged", "conflict"))
