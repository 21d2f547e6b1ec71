import asyncio
import time

import pytest

from subagentd.util import wall_clock


@pytest.mark.parametrize(("seconds", "jump"), [(3600, 7200), (0.02, -7200)])
async def test_a_timer_and_a_wait_end_when_either_clock_says_so(monkeypatch, seconds, jump):
    monkeypatch.setattr(wall_clock, "STEP_SECONDS", 0.001)
    clock, rang = time.time, asyncio.Event()
    wall_clock.WallTimer(1000 * (clock() + seconds), rang.set)
    moment = wall_clock.Moment.after(seconds)
    monkeypatch.setattr(time, "time", lambda: clock() + jump)
    async with asyncio.timeout(30):
        await asyncio.gather(rang.wait(), moment.wait())
    assert moment.seconds_left == 0
