"""The models that can be used."""

import re

import click

from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.describe_rows import ESTIMATE_MARK
from subagent_client.display import output
from subagent_protocol import methods
from subagent_protocol.errors import quote
from subagent_protocol.models import ListModels, ModelInfo, ModelList


@click.command()
@click.argument("words", metavar="[FILTER]", nargs=-1)
@json_option
@with_client("always")
async def models(client: Client, words: tuple[str, ...], as_json: bool) -> None:
    """List models, with context window and price.

    FILTER keeps the names that hold each of its words. Prices are US dollars for a million tokens,
    and * marks the default.
    """
    request = ListModels(cwd=client.cwd, env=client.environment())
    listed = await client.call(methods.MODELS_LIST, request)
    wanted = _plain(" ".join(words)).split()
    kept = [model for model in listed.models if all(word in _plain(model.name) for word in wanted)]
    if as_json:
        output.json_line(ModelList(kept, listed.faults))
        return
    if kept:
        output.table([("MODEL", "WINDOW", "INPUT", "OUTPUT", "API"), *map(_row, kept)])
    elif listed.models:
        output.note(f"No model matches {quote(' '.join(words))}.")
    for fault in listed.faults:
        output.note(fault)


def _plain(name: str) -> str:
    """Vendors spell one version as 4.5 and as 4-5."""
    return re.sub(r"[._]", "-", name.lower())


def _row(model: ModelInfo) -> tuple[str, ...]:
    return (
        f"{model.name} *" if model.default else model.name,
        f"{model.context_window:,}" if model.context_window else "-",
        ESTIMATE_MARK * model.estimated + _price(model.input_price),
        ESTIMATE_MARK * model.estimated + _price(model.output_price),
        model.api,
    )


def _price(dollars: float | None) -> str:
    return "-" if dollars is None else "$" + f"{dollars:.4f}".removesuffix("0").removesuffix("0")
