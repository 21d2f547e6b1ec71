"""Attempts at one task: starting them, showing them side by side, and removing the rest."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from subagent_client import describe
from subagent_client.cli.ci import in_ci
from subagent_client.cli.keys import has_the_terminal
from subagent_client.cli.prompter import prompt as ask_line
from subagent_client.cli.removal import remove_each
from subagent_client.cli.request_notices import announce_requests
from subagent_client.client import Client
from subagent_client.describe_merges import is_queued
from subagent_client.describe_rows import exact_cost
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.groups import CompareGroup, Comparison
from subagent_protocol.records import AgentRecord


async def spawn_attempts(
    client: Client, prompt: str, options: dict[str, Any], *, as_json: bool
) -> None:
    first = await client.spawn(prompt, **options)
    records = await _at_same_task(client, first)
    for record in records:
        output.json_line(record) if as_json else output.result(record.id)
    _print_start(records)


async def run_attempts(
    client: Client, prompt: str, options: dict[str, Any], *, as_json: bool
) -> ExitStatus:
    """Ctrl-C stops them all, even before their ids are known."""
    accepted = asyncio.create_task(client.spawn(prompt, foreground=True, **options))

    async def wait(agent: str) -> None:
        record = await client.wait(agent)
        output.note(f"{_label(record)} {describe.outcome(record)}")

    interrupted = False
    try:
        records = await _at_same_task(client, await asyncio.shield(accepted))
        _print_start(records)
        ids = {record.id for record in records}
        async with announce_requests(client, lambda record: record.id in ids, output.note):
            await asyncio.gather(*map(wait, ids))
    except asyncio.CancelledError:
        interrupted, records = True, await _at_same_task(client, await accepted)
        await asyncio.gather(
            *(client.abort(record.id, disconnecting=in_ci()) for record in records)
        )
    first = await accepted
    assert first.group and first.attempt
    comparison = await client.compare(first.group, task=first.attempt.task)
    print_comparison(comparison, as_json=as_json)
    if interrupted:
        return ExitStatus.INTERRUPTED
    succeeded = any(record.status.succeeded for record in comparison.agents)
    return ExitStatus.OK if succeeded else ExitStatus.FAILED


def print_comparison(comparison: Comparison, *, as_json: bool) -> None:
    if as_json:
        output.json_line(comparison)
        return
    if not (records := comparison.agents):
        output.note("No agents are in that group.")
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
    heading = ("AGENT", "MODEL", "STATUS", "CHECK", "SIZE", "COST", "REPORT")
    output.table([heading, *map(_row, records)], width)
    _print_notes(records)
    if comparison.total > len(records):
        output.note(f"These are the best {len(records)} of {comparison.total:,}.")
    if active := sum(not record.status.ended for record in records):
        output.note(f"{active} of them have yet to end, so the order may change.")


async def offer_to_remove_rest(client: Client, landed: Sequence[AgentRecord], *, ask: bool) -> None:
    """After a merge. Without a terminal or `ask`, it prints the command."""
    for record in landed:
        rest = [
            other
            for other in await _at_same_task(client, record)
            if other.id != record.id
            and not (is_queued(other) or (other.landing and other.landing.commit))
        ]
        if not rest:
            continue
        ids, active = [r.id for r in rest], [r.id for r in rest if not r.status.ended]
        others = describe.count(len(rest), "other attempt")
        if not (ask and has_the_terminal()):
            stop = f"subagent stop {' '.join(active)}; " if active else ""
            output.note(f"To remove the {others}: {stop}subagent rm --force {' '.join(ids)}")
            continue
        question = (
            f"{'Stop and remove' if active else 'Remove'} the {others}, with all unmerged work?"
        )
        if (await ask_line(f"{question} [y/N] ")).strip().lower() in ("y", "yes"):
            # If one cannot be stopped, its removal says what is wrong.
            await asyncio.gather(*map(client.abort, active), return_exceptions=True)
            await remove_each(client, ids, force=True)


async def _at_same_task(client: Client, record: AgentRecord) -> list[AgentRecord]:
    """In order, and with the agent itself."""
    if not (record.attempt and record.group):
        return []
    request = CompareGroup(group=record.group, cwd=record.project, task=record.attempt.task)
    found = (await client.call(methods.GROUP_COMPARE, request)).agents
    return sorted(found, key=lambda each: each.attempt.number if each.attempt else 0)


def _print_start(records: Sequence[AgentRecord]) -> None:
    _print_notes(records)
    for group in {record.group or "" for record in records}:
        output.note(f"To see how they stand: subagent compare {shlex.quote(group)}")


def _print_notes(records: Sequence[AgentRecord]) -> None:
    for text in dict.fromkeys(note for record in records for note in record.notes):
        names = [_label(record) for record in records if text in record.notes]
        output.note(f"{'Note' if len(names) == len(records) else ', '.join(names)}: {text}")


def _label(record: AgentRecord) -> str:
    return one_line(record.name or record.id)


def _row(record: AgentRecord) -> tuple[str, ...]:
    check, worktree, usage, landing = record.check, record.worktree, record.usage, record.landing
    verdict = {True: "passed", False: "failed", None: "not run"}[check.passed] if check else "none"
    is_measured = worktree and (worktree.branch or record.status.ended)
    size = describe.diffstat(worktree.diffstat) if worktree and is_measured else "-"
    tokens = describe.count(usage.total_tokens, "token")
    cost = exact_cost(usage) or ("unknown" if record.runner else tokens)
    status = describe.status(record)
    if landing and landing.state != "unmerged":
        status += f", {landing.state}"
    report = one_line(record.error or record.result or "", 300)
    return _label(record), record.model, status, verdict, size, cost, report
