"""Spend, summed over agents."""

from typing import Annotated, Literal

from msgspec import Meta

from subagent_protocol.params import Folder
from subagent_protocol.records import Usage
from subagent_protocol.wire import Params, Wire

Dimension = Literal["day", "project", "type", "model", "agent", "group"]


class GetUsage(Params):
    """`days` counts back from today, in the daemon's time zone."""

    by: list[Dimension] = []
    days: Annotated[int, Meta(ge=1, le=36_500)] = 30
    cwd: Folder | None = None


class UsageRow(Wire):
    """`key` has a value for each of `by`. `usage.costUsd` leaves out the `unpricedRequests`.

    An `agent` is an id, and `label` then has its name or else its description. An empty `agent`
    or `group` is none, or one that was not recorded.
    """

    key: dict[str, str]
    requests: int
    unpriced_requests: int
    usage: Usage
    label: str | None = None


class UsageReport(Wire):
    rows: list[UsageRow]
    total: UsageRow
