"""All that needs a person."""

import os
import textwrap

import click

from subagent_client import describe
from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.inbox import Dismiss, InboxItem
from subagent_protocol.wire import now

SHOWN_NOTES = 3


@click.command()
@click.argument("agents", metavar="[ITEM]...", nargs=-1)
@click.option("--project", is_flag=True, help="Only the items of the current project.")
@click.option("--limit", type=click.IntRange(0), default=100, help="100 by default; 0 is all.")
@click.option("--dismiss", is_flag=True, help="Take these items out. Nothing is deleted.")
@click.option("--dismiss-all", is_flag=True, help="Take out all but what an agent waits for.")
@json_option
@with_client()
async def inbox(
    client: Client,
    agents: list[str],
    project: bool,
    limit: int,
    dismiss: bool,
    dismiss_all: bool,
    as_json: bool,
) -> None:
    """List all that needs you, most urgent first.

    Each item comes with the command that deals with it.
    """
    if bool(agents) != dismiss or (dismiss and dismiss_all):
        raise click.UsageError("To take items out, give --dismiss ITEM... or --dismiss-all.")
    if dismiss or dismiss_all:
        request = Dismiss(
            ids=[*agents], all=dismiss_all, cwd=client.cwd if dismiss or project else None
        )
        done = await client.call(methods.INBOX_DISMISS, request)
        if as_json:
            output.json_line(done)
        else:
            output.note(f"Dismissed {len(done.ids):,}.")
        return
    found = await client.inbox(project=project, limit=limit)
    if as_json:
        output.json_line(found.items)
    elif found.items:
        output.result("\n\n".join(map(_entry, found.items)))
    else:
        output.note(f"Nothing needs you{' in this project' * project}.")
    if limit and found.total > limit:
        output.note(f"These are {limit} of {found.total:,}. For all of them, add --limit 0.")
    if found.elsewhere:
        output.note(f"Other projects have {found.elsewhere:,}. To see them, leave out --project.")


def _entry(item: InboxItem) -> str:
    what = item.id if item.subject == "agent" else f"{item.subject} {item.id}"
    place = f"{os.path.basename(item.project) or '/'}, {describe.duration(now() - item.since)} ago"
    head = f"{item.kind:<8}  {what}  {one_line(item.name or item.description, 60)}"
    lines = [describe.approval(item.approval) if item.approval else item.summary]
    lines += [f"Note: {one_line(note)}" for note in item.notes[:SHOWN_NOTES]]
    if (more := len(item.notes) - SHOWN_NOTES) > 0:
        lines.append(f"Note: and {more} more, which `subagent show {item.id}` has.")
    # The bar keeps a model's words from passing for the command.
    body = textwrap.indent("\n".join(lines), "  | ")
    return f"{head}  ({one_line(place)})\n{body}\n  {item.command}"
