"""Telling a person that a run waits for its provider or its engine."""

import time
from collections.abc import Callable

from subagent_client.printable import one_line
from subagent_protocol.records import AgentRecord, Retry
from subagent_protocol.wire import now

HALF_A_DAY_MS = 12 * 3600 * 1000


def next_try(retry: Retry) -> str:
    """By the clock, so that it stays true in a log. The time is first, since lines get cut."""
    form = "%T" if retry.at - now() < HALF_A_DAY_MS else "%F %T"
    return (
        f"next try {time.strftime(form, time.localtime(retry.at / 1000))}: {one_line(retry.cause)}"
    )


def engine_wait(record: AgentRecord) -> str:
    return one_line(f"the engine {record.engine}: {record.engine_wait}", 500)


class RetryNotice:
    """Prints a line whenever a record has a new time or cause."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._last = show, ""

    def update(self, data: object) -> None:
        if isinstance(data, AgentRecord) and data.retry:
            self.tell(data.retry)
        elif isinstance(data, AgentRecord) and data.engine_wait:
            self._show_if_new(f"Waiting for {engine_wait(data)}")

    def tell(self, retry: Retry) -> None:
        self._show_if_new(f"Waiting for the provider, {next_try(retry)}")

    def _show_if_new(self, line: str) -> None:
        if line != self._last:
            self._last = line
            self._show(line)
