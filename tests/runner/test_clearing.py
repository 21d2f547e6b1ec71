"""When old results are cleared, and when a summary is due. No daemon."""

import math

import pytest
from msgspec import UNSET
from msgspec.json import encode

from subagent_protocol.messages import (
    AssistantMessage,
    Image,
    Instructions,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagent_protocol.records import Usage
from subagentd.config.models import Prices, Rates
from subagentd.providers.base import Model
from subagentd.runner.clearing import (
    TIME_RATES,
    USUAL_RATES,
    CacheRates,
    ClearableResults,
    RequestForecast,
    cache_rates,
    with_results_cleared,
)
from subagentd.runner.window import Window

NO_CACHE = CacheRates(1, 1)


def size_of(message):
    return len(encode(message))


def turn(tokens, tool="bash", calls=1, **arguments):
    made = [ToolCall(f"c{n}", tool, arguments) for n in range(calls)]
    results = [ToolResult(call.id, tool, "abc\n" * tokens, False, 0) for call in made]
    return [AssistantMessage(made, "m", "toolUse", Usage(), 0), *results]


def first_clearing(turns, rates=USUAL_RATES, turns_left=math.inf, **outlook):
    """After which turn it comes, with the tokens and the whole results that it leaves."""
    clearable, history, size = ClearableResults(), [], 0
    for number, messages in enumerate(turns, 1):
        for message in messages:
            clearable.add(len(history), message, size)
            history.append(message)
            size += size_of(message)
        if end := clearable.worth_clearing(
            RequestForecast(size // 4, size, turns_left, rates, **outlook)
        ):
            left = [message for _, message in with_results_cleared(enumerate(history), end)]
            whole = [m for m in left if isinstance(m, ToolResult) and m.content.startswith("abc")]
            return number, sum(map(size_of, left)) // 4, len(whole)
    return None


def test_the_cheaper_a_cache_read_is_the_longer_results_stay():
    steady = [turn(1000)] * 400
    rates = [NO_CACHE, CacheRates(0.5, 1), USUAL_RATES, CacheRates(0.025, 1.25)]
    turns = [first_clearing(steady, each)[0] for each in rates]
    assert turns == sorted(set(turns))
    assert first_clearing(steady, is_cold=True)[0] == turns[0]


def test_nothing_is_cleared_that_the_turns_left_would_not_pay_for():
    steady = [turn(1000)] * 120
    assert first_clearing(steady, turns_left=5) is None
    assert first_clearing(steady, turns_left=100)


def test_a_long_prompt_delays_clearing_only_where_it_would_be_written_again():
    turns = [[UserMessage("word" * 100_000, "prompt", 0)], *[turn(1000)] * 200]
    assert first_clearing(turns)[0] < first_clearing(turns, cached=0)[0]


@pytest.mark.parametrize("tokens", [300, 1000, 12_000])
def test_even_a_free_clearing_leaves_40000_tokens_and_ten_results(tokens):
    _, left, whole = first_clearing([turn(tokens)] * 200, NO_CACHE)
    assert left >= 40_000 and whole >= 10


def test_signatures_do_not_make_results_seem_to_hold_fewer_tokens():
    clearable, size, signatures = ClearableResults(), 0, 400_000
    for position, message in enumerate(history := turn(1000) * 80):
        clearable.add(position, message, size)
        size += size_of(message)
    outlook = RequestForecast(size // 4, size + signatures, 1, NO_CACHE, thinking_size=signatures)
    left = with_results_cleared(enumerate(history), clearable.worth_clearing(outlook))
    assert 40_000 <= sum(size_of(message) for _, message in left) // 4 < 42_000


def test_results_that_the_model_has_not_seen_stay_however_many():
    assert first_clearing([turn(5000, calls=30)], NO_CACHE) is None
    assert first_clearing([turn(5000, calls=30), turn(1)], NO_CACHE)


@pytest.mark.parametrize(
    "kept",
    [
        turn(5000, "ask_parent"),
        turn(5000, "read", path="skills/pdf/SKILL.md"),
        turn(5000, "read", path="cleared:7"),
        turn(20),
    ],
)
def test_answers_skills_small_results_and_those_asked_for_again_stay(kept):
    assert [message for _, message in with_results_cleared(enumerate(kept), 9)] == kept


def test_a_cleared_result_says_what_it_was_and_keeps_its_instructions():
    call, result = turn(500, command="make\ntest")
    result.images = (Image("image/png", "AAAA"),)
    result.instructions = (Instructions("src/AGENTS.md", "Use tabs."),)
    _, (_, cleared) = with_results_cleared(enumerate([call, result]), 2)
    assert all(part in cleared.content for part in ("bash make test", "500 line", "cleared:1"))
    assert (cleared.images, cleared.instructions) == ((), result.instructions)


@pytest.mark.parametrize(
    ("prices", "has_read_cache", "rates"),
    [
        (Prices(2, 10, 0.1, 2.5), True, (0.1, 2.5)),
        (Prices(2, 10, 1), False, (1, 2)),
        (Prices(2, 10), False, (2, 2)),
        (Prices(2, 10), True, USUAL_RATES),
        (None, False, USUAL_RATES),
        (Prices(0, 0), True, TIME_RATES),
    ],
)
def test_cache_rates_come_from_the_models_prices(prices, has_read_cache, rates):
    assert cache_rates(prices, has_read_cache=has_read_cache) == rates


@pytest.mark.parametrize(
    ("window", "step", "setting", "due"),
    [
        (1_000_000, None, UNSET, 160_000),
        (None, None, UNSET, 160_000),
        (100_000, None, UNSET, 80_000),
        (1_000_000, 100_000, UNSET, 80_000),
        (1_000_000, 272_000, UNSET, 160_000),
        (1_000_000, 100_000, 300_000, 300_000),
        (1_000_000, 100_000, 0, 960_000),
    ],
)
def test_a_summary_is_due_at_the_setting_the_window_or_a_price_step(window, step, setting, due):
    prices = Prices(1, 5, tiers=(Rates(5, 25, input_tokens_above=step),) if step else ())
    model = Model(provider="p", id="m", api="", base_url="", context_window=window, prices=prices)
    assert Window(model, setting).summary_due_at == due
