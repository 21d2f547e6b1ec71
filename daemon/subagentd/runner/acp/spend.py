"""Counting what an outside agent says it has spent."""

import asyncio
from collections.abc import Awaitable

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.records import Usage
from subagentd.admission.budget import OverBudget
from subagentd.providers.base import Model
from subagentd.providers.model_details import PriceCache
from subagentd.providers.names import MAX_NAME_CHARS
from subagentd.providers.usage import UNKNOWN_MODEL_PRICES, priced
from subagentd.run.context import RunContext
from subagentd.runner.acp import capabilities, schema
from subagentd.runner.acp.connection import Listener, parse

ANSWER_SECONDS = 1.0
"""Agents report their cost just before their answer, which is paid for and worth the wait."""
NO_COST = (
    "The runner reports tokens but no cost, so its cost is an estimate: its model's list price, "
    "or a high rate if it names none."
)
FLAT_RATE = "The runner has `flatRate` set, so its work counts as free and no dollar cap binds it."
NOT_DOLLARS = "The runner's cost is not in US dollars. As an estimate, each unit counts as one."


class RunnerSpend:
    """For one prompt. It listens ahead of the transcript, and raises OverBudget."""

    def __init__(self, context: RunContext, prices: PriceCache, listener: Listener) -> None:
        self._state, self._transcript = context.state, context.transcript
        self._prices = prices
        self._listener: Listener | None = listener
        plan = self._state.spec.runner
        self._has_cost = self._is_flat = bool(plan and plan.settings.flat_rate)
        if self._is_flat:
            self._state.note(FLAT_RATE)
        self._deadline: asyncio.Timeout | None = None
        self._over: OverBudget | None = None

    async def within_caps(self, call: Awaitable[msgspec.Raw]) -> msgspec.Raw:
        """After it, only costs are listened to."""
        try:
            async with asyncio.timeout(None) as self._deadline:
                return await call
        except TimeoutError as error:
            raise self._over or error from None
        finally:
            self._deadline = self._listener = None

    async def update(self, notification: schema.Notification) -> None:
        kind = parse(notification.update, schema.Kind).session_update
        is_ours = notification.session_id == self._state.progress.runner_session.id
        if is_ours and kind == "usage_update":
            self._count_cost(_spending(notification.update).cost)
        if not self._listener:
            return
        await self._listener.update(notification)
        if kind == "usage_update":
            await self._review()
        elif kind == "tool_call" or (self._over and kind.startswith("agent_")):
            await self._transcript.ready_for_request()

    async def permit(self, request: schema.PermissionRequest) -> str | None:
        if not self._listener:
            return None
        await self._transcript.ready_for_request()
        return await self._listener.permit(request)

    async def count_answer(self, answer: msgspec.Raw) -> None:
        report = _spending(answer)
        quota = (report.meta and report.meta.quota) or schema.Quota()
        usage = Usage()
        if used := report.usage:
            cached = used.cached_read_tokens or 0, used.cached_write_tokens or 0
            # Some count thinking in the output, and some in the total alone.
            output = max(used.output_tokens, used.total_tokens - used.input_tokens - sum(cached))
            usage = Usage(used.input_tokens, output, *cached)
        elif count := quota.token_count:
            usage = Usage(count.input_tokens, count.output_tokens)
        if self._has_cost:
            if usage.total_tokens:
                self._add(replace(usage, cost_usd=0.0))
        elif usage.total_tokens:
            self._state.note(NO_COST)
            cost = priced(usage, UNKNOWN_MODEL_PRICES).cost_usd
            try:
                cost = await self._highest_cost(usage, quota) or cost
            finally:  # a stop must not lose it
                self._add(replace(usage, cost_usd=cost, estimated=True))
        else:
            self._transcript.wasted(usage, is_estimate=False)  # a request of unknown cost

    async def _highest_cost(self, usage: Usage, quota: schema.Quota) -> float:
        named = [
            Model(provider="", id=each.model[:MAX_NAME_CHARS], api="", base_url="")
            for each in quota.model_usage[:10]
        ]
        # The tokens are those of many requests, so their sum passes no price step.
        rates = [
            replace(m.prices, tiers=()) for m in await self._prices.complete(named) if m.prices
        ]
        return max((priced(usage, each).cost_usd or 0 for each in rates), default=0)

    def _count_cost(self, cost: schema.Cost | None) -> None:
        """It is a total for the session. One that has fallen has begun again at 0."""
        if self._is_flat or not cost or not cost.amount:
            return
        self._has_cost = True
        before = self._state.progress.runner_session.cost or 0
        if more := cost.amount - (before if cost.amount >= before else 0):
            if is_foreign := cost.currency.upper() != "USD":
                self._state.note(NOT_DOLLARS)
            self._add(Usage(cost_usd=more, estimated=is_foreign or UNSET), cost.amount)

    def _add(self, usage: Usage, total: float | None = None) -> None:
        session = self._state.progress.runner_session
        capabilities.remember(self._state, replace(session, cost=total or session.cost or 0.0))
        self._transcript.wasted(usage, is_estimate=False)

    async def _review(self) -> None:
        try:
            await self._transcript.ready_for_request()
        except OverBudget as error:
            if self._deadline and not self._over:
                self._deadline.reschedule(asyncio.get_running_loop().time() + ANSWER_SECONDS)
            self._over = error


def _spending(data: msgspec.Raw) -> schema.Spending:
    """These fields are not settled in ACP, and an odd one must not cost the answer."""
    try:
        return msgspec.json.decode(data, type=schema.Spending)
    except msgspec.DecodeError:
        return schema.Spending()
