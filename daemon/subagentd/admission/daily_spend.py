"""The daemon's spend for the day, which holds the queue while it is at its cap."""

import asyncio
from collections.abc import Callable
from datetime import datetime, time, timedelta

from subagent_protocol.records import AgentRecord, Usage
from subagentd.store.usage import UsageLedger
from subagentd.util.wall_clock import next_look


class DailySpend:
    def __init__(
        self, ledger: UsageLedger, cap: Callable[[], float], hold_queue: Callable[[bool], None]
    ) -> None:
        self._ledger = ledger
        self._cap = cap
        self._hold_queue = hold_queue
        self._timer: asyncio.TimerHandle | None = None

    def add(self, record: AgentRecord, group: str | None, usage: Usage) -> None:
        self._ledger.add(record, group, usage)
        if usage.cost_usd:
            self.review()

    def reached(self) -> str | None:
        if 0 < (cap := self._cap()) <= (spent := self._ledger.cost_today):
            return f"maxDailyCostUsd of ${cap:g}, with ${spent:.2f} spent today by all agents"
        return None

    def review(self) -> None:
        """Call it when the cap or the spend has changed."""
        if self._timer:
            self._timer.cancel()
        if reached := self.reached() is not None:
            midnight = datetime.combine(datetime.now() + timedelta(1), time())
            wait = next_look(1000 * midnight.timestamp())
            self._timer = asyncio.get_running_loop().call_later(wait, self.review)
        self._hold_queue(reached)  # last: if a listener fails, the hold must still end at midnight
