"""The line for a provider that has refused a request."""

import asyncio
import contextlib
import time

import pytest

from subagentd.providers.gate import Gate
from subagentd.util.wall_clock import Moment


@pytest.fixture
def pass_time(monkeypatch):
    """Moves the wall clock alone, as a laptop's sleep does."""

    def move(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return move


def closed(seconds):
    gate = Gate(shortest_pause=1)
    gate.failed(gate.enter(), "limited", seconds, is_limit=True)
    return gate


@contextlib.contextmanager
def line_of(count, gate):
    places = [asyncio.get_running_loop().create_future() for _ in range(count)]
    with contextlib.ExitStack() as stack:
        for place in places:
            stack.enter_context(gate.in_line(place))
        yield places


def turns(places):
    return [place.result() for place in places if place.done()]


async def test_one_probes_then_the_number_doubles_until_the_next_refusal():
    gate = closed(0.01)
    with line_of(20, gate) as places:
        assert (turns(places), gate.enter()) == ([], None)
        await places[0]
        for count in (1, 3, 7):
            assert [place.done() for place in places] == [True] * count + [False] * (20 - count)
            for turn in turns(places):
                gate.taken(turn)
        *_, late, refused = turns(places)
        gate.failed(refused, "again", 60, is_limit=True)
        gate.answered(late)
        assert (len(turns(places)), gate.cause) == (15, "again")


@pytest.mark.parametrize("is_limit", [True, False])
async def test_only_a_line_that_meets_the_limit_again_is_paced(is_limit):
    gate = closed(0.05)
    with line_of(9, gate) as places:
        gate.taken(await places[0])
        gate.failed(await places[1], "again", 0.001, is_limit=is_limit)
        assert (gate.expected_wait(places[-1]) > 0.2) == is_limit
        gate.taken(await places[3])
        await places[4]


async def test_scattered_failures_leave_it_open_and_three_in_a_row_close_it():
    gate = Gate(shortest_pause=1)
    for _ in range(2):
        gate.answered(gate.enter())
        for _ in range(2):
            gate.failed(gate.enter(), "dropped", None, is_limit=False)
    gate.failed(gate.enter(), "dropped", None, is_limit=False)
    assert gate.enter() is None


async def test_pauses_grow_with_an_outage_and_not_while_long_answers_still_end(monkeypatch):
    gate, clock = Gate(shortest_pause=1), time.monotonic
    long_answer = gate.enter()
    gate.failed(gate.enter(), "busy", None, is_limit=True)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock() + 100)
        gate.failed(gate.enter(), "busy", None, is_limit=False)
        assert 20 < gate.pause_left < 30
        patch.setattr(time, "monotonic", lambda: clock() + 200)
        gate.answered(long_answer)
        gate.failed(gate.enter(), "busy", None, is_limit=False)
        assert 0 < gate.pause_left <= 1


async def test_a_pause_ends_while_a_laptop_sleeps(pass_time):
    gate = closed(3600)
    pass_time(3600)
    assert gate.enter()


def test_a_clock_that_is_set_back_makes_no_wait_longer(pass_time):
    moment = Moment.after(10)
    pass_time(-3600)
    assert 0 < moment.seconds_left <= 10


async def test_after_a_restart_the_earliest_pause_counts():
    gate = Gate(shortest_pause=1)
    for seconds in (300, 100, 200):
        gate.restore(Moment.after(seconds), "limited")
    assert 50 < gate.pause_left <= 100
