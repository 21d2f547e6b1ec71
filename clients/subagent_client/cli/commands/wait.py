"""Waiting for results."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

import click

from subagent_client.cli.merge_watch import after_landing
from subagent_client.cli.options import json_option, with_client
from subagent_client.cli.report import report
from subagent_client.cli.request_notices import announce_requests
from subagent_client.cli.workflow_report import report_run
from subagent_client.client import Client
from subagent_client.describe_merges import is_queued
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.records import AgentRecord
from subagent_protocol.workflows import WorkflowRunRef


@click.command()
@click.argument("agents", metavar="AGENT...", nargs=-1)
@click.option("-g", "--group", help="Wait for all of this group.")
@click.option("--any", "first", is_flag=True, help="With --group: only for the first to end.")
@click.option(
    "--timeout",
    "seconds",
    type=click.FloatRange(0, 1e9),
    metavar="SECONDS",
    help="Give up after this long in all, with status 1.",
)
@json_option
@with_client()
async def wait(
    client: Client,
    agents: list[str],
    group: str | None,
    first: bool,
    seconds: float | None,
    as_json: bool,
) -> int:
    """Wait for agents, and print their results.

    An agent that was given --merge is waited for until its work has landed or stayed out.
    Ctrl-C and --timeout end only the wait: the agents go on.
    """
    if bool(agents) == bool(group) or (first and not group):
        raise click.UsageError("Give agents, or --group with or without --any.")
    timeout_ms = None if seconds is None else round(seconds * 1000)
    if group:
        return await print_group(client, group, first=first, timeout_ms=timeout_ms, as_json=as_json)
    landed = _landing_within(client, timeout_ms)
    # A mistyped name fails now, not after the agents before it have ended.
    records = await asyncio.gather(*map(client.get, agents))

    async def ended(record: AgentRecord) -> AgentRecord:
        return (
            record if record.status.ended else await client.wait(record.id, timeout_ms=timeout_ms)
        )

    # All at once: a daemon that drains is gone as soon as the last of them has ended.
    waits = [asyncio.create_task(ended(record)) for record in records]
    ids = {record.id for record in records}
    headed, lands = len(waits) > 1, any(record.auto_merge for record in records)
    try:
        async with announce_requests(client, lambda record: record.id in ids, output.note):
            if not lands:
                return max([_print_result(await one, headed, as_json) for one in waits])
            records = [await one for one in waits]
        return max([_print_result(record, headed, as_json) for record in await landed(records)])
    finally:
        for one in waits:
            one.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


async def print_group(
    client: Client, group: str, *, first: bool = False, timeout_ms: int | None = None, as_json: bool
) -> int:
    """Wait for it, print its results, and return the exit status."""
    landed = _landing_within(client, timeout_ms)
    # Another project may use the same label. That of a workflow's run may have no agent yet.
    projects = [member.project for member in await client.list(group=group, limit=1)]

    def is_member(record: AgentRecord) -> bool:
        return record.group == group and projects in ([], [record.project])

    async with announce_requests(client, is_member, output.note):
        until: Literal["any", "all"] = "any" if first else "all"
        state = await client.wait_for_group(group, until=until, timeout_ms=timeout_ms)
    members = list(reversed(await client.list(group=group)))
    if first and (ended := [record for record in members if record.status.ended]):
        members = [min(ended, key=lambda record: record.completed_at or 0)]
    # Each is got by itself, which marks its result as read.
    members = await landed([await client.get(member.id) for member in members])
    status = max([_print_result(member, True, as_json) for member in members], default=0)
    if state.workflow and not (first and members):
        return report_run(await client.call(methods.WORKFLOW_GET, WorkflowRunRef(id=group)))
    return status


def _landing_within(
    client: Client, timeout_ms: int | None
) -> Callable[[Sequence[AgentRecord]], Awaitable[list[AgentRecord]]]:
    """The time counts from now."""
    began = time.monotonic()

    async def landed(records: Sequence[AgentRecord]) -> list[AgentRecord]:
        left = timeout_ms and max(timeout_ms - round((time.monotonic() - began) * 1000), 0)
        return await after_landing(client, records, timeout_ms=left)

    return landed


def _print_result(record: AgentRecord, headed: bool, as_json: bool) -> int:
    if headed and not as_json:
        label = record.name or (f"{record.id} {record.description}" if record.group else record.id)
        output.result(f"==> {one_line(label)} <==")
    status = report(record, as_json=as_json)
    if not record.status.ended:
        output.note("Time is up. The agent goes on.")
    elif record.auto_merge and record.status.succeeded and is_queued(record):
        output.note("Time is up. The merge goes on.")
    return status
