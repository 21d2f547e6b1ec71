"""Printing how a workflow's run stands."""

from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_protocol.workflows import WorkflowRun


def report_run(run: WorkflowRun) -> ExitStatus:
    for step in run.steps:
        count = len(step.agents)
        agents = f", with {count} agent{'s' * (count != 1)}" * (step.status == "completed")
        output.note(f"Step {step.name}: {step.status}{agents}. {step.error or ''}".strip())
    output.note(f"The run {run.id} {'goes on' if run.status == 'running' else run.status}.")
    if run.status in ("failed", "stopped"):
        output.note(f"To go on from there: subagent workflow retry {run.id}")
    return ExitStatus.OK if run.status == "completed" else ExitStatus.FAILED
