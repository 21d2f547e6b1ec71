"""The commands for an isolated agent's work: diff and rm."""

import click

from subagent_client import describe
from subagent_client.cli.options import json_option, with_client
from subagent_client.cli.removal import remove_each, remove_group
from subagent_client.client import Client
from subagent_client.display import output
from subagent_protocol import methods
from subagent_protocol.params import AgentRef


@click.command()
@click.argument("agent")
@click.option("--stat", is_flag=True, help="Print only the totals.")
@json_option
@with_client()
async def diff(client: Client, agent: str, stat: bool, as_json: bool) -> int:
    """Show what an agent changed, also while it runs."""
    changes = await client.call(methods.DIFF, AgentRef(id=agent, cwd=client.cwd))
    totals = changes.diffstat
    if changes.unsure and not as_json:
        output.note(f"Changed during its commands, perhaps not by it: {', '.join(changes.unsure)}")
    if changes.left_out and not as_json:
        output.note(f"Changed, but too large to show: {', '.join(changes.left_out)}")
    if as_json:
        output.json_line(changes)
    elif stat:
        files = describe.count(totals.files, "file")
        output.result(f"{files} changed, +{totals.insertions} -{totals.deletions}")
    elif not changes.patch:
        output.note("No changes.")
    else:
        output.result(changes.patch)
        if changes.truncated:
            rest = f"git diff {changes.base[:12]} {changes.branch or 'BRANCH'}"
            advice = f" Once the run has ended, `{rest}` shows it all." if changes.base else ""
            output.note(f"The patch is cut short.{advice}")
            return output.ExitStatus.FAILED
    return output.ExitStatus.OK


@click.command()
@click.argument("agents", metavar="AGENT...", nargs=-1)
@click.option("-g", "--group", help="Delete all of this group.")
@click.option("-f", "--force", is_flag=True, help="Also drop work that is not merged.")
@with_client()
async def rm(client: Client, agents: list[str], group: str | None, force: bool) -> int:
    """Delete ended agents, with their transcripts and branches."""
    if not (agents or group):
        raise click.UsageError("Give agents, or --group.")
    status = await remove_each(client, agents, force=force)
    return max(status, await remove_group(client, group, force=force)) if group else status
