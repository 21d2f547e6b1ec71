"""Listing the inbox, and dismissing its items."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.inbox import KINDS, Dismiss, Dismissed, Inbox, InboxItem, ListInbox
from subagent_protocol.params import AgentRef
from subagent_protocol.wire import now
from subagent_protocol.workflows import WorkflowRun, WorkflowRunRef
from subagentd.agents.registry import AgentRegistry
from subagentd.config.folders import project_root
from subagentd.inbox import items
from subagentd.landing.standings import Standings
from subagentd.store.agents import AgentStore
from subagentd.store.inbox import Entry, InboxStore
from subagentd.workflows.scheduler import Scheduler
from subagentd.workflows.service import Workflows

LOOK_SECONDS = 3.0
"""For finding branches that were merged by hand. The next listing goes on where it left off."""
LOOKS_AT_ONCE = 8
DISMISSALS_AT_ONCE = 1000


class InboxService:
    def __init__(
        self,
        store: InboxStore,
        agents: AgentStore,
        registry: AgentRegistry,
        standings: Standings,
        workflows: Workflows,
        scheduler: Scheduler,
    ) -> None:
        self._store = store
        self._agents = agents
        self._registry = registry
        self._standings = standings
        self._workflows = workflows
        self._scheduler = scheduler
        self._started = now()  # a key is lost only with the last daemon
        self._looking = asyncio.Lock()  # a look passes over an agent that another has open

    async def listing(self, request: ListInbox) -> Inbox:
        project, limit = await project_root(request.cwd), request.limit
        ended = await self._items(await self._entries_after_look(project, limit))
        counts, requests = await self._store.counts(), self._requests()
        here = [item for item in requests if project in (None, item.project)]
        everywhere = len(requests) + sum(counts.values())
        total = len(here) + counts.get(project, 0) if project else everywhere
        return Inbox([*here, *ended][: limit or None], total, everywhere - total)

    async def among(self, ids: Collection[str]) -> list[InboxItem]:
        ended = await self._items(await self._store.entries(ids=ids))
        return [item for item in self._requests() if item.id in ids] + ended

    async def dismiss(self, request: Dismiss) -> Dismissed:
        if bool(request.ids) == request.all:
            raise RpcError(ErrorKind.invalidParams, "Give either `ids` or `all`.")
        if request.all:
            entries = await self._store.entries(await project_root(request.cwd))
        else:
            known = {entry.id: entry for entry in await self._store.entries()}
            named = [await self._find(wanted, request.cwd, known) for wanted in request.ids]
            entries = [*dict.fromkeys(named)]
        for count, entry in enumerate(entries, 1):
            if not count % DISMISSALS_AT_ONCE:
                await self._agents.stored_unless_full()  # one huge batch would hold up the loop
            self._store.dismiss(entry.id, entry.version)
            if entry.subject == "agent":
                self._agents.mark_read(entry.id)
            elif entry.subject == "workflow":
                for agent in await self._store.unseen_steps(entry.id):
                    self._agents.mark_read(agent)
        await self._agents.change_stored()
        return Dismissed([entry.id for entry in entries])

    def mark_read(self, run: WorkflowRun) -> WorkflowRun:
        if run.status == "failed":
            self._store.dismiss(run.id, str(run.completed_at))
        return run

    async def _find(self, wanted: str, cwd: str | None, known: dict[str, Entry]) -> Entry:
        if entry := known.get(wanted):
            return entry
        record = await self._registry.find(AgentRef(id=wanted, cwd=cwd))
        if entry := known.get(record.id):
            return entry
        if any(item.id == record.id for item in self._requests()):
            message = f"{quote(wanted)} waits for you. Answer it, or stop it."
            raise RpcError(ErrorKind.wrongState, message)
        raise RpcError(ErrorKind.notFound, f"{quote(wanted)} is not in the inbox.")

    def _requests(self) -> list[InboxItem]:
        """A child's question is for its parent."""
        found = []
        for agent in self._registry.live.values():
            record, spec = agent.record, agent.state.spec
            if approval := agent.requests.approval:
                since = approval.deadline - spec.approval_seconds * 1000
                found.append(items.of_approval(record, approval, since))
            elif (question := record.question) and not agent.parent:
                since = question.deadline - spec.question_seconds * 1000
                found.append(items.of_question(record, question, since))
            elif items.awaits_key(record):
                found.append(items.of_lost_key(record, self._started))
        return sorted(found, key=lambda item: (KINDS.index(item.kind), -item.since))

    async def _entries_after_look(self, project: str | None, limit: int) -> list[Entry]:
        """Work that turns out to be merged makes room on the page for more to look at."""
        deadline, seen = time.monotonic() + LOOK_SECONDS, set[str]()
        async with self._looking:
            while True:
                entries = await self._store.entries(project, limit=limit)
                ids = [e.id for e in entries if e.kind != "unread" and e.id not in seen]
                seen.update(ids)
                records = [r for r in (await self._store.records(ids)).values() if r.worktree]
                if not records or time.monotonic() > deadline:
                    return entries
                while records and time.monotonic() <= deadline:
                    some, records = records[:LOOKS_AT_ONCE], records[LOOKS_AT_ONCE:]
                    await asyncio.gather(*map(self._standings.updated, some))

    async def _items(self, entries: list[Entry]) -> list[InboxItem]:
        """Without those that have been resumed or removed since."""
        records = await self._store.records([entry.id for entry in entries])
        schedules = {each.id: each for each in (await self._scheduler.listing(None)).schedules}
        found = []
        for entry in entries:
            if (record := records.get(entry.id)) and record.completed_at == entry.since:
                found.append(items.of_ended(entry, record))
            elif entry.subject == "schedule" and entry.id in schedules:
                found.append(items.of_schedule(entry, schedules[entry.id]))
            elif entry.subject == "workflow":
                with suppress(RpcError):
                    run = await (await self._workflows.manager()).get(WorkflowRunRef(id=entry.id))
                    steps = await self._store.unseen_steps(run.id)
                    found.append(items.of_workflow(entry, run, steps))
        return found
