"""Saved prompts."""

import click

from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_protocol import methods, params


@click.command()
@json_option
@with_client("always")
async def prompts(client: Client, as_json: bool) -> None:
    """List the saved prompts, to use as "/NAME arguments"."""
    listed = await client.call(methods.PROMPTS_LIST, params.InProject(client.cwd))
    if as_json:
        output.json_line(listed)
        return
    rows = [
        (f"/{each.name} {each.argument_hint}".rstrip(), each.source, each.description)
        for each in listed.prompts
    ]
    if rows:
        output.table([("PROMPT", "SOURCE", "DESCRIPTION"), *rows])
    else:
        output.note("There are none. Save one as NAME.md in .pi/prompts or .claude/commands.")
    for fault in listed.diagnostics:
        output.note(f"{fault.severity}: {fault}")
