"""Schedules."""

import re
import time
from datetime import datetime
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import asdict

from subagent_client import describe
from subagent_client.cli.options import json_option, with_client
from subagent_client.cli.run_options import schedule_options
from subagent_client.cli.workflow_options import inputs_from
from subagent_client.client import Client
from subagent_client.display import output
from subagent_protocol import methods, params
from subagent_protocol.methods import Method
from subagent_protocol.schedules import AddSchedule, Schedule, ScheduleRef, When
from subagent_protocol.workflows import RunWorkflow

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
WORKFLOW_OPTIONS = ("model", "check", "max_cost_usd", "max_tokens", "approve_all")


@click.group()
def schedule() -> None:
    """Start agents and workflows by the clock, while the daemon runs."""


@schedule.command()
@click.option("--cron", metavar="EXPRESSION", help='Such as "0 3 * * *".')
@click.option("--every", metavar="DURATION", help="Such as 30m, 2h or 1d.")
@click.option("--at", metavar="TIME", help="Once: 2027-03-01T09:00, or +2h.")
@click.option("--tz", metavar="ZONE", help="For --cron and --at, such as Europe/Paris.")
@click.option(
    "--workflow", metavar="NAME", is_eager=True, help="Run it, with KEY=VALUE in place of a prompt."
)
@schedule_options
@click.argument("inputs", metavar="[KEY=VALUE]...", nargs=-1)
@with_client("always")
async def add(
    client: Client,
    prompt: str,
    cron: str | None,
    every: str | None,
    at: str | None,
    tz: str | None,
    workflow: str | None,
    inputs: list[str],
    as_json: bool,
    **options: Any,
) -> None:
    """Add a schedule, and print its id."""
    if [cron, every, at].count(None) != 2:
        raise click.UsageError("Give one of --cron, --every and --at.")
    when = When(
        cron=cron,
        timezone=tz,
        every_seconds=None if every is None else _seconds(every),
        at=None if at is None else _moment(at, tz),
    )
    if workflow:
        request = _workflow_request(client, workflow, [*filter(None, [prompt]), *inputs], options)
        added = await client.call(
            methods.SCHEDULE_ADD, AddSchedule(workflow=request, **asdict(when))
        )
    elif inputs:
        raise click.UsageError("Put the prompt in quotes. KEY=VALUE is for --workflow.")
    else:
        added = await client.schedule(when, prompt, **options)
    output.json_line(added) if as_json else output.result(added.id)
    output.note(f"It is first due at {_local(added.next_at)}.")


def _workflow_request(
    client: Client, name: str, inputs: list[str], options: dict[str, Any]
) -> RunWorkflow:
    context = click.get_current_context()
    for param in context.command.params:
        is_given = context.get_parameter_source(param.name or "") is ParameterSource.COMMANDLINE
        if is_given and param.name in options.keys() - set(WORKFLOW_OPTIONS):
            raise click.UsageError(f"{param.opts[-1]} is not for --workflow. Put it in a step.")
    chosen = {option: options[option] for option in WORKFLOW_OPTIONS}
    return RunWorkflow(
        name=name, cwd=client.cwd, env=client.environment(), inputs=inputs_from(inputs), **chosen
    )


@schedule.command("list")
@json_option
@with_client()
async def list_schedules(client: Client, as_json: bool) -> None:
    """List the schedules of all projects."""
    found = (await client.call(methods.SCHEDULE_LIST, params.InProject())).schedules
    if as_json:
        output.json_line(found)
    elif found:
        rows = [
            (
                s.id,
                s.name or "-",
                _rule(s.when),
                _next(s),
                s.last_agent or s.last_run or "-",
                s.description,
            )
            for s in found
        ]
        output.table([("ID", "NAME", "WHEN", "NEXT", "LAST AGENT", "DESCRIPTION"), *rows])
        for missed in (each for each in found if each.last_error):
            output.note(f"{missed.id}, at {_local(missed.last_at)}: {missed.last_error}")
    else:
        output.note("No schedules.")


def _verb(name: str, method: Method[ScheduleRef, Schedule], summary: str) -> None:
    @schedule.command(name, help=summary)
    @click.argument("reference", metavar="SCHEDULE")
    @with_client()
    async def change(client: Client, reference: str) -> None:
        changed = await client.call(method, ScheduleRef(reference, client.cwd))
        output.note(f"{changed.id}: {'removed' if name == 'remove' else _next(changed)}")


_verb("pause", methods.SCHEDULE_PAUSE, "Start nothing until it is resumed.")
_verb("resume", methods.SCHEDULE_RESUME, "Go on from now, without catching up.")
_verb("remove", methods.SCHEDULE_REMOVE, "Remove it. Its agents stay.")


def _seconds(text: str) -> int:
    compact = text.lower().replace(" ", "")
    if not re.fullmatch(r"(\d{1,9}[smhdw])+", compact):
        raise click.UsageError(f"{text!r} is no duration. Examples are 90s, 1h30m and 2d.")
    return sum(int(number) * UNITS[unit] for number, unit in re.findall(r"(\d+)(.)", compact))


def _moment(text: str, zone: str | None) -> int:
    from zoneinfo import ZoneInfo

    if text.startswith("+"):
        return round((time.time() + _seconds(text[1:])) * 1000)
    try:
        moment = datetime.fromisoformat(text)
        if zone and not moment.tzinfo:
            moment = moment.replace(tzinfo=ZoneInfo(zone))
    except (ValueError, LookupError, OSError) as error:
        raise click.UsageError(f"Give a time such as 2027-03-01T09:00, or +2h: {error}") from None
    return max(round(moment.timestamp() * 1000), 0)


def _rule(when: When) -> str:
    if when.every_seconds:
        return f"every {describe.duration(when.every_seconds * 1000)}"
    return f"{when.cron} {when.timezone or ''}".strip() if when.cron else "once"


def _next(found: Schedule) -> str:
    return "paused" if found.paused else _local(found.next_at)


def _local(moment: int | None) -> str:
    return time.strftime("%F %T %Z", time.localtime(moment / 1000)) if moment else "-"
