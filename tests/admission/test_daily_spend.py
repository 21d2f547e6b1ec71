import asyncio
from types import SimpleNamespace

import pytest

from subagentd.admission import daily_spend
from subagentd.util import wall_clock


async def test_the_hold_ends_with_the_day_even_if_announcing_it_failed(monkeypatch):
    monkeypatch.setattr(wall_clock, "STEP_SECONDS", 0.001)
    ledger, released = SimpleNamespace(cost_today=2), asyncio.Event()

    def hold_queue(held):
        if held:
            raise RuntimeError("a listener failed")
        released.set()

    with pytest.raises(RuntimeError):
        daily_spend.DailySpend(ledger, lambda: 1, hold_queue).review()
    ledger.cost_today = 0
    await asyncio.wait_for(released.wait(), 5)
