"""What the commands that start a workflow share."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from subagent_client.cli.run_options import max_cost_option
from subagent_protocol.errors import quote


def inputs_from(arguments: Iterable[str]) -> dict[str, str]:
    inputs: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not key.strip():
            raise click.UsageError(f"{quote(argument)} is no KEY=VALUE. Quote a value with spaces.")
        if inputs.setdefault(key, value) != value:
            raise click.UsageError(f"The input {quote(key)} is given twice.")
    return inputs


def limit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--max-items", type=click.IntRange(1, 1000), help="Agents for one `each`."),
        click.option(
            "--limit", "max_concurrent", type=click.IntRange(0, 10_000), help="Agents at once."
        ),
        click.option(
            "--max-tokens", type=click.IntRange(0), help="Tokens for all steps; 0 is unlimited."
        ),
        max_cost_option("all steps"),
    ):
        command = option(command)
    return command
