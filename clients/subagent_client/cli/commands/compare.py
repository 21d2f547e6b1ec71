"""A group's agents side by side."""

import click

from subagent_client.cli.attempts import print_comparison
from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client


@click.command()
@click.argument("group")
@json_option
@with_client()
async def compare(client: Client, group: str, as_json: bool) -> None:
    """Show a group's attempts side by side, best first.

    Best is a run that succeeded with changes, then a passed check, no conflict, fewer changed
    lines and a lower cost. No one has judged the work itself, so read its diff.
    """
    print_comparison(await client.compare(group), as_json=as_json)
