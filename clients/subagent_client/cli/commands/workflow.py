"""Workflows: running, listing and checking them."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import click

from subagent_client.cli.ci import in_ci, with_ci_client
from subagent_client.cli.commands.wait import print_group
from subagent_client.cli.options import json_option, with_client
from subagent_client.cli.workflow_options import inputs_from, limit_options
from subagent_client.cli.workflow_report import report_run
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_protocol import methods
from subagent_protocol.workflows import (
    CheckWorkflows,
    ListWorkflowRuns,
    ListWorkflows,
    RetryWorkflow,
    RunWorkflow,
    StopWorkflow,
    WorkflowInfo,
    WorkflowRun,
)

model_option = click.option("-m", "--model", help="For the steps that name none.")


@click.group()
def workflow() -> None:
    """Run steps that are kept in .pi/workflows."""


def _start_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        json_option,
        click.option("-y", "--yes", "approve_all", is_flag=True, help="As for `subagent run`."),
        limit_options,
        click.option("-b", "--background", is_flag=True, help="Print the run's id; do not wait."),
    ):
        command = option(command)
    return command


@workflow.command()
@click.argument("name")
@click.argument("inputs", metavar="[KEY=VALUE]...", nargs=-1)
@model_option
@click.option("--check", metavar="COMMAND", help="Use it as the project's check.")
@_start_options
@with_ci_client
async def run(
    client: Client, inputs: list[str], background: bool, as_json: bool, **options: Any
) -> int:
    """Start a workflow, wait for it, and print its agents' results.

    Without --ci, Ctrl-C ends only the wait: the run goes on.
    """
    request = RunWorkflow(
        cwd=client.cwd,
        env=client.environment(),
        inputs=inputs_from(inputs),
        **options,
    )
    started = await client.call(methods.WORKFLOW_RUN, request)
    return await _follow(client, started, background, as_json)


@workflow.command()
@click.argument("run_id", metavar="RUN")
@_start_options
@with_ci_client
async def retry(
    client: Client, run_id: str, background: bool, as_json: bool, **options: Any
) -> int:
    """Go on with a run that failed or was stopped. What succeeded is not done again.

    RUN is a run's id, or a workflow's name for its newest run.
    """
    request = RetryWorkflow(id=run_id, cwd=client.cwd, env=client.environment(), **options)
    started = await client.call(methods.WORKFLOW_RETRY, request)
    return await _follow(client, started, background, as_json)


@workflow.command()
@click.argument("run_id", metavar="RUN")
@with_client()
async def stop(client: Client, run_id: str) -> None:
    """Stop a run, with its agents and their merges."""
    stopped = await client.call(methods.WORKFLOW_STOP, StopWorkflow(id=run_id, cwd=client.cwd))
    report_run(stopped)


@workflow.command()
@json_option
@with_client()
async def runs(client: Client, as_json: bool) -> None:
    """List this project's latest runs."""
    found = (await client.call(methods.WORKFLOW_RUNS, ListWorkflowRuns(cwd=client.cwd))).runs
    if as_json:
        output.json_line(found)
    elif found:
        output.table([("RUN", "STATUS", "STARTED", "STEPS"), *map(_run_row, found)])
    else:
        output.note("No workflow has been run here.")


@workflow.command("list")
@json_option
@with_client()
async def list_workflows(client: Client, as_json: bool) -> None:
    """List the workflows that can be run here."""
    found = (await client.call(methods.WORKFLOW_LIST, ListWorkflows(client.cwd))).workflows
    if as_json:
        output.json_line(found)
        return
    output.table([("NAME", "FROM", "INPUTS", "DESCRIPTION"), *map(_workflow_row, found)])
    for info in filter(_has_errors, found):
        output.note(f"{info.name} cannot run. See why: subagent workflow check {info.name}")


@workflow.command()
@click.argument("name", required=False)
@model_option
@json_option
@with_client()
async def check(client: Client, name: str | None, model: str | None, as_json: bool) -> int:
    """Check one workflow, or all of yours and the project's. No agent is started."""
    request = CheckWorkflows(cwd=client.cwd, name=name, model=model, env=client.environment())
    found = (await client.call(methods.WORKFLOW_CHECK, request)).workflows
    if as_json:
        output.json_line(found)
    elif not found:
        output.note("There are no workflows to check in .pi/workflows or the config folder.")
    for info in () if as_json else found:
        for each in info.diagnostics:
            output.result(f"{each.severity}: {each}")
        if not _has_errors(info):
            output.result(f"ok: {info.path}")
    return ExitStatus.FAILED if any(map(_has_errors, found)) else ExitStatus.OK


async def _follow(client: Client, started: WorkflowRun, background: bool, as_json: bool) -> int:
    if background:
        output.json_line(started) if as_json else output.result(started.id)
        return ExitStatus.OK
    output.note(f"The run {started.id} has started.")
    try:
        return await print_group(client, started.id, as_json=as_json)
    except asyncio.CancelledError:
        if in_ci():
            stop = StopWorkflow(id=started.id, disconnecting=True)
            report_run(await client.call(methods.WORKFLOW_STOP, stop))
        else:
            output.note(f"The run goes on. To stop it: subagent workflow stop {started.id}")
        raise


def _has_errors(info: WorkflowInfo) -> bool:
    return any(each.severity == "error" for each in info.diagnostics)


def _workflow_row(info: WorkflowInfo) -> tuple[str, ...]:
    inputs = (name if default is None else f"[{name}]" for name, default in info.inputs.items())
    return info.name, info.source, " ".join(inputs) or "-", info.description


def _run_row(found: WorkflowRun) -> tuple[str, ...]:
    started = time.strftime("%F %T", time.localtime(found.created_at / 1000))
    steps = ", ".join(f"{step.name} {step.status}" for step in found.steps)
    return found.id, found.status, started, steps
