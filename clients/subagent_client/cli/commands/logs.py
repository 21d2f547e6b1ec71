"""The conversation of one agent."""

import sys
from collections.abc import Callable

import click

from subagent_client import describe, pi_export
from subagent_client.cli.options import json_option, with_client
from subagent_client.cli.report import print_notices
from subagent_client.cli.request_notices import announce_requests
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.choose_screen import screen_for
from subagent_client.display.screen import Screen
from subagent_client.display.transcript_printer import TranscriptPrinter
from subagent_protocol.messages import (
    Message,
)


@click.command()
@click.argument("agent")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@click.option("--full", is_flag=True, help="Show thinking, and whole tool calls and outputs.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "pi"], case_sensitive=False),
    help="pi is a session file that Pi can open.",
)
@json_option
@with_client()
async def logs(
    client: Client, agent: str, follow: bool, full: bool, form: str | None, as_json: bool
) -> None:
    """Print an agent's conversation.

    Ctrl-C ends only this command: the agent goes on.
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"Give --json or --format {form}, not both.")
    record = await client.get(agent)
    as_entry: Callable[[Message], object] | None = None
    if form == "pi":
        output.json_line(pi_export.header(record))
        as_entry = pi_export.Entries().next
    elif as_json or form == "json":
        as_entry = _unchanged
    screen = Screen(sys.stdout) if as_entry else screen_for(sys.stdout)
    log = TranscriptPrinter(client, record.id, screen, full=full, as_entry=as_entry)
    if follow:
        output.exit_when_unread()
        client.notify = screen.print_note
        with screen:
            async with announce_requests(
                client, lambda each: each.id == record.id, screen.print_note
            ):
                record = await log.follow()
        output.note(f"{record.id} {describe.outcome(record)}")
        print_notices(record)
    else:
        await log.catch_up()


def _unchanged(message: Message) -> Message:
    return message
