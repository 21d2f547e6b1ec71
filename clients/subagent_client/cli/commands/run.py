"""The commands that give an agent work: run, spawn and resume."""

import asyncio
import contextlib
import sys
from collections.abc import Coroutine
from typing import Any, BinaryIO

import click

from subagent_client.cli.attempts import run_attempts, spawn_attempts
from subagent_client.cli.ci import in_ci, with_ci_client
from subagent_client.cli.keys import offer_to_save_key
from subagent_client.cli.merge_watch import after_landing
from subagent_client.cli.options import with_client
from subagent_client.cli.progress import Progress
from subagent_client.cli.prompter import Prompter
from subagent_client.cli.report import (
    exit_status,
    print_changes,
    print_landing,
    print_notes,
    print_notices,
    report,
)
from subagent_client.cli.run_options import as_spawn_options, run_options, spawn_options
from subagent_client.cli.spawn_each import spawn_each
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.choose_screen import screen_for
from subagent_client.errors import DaemonUnavailable
from subagent_client.family import Family
from subagent_protocol import events, methods
from subagent_protocol.errors import RpcError
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Params


@click.command()
@spawn_options
@with_ci_client
async def run(client: Client, prompt: str, as_json: bool, **options: Any) -> int:
    """Run an agent now, and print its answer.

    PROMPT comes from stdin if it is - or left out. Ctrl-C stops the agent.
    """
    options = await as_spawn_options(client, options)
    if options["attempts"]:
        return await run_attempts(client, prompt, options, as_json=as_json)
    return await _follow_foreground(
        client, client.spawn(prompt, foreground=True, **options), 0, as_json
    )


@click.command()
@spawn_options
@click.option(
    "--idempotency-key", metavar="KEY", help="A repeat with this key gives the first agent."
)
@click.option(
    "--each",
    type=click.File("rb"),
    help="One agent for each line of this file: its prompt, or put where PROMPT has {}.",
)
@with_client("always", lasting=True)
async def spawn(
    client: Client, prompt: str, as_json: bool, each: BinaryIO | None, **options: Any
) -> int | None:
    """Queue an agent, and print its id.

    PROMPT comes from stdin if it is - or left out.
    """
    options = await as_spawn_options(client, options)
    if options["attempts"]:
        if each:
            raise click.UsageError("Give --each or --attempts, not both.")
        await spawn_attempts(client, prompt, options, as_json=as_json)
        return None
    if each:
        return await spawn_each(client, prompt, each, options, as_json=as_json)
    await _announce(client, await client.spawn(prompt, **options), as_json)
    return None


@click.command()
@click.argument("agent")
@click.option("--turn", type=click.IntRange(0), help="Keep only this many of its turns.")
@click.option("-n", "--name", help="A name for the new agent.")
@click.option("-b", "--background", is_flag=True, help="Queue the run, and print the id.")
@run_options
@with_ci_client
async def fork(
    client: Client, agent: str, prompt: str, background: bool, as_json: bool, **options: Any
) -> int | None:
    """Start a new agent from another's conversation."""
    if background:
        await _announce(client, await client.fork(agent, prompt, **options), as_json)
        return None
    return await _follow_foreground(
        client, client.fork(agent, prompt, foreground=True, **options), 0, as_json
    )


@click.command()
@click.argument("agent")
@click.option("-b", "--background", is_flag=True, help="Queue the run, and print the id.")
@run_options
@with_ci_client
async def resume(
    client: Client, agent: str, prompt: str, background: bool, as_json: bool, **options: Any
) -> int | None:
    """Give an ended agent more to do.

    It remembers its conversation. PROMPT comes from stdin if it is - or left out.
    """
    if background:
        await _announce(client, await client.resume(agent, prompt, **options), as_json)
        return None
    before = await client.call(methods.DAEMON_STATUS, Params())
    request = client.resume(agent, prompt, foreground=True, **options)
    return await _follow_foreground(client, request, before.seq, as_json)


async def _announce(client: Client, record: AgentRecord, as_json: bool) -> None:
    if as_json:
        output.json_line(record)
    else:
        output.result(record.id)
    print_notices(record)
    if not as_json:
        await offer_to_save_key(client, record)


async def _follow_foreground(
    client: Client, request: Coroutine[None, None, AgentRecord], after: int, as_json: bool
) -> int:
    """Follow a foreground run to its end. Ctrl-C stops it, even before its id is known."""
    accepted = asyncio.create_task(request)
    screen = screen_for(sys.stderr)
    progress = Progress(screen, echo=screen.live and sys.stdout.isatty() and not as_json)
    interrupted = False
    notes_shown: tuple[str, ...] = ()
    client.notify = lambda line: screen.print(line, "yellow")
    with screen:
        try:
            record = await asyncio.shield(accepted)
            screen.print(f"{record.id} {record.type} on {record.model}", "dim")
            for text in record.notes:
                screen.print(f"Note: {text}", "yellow")
            notes_shown = record.notes
            prompter = Prompter(client, screen, record.id, progress.handle)
            client.notify = prompter.print_line
            async with (
                Family(client, record.id, after=after, deltas=screen.live) as stream,
                prompter,
            ):
                async for event in stream:
                    await prompter.handle(event)
                    if event.event in events.FINAL and event.data["run"] == record.run:
                        record, after = event.typed(), event.seq or after
                        break
        except asyncio.CancelledError:
            interrupted = True
            record = await client.abort((await accepted).id, disconnecting=in_ci())
        shown = progress.finish(record.result or "")
    if as_json:
        [record] = await after_landing(client, [record], after=after)
    report(record, as_json=as_json, already_shown=shown, notes_shown=notes_shown)
    if not as_json:
        record = await _report_landing(client, record, after)
    # The result is out, so a daemon that has left since, as after a drain, is no failure.
    with contextlib.suppress(DaemonUnavailable, RpcError):
        await client.get(record.id)  # marks it as read
        if not as_json:
            await print_changes(client, record)
        if not (interrupted or as_json):
            await offer_to_save_key(client, await accepted)
    return output.ExitStatus.INTERRUPTED if interrupted else exit_status(record)


async def _report_landing(client: Client, ended: AgentRecord, after: int) -> AgentRecord:
    [record] = await after_landing(client, [ended], after=after)
    if record.landing and record.landing != ended.landing:
        print_notes(record, ended.notes)
        print_landing(record)
    return record
