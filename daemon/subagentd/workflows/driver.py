"""Takes one run of a workflow through its steps. It can pick up from any stored state."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from subagent_protocol import events
from subagent_protocol.delegation import shorten
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import Spawn
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Wire, now
from subagent_protocol.workflows import DEFAULT_MAX_ITEMS, StepChanged, StepStatus
from subagentd.admission.groups import Group
from subagentd.config.settings.manager import SettingsManager
from subagentd.config.workflows.definition import Step
from subagentd.config.workflows.placeholders import ITEM
from subagentd.events.bus import EventBus
from subagentd.git.head import read_head
from subagentd.run.outcome import STOPPED, Outcome
from subagentd.store.events import Scope
from subagentd.store.workflow_runs import WorkflowRunStore
from subagentd.util.common_errors import internal_fault
from subagentd.workflows.caller import Caller
from subagentd.workflows.step_agents import StepAgents, can_go_on, failure_of
from subagentd.workflows.step_requests import spawn_for
from subagentd.workflows.stored_run import StoredRun, Task

log = logging.getLogger(__name__)


class DriverServices(NamedTuple):
    agents: StepAgents
    store: WorkflowRunStore
    bus: EventBus
    settings: SettingsManager


class RunDriver:
    def __init__(
        self, run: StoredRun, group: Group, caller: Caller, services: DriverServices
    ) -> None:
        self.run, self.caller = run, caller
        self._group = group
        self._services = services
        self._agents = services.agents
        self._settled = {name: asyncio.Event() for name in run.steps}
        self._stop_asked = asyncio.Event()
        self._starting = asyncio.Lock()
        """Held while an agent is being started, so that a stop finds all of them."""

    def announce(self, event: str, data: Wire) -> None:
        self._save()
        self._services.bus.emit(event, data, Scope(project=self.run.project))

    async def drive(self) -> None:
        run = self.run
        if run.is_stopping:
            await self.stop()
        async with asyncio.TaskGroup() as steps:
            for step in run.workflow.steps:
                steps.create_task(self._take(step))
        is_complete = all(step.status == "completed" for step in run.steps.values())
        run.status = "completed" if is_complete else "stopped" if run.is_stopping else "failed"
        run.completed_at = now()
        self.announce(events.WORKFLOW_DONE, run.state)

    async def stop(self, outcome: Outcome = STOPPED) -> None:
        self.run.is_stopping = True
        self._stop_asked.set()
        self._save()
        async with self._starting:
            started = [agent for step in self.run.steps.values() for agent in step.agents]
            await self._agents.stop(
                self._group, [*dict.fromkeys([*started, *self._group.members])], outcome
            )

    async def _take(self, step: Step) -> None:
        for name in step.needs:
            await self._settled[name].wait()
        progress = self.run.steps[step.name]
        if progress.status in ("pending", "running"):
            is_ready = all(self.run.steps[name].status == "completed" for name in step.needs)
            if not is_ready or (self.run.is_stopping and progress.status == "pending"):
                self._set(step, "skipped")
            else:
                await self._work(step)
        self._settled[step.name].set()

    async def _work(self, step: Step) -> None:
        progress = self.run.steps[step.name]
        if progress.status != "running":
            self._set(step, "running")
        failures: list[str] = []
        # Those that did start are waited for even if another was refused.
        for phase in (self._start_agents, self._wait_for_agents):
            try:
                failures += await self._patiently(phase, step)
            except RpcError as error:
                failures.append(error.message)
            except Exception:
                log.exception("Step %s of %s failed.", step.name, self.run.id)
                failures.append(internal_fault())
        if not failures:
            self._set(step, "completed")
        elif self.run.is_stopping:
            self._set(step, "stopped")
        else:
            more = f" And {len(failures) - 1} more." * (len(failures) > 1)
            self._set(step, "failed", shorten(failures[0], 1000) + more)

    async def _patiently(
        self, phase: Callable[[Step], Awaitable[list[str]]], step: Step
    ) -> list[str]:
        """Neither a daemon that is stopping nor a full disk is the step's failure."""
        while True:
            try:
                return await phase(step)
            except RpcError as error:
                if error.kind is ErrorKind.shuttingDown and not self.run.is_stopping:
                    await self._stop_asked.wait()
                elif error.kind is ErrorKind.storage and self._services.store.is_failing:
                    await self._services.store.stored(patient=True)
                else:
                    raise

    async def _start_agents(self, step: Step) -> list[str]:
        run, progress = self.run, self.run.steps[step.name]
        tasks = progress.tasks
        if tasks is None:
            tasks = [Task(item) for item in await self._items(step)]
        open_tasks = [(n, task) for n, task in enumerate(tasks, 1) if await self._is_open(task)]
        env = {}
        if open_tasks:
            await self._require_same_branch()
            env = await self.caller.variables(self._services.settings.current(run.project).pass_env)
        # All are made first, so that one bad item costs nothing.
        requests = [self._request(step, number, task, env) for number, task in open_tasks]
        progress.tasks = tasks
        self._save()
        for (number, task), request in zip(open_tasks, requests, strict=True):
            async with self._starting:
                if run.is_stopping:
                    return ["It was stopped."]
                await self._start(task, request, f"{run.workflow.steps.index(step)} {number}")
        self._save()
        return []

    async def _is_open(self, task: Task) -> bool:
        if not task.agents or not self.run.retried_at:
            return not task.agents
        records = [await self._agents.find(agent) for agent in task.agents]
        return any(not record or self._failed_before_retry(record) for record in records)

    def _failed_before_retry(self, record: AgentRecord) -> bool:
        is_earlier = record.status.ended and (record.completed_at or 0) <= self.run.retried_at
        return is_earlier and failure_of(record.id, record) is not None

    async def _start(self, task: Task, request: Spawn, place: str) -> None:
        """A retry replaces an agent that is gone or cannot be resumed, and takes up the others."""
        if not all([can_go_on(await self._agents.find(agent)) for agent in task.agents]):
            task.agents, task.generation = [], task.generation + 1
            self._save()
        if not task.agents:
            request.idempotency_key = f"workflow {self.run.id} {place} {task.generation}"
            task.agents = await self._agents.spawn(request, self._group)
        for agent in task.agents if self.run.retried_at else ():
            if (record := await self._agents.find(agent)) and self._failed_before_retry(record):
                await self._agents.take_up(record, request)

    async def _wait_for_agents(self, step: Step) -> list[str]:
        agents = self.run.steps[step.name].agents
        failures = [failure_of(agent, await self._agents.settled(agent)) for agent in agents]
        return [failure for failure in failures if failure]

    async def _items(self, step: Step) -> list[Any]:
        if not step.each:
            return [None]
        items = []
        for agent in self.run.steps[step.each].agents:
            record = await self._agents.settled(agent)
            if not record or not isinstance(record.output, list):
                message = f"Agent {agent} of the step {step.each} no longer has its list."
                raise RpcError(ErrorKind.wrongState, message)
            items += record.output
        if len(items) > (most := self.run.workflow.limits.max_items or DEFAULT_MAX_ITEMS):
            message = (
                f"{step.each} gave {len(items):,} items, and maxItems (--max-items) is {most}."
            )
            raise RpcError(ErrorKind.limitExceeded, message)
        return items

    def _request(self, step: Step, number: int, task: Task, env: dict[str, str]) -> Spawn:
        run = self.run
        request = spawn_for(step, run.project, run.inputs | {ITEM: task.item})
        usual_name = f"{step.name}-{run.id.rpartition('-')[2]}" + f"-{number}" * bool(step.each)
        request.name = request.name or usual_name
        request.group = run.id
        request.after = [agent for name in step.after for agent in run.steps[name].agents]
        request.base_from = run.steps[step.base_from].agents[0] if step.base_from else None
        request.approve_all |= run.approve_all
        request.unattended, request.stop_on_disconnect = run.unattended, run.stop_on_disconnect
        request.env = env | (request.env or {})
        return request

    async def _require_same_branch(self) -> None:
        """Else a step would neither see what has landed, nor land beside it."""
        if branch := self.run.branch:
            head = await asyncio.to_thread(read_head, self.run.project)
            if not head or head.branch != branch:
                message = f"The run merges into {branch}, which is no longer checked out."
                raise RpcError(ErrorKind.wrongState, f"{message} Switch back, and retry.")

    def _set(self, step: Step, status: StepStatus, error: str | None = None) -> None:
        progress = self.run.steps[step.name]
        progress.status, progress.error = status, error
        changed = StepChanged(self.run.id, self.run.step_state(step.name))
        self.announce(events.WORKFLOW_STEP, changed)

    def _save(self) -> None:
        run = self.run
        self._services.store.save(run.id, run.project, run.workflow.name, run.completed_at, run)
