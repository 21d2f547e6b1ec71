"""The options of the commands that give an agent work."""

import math
from collections.abc import Callable
from typing import Any, BinaryIO, get_args

import click
import msgspec

from subagent_client.cli.attach import attach_option, attach_piped_image
from subagent_client.cli.options import json_option, text_argument
from subagent_client.client import Client
from subagent_protocol.errors import quote
from subagent_protocol.params import MAX_ATTEMPTS
from subagent_protocol.wire import ThinkingLevel


def finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("Give a number; 0 is unlimited.")
    return value


def max_cost_option(payer: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--max-cost",
        "max_cost_usd",
        type=click.FloatRange(0),
        metavar="USD",
        callback=finite,
        help=f"Dollars for {payer}; 0 is unlimited.",
    )


def _read_schema(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> Any:
    try:
        return file and msgspec.json.decode(file.read().decode("utf-8-sig"), type=dict)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise click.BadParameter(f"It must hold a JSON object: {error}") from None


def run_options(command: Callable[..., Any], *, many_models: bool = False) -> Callable[..., Any]:
    for option in (
        json_option,
        click.option(
            "-y",
            "--yes",
            "approve_all",
            is_flag=True,
            help="Approve all but hidden paths and private addresses.",
        ),
        click.option(
            "--network/--no-network", default=None, help="Let its shell reach the network."
        ),
        click.option(
            "--fallback",
            "fallback_models",
            metavar="MODEL",
            multiple=True,
            callback=lambda _, __, names: list(names) or None,
            help="Go on with this model if the first one fails; repeatable.",
        ),
        click.option(
            "--schema",
            "output_schema",
            type=click.File("rb"),
            callback=_read_schema,
            help="A JSON Schema that the answer must fit.",
        ),
        click.option(
            "--fix/--no-fix", default=None, help="Let it mend what keeps its work from landing."
        ),
        click.option(
            "--merge/--no-merge", default=None, help="Queue its work to land when it succeeds."
        ),
        click.option("--check-attempts", type=click.IntRange(1, 100), help="3 by default."),
        click.option("--no-check", is_flag=True, help="Skip its type's or the project's check."),
        click.option("--check", metavar="COMMAND", help="It must pass for the run to succeed."),
        click.option(
            "--max-seconds", type=click.IntRange(0), help="Time for the run; 0 is unlimited."
        ),
        click.option(
            "--max-tokens", type=click.IntRange(0), help="Tokens for the run; 0 is unlimited."
        ),
        max_cost_option("the run"),
        click.option(
            "--max-turns", type=click.IntRange(0), help="Wrap up at this turn; 0 is unlimited."
        ),
        click.option(
            "--thinking", type=click.Choice(get_args(ThinkingLevel)), help="How hard it thinks."
        ),
        click.option(
            "-m", "--model", multiple=many_models, help="PROVIDER/MODEL, a model's id, or an alias."
        ),
        attach_option,
        text_argument("prompt", attach_piped_image),
    ):
        command = option(command)
    return command


def spawn_options(command: Callable[..., Any]) -> Callable[..., Any]:
    attempts = click.option(
        "--attempts",
        type=click.IntRange(1, MAX_ATTEMPTS),
        help="Do the task this many ways, each in a worktree. Repeat --model to vary it.",
    )
    return _new_agent_options(attempts(_waiting_options(run_options(command, many_models=True))))


def schedule_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """A schedule's agents cannot wait for others."""
    return _new_agent_options(run_options(command))


def _waiting_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--base-from", metavar="AGENT", help="Wait for it, and start from its branch."
        ),
        click.option(
            "--after-group", metavar="GROUP", help="Wait for the agents now in this group."
        ),
        click.option(
            "--after",
            metavar="AGENT",
            multiple=True,
            help="Wait for it, and get its result; repeatable.",
        ),
    ):
        command = option(command)
    return command


def _new_agent_options(command: Callable[..., Any]) -> Callable[..., Any]:
    folder = click.Path(exists=True, file_okay=False)
    for option in (
        click.option("-g", "--group", help="A label to wait for, stop or limit agents by."),
        click.option(
            "--include-uncommitted", is_flag=True, help="Start the worktree with your changes."
        ),
        click.option("--base", metavar="REVISION", help="Start the worktree there, not at HEAD."),
        click.option(
            "-w/-W",
            "--worktree/--no-worktree",
            "isolation",
            default=None,
            callback=lambda _, __, wanted: {True: "worktree", False: "off"}.get(wanted),
            help="Work in a tree of its own, and leave the changes on a branch.",
        ),
        click.option("-C", "--cwd", type=folder, help="Work there, not in the current folder."),
        click.option("-d", "--description", help="A few words for lists."),
        click.option("-n", "--name", help="A name to use in place of the id."),
        click.option(
            "--engine", metavar="NAME", help="Run its commands on this engine, or `local`."
        ),
        click.option("--runner", help="Have an outside agent from your settings do the work."),
        click.option("-t", "--type", help="The agent type: general-purpose, Explore, Plan..."),
    ):
        command = option(command)
    return command


async def as_spawn_options(client: Client, options: dict[str, Any]) -> dict[str, Any]:
    """What `spawn_options` gave, as Client.spawn takes it."""
    after = list(options.pop("after"))
    if group := options.pop("after_group"):
        if not (members := await client.list(group=group)):
            raise click.UsageError(f"No agent here is in the group {quote(group)}.")
        after += [record.id for record in reversed(members)]
    models = list(options.pop("model"))
    # Without attempts the last one counts, as with any option that is repeated.
    chosen = {"models": models} if options["attempts"] else {"model": next(reversed(models), None)}
    return options | chosen | {"after": after}
