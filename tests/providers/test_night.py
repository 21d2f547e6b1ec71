"""A smaller night than the benchmark's, which fails unless every agent has the right result."""

import pytest

from tests.bench.features.night import Night, run_night
from tests.bench.stage import open_stage

pytestmark = [pytest.mark.slow, pytest.mark.timeout(150)]


@pytest.mark.parametrize("style", ["anthropic", "stream", "silent"])
async def test_a_fleet_outlasts_a_bad_night_and_does_not_hammer_the_server(style):
    async with open_stage() as stage:
        figures = await run_night(stage, style, 1, Night(agents=40, minute=2, minutes=5))
    assert figures.overloaded and figures.dropped
    assert 0 < figures.refused < figures.turns
