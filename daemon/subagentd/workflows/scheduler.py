"""Starts agents and workflows by the clock. A schedule never overlaps its own last run."""

import asyncio
import contextlib
import logging
import math
import os
from datetime import datetime

from msgspec.structs import replace

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.params import Spawn
from subagent_protocol.schedules import (
    SKIPPED,
    AddSchedule,
    Schedule,
    ScheduleList,
    ScheduleRef,
    When,
)
from subagent_protocol.wire import now
from subagent_protocol.workflows import RunWorkflow
from subagentd.agents.manager import AgentManager
from subagentd.agents.registry import AgentRegistry
from subagentd.config.folders import project_root
from subagentd.events.bus import EventBus
from subagentd.planning.plan import Plan
from subagentd.planning.planner import Planner
from subagentd.store.events import Scope
from subagentd.store.schedules import Entry, ScheduleStore
from subagentd.util.common_errors import internal_fault
from subagentd.util.wall_clock import next_look
from subagentd.workflows.next_time import next_time, next_time_if_set_back, zone
from subagentd.workflows.service import Workflows

log = logging.getLogger(__name__)

MAX_SCHEDULES = 1000
RETRY_SECONDS = 60
_NOT_FOR_SCHEDULES = (
    "foreground",
    "after",
    "base_from",
    "session_id",
    "idempotency_key",
    "attempts",
    "models",
)


class Scheduler:
    def __init__(
        self,
        store: ScheduleStore,
        planner: Planner,
        agents: AgentManager,
        registry: AgentRegistry,
        workflows: Workflows,
        bus: EventBus,
    ) -> None:
        self._store = store
        self._planner = planner
        self._agents = agents
        self._registry = registry
        self._workflows = workflows
        self._bus = bus
        self._entries = {entry.schedule.id: entry for entry in store.load_all()}
        self._changing = asyncio.Lock()
        self._changed = asyncio.Event()

    async def run(self) -> None:
        """Until it is cancelled."""
        last_look = math.inf  # the clock may have been set back while no daemon ran
        while True:
            self._changed.clear()
            was_set_back, last_look = now() < last_look, now()
            if was_set_back:
                await self._bring_forward()
            waiting = [entry for entry in self._entries.values() if entry.schedule.next_at]
            first = min(waiting, key=lambda entry: entry.schedule.next_at or 0, default=None)
            due = first.schedule.next_at if first else None
            wait = next_look(due) if due else None
            if first and due and due <= now():
                if await self._fire(first):
                    continue
                wait = RETRY_SECONDS
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wait)

    async def _bring_forward(self) -> None:
        """Else a schedule would be silent until the clock had made up all that it went back."""
        async with self._changing:
            for entry in list(self._entries.values()):
                schedule = entry.schedule
                if due := schedule.next_at:
                    with contextlib.suppress(RpcError):  # `list` will show it when it is due
                        schedule.next_at = await asyncio.to_thread(
                            next_time_if_set_back, schedule.when, now(), due, schedule.last_at
                        )
                    if schedule.next_at != due:
                        self._store.save(entry)

    async def add(self, request: AddSchedule) -> Schedule:
        spawn = request.spawn
        if bool(spawn) == bool(request.workflow):
            raise RpcError(ErrorKind.invalidParams, "Give either `spawn` or `workflow`.")
        if spawn and (
            spawn.caller == "model" or any(getattr(spawn, f) for f in _NOT_FOR_SCHEDULES)
        ):
            names = "foreground, after, baseFrom, sessionId, idempotencyKey, attempts or caller"
            message = f"A schedule takes no {names}."
            raise RpcError(ErrorKind.invalidParams, message)
        if spawn and spawn.mcp_servers:
            message = "A schedule takes no mcpServers: they are never stored. Use mcp.json."
            raise RpcError(ErrorKind.invalidParams, message)
        if (work := spawn or request.workflow) and work.stop_on_disconnect:
            message = "A schedule takes no stopOnDisconnect: its runs outlive the connection."
            raise RpcError(ErrorKind.invalidParams, message)
        if len(self._entries) >= MAX_SCHEDULES:
            raise RpcError(
                ErrorKind.limitExceeded, f"There are {MAX_SCHEDULES} schedules. Remove some."
            )
        when = When(
            cron=request.cron,
            timezone=request.timezone,
            every_seconds=request.every_seconds,
            at=request.at,
        )
        if (due := await asyncio.to_thread(next_time, when, now())) is None:
            raise RpcError(ErrorKind.invalidParams, "That time has passed, or never comes.")
        await asyncio.to_thread(zone, when.timezone)
        schedule = Schedule(
            id=os.urandom(4).hex(),
            name=None,
            description="",
            project="",
            when=when,
            paused=False,
            next_at=due,
            last_at=None,
            last_agent=None,
            last_error=None,
        )
        # A trial, so that a wrong type or model is refused now and not in the night.
        if request.workflow:
            entry = await self._try_workflow(schedule, request.workflow)
        else:
            assert spawn
            entry = await self._try_spawn(schedule, spawn)
        self._entries[schedule.id] = entry
        return await self._keep(entry)

    async def _try_spawn(self, schedule: Schedule, spawn: Spawn) -> Entry:
        plan = await self._planner.first_run(replace(spawn, include_uncommitted=False))
        await self._planner.abandon(plan)
        record, spec = plan.record, plan.spec
        _require_saved_login(plan)
        return Entry(
            replace(
                schedule, name=record.name, description=record.description, project=record.project
            ),
            replace(spawn, env=None if spawn.env is None else spec.env),
            spec.proxies or {},
        )

    async def _try_workflow(self, schedule: Schedule, request: RunWorkflow) -> Entry:
        prepared = await (await self._workflows.manager()).preflight.prepare(request)
        for plan in prepared.trials:
            _require_saved_login(plan)
        name = prepared.workflow.name
        schedule.name = schedule.workflow = name
        schedule.description, schedule.project = prepared.workflow.description, prepared.project
        return Entry(schedule, workflow=replace(request, env=prepared.caller.variables))

    async def listing(self, cwd: str | None) -> ScheduleList:
        project = await project_root(cwd)
        schedules = (entry.schedule for entry in self._entries.values())
        return ScheduleList([each for each in schedules if project in (None, each.project)])

    async def set_paused(self, reference: ScheduleRef, paused: bool) -> Schedule:
        """What a pause has skipped is not caught up."""
        async with self._changing:
            schedule = (entry := await self._find(reference)).schedule
            if paused != schedule.paused:
                due = None if paused else await asyncio.to_thread(next_time, schedule.when, now())
                schedule.paused, schedule.next_at = paused, due
            return await self._keep(entry)

    async def remove(self, reference: ScheduleRef) -> Schedule:
        async with self._changing:
            schedule = self._entries.pop((await self._find(reference)).schedule.id).schedule
            self._store.remove(schedule.id)
        self._changed.set()
        await self._store.change_stored()
        return schedule

    async def _keep(self, entry: Entry) -> Schedule:
        self._store.save(entry)
        self._changed.set()
        snapshot = replace(entry.schedule)
        await self._store.change_stored()
        return snapshot

    async def _find(self, reference: ScheduleRef) -> Entry:
        if entry := self._entries.get(reference.id):
            return entry
        named = [s for s in (await self.listing(reference.cwd)).schedules if s.name == reference.id]
        if len(named) == 1:
            return self._entries[named[0].id]
        kind, fault = (ErrorKind.ambiguous, "Several") if named else (ErrorKind.notFound, "No")
        raise RpcError(
            kind, f"{fault} schedules fit {quote(reference.id)}. List them, and give an id."
        )

    async def _fire(self, entry: Entry) -> bool:
        """False if the daemon can take no work just now."""
        async with self._changing:
            schedule, due = entry.schedule, entry.schedule.next_at
            if not due or schedule.id not in self._entries:
                return True
            schedule.last_at, schedule.last_error = now(), None
            later: int | None = now() + 1000 * RETRY_SECONDS  # should the time zone be unreadable
            try:
                later = await asyncio.to_thread(next_time, schedule.when, max(now(), due), due)
                last = self._registry.under_way(schedule.last_agent or "")
                if last and last.state.progress.outcome:
                    await asyncio.shield(last.ended)  # it is only tidying up
                if last and not last.ended.done():
                    schedule.last_error = f"{SKIPPED} {schedule.last_agent} had not ended."
                elif self._workflows.is_open(schedule.last_run or ""):
                    schedule.last_error = f"{SKIPPED} {schedule.last_run} had not ended."
                elif entry.workflow:
                    request = replace(entry.workflow, idempotency_key=_key(schedule, due))
                    manager = await self._workflows.manager()
                    schedule.last_run = (await manager.start_stored(request)).id
                else:
                    schedule.last_agent = await self._spawn(entry, due)
            except RpcError as error:
                if error.kind in (ErrorKind.shuttingDown, ErrorKind.storage):
                    return False
                schedule.last_error = error.message
            except Exception:
                log.exception("Schedule %s failed.", schedule.id)
                schedule.last_error = internal_fault()
            schedule.next_at = later
            self._store.save(entry)
            self._bus.emit(events.SCHEDULE_DUE, schedule, Scope(project=schedule.project))
            return True

    async def _spawn(self, entry: Entry, due: int) -> str:
        assert entry.spawn
        schedule = entry.schedule
        local = await asyncio.to_thread(zone, schedule.when.timezone)
        time = datetime.fromtimestamp(due / 1000, local)
        request = replace(
            entry.spawn,
            name=schedule.name and f"{schedule.name[:180]}-{time:%Y%m%d-%H%M%S}",
            idempotency_key=_key(schedule, due),
        )
        stored = None if request.env is None else request.env | entry.proxies
        return (await self._agents.spawn(request, asyncio.Lock(), stored_env=stored)).id


def _key(schedule: Schedule, due: int) -> str:
    """With it, a crash before the schedule is saved does not start a run twice.

    The last run tells apart the due times that a clock which was set back shows again.
    """
    return f"schedule {schedule.id} {due} {schedule.last_run or schedule.last_agent}"


def _require_saved_login(plan: Plan) -> None:
    record, spec = plan.record, plan.spec
    if record.key_variable:
        message = (
            f"A schedule cannot use the key in ${record.key_variable}, which is never stored. "
            f"Save it first: subagent auth set {record.model.partition('/')[0]}"
        )
        raise RpcError(ErrorKind.noModel, message)
    if spec.account_variables:
        message = (
            f"A schedule cannot use ${spec.account_variables[0]}, which is never stored. "
            "Unset it, and give its value in models.json or the cloud's own login files."
        )
        raise RpcError(ErrorKind.noModel, message)
