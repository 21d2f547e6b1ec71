"""Taking agents' work into a branch, through the merge queue."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click

from subagent_client import describe, describe_merges
from subagent_client.cli.attempts import offer_to_remove_rest
from subagent_client.cli.merge_watch import MergeWatch, label, watch_merges
from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.describe_merges import is_queued
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_client.errors import OutcomeUnknown
from subagent_protocol import methods
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.merges import MergeResult, may_have_work
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Params


@click.command()
@click.argument("agents", metavar="AGENT...", nargs=-1)
@click.option("-g", "--group", help="Merge all of this group that have work.")
@click.option("--into", metavar="BRANCH", help="Merge into this, not what is checked out.")
@click.option("--check", metavar="COMMAND", help="In place of the agents' and the project's.")
@click.option("--fix", is_flag=True, help="Resume an agent to mend its conflict or failure.")
@click.option("-f", "--force", is_flag=True, help="Also take a failed run, or conflict markers.")
@click.option("-m", "--message", help="The commit message, in place of the agent's report.")
@click.option("--squash", is_flag=True, help="Make one ordinary commit of each agent's work.")
@click.option("--no-verify", is_flag=True, help="Skip your git hooks.")
@click.option("--push", is_flag=True, help="Push the result.")
@click.option("--pr", is_flag=True, help="Push the work, and open a pull request with gh.")
@click.option(
    "-y",
    "--yes",
    "approve_all",
    is_flag=True,
    help="Run checks and hooks even where the sandbox does not work.",
)
@click.option("--cancel", is_flag=True, help="Take the agents out of the merge queue.")
@json_option
@with_client()
async def merge(
    client: Client,
    agents: Sequence[str],
    group: str | None,
    cancel: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Check isolated agents' work, and merge what passes into your branch.

    Exits with 1 if any stayed out, or --push failed. Ctrl-C ends only the wait: the merge goes on.
    """
    if not (agents or group):
        raise click.UsageError("Give agents, or --group.")
    if cancel and any(options.values()):
        raise click.UsageError("--cancel takes only agents, --group and --json.")
    before = await client.call(methods.DAEMON_STATUS, Params())
    named = await asyncio.gather(*map(client.get, agents))
    members = await _members(client, group) if group else []
    if cancel:
        return await _cancel(client, _distinct([*named, *filter(is_queued, members)]), as_json)
    records = _distinct([*named, *filter(may_have_work, members)])
    async with watch_merges(client, records, before.seq) as watch:
        results = await _merge(client, records, options, watch) if records else []
    if len(agents) == 1 and not group:
        _print_one(results[0], as_json)
    elif as_json:
        output.json_line(results)
    else:
        _print_many(results)
    landed = {result.id for result in results if result.merged}
    await offer_to_remove_rest(client, [r for r in records if r.id in landed], ask=not as_json)
    is_done = all(r.merged and (r.merged.pushed or not options["push"]) for r in results)
    return ExitStatus.OK if is_done else ExitStatus.FAILED


async def _members(client: Client, group: str) -> list[AgentRecord]:
    if not (members := await client.list(group=group)):
        raise click.UsageError(f"No agent here is in the group {quote(group)}.")
    return list(reversed(members))


def _distinct(records: list[AgentRecord]) -> list[AgentRecord]:
    return list({record.id: record for record in records}.values())


async def _merge(
    client: Client, records: list[AgentRecord], options: dict[str, Any], watch: MergeWatch
) -> list[MergeResult]:
    ids = [record.id for record in records]
    try:
        return await client.merge_all(ids, **options)
    except OutcomeUnknown:
        pass
    except RpcError as error:
        if error.kind is not ErrorKind.shuttingDown:
            raise
    # The next daemon goes on with the stored orders. To repeat one could push or fix twice.
    latest = await asyncio.gather(*map(client.get, ids))
    untaken = [r.id for r in latest if not (is_queued(r) or r.id in watch.joined)]
    again = {r.id: r for r in await client.merge_all(untaken, **options)} if untaken else {}
    return [again.get(agent) or await watch.result(agent) for agent in ids]


async def _cancel(client: Client, records: list[AgentRecord], as_json: bool) -> int:
    status = ExitStatus.OK
    # All at once: else the queue could land one while another is being taken out.
    cancels = (client.cancel_merge(record.id) for record in records)
    for outcome in await asyncio.gather(*cancels, return_exceptions=True):
        if isinstance(outcome, RpcError):
            output.note(f"Error: {outcome}")
            status = ExitStatus.BAD_REQUEST
        elif isinstance(outcome, BaseException):
            raise outcome
        elif as_json:
            output.json_line(outcome)
        else:
            output.note(f"{label(outcome)} has left the merge queue.")
    if not records:
        output.note("None of them is in the merge queue.")
    return status


def _print_one(result: MergeResult, as_json: bool) -> None:
    if result.stayed_out:
        output.note(f"Error: {describe_merges.stayed_out(result.stayed_out)}")
    elif as_json:
        output.json_line(result.merged)
    elif result.merged:
        output.result(describe_merges.merged(result.merged))
        for note in result.merged.notes:
            output.note(note)


def _print_many(results: list[MergeResult]) -> None:
    """What several agents have in common, such as a red target, is said once."""
    reasons, notes = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    landed = [(label(result), result.merged) for result in results if result.merged]
    for name, merged in landed:
        output.result(f"{name}: {describe_merges.merged(merged)}")
        for note in merged.notes:
            notes[note].append(name)
    for result in results:
        if result.stayed_out:
            reasons[describe_merges.stayed_out(result.stayed_out)].append(label(result))
    for reason, names in reasons.items():
        output.result(f"{', '.join(names)} stayed out: {reason}")
    for note, names in notes.items():
        output.note(note if len(names) == len(landed) else f"{', '.join(names)}: {note}")
    what = "got a pull request" if any(merged.url for _, merged in landed) else "landed"
    tally = f"{len(landed)} of {describe.count(len(results), 'agent')} {what}."
    output.note(tally if results else "None of them has work to merge.")
