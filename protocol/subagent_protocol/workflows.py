"""Workflows: files of steps, and their runs. A run's `id` is also the name of its group."""

from typing import Annotated, Literal

from msgspec import Meta

from subagent_protocol.agent_types import Source
from subagent_protocol.params import Command, Environment, Folder, Label, PageSize
from subagent_protocol.settings import Diagnostic
from subagent_protocol.wire import Count, Dollars, Params, Timestamp, Wire

DEFAULT_MAX_ITEMS = 100
RunStatus = Literal["running", "completed", "failed", "stopped"]
StepStatus = Literal["pending", "running", "completed", "failed", "stopped", "skipped"]


class WorkflowLimits(Params, kw_only=True):
    """For all of a run's agents together; 0 is unlimited. `maxItems` bounds each `each`."""

    max_cost_usd: Dollars | None = None
    max_tokens: Count | None = None
    max_concurrent: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    max_items: Annotated[int, Meta(ge=1, le=1000)] | None = None


class RunWorkflow(WorkflowLimits, kw_only=True):
    """The limits replace the file's.

    `model` is for steps that name none. `check` stands for the project's check.
    `unattended` and `stopOnDisconnect` are as for a spawn, and cover every step.
    """

    name: Label
    cwd: Folder
    inputs: dict[str, str] = {}
    model: Label | None = None
    check: Command | None = None
    approve_all: bool = False
    unattended: bool = False
    stop_on_disconnect: bool = False
    idempotency_key: Label | None = None
    env: Environment | None = None


class WorkflowRunRef(Params, kw_only=True):
    """`id` is a run's id, or a workflow's name for its newest run in the project of `cwd`."""

    id: Label
    cwd: Folder | None = None


class StopWorkflow(WorkflowRunRef, kw_only=True):
    """`disconnecting` is as for `agents.abort`."""

    disconnecting: bool = False


class RetryWorkflow(WorkflowLimits, kw_only=True):
    """Limits that are left out stay as they were, and what was spent still counts."""

    id: Label
    cwd: Folder | None = None
    approve_all: bool = False
    unattended: bool = False
    stop_on_disconnect: bool = False
    env: Environment | None = None


class ListWorkflowRuns(Params, kw_only=True):
    cwd: Folder | None = None
    limit: PageSize = 50


class ListWorkflows(Params):
    cwd: Folder


class CheckWorkflows(Params, kw_only=True):
    """Without `name`, all but the built-in ones. `model` is as for a run."""

    cwd: Folder
    name: Label | None = None
    model: Label | None = None
    env: Environment | None = None


class WorkflowInfo(Wire, kw_only=True):
    """`inputs` has the defaults, and null for one that is required."""

    name: str
    description: str
    source: Source
    path: str
    inputs: dict[str, str | None]
    steps: list[str]
    diagnostics: list[Diagnostic]


class WorkflowList(Wire):
    workflows: list[WorkflowInfo]


class StepState(Wire):
    """A step is `skipped` when one that it waits for has not completed."""

    name: str
    status: StepStatus
    agents: list[str]
    error: str | None


class WorkflowRun(Wire, kw_only=True):
    id: str
    workflow: str
    project: str
    status: RunStatus
    inputs: dict[str, str]
    steps: list[StepState]
    created_at: Timestamp
    completed_at: Timestamp | None


class WorkflowRunList(Wire):
    runs: list[WorkflowRun]


class StepChanged(Wire):
    run: str
    step: StepState
