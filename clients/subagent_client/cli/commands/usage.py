"""What was spent."""

from typing import get_args

import click

from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.describe_rows import ESTIMATE_MARK, SHORT_ID, cached_share, exact_cost
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.usage import Dimension, GetUsage, UsageRow

_FIGURES = ("REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "WRITE", "CACHED", "COST")


@click.command()
@click.option(
    "--by",
    type=click.Choice(get_args(Dimension)),
    multiple=True,
    help="Repeatable; day by default.",
)
@click.option("--days", type=click.IntRange(1, 36_500), default=30, help="30 by default.")
@click.option("--project", is_flag=True, help="Only the current project.")
@json_option
@with_client()
async def usage(
    client: Client, by: list[Dimension], days: int, project: bool, as_json: bool
) -> None:
    """Sum tokens and cost by day, project, type, model, agent or group."""
    by = list(dict.fromkeys(by)) or ["day"]
    report = await client.call(methods.USAGE, GetUsage(by, days, client.cwd if project else None))
    if as_json:
        output.json_line(report)
    elif report.rows:
        head = [*map(str.upper, by), *_FIGURES]
        rows = [[*_key(row), *_figures(row)] for row in report.rows]
        output.table([head, *rows, ["total", *[""] * (len(by) - 1), *_figures(report.total)]])
        if report.total.usage.estimated:
            output.note(f"{ESTIMATE_MARK} is an estimate, since a model's price is not known.")
    else:
        output.note("Nothing was spent.")


def _key(row: UsageRow) -> list[str]:
    cells = dict(row.key)
    if agent := cells.get("agent"):
        cells["agent"] = f"{agent[:SHORT_ID]} {one_line(row.label or '', 16)}"
    return [value or "-" for value in cells.values()]


def _figures(row: UsageRow) -> list[str]:
    spent = row.usage
    counts = (row.requests, spent.input, spent.output, spent.cache_read, spent.cache_write)
    costs = [cost] if (cost := exact_cost(spent)) else []
    return [
        *(f"{n:,}" for n in counts),
        cached_share(spent) or "-",
        " + ".join(costs + ["unknown"] * bool(row.unpriced_requests)),
    ]
