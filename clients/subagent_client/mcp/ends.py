"""Telling the caller, once, of the end of a run that no call waited for."""

import asyncio
import contextlib
from collections.abc import Iterator

from subagent_client.client import Client
from subagent_client.errors import DaemonUnavailable
from subagent_client.mcp.definitions import GET_RESULT
from subagent_client.mcp.reports import report
from subagent_protocol.delegation import shorten
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import AgentRecord

REPORT_CHARS = 4000
REPORTS_AT_ONCE = 10


class Ends:
    """Each bridge has its own, so that two conversations in a folder do not take each other's."""

    def __init__(self) -> None:
        self._expected: dict[tuple[str, int], Client] = {}
        self._awaited: list[str] = []
        self._overtaken: dict[tuple[str, int], AgentRecord] = {}

    def expect(self, client: Client, record: AgentRecord, before: AgentRecord | None) -> None:
        """`before` is the run that it resumes, whose report the daemon no longer has."""
        earlier = record.id, record.run - 1
        if before and before.status.ended and earlier in self._expected:
            self._overtaken[earlier] = before
        else:
            self._expected.pop(earlier, None)
        self._expected[record.id, record.run] = client

    def reported(self, record: AgentRecord) -> None:
        if record.status.ended:
            self._expected.pop((record.id, record.run), None)

    @contextlib.contextmanager
    def awaited(self, agent: str) -> Iterator[None]:
        """Meanwhile its end is for the waiting call to report."""
        self._awaited.append(agent)
        try:
            yield
        finally:
            self._awaited.remove(agent)

    async def take_news(self) -> list[str]:
        runs = [run for run in self._expected if run[0] not in self._awaited]
        texts = await asyncio.gather(*(self._news(self._expected[run], *run) for run in runs))
        # Nothing is awaited from here on, so calls side by side cannot both take one.
        news = [
            (run, text)
            for run, text in zip(runs, texts, strict=True)
            if text and run in self._expected and run[0] not in self._awaited
        ]
        for run, _ in news[:REPORTS_AT_ONCE]:
            del self._expected[run]
            self._overtaken.pop(run, None)
        more = len(news) - REPORTS_AT_ONCE
        return [text for _, text in news[:REPORTS_AT_ONCE]] + [
            f"{more} more have ended, and come with the next result."
        ] * (more > 0)

    async def _news(self, client: Client, agent: str, run: int) -> str | None:
        if before := self._overtaken.get((agent, run)):
            text = shorten(report(before), REPORT_CHARS)
            return f"Before you resumed it, an agent's earlier run had ended. {text}"
        try:
            record = await client.get(agent)
        except RpcError as error:
            return f"Agent {agent} has been removed." if error.kind is ErrorKind.notFound else None
        except (DaemonUnavailable, OSError):
            return None  # a later result brings it
        if record.run != run:
            return f"Agent {agent} has ended, and someone else has resumed it."
        if not record.status.ended:
            return None
        text = report(record)
        rest = f"\n{GET_RESULT.name} has the rest." * (len(text) > REPORT_CHARS)
        return f"Meanwhile, an agent has ended. {shorten(text, REPORT_CHARS)}{rest}"
