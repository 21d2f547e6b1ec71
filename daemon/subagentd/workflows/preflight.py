"""Tries each step of a workflow as a spawn that is never run, so that faults cost nothing."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import asdict, replace

from subagent_protocol.environment import without_secrets
from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagent_protocol.workflows import (
    CheckWorkflows,
    RunWorkflow,
    WorkflowInfo,
    WorkflowLimits,
    WorkflowList,
)
from subagentd.config.folders import project_of
from subagentd.config.projects import Projects
from subagentd.config.settings.manager import SettingsManager
from subagentd.config.workflows.catalog import WorkflowFile
from subagentd.config.workflows.definition import Step, Workflow
from subagentd.planning import attempts
from subagentd.planning.credentials import CredentialSources, routes_without_logins
from subagentd.planning.plan import Plan
from subagentd.planning.planner import Planner
from subagentd.workflows.step_requests import folder_of, spawn_for
from subagentd.workflows.stored_run import StoredCaller

_NO_CHECK = "needs a check: give --check, or set the project's `check` and run `subagent trust`"
_FIELDS_AT_FAULT = {
    ErrorKind.unknownType: ("type",),
    ErrorKind.unknownModel: ("model", "models", "fallbackModels"),
    ErrorKind.noModel: ("model", "models"),
    ErrorKind.badFolder: ("cwd",),
    ErrorKind.noIsolation: ("base", "isolation", "merge"),
}


class Prepared(NamedTuple):
    project: str
    workflow: Workflow
    inputs: dict[str, str]
    caller: StoredCaller
    trials: list[Plan]


class Preflight:
    def __init__(
        self,
        projects: Projects,
        settings: SettingsManager,
        planner: Planner,
        credentials: CredentialSources,
    ) -> None:
        self._projects = projects
        self._settings = settings
        self._planner = planner
        self._credentials = credentials

    async def listing(self, cwd: str) -> WorkflowList:
        catalog = await self._projects.workflows(cwd)
        files = await asyncio.to_thread(catalog.all)
        return WorkflowList([_info(file, file.diagnostics) for file in files])

    async def check(self, request: CheckWorkflows) -> WorkflowList:
        catalog, infos = await self._projects.workflows(request.cwd), []
        if request.name:
            files = [await asyncio.to_thread(catalog.find, request.name)]
        else:
            files = [f for f in await asyncio.to_thread(catalog.all) if f.source != "builtin"]
        for file in files:
            workflow = self._resolved(file.workflow, catalog.root, request.model, None)
            faults, _ = await self._try(file, workflow, catalog.root, request.env)
            faults += [replace(each, severity="warning") for each in _unchecked(file, workflow)]
            infos.append(_info(file, faults))
        return WorkflowList(infos)

    async def prepare(self, request: RunWorkflow) -> Prepared:
        """Raises RpcError with every fault."""
        catalog = await self._projects.workflows(request.cwd)
        file, root = await asyncio.to_thread(catalog.find, request.name), catalog.root
        workflow = self._resolved(file.workflow, root, request.model, request.check)
        faults, plans = await self._try(file, workflow, root, request.env)
        errors = [f for f in (*faults, *_unchecked(file, workflow)) if f.severity == "error"]
        if errors:
            message = "\n".join([f"The workflow {workflow.name} cannot run:", *map(str, errors)])
            raise RpcError(ErrorKind.badConfig, message, diagnostics=errors)
        if request.check and not any(map(_takes_check, file.workflow.steps)):
            message = "No step would run that check. It is for `merge` and `projectCheck`."
            raise RpcError(ErrorKind.invalidParams, message)
        return Prepared(
            root,
            replace(workflow, limits=with_limits(workflow.limits, request)),
            _inputs(workflow, request.inputs),
            self._stored_caller(request.env, root, plans),
            plans,
        )

    async def caller_for_retry(
        self, steps: list[Step], root: str, env: Mapping[str, str] | None
    ) -> StoredCaller:
        """Raises RpcError if one of these steps could not start with these variables."""
        plans = [plan for step in steps for plan in await self._plans(step, root, env)]
        return self._stored_caller(env, root, plans)

    def _stored_caller(
        self, env: Mapping[str, str] | None, root: str, plans: list[Plan]
    ) -> StoredCaller:
        if env is None:
            return StoredCaller()
        # A plan also leaves out its model's key, whatever the variable is called.
        kept = {
            k: v for k, v in without_secrets(env).items() if all(k in p.spec.env for p in plans)
        }
        wanted = [*self._settings.current(root).pass_env]
        for plan in plans:
            wanted += filter(None, [plan.record.key_variable])
            wanted += plan.spec.account_variables or ()
            wanted += plan.spec.runner.settings.secrets if plan.spec.runner else []
        secrets = [name for name in dict.fromkeys(wanted) if name in env and name not in kept]
        return StoredCaller(kept | routes_without_logins(env), secrets)

    def _resolved(
        self, workflow: Workflow, root: str, model: str | None, check: str | None
    ) -> Workflow:
        steps = []
        for step in workflow.steps:
            params = dict(step.params)
            if model and not params.keys() & {"model", "models", "runner"}:
                params["model"] = model
            projects = self._settings.current(root).check if step.project_check else None
            if _takes_check(step) and (command := check or projects):
                params["check"] = command
            steps.append(replace(step, params=params))
        return replace(workflow, steps=steps)

    async def _try(
        self, file: WorkflowFile, workflow: Workflow, root: str, env: Mapping[str, str] | None
    ) -> tuple[list[Diagnostic], list[Plan]]:
        faults, plans = list(file.diagnostics), []
        is_cleared = all(fault.severity != "error" for fault in faults)
        for step in (step for step in workflow.steps if "prompt" in step.params):
            if not is_cleared:  # its variables could send the caller's key elsewhere
                step = replace(step, params={k: v for k, v in step.params.items() if k != "env"})
            try:
                plans += await self._plans(step, root, env)
            except RpcError as error:
                named = [field for field in step.lines if f"`{field}`" in error.message]
                line = step.line_of(*_FIELDS_AT_FAULT.get(error.kind, ()), *named)
                faults.append(Diagnostic(file.path, f"step {step.name}: {error.message}", line))
        return sorted(faults, key=lambda fault: fault.line or 0), plans

    async def _plans(self, step: Step, root: str, env: Mapping[str, str] | None) -> list[Plan]:
        folder = folder_of(step, root)
        # In another project, its agents would be outside the run's group and budget.
        if await asyncio.to_thread(project_of, folder, must_exist=True) != root:
            raise RpcError(ErrorKind.badFolder, f"{quote(folder, 300)} is not in this project.")
        spawn = spawn_for(step, root, None)
        spawn.env = {**self._credentials.of_caller(env), **(spawn.env or {})}
        spawn.base_from = step.base_from
        plans = []
        for each in attempts.requests_for(spawn):
            plans.append(await self._planner.first_run(each))
            await self._planner.abandon(plans[-1])
        return plans


def with_limits(limits: WorkflowLimits, asked: WorkflowLimits) -> WorkflowLimits:
    given = {name: getattr(asked, name) for name in asdict(limits)}
    return replace(limits, **{name: value for name, value in given.items() if value is not None})


def _takes_check(step: Step) -> bool:
    has_own = step.params.get("check") or step.params.get("noCheck")
    return not has_own and (step.project_check or bool(step.params.get("merge")))


def _unchecked(file: WorkflowFile, workflow: Workflow) -> list[Diagnostic]:
    return [
        Diagnostic(file.path, f"step {step.name} {_NO_CHECK}", step.line_of("projectCheck"))
        for step in workflow.steps
        if step.project_check and "check" not in step.params
    ]


def _inputs(workflow: Workflow, given: Mapping[str, str]) -> dict[str, str]:
    names = {fold(name): name for name in workflow.inputs}
    chosen: dict[str, str] = {}
    for key, value in given.items():
        if not (name := names.get(fold(key))):
            known = f" Its inputs are: {', '.join(workflow.inputs) or 'none'}."
            hint = suggest(key, workflow.inputs) or known
            message = f"The workflow {workflow.name} has no input {quote(key)}.{hint}"
            raise RpcError(ErrorKind.invalidParams, message)
        if chosen.setdefault(name, value) != value:
            raise RpcError(ErrorKind.invalidParams, f"The input {name} is given twice.")
    values = workflow.inputs | chosen
    if missing := [f"{name}=VALUE" for name, value in values.items() if value is None]:
        message = f"The workflow {workflow.name} needs {' and '.join(missing)}."
        raise RpcError(ErrorKind.invalidParams, message)
    return {name: value or "" for name, value in values.items()}


def _info(file: WorkflowFile, diagnostics: list[Diagnostic]) -> WorkflowInfo:
    workflow = file.workflow
    return WorkflowInfo(
        name=workflow.name,
        description=workflow.description,
        source=file.source,
        path=file.path,
        inputs=workflow.inputs,
        steps=[step.name for step in workflow.steps],
        diagnostics=diagnostics,
    )
