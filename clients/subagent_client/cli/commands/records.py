"""The commands that read records: list and show."""

import shutil
import time

import click

from subagent_client import describe, describe_merges
from subagent_client.cli.agent_table import print_agents
from subagent_client.cli.options import json_option, with_client
from subagent_client.cli.report import print_notices
from subagent_client.client import Client
from subagent_client.describe_rows import cached_share
from subagent_client.display import output
from subagent_protocol.records import Status


@click.command("list")
@click.option("--project", is_flag=True, help="Only the agents of the current project.")
@click.option(
    "-s",
    "--status",
    type=click.Choice([*map(str, Status)]),
    multiple=True,
    help="Only these; repeatable.",
)
@click.option("-t", "--type", help="Only the agents of this type.")
@click.option("-g", "--group", help="Only the agents of this group.")
@click.option("--limit", type=click.IntRange(0), default=100, help="100 by default; 0 is all.")
@json_option
@with_client()
async def list_agents(
    client: Client,
    project: bool,
    status: list[str],
    type: str | None,
    group: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List agents, newest first."""
    found = await client.list(
        project=project,
        status=[*map(Status, status)],
        type=type,
        group=group,
        limit=limit + 1 if limit else None,
    )
    agents = found[: limit or None]
    if as_json:
        output.json_line(agents)
    elif agents:
        print_agents(agents, shutil.get_terminal_size((1000, 0)).columns)
    else:
        output.note("No agents.")
    if len(found) > len(agents):
        output.note(f"These are the newest {limit}. For all of them, add --limit 0.")


@click.command()
@click.argument("agent")
@json_option
@with_client()
async def show(client: Client, agent: str, as_json: bool) -> None:
    """Show an agent's record and its result."""
    record = await client.get(agent)
    if as_json:
        output.json_line(record)
        return
    share = cached_share(record.usage)
    output.fields(
        {
            "id": record.id,
            "name": record.name,
            "type": record.type,
            "description": record.description,
            "folder": record.cwd,
            "model": None if record.runner else record.model,
            "runner": record.runner and record.runner.name,
            "engine": record.engine,
            "waits for": record.engine_wait,
            "lacks": record.runner and ", ".join(record.runner.lacks),
            "created": time.strftime("%F %T", time.localtime(record.created_at / 1000)),
            "run": record.run,
            "parent": record.parent_id,
            "group": record.group,
            "after": " ".join(record.after) or None,
            "context": describe.context(record),
            "cached": share and f"{share} of its input",
            "worktree": record.worktree and record.worktree.path,
            "landing": record.landing and describe_merges.landing(record.landing),
            "overlaps": record.landing and describe_merges.overlaps(record.landing),
            "ports": ", ".join(map(describe.port, record.ports)) or None,
            "status": describe.outcome(record),
        }
    )
    if record.result:
        output.result(f"\n{record.result}")
    print_notices(record)
