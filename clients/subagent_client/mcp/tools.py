"""The five tools, for one folder."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

import anyio
import msgspec
from mcp.types import ElicitResult
from msgspec.structs import replace

from subagent_client import describe
from subagent_client.client import Client
from subagent_client.mcp import approvals, reports, waiting
from subagent_client.mcp.approvals import Dialogs
from subagent_client.mcp.definitions import (
    GET_RESULT,
    LIST,
    STOP,
    SUBAGENT,
    ListArguments,
    ResultArguments,
    StopArguments,
    SubagentArguments,
)
from subagent_client.mcp.ends import Ends
from subagent_client.mcp.started_runs import StartedRuns
from subagent_client.pending import open_approvals
from subagent_client.printable import one_line
from subagent_protocol import delegation, methods
from subagent_protocol.approvals import Approval
from subagent_protocol.delegation import STEER, Definition
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.params import Spawn
from subagent_protocol.places import Places
from subagent_protocol.records import ACTIVE, AgentRecord

ENDED_LISTED = 50
ENDED_SEARCHED = 1000
NO_CONVERSATION = (
    "inherit_context had no effect: MCP does not show your conversation, so the agent saw only"
    " the prompt."
)


class ToolAnswer(NamedTuple):
    text: str
    failed: bool = False


class Wanted(NamedTuple):
    """What a call is to report."""

    agent: str
    notes: tuple[str, ...] = ()
    verbose: bool = False
    diff: bool = False


class Paused(NamedTuple):
    """A call that goes on once the person has been asked."""

    approval: Approval
    wanted: Wanted


class ToolCall:
    """One tool call. `dialogs` is None if the host cannot show any."""

    def __init__(
        self, client: Client, progress: waiting.Progress, ends: Ends, dialogs: Dialogs | None
    ) -> None:
        self._client = client
        self._started_runs = StartedRuns(Places.from_env(), client.cwd)
        self._progress = progress
        self._ends = ends
        self._dialogs = dialogs

    async def run(self, name: str, given: dict[str, Any]) -> ToolAnswer | Paused:
        actions: dict[Definition, Callable[[Any], Awaitable[ToolAnswer | Paused]]] = {
            SUBAGENT: self._delegate,
            GET_RESULT: self._result,
            STEER: self._steer,
            STOP: self._stop,
            LIST: self._list,
        }
        if not (tool := next((each for each in actions if each.name == name), None)):
            return ToolAnswer(f"There is no tool {quote(name)}.", failed=True)
        # Models fill the parameters that they do not need with null or "".
        given = {key: value for key, value in given.items() if value not in (None, "")}
        try:
            arguments = msgspec.convert(given, tool.arguments, strict=False)
        except msgspec.ValidationError as error:
            return ToolAnswer(f"Invalid arguments: {one_line(str(error), 500)}", failed=True)
        return await actions[tool](arguments)

    async def ask(
        self, paused: Paused, dialog: Coroutine[None, None, ElicitResult]
    ) -> ToolAnswer | Paused:
        """Go on after the dialog, which is withdrawn if the approval is answered elsewhere."""
        agent, approval = paused.wanted.agent, paused.approval

        def is_settled(still_open: list[Approval]) -> bool:
            return all(each.approval_id != approval.approval_id for each in still_open)

        showing = asyncio.create_task(dialog)
        settling = asyncio.create_task(
            waiting.wait(self._client, agent, self._progress, is_settled)
        )
        try:
            await asyncio.wait([showing, settling], return_when=asyncio.FIRST_COMPLETED)
        finally:
            settling.cancel()
            if (was_withdrawn := showing.cancel()) and self._dialogs:
                self._dialogs.put_back(approval)
        if was_withdrawn:
            settling.result()
            return await self._wait(paused.wanted)
        return await self.go_on(paused, showing.result())

    async def go_on(self, paused: Paused, reply: object) -> ToolAnswer | Paused:
        wanted = paused.wanted
        is_settled, note = await approvals.respond(self._client, paused.approval, reply)
        wanted = wanted._replace(notes=(*wanted.notes, note))
        record = await self._require_started_here(wanted.agent)
        return await (self._wait(wanted) if is_settled else self._report(record, wanted))

    async def _delegate(self, asked: SubagentArguments) -> ToolAnswer | Paused:
        before = await self._require_started_here(asked.resume) if asked.resume else None
        client = self._client
        request = replace(asked, inherit_context=None).request(client.cwd, client.environment())
        request.task_check = asked.check
        # A cancelled call starts its agent all the same, and that must stay within reach.
        with anyio.CancelScope(shield=True):
            if isinstance(request, Spawn):
                record = await client.call(methods.SPAWN, request)
            else:
                record = await client.call(methods.RESUME, request)
            self._started_runs.add(record)
            self._ends.expect(self._client, record, before)
        wanted = Wanted(record.id, (NO_CONVERSATION,) * bool(asked.inherit_context))
        return await (
            self._wait(wanted) if asked.waits_for(record) else self._report(record, wanted)
        )

    async def _result(self, asked: ResultArguments) -> ToolAnswer | Paused:
        record = await self._require_started_here(asked.agent_id)
        wanted = Wanted(record.id, verbose=asked.verbose, diff=asked.diff)
        if asked.wait and not record.status.ended:
            return await self._wait(wanted)
        return await self._report(record, wanted)

    async def _wait(self, wanted: Wanted) -> ToolAnswer | Paused:
        watch = self._dialogs.take_new if self._dialogs else lambda _: None
        with self._ends.awaited(wanted.agent):
            found = await waiting.wait(self._client, wanted.agent, self._progress, watch)
            if isinstance(found, Approval):
                return Paused(found, wanted)
            return await self._report(found, wanted)

    async def _steer(self, asked: delegation.SteerArguments) -> ToolAnswer:
        await self._require_started_here(asked.agent_id)
        await self._client.steer(asked.agent_id, asked.message)
        return ToolAnswer(f"Sent to agent {asked.agent_id}. {GET_RESULT.name} gives its result.")

    async def _stop(self, asked: StopArguments) -> ToolAnswer:
        await self._require_started_here(asked.agent_id)
        self._ends.reported(record := await self._client.abort(asked.agent_id))
        return ToolAnswer(reports.report(record))

    async def _list(self, _: ListArguments) -> ToolAnswer:
        active = await self._client.list(project=True, status=[*ACTIVE])
        newest = await self._client.list(project=True, limit=ENDED_SEARCHED)
        runs = self._started_runs.latest_runs()
        own = {a.id: a for a in (*active, *newest) if runs.get(a.id) == str(a.run)}.values()
        ended = [agent for agent in own if agent.status.ended]
        lines = [
            f"{a.id} ({a.type}): {describe.status(a)}. {one_line(a.description, 100)}"
            for a in [agent for agent in own if not agent.status.ended] + ended[:ENDED_LISTED]
        ]
        if len(ended) > ENDED_LISTED:
            lines.append("Older ones are left out.")
        return ToolAnswer("\n".join(lines) or "There are no subagents here.")

    async def _require_started_here(self, agent: str) -> AgentRecord:
        # Checked first, because to get a person's agent would mark its result as read.
        if not (run := self._started_runs.latest_runs().get(agent)):
            message = f"No subagent started here has the id {quote(agent)}. See {LIST.name}."
            raise RpcError(ErrorKind.notFound, message)
        record = await self._client.get(agent)
        if str(record.run) != run:
            message = f"Someone else has resumed agent {agent}, so it is theirs. Start another."
            raise RpcError(ErrorKind.wrongState, message)
        return record

    async def _report(self, record: AgentRecord, wanted: Wanted) -> ToolAnswer:
        notes = [*wanted.notes]
        if not record.status.ended:
            asked = await open_approvals(self._client, record.id)
            notes += [waiting.approval_hint(each.agent_id, record.id) for each in asked]
        parts = [reports.report(record, notes)]
        if wanted.verbose:
            outline = delegation.outline([m async for m in self._client.transcript(record.id)])
            parts.append(f"Its conversation:\n{outline}")
        if wanted.diff:
            parts.append(await reports.changes(self._client, record.id))
        self._ends.reported(record)
        return ToolAnswer("\n\n".join(parts), record.status.ended and not record.status.succeeded)
