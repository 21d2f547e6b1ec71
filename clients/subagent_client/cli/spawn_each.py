"""`spawn --each`: one agent for each line of a file."""

import asyncio
import os
import re
from typing import Any, BinaryIO

import click

from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_protocol.errors import quote
from subagent_protocol.file_content import as_text
from subagent_protocol.records import AgentRecord
from subagent_protocol.saved_prompts import filled_in

MAX_LINES = 10_000
MAX_BYTES = 16 << 20
MAX_ATTACHED_BYTES = 200_000_000


async def spawn_each(
    client: Client, prompt: str, file: BinaryIO, options: dict[str, Any], *, as_json: bool
) -> ExitStatus:
    lines = read_items(file)
    if len(lines) * sum(len(each.data) for each in options["attach"]) > MAX_ATTACHED_BYTES:
        raise click.UsageError("Each agent gets a copy of the attachments: over 200 MB in all.")
    if not options["group"]:
        options["group"] = f"each-{os.urandom(3).hex()}"
        output.note(f"To get the results: subagent wait --group {options['group']}")

    async def spawn(number: int, line: str) -> AgentRecord:
        own: dict[str, Any] = options | {
            k: f"{options[k]}-{number}" for k in ("name", "idempotency_key") if options[k]
        }
        own["description"] = (options["description"] or "{}").replace("{}", line)[:200]
        task = prompt.replace("{}", line) if "{}" in prompt else f"{prompt}\n\n{line}"
        return await client.spawn(filled_in(prompt, task), **own)

    # Sent together, so that the group is not done before the last has joined it.
    spawns = (spawn(number, line) for number, line in enumerate(lines, 1))
    outcomes = await asyncio.gather(*spawns, return_exceptions=True)
    records = [outcome for outcome in outcomes if isinstance(outcome, AgentRecord)]
    for record in records:
        output.json_line(record) if as_json else output.result(record.id)
    for text in dict.fromkeys(note for record in records for note in record.notes):
        output.note(f"Note: {text}")
    for line, outcome in zip(lines, outcomes, strict=True):
        if isinstance(outcome, BaseException):
            missing = len(lines) - len(records)
            output.note(
                f"{missing} of {len(lines)} lines got no agent; the first is {quote(line)}."
            )
            raise outcome
    return ExitStatus.OK


def read_items(file: BinaryIO) -> list[str]:
    data = file.read(MAX_BYTES + 1)
    limits = f"--each takes 1 to {MAX_LINES:,} lines, and at most 16 MiB."
    if len(data) > MAX_BYTES:
        raise click.UsageError(limits)
    try:
        text = as_text(data, "strict")
    except UnicodeError:
        raise click.UsageError("The file of --each is not UTF-8. Save it as UTF-8.") from None
    if text is None:
        raise click.UsageError("The file of --each is binary. Give UTF-8 text, an item a line.")
    # Lists that were joined have a byte-order mark where each began.
    lines = [line.lstrip("\ufeff").strip() for line in re.split("[\r\n]", text)]
    if not 0 < len(items := [line for line in lines if line]) <= MAX_LINES:
        raise click.UsageError(limits)
    return items
