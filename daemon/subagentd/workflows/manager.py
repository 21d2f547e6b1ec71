"""WorkflowManager: starts, finds, stops and retries the runs of workflows."""

import asyncio
import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.json import decode
from msgspec.structs import replace

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.wire import now
from subagent_protocol.workflows import (
    ListWorkflowRuns,
    RetryWorkflow,
    RunWorkflow,
    StopWorkflow,
    WorkflowLimits,
    WorkflowRun,
    WorkflowRunList,
    WorkflowRunRef,
)
from subagentd.admission.budget import Caps
from subagentd.admission.groups import Group, Groups
from subagentd.config.folders import project_root
from subagentd.config.projects import Projects
from subagentd.git.head import read_head
from subagentd.planning.caps import caps_for
from subagentd.planning.credentials import CredentialSources
from subagentd.planning.planner import Planner
from subagentd.run.outcome import CALLER_GONE, STOPPED
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.util.common_errors import shutting_down
from subagentd.workflows.caller import Caller
from subagentd.workflows.driver import DriverServices, RunDriver
from subagentd.workflows.preflight import Preflight, with_limits
from subagentd.workflows.stored_run import StepProgress, StoredRun


class OpenRun(NamedTuple):
    driver: RunDriver
    task: asyncio.Task[object]


class WorkflowManager:
    """An open run counts as a spawn on its way into its group, which therefore is not done."""

    def __init__(
        self,
        services: DriverServices,
        groups: Groups,
        projects: Projects,
        planner: Planner,
        credentials: CredentialSources,
    ) -> None:
        self.preflight = Preflight(projects, services.settings, planner, credentials)
        self._services = services
        self._store = services.store
        self._groups = groups
        self._projects = projects
        self._credentials = credentials
        self._lock = services.agents.registry.lock
        self._tasks = BackgroundTasks()
        self._open: dict[str, OpenRun] = {}
        self._is_closed = False

    def is_open(self, run_id: str) -> bool:
        return run_id in self._open

    @property
    def tasks(self) -> list[asyncio.Task[object]]:
        """One for each open run."""
        return [each.task for each in self._open.values()]

    def works_in(self, project: str) -> bool:
        return any(each.driver.run.project == project for each in self._open.values())

    async def recover(self, bodies: list[bytes], stale: str | None, waiting: set[str]) -> None:
        """After the agents and the merge queue.

        With `stale`, the cause, only a step goes on that has one of the `waiting` agents.
        """
        for run in (decode(body, type=StoredRun) for body in bodies):
            await self._projects.at(run.project)
            if run.stop_on_disconnect:
                run.is_stopping = True
            elif stale:
                run.fail_open_steps(stale, waiting)
            group = await self._groups.open(run.project, run.id)
            self._drive(run, group, None)

    def offer(self, env: Mapping[str, str]) -> None:
        for each in self._open.values():
            each.driver.caller.offer(env)

    async def close(self) -> None:
        """The runs stay open for the next daemon."""
        self._is_closed = True
        for each in self._open.values():
            each.task.cancel()
        await self._tasks.finish()

    async def start(self, request: RunWorkflow) -> WorkflowRun:
        key = request.idempotency_key
        seed = f"{request.cwd}\0{key}".encode() if key else os.urandom(16)
        prepared = await self.preflight.prepare(request)
        workflow, root = prepared.workflow, prepared.project
        run_id = f"{'-'.join(workflow.name.split())}-{hashlib.sha256(seed).hexdigest()[:8]}"
        async with self._lock(f"workflow {run_id}"):
            if key and (earlier := await self._load(run=run_id)):
                return earlier.state
            merges = any(trial.record.auto_merge for trial in prepared.trials)
            head = await asyncio.to_thread(read_head, root) if merges else None
            run = StoredRun(
                id=run_id,
                project=root,
                workflow=workflow,
                inputs=prepared.inputs,
                caller=prepared.caller,
                approve_all=request.approve_all,
                branch=head.branch if head else None,
                steps={step.name: StepProgress() for step in workflow.steps},
                created_at=now(),
            )
            return await self._begin(run, await self._groups.open(root, run_id), request)

    async def start_stored(self, request: RunWorkflow) -> WorkflowRun:
        """For a request whose `env` has lost its secrets."""
        if request.env is not None:
            root = (await self._projects.open(request.cwd)).root
            passed = self._services.settings.current(root).pass_env
            request = replace(
                request, env=dict(self._credentials.restored(request.env, passed=passed))
            )
        return await self.start(request)

    async def get(self, reference: WorkflowRunRef) -> WorkflowRun:
        return (await self._find(reference.id, reference.cwd)).state

    async def runs(self, request: ListWorkflowRuns) -> WorkflowRunList:
        bodies = await self._store.load(
            project=await project_root(request.cwd), limit=request.limit
        )
        runs = await asyncio.to_thread(lambda: [decode(b, type=StoredRun).state for b in bodies])
        return WorkflowRunList(runs)

    async def stop(self, reference: StopWorkflow) -> WorkflowRun:
        run = await self._find(reference.id, reference.cwd)
        if found := self._open.get(run.id):
            await found.driver.stop(CALLER_GONE if reference.disconnecting else STOPPED)
            await asyncio.wait([found.task])
            await self._store.change_stored()
        return await self.get(WorkflowRunRef(id=run.id))

    async def retry(self, request: RetryWorkflow) -> WorkflowRun:
        run_id = (await self._find(request.id, request.cwd)).id
        async with self._lock(f"workflow {run_id}"):
            run = await self._find(run_id, None)
            if run.status in ("running", "completed"):
                message = f"The run {run.id} is {run.status}, so there is nothing to retry."
                raise RpcError(ErrorKind.wrongState, message)
            await self._projects.open(run.project, fresh=True)
            group = await self._groups.open(run.project, run.id)
            limits = with_limits(_limits_in_force(run, group), request)
            if cap := group.totals.spent.reached(self._caps(limits, run.project)):
                message = f"The run has reached its {cap}. Raise it: --max-cost or --max-tokens."
                raise RpcError(ErrorKind.limitExceeded, message)
            left = [s for s in run.workflow.steps if run.steps[s.name].status != "completed"]
            run.caller = await self.preflight.caller_for_retry(left, run.project, request.env)
            for step in left:
                run.steps[step.name].status, run.steps[step.name].error = "pending", None
            run.workflow = replace(run.workflow, limits=limits)
            run.status, run.completed_at, run.is_stopping = "running", None, False
            run.approve_all, run.retried_at = request.approve_all, now()
            return await self._begin(run, group, request)

    async def _begin(
        self, run: StoredRun, group: Group, request: RunWorkflow | RetryWorkflow
    ) -> WorkflowRun:
        if self._is_closed:
            raise shutting_down()
        run.unattended, run.stop_on_disconnect = request.unattended, request.stop_on_disconnect
        limits = run.workflow.limits
        self._groups.spawns.begin(run.id)
        group.serve_workflow(
            run.workflow.name, self._caps(limits, run.project), limits.max_concurrent or 0
        )
        driver = self._drive(run, group, request.env)
        driver.announce(events.WORKFLOW_STARTED, state := run.state)
        await self._store.change_stored()
        return state

    def _drive(self, run: StoredRun, group: Group, env: Mapping[str, str] | None) -> RunDriver:
        driver = RunDriver(run, group, Caller(self._credentials, run.caller, env), self._services)
        self._groups.spawns.hold(group)

        async def drive() -> None:
            await driver.drive()
            del self._open[run.id]
            self._groups.spawns.end(run.id)

        self._open[run.id] = OpenRun(driver, self._tasks.start(drive()))
        return driver

    def _caps(self, limits: WorkflowLimits, project: str) -> Caps:
        """By default, the whole run may spend what the settings allow one agent."""
        settings = self._services.settings
        asked = {"max_cost_usd": limits.max_cost_usd, "max_tokens": limits.max_tokens}
        return caps_for(
            {name: value for name, value in asked.items() if value is not None}
            | {"max_seconds": 0},
            settings.current(project),
            tokens_are_set=settings.is_set("maxTokens", project),
        )

    async def _find(self, wanted: str, cwd: str | None) -> StoredRun:
        run = await self._load(run=wanted)
        if not run and cwd:
            run = await self._load(workflow=wanted, project=await project_root(cwd))
        if not run:
            message = (
                f"No run has the id or workflow {quote(wanted)}. See `subagent workflow runs`."
            )
            raise RpcError(ErrorKind.notFound, message)
        return run

    async def _load(
        self, *, run: str | None = None, workflow: str | None = None, project: str | None = None
    ) -> StoredRun | None:
        bodies = await self._store.load(run=run, workflow=workflow, project=project)
        return decode(bodies[0], type=StoredRun) if bodies else None


def _limits_in_force(run: StoredRun, group: Group) -> WorkflowLimits:
    """`groups.set` may have changed them since the start."""
    totals, limits = group.totals, run.workflow.limits
    if not totals.workflow:  # the group went with its agents
        return limits
    return replace(
        limits,
        max_cost_usd=totals.caps.cost_usd,
        max_tokens=None if totals.caps.unpriced_tokens else totals.caps.tokens,
        max_concurrent=totals.max_concurrent,
    )
