"""Following agents through the merge queue by its events, which outlast a restart."""

import asyncio
import contextlib
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from subagent_client import describe, describe_merges
from subagent_client.cli.ci import in_ci
from subagent_client.cli.request_notices import announce_requests
from subagent_client.client import Client
from subagent_client.describe_merges import is_queued
from subagent_client.display import output
from subagent_client.display.choose_screen import screen_for
from subagent_client.display.screen import Screen
from subagent_client.printable import one_line
from subagent_client.subscription import Subscription
from subagent_protocol import events
from subagent_protocol.merges import MergeCheck, Merged, MergeFix, MergeResult, StayedOut
from subagent_protocol.records import AgentRecord, Landing

_EVENTS = (
    events.MERGE_QUEUED,
    events.MERGE_CHECK,
    events.MERGE_FIX,
    events.MERGED,
    events.MERGE_FAILED,
)
_NAMED_AGENTS = 5


def label(agent: AgentRecord | MergeResult) -> str:
    return one_line(agent.name or agent.id)


class MergeWatch:
    def __init__(self, records: Sequence[AgentRecord], screen: Screen) -> None:
        self.joined = {record.id for record in records if is_queued(record)}
        """Those that have been seen in the queue."""
        self._records = {record.id: record for record in records}
        self._screen = screen
        self._results: dict[str, MergeResult] = {}
        self._checking: set[str] = set()
        """The targets whose latest batch held one of these agents."""
        self._changed = asyncio.Event()
        self._failure: Exception | None = None

    async def result(self, agent: str) -> MergeResult:
        """Waits for it, so the agent must have been in the queue since the watch began."""
        while agent not in self._results:
            if self._failure:
                raise self._failure
            self._changed.clear()
            await self._changed.wait()
        return self._results[agent]

    async def read(self, stream: Subscription) -> None:
        try:
            async for event in stream:
                if event.event == events.MERGE_CHECK:
                    self._show_check(event.typed())
                elif record := self._records.get(event.id or ""):
                    self._take(record, event.typed())
                    self._changed.set()
        except Exception as error:
            self._failure = error
            self._changed.set()

    def _take(self, record: AgentRecord, data: Landing | MergeFix | Merged | StayedOut) -> None:
        match data:
            case Landing():
                self.joined.add(record.id)
                self._results.pop(record.id, None)
            case MergeFix(attempt=attempt, stayed_out=why):
                self._say(f"Resumed {label(record)} for fix {attempt}: {one_line(why.message)}")
            case Merged():
                self._results[record.id] = MergeResult(record.id, record.name, data)
            case StayedOut():
                self._results[record.id] = MergeResult(record.id, record.name, None, data)

    def _show_check(self, check: MergeCheck) -> None:
        names = [label(self._records[agent]) for agent in check.ids if agent in self._records]
        command = one_line(check.command)
        if names:
            self._checking.add(check.into)
            can_name = len(names) == len(check.ids) <= _NAMED_AGENTS
            whom = ", ".join(names) if can_name else describe.count(len(check.ids), "agent")
            self._say(f"Checking {check.into} with {whom}: {command}")
        elif check.ids:
            self._checking.discard(check.into)
        elif check.into in self._checking:
            self._say(f"Checking {check.into} without that work: {command}")

    def _say(self, text: str) -> None:
        self._screen.status = text
        self._screen.print(text, "dim")


@contextlib.asynccontextmanager
async def watch_merges(
    client: Client, records: Sequence[AgentRecord], after: int | None = None
) -> AsyncIterator[MergeWatch]:
    """Shows progress on stderr meanwhile. `after` is the seq to begin from."""
    screen, notify, ids = screen_for(sys.stderr), client.notify, {record.id for record in records}
    watch = MergeWatch(records, screen)
    screen.status = "In the merge queue"
    async with (
        client.subscribe(events=_EVENTS, after=after) as stream,
        announce_requests(client, lambda record: record.id in ids, screen.print),
    ):
        reading = asyncio.create_task(watch.read(stream))
        client.notify = screen.print
        try:
            with screen:
                yield watch
        except asyncio.CancelledError:
            if not in_ci():
                output.note("The merge queue goes on. To leave it: subagent merge --cancel AGENT")
            raise
        finally:
            client.notify = notify
            reading.cancel()
            await asyncio.wait([reading])


async def after_landing(
    client: Client,
    records: Sequence[AgentRecord],
    *,
    after: int | None = None,
    timeout_ms: int | None = None,
) -> list[AgentRecord]:
    """The records, once those that merge by themselves have left the queue, or time is up."""
    due = [r for r in records if r.auto_merge and is_queued(r) and not _has_failed(r)]
    if not due:
        return list(records)

    async def left_queue(agent: str) -> AgentRecord:
        # Only then is its verdict sure to come among the events.
        is_watched = after is not None or is_queued(await client.get(agent))
        record = await client.wait_for_merge(agent, timeout_ms=timeout_ms)
        if is_watched and record.landing and not is_queued(record):
            why = (await watch.result(agent)).stayed_out
            if why and why.output:
                outputs[why.output].append(label(record))
        return record

    outputs = defaultdict[str, list[str]](list)
    async with watch_merges(client, due, after) as watch:
        latest = {r.id: r for r in await asyncio.gather(*(left_queue(r.id) for r in due))}
    for text, names in outputs.items():
        output.note(describe_merges.with_output(f"The output for {', '.join(names)} ends:", text))
    return [latest.get(record.id, record) for record in records]


def _has_failed(record: AgentRecord) -> bool:
    """One that has not ended may have been resumed by the queue, for a fix."""
    return record.status.ended and not record.status.succeeded
