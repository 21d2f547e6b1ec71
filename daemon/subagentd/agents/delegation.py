"""The tools by which an agent reaches its parent and its own children."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from subagent_protocol import delegation
from subagent_protocol.delegation import ResultArguments, SteerArguments, SubagentArguments, report
from subagent_protocol.errors import RpcError, quote
from subagent_protocol.notes import DENIED, NOTICE
from subagent_protocol.params import AgentRef, Resume
from subagent_protocol.records import AgentRecord, Reason
from subagentd.agents.manager import AgentManager
from subagentd.agents.registry import AgentRegistry
from subagentd.config.agent_types.table import name_key
from subagentd.config.rules.definitions import Rule
from subagentd.policy.call_rules import enforce_first, restrictions
from subagentd.policy.wildcards import fits
from subagentd.run.agent import Agent, already_ended
from subagentd.store.agents import AgentStore
from subagentd.tools.base import READS, Tool, ToolContext, ToolError, Traits
from subagentd.tools.typed import TypedTool

A = TypeVar("A", bound=Struct)
Said = Annotated[str, Meta(pattern=r"\S", max_length=20_000)]

ASK = "Ask whoever gave you the task, and wait. Only if you cannot go on without the answer."
NOTIFY = "Tell whoever gave you the task something that cannot wait for your report."


class AskArguments(Struct, forbid_unknown_fields=True):
    question: Said


class NotifyArguments(Struct, forbid_unknown_fields=True):
    message: Said


class DelegationTools:
    def __init__(self, registry: AgentRegistry, manager: AgentManager, store: AgentStore) -> None:
        self._registry = registry
        self._manager = manager
        self._store = store

    def tools(self) -> list[Tool]:
        # What they change is in the store, after their own call, so none waits for that.
        answers = Traits(parallel=False, stored_first=False, progress=True)
        tells = answers._replace(progress=False)
        delegates = answers._replace(parallel=True)
        return [
            self._tool("ask_parent", ASK, AskArguments, self._ask, answers),
            self._tool("notify_parent", NOTIFY, NotifyArguments, self._notify, tells),
            self._tool(*delegation.SUBAGENT[:2], SubagentArguments, self._delegate, delegates),
            self._tool(*delegation.GET_RESULT[:2], ResultArguments, self._result, READS),
            self._tool(*delegation.STEER[:2], SteerArguments, self._steer, answers),
        ]

    def _tool(
        self,
        name: str,
        description: str,
        arguments: type[A],
        action: Callable[[Agent, A, ToolContext], Awaitable[str]],
        traits: Traits,
    ) -> Tool:
        async def run(given: A, context: ToolContext) -> str:
            try:
                return await action(self._registry.live[context.agent_id], given, context)
            except RpcError as error:
                raise ToolError(error.message) from error

        return TypedTool(name, description, arguments, run, traits)

    async def _ask(self, agent: Agent, arguments: AskArguments, context: ToolContext) -> str:
        await asyncio.to_thread(context.workspace.secrets.refresh)  # a note may quote it
        return await agent.requests.ask(arguments.question)

    async def _notify(self, agent: Agent, arguments: NotifyArguments, context: ToolContext) -> str:
        await asyncio.to_thread(context.workspace.secrets.refresh)
        agent.state.note(NOTICE + arguments.message)
        agent.notify(arguments.message)
        return "Sent."

    async def _delegate(
        self, parent: Agent, arguments: SubagentArguments, context: ToolContext
    ) -> str:
        request = arguments.request(parent.record.cwd, dict(context.workspace.env))
        rules = restrictions(context.workspace.access.rules or ())
        rules = [rule for rule in rules if rule.tool == "Agent"]
        if isinstance(request, Resume):
            child = await self._own_child(parent, request.id)
            request.id = child.id
            await _apply_rules(rules, child.type, arguments, context)
        elif rules:
            kind = await self._manager.child_type(parent, request)
            await _apply_rules(rules, kind, arguments, context)
        try:
            record = await self._manager.run_child(parent, request, context.call_id)
        except RpcError as error:
            parent.state.note(f"{DENIED}A subagent was not started. {error.message}")
            raise
        return await self._report(parent, record, context.call_id, wait=arguments.waits_for(record))

    async def _result(self, parent: Agent, arguments: ResultArguments, context: ToolContext) -> str:
        record = await self._own_child(parent, arguments.agent_id)
        outline = ""
        if arguments.wait:
            await self._wait(parent, record)
        if arguments.verbose:
            history = await self._store.history(record.id, 0)
            outline = "\n\n" + delegation.outline([message for _, message in history])
        return await self._report(parent, record, context.call_id, wait=False) + outline

    async def _steer(self, parent: Agent, arguments: SteerArguments, context: ToolContext) -> str:
        record = await self._own_child(parent, arguments.agent_id)
        if not (child := self._registry.under_way(record.id)):
            raise already_ended(record)
        child.steer(arguments.message)
        return "Sent."

    async def _report(self, parent: Agent, record: AgentRecord, call_id: str, *, wait: bool) -> str:
        if wait:
            await self._wait(parent, record)
        parent.mailbox.call_reports_on(call_id, record.id)
        later = "" if record.status.ended else "\nIts report will come to you as a message."
        return report(record) + later

    async def _wait(self, parent: Agent, record: AgentRecord) -> None:
        """Until the child ends, or something needs the parent sooner."""
        child, progress = self._registry.under_way(record.id), parent.state.progress

        def may_wait(child: Agent) -> bool:
            unread = filter(None, map(self._registry.under_way, progress.child_reports))
            is_asked = any(each.record.question for each in (child, *unread))
            return not (child.ended.done() or is_asked or progress.steering)

        async def meanwhile(child: Agent) -> None:
            while may_wait(child):
                wakers = child.ended, parent.mailbox.next_arrival()
                await asyncio.wait(wakers, return_when=asyncio.FIRST_COMPLETED)

        if child and may_wait(child):
            await parent.waits.without_slot(Reason.CHILDREN, meanwhile(child))

    async def _own_child(self, parent: Agent, agent_id: str) -> AgentRecord:
        try:
            record = await self._registry.find(AgentRef(id=agent_id, cwd=parent.record.project))
        except RpcError:
            record = None
        if not record or record.parent_id != parent.record.id:
            raise ToolError(f"You have no subagent {quote(agent_id)}.")
        return record


async def _apply_rules(
    rules: list[Rule], kind: str, arguments: SubagentArguments, context: ToolContext
) -> None:
    matching = [r for r in rules if fits(name_key(r.specifier or "*").split("*"), name_key(kind))]
    await enforce_first(matching, f"subagent {kind}: {arguments.prompt}", context.approver)
