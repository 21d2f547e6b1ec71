"""All that a workflow's run must remember, and what clients see of it. Pure."""

from typing import Any

from subagent_protocol.wire import Wire
from subagent_protocol.workflows import RunStatus, StepState, StepStatus, WorkflowRun
from subagentd.config.workflows.definition import Workflow


class Task(Wire):
    """One spawn of a step. It has several agents only with `attempts`."""

    item: Any = None
    agents: list[str] = []
    generation: int = 0
    """Part of its idempotency key. It goes up when its agents have to be replaced."""


class StepProgress(Wire):
    status: StepStatus = "pending"
    tasks: list[Task] | None = None
    """None until the step has begun."""
    error: str | None = None

    @property
    def agents(self) -> list[str]:
        return [agent for task in self.tasks or () for agent in task.agents]


class StoredCaller(Wire):
    variables: dict[str, str] | None = None
    """Without secrets. None for a caller that sent no environment."""
    secrets: list[str] = []
    """The names of those that the run needs, and that a later daemon would lack."""


class StoredRun(Wire, kw_only=True):
    id: str
    project: str
    workflow: Workflow
    """With the caller's model, check and limits worked in."""
    inputs: dict[str, str]
    caller: StoredCaller
    approve_all: bool
    branch: str | None
    """What was checked out at the start, if its steps merge."""
    steps: dict[str, StepProgress]
    created_at: int
    completed_at: int | None = None
    retried_at: int = 0
    """An agent that failed before then is taken up again."""
    status: RunStatus = "running"
    is_stopping: bool = False
    unattended: bool = False
    stop_on_disconnect: bool = False

    def fail_open_steps(self, cause: str, spared_agents: set[str]) -> None:
        """Those under way or about to start. The steps behind them are then skipped."""
        for step in self.workflow.steps:
            is_due = all(self.steps[name].status == "completed" for name in step.needs)
            progress = self.steps[step.name]
            is_open = is_due and progress.status in ("pending", "running")
            if is_open and spared_agents.isdisjoint(progress.agents):
                progress.status, progress.error = "failed", cause

    def step_state(self, name: str) -> StepState:
        step = self.steps[name]
        return StepState(name, step.status, step.agents, step.error)

    @property
    def state(self) -> WorkflowRun:
        return WorkflowRun(
            id=self.id,
            workflow=self.workflow.name,
            project=self.project,
            status=self.status,
            inputs=self.inputs,
            steps=[*map(self.step_state, self.steps)],
            created_at=self.created_at,
            completed_at=self.completed_at,
        )
