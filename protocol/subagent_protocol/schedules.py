"""Schedules: spawns and workflows that the clock starts."""

from typing import Annotated

from msgspec import Meta

from subagent_protocol.params import Folder, Label, Spawn
from subagent_protocol.wire import Count, Params, Timestamp, Wire
from subagent_protocol.workflows import RunWorkflow

SKIPPED = "Skipped, because"
"""The start of a `lastError` that needs no one: the last run was still under way."""


class When(Params, kw_only=True):
    """One of `cron`, `everySeconds` and `at`. `timezone` is an IANA name, for `cron`."""

    cron: Label | None = None
    timezone: Label | None = None
    every_seconds: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    at: Annotated[Count, Meta(description="Milliseconds since the Unix epoch.")] | None = None


class AddSchedule(When, kw_only=True):
    """Give `spawn` or `workflow`, whose `name` names the schedule.

    Each agent of a `spawn` gets that name with its time added.
    """

    spawn: Spawn | None = None
    workflow: RunWorkflow | None = None


class ScheduleRef(Params):
    """`id` is a schedule's id or its name. `cwd` confines names to a project."""

    id: Label
    cwd: Folder | None = None


class Schedule(Wire, kw_only=True):
    """`nextAt` is null while it is paused, and after its one time. `lastError` tells of a miss."""

    id: str
    name: str | None
    description: str
    project: str
    when: When
    paused: bool
    next_at: Timestamp | None
    last_at: Timestamp | None
    last_agent: str | None
    last_error: str | None
    workflow: str | None = None
    last_run: str | None = None


class ScheduleList(Wire):
    schedules: list[Schedule]
