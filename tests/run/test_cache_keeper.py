import asyncio
from types import SimpleNamespace

import pytest

from subagent_protocol.records import Reason, Usage
from subagentd.admission.budget import OverBudget
from subagentd.config.models import Prices
from subagentd.providers.client import ModelClient
from subagentd.run.cache_keeper import KEPT, CacheKeeper, refreshes_worth_making
from tests.providers.wire.talks import CHAT, MESSAGES, RESPONSES, open_talk
from tests.support.model import call

PRICES = Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
STEP = call("ls") | {"input_tokens": 50_100, "cached_tokens": 50_000, "output_tokens": 1}


class Run:
    """The state and the transcript, as far as a keeper uses them."""

    def __init__(self, reason=None, has_answered=False, children=(), is_spent=False, turns=1):
        self.record = SimpleNamespace(reason=reason)
        self.progress = SimpleNamespace(
            unchecked_outcome=has_answered, children=children, turns=turns
        )
        self.spec = SimpleNamespace(is_out_of_turns=lambda turns: turns >= 10)
        self.is_spent, self.bills, self.note = is_spent, [], None
        self.keeper = CacheKeeper(self, self, margin=1)  # each refresh is due at once
        self.considered = asyncio.Event()

    async def ready_for_request(self):
        self.considered.set()
        if self.is_spent:
            raise OverBudget("spent")

    def wasted(self, usage, *, is_estimate):
        self.bills.append((usage, is_estimate))

    def replace_note(self, start, text):
        self.note = text

    async def wait_after(self, talk, usage=None):
        reply = await talk.turn()
        self.keeper.keep(talk.conversation, usage or reply.usage, PRICES)

    async def until_it_gives_up(self):
        await self.considered.wait()
        while refreshes := [t for t in asyncio.all_tasks() if "CacheKeeper" in repr(t.get_coro())]:
            await asyncio.wait(refreshes)
            await asyncio.sleep(0.002)  # for a timer that is already due


@pytest.fixture
async def talk(model):
    client = ModelClient()
    yield lambda api=MESSAGES, **fields: open_talk(
        client, model, api, STEP, prices=PRICES, **fields
    )
    await client.close()


def test_refreshes_add_up_to_no_more_than_the_miss_that_they_spare():
    assert refreshes_worth_making(100_000, PRICES) == 11
    assert refreshes_worth_making(2000, PRICES) == 0
    assert refreshes_worth_making(100_000, Prices(input=3, output=15)) == 0
    assert refreshes_worth_making(100_000, None) == 0


@pytest.mark.parametrize(
    ("api", "name", "limit"),
    [
        (MESSAGES, "mock", {"max_tokens": 1}),
        (CHAT, "claude", {"max_tokens": 16}),
        (RESPONSES, "gpt-6", {"max_output_tokens": 16}),
    ],
)
async def test_the_last_request_is_repeated_and_billed_while_that_pays(
    talk, model, api, name, limit
):
    run = Run(Reason.CHILDREN, has_answered=True, children=["child"])
    await run.wait_after(talk(api, id=name))
    await model.requested(12)
    await run.until_it_gives_up()
    first, *refreshes = model.requests
    assert refreshes == [first | limit] * 11
    assert run.bills == [(Usage(100, 1, 50_000, 0, pytest.approx(0.015315)), False)] * 11
    assert run.note == f"{KEPT}: 11."


@pytest.mark.parametrize(
    "why",
    [
        {"reason": Reason.APPROVAL},
        {"reason": Reason.QUESTION},
        {"has_answered": True},
        {"is_spent": True},
        {"turns": 10},
    ],
)
async def test_none_is_sent_for_a_person_a_last_check_or_past_a_cap(talk, model, why):
    run = Run(**why)
    await run.wait_after(talk())
    await run.until_it_gives_up()
    assert len(model.requests) == 1 and not run.bills


async def test_a_refresh_that_misses_is_the_last(talk, model):
    run = Run()
    await run.wait_after(talk(), Usage(cache_write=200_000))
    await run.until_it_gives_up()
    assert len(model.requests) == 2


async def test_one_that_the_runs_end_cuts_off_is_billed_as_an_estimate(talk, model):
    run, chat = Run(), talk()
    await run.wait_after(chat)
    await model.requested(2)
    await run.keeper.aclose()
    assert [usage.cache_read for usage, _ in run.bills] == [50_000]
