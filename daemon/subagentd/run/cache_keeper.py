"""Keeping a run's prompt cache alive while its tools or its children work."""

import asyncio
import time

from subagent_protocol.events import DeltaKind, Retrying
from subagent_protocol.records import Reason, Usage
from subagentd.admission.budget import OverBudget
from subagentd.config.models import Prices
from subagentd.providers.usage import priced
from subagentd.providers.wire.conversation import Conversation
from subagentd.run.outcome import CannotGoOn
from subagentd.run.state import RunState
from subagentd.run.transcript import Transcript

KEPT = "Requests that only kept the prompt cache alive"
_LEAST_SAVING_USD = 0.01
_OUTPUT_TOKENS = 16
_SOON_OVER = (None, Reason.CHILDREN, Reason.CAPACITY)
"""A wait for a person, or for a provider, may well take a day."""


def refreshes_worth_making(tokens: int, prices: Prices | None) -> int:
    """In one wait. A wait is taken to last as long again, so they may add up to one miss."""

    def cost(usage: Usage) -> float:
        return priced(usage, prices).cost_usd or 0.0

    saving = cost(Usage(cache_write=tokens)) - cost(Usage(cache_read=tokens))
    each = cost(Usage(output=_OUTPUT_TOKENS, cache_read=tokens))
    return int(saving / each) if each and saving - each >= _LEAST_SAVING_USD else 0


class CacheKeeper:
    def __init__(self, state: RunState, transcript: Transcript, margin: float = 0.1) -> None:
        """`margin` is the part of an entry's lifetime that is left when it is refreshed."""
        self._state, self._transcript, self._margin = state, transcript, margin
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._wait = self._count = 0

    def keep(self, conversation: Conversation, usage: Usage, prices: Prices | None) -> None:
        """From an answer with this usage until the next request."""
        self.rest()
        tokens = usage.cache_read + usage.cache_write
        if conversation.cache.can_refresh and (left := refreshes_worth_making(tokens, prices)):
            self._schedule(conversation, priced(Usage(cache_read=tokens), prices), left)

    def rest(self) -> None:
        """A refresh that is under way goes on, so that its bill is known."""
        self._wait += 1
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def aclose(self) -> None:
        self.rest()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _schedule(self, conversation: Conversation, expected: Usage, left: int) -> None:
        def start() -> None:
            task = asyncio.create_task(self._refresh(conversation, expected, left, self._wait))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        cache = conversation.cache
        seconds = cache.expires - self._margin * cache.lifetime - time.time()
        self._timer = asyncio.get_running_loop().call_later(max(seconds, 0), start)

    async def _refresh(
        self, conversation: Conversation, expected: Usage, left: int, wait: int
    ) -> None:
        try:
            await self._transcript.ready_for_request()
        except (OverBudget, CannotGoOn):
            return  # the run meets it at its next request
        if wait != self._wait or not self._will_ask():
            return
        bill = _Bill(self._transcript)
        await conversation.refresh_cache(bill, expected)
        if bill.usage.total_tokens:
            self._count += 1
            self._state.replace_note(KEPT, f"{KEPT}: {self._count}.")
        was_hit = bill.usage.cache_read > expected.cache_read // 2
        if was_hit and left > 1 and wait == self._wait:
            self._schedule(conversation, expected, left - 1)

    def _will_ask(self) -> bool:
        """A run that has answered, and has only its check left, will most likely end."""
        progress = self._state.progress
        is_at_work = not progress.unchecked_outcome or bool(progress.children)
        has_turns = not self._state.spec.is_out_of_turns(progress.turns)
        return is_at_work and has_turns and self._state.record.reason in _SOON_OVER


class _Bill:
    """A sink that takes only the cost."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self.usage = Usage()

    def delta(self, kind: DeltaKind, text: str) -> None:
        pass

    def retrying(self, retry: Retrying) -> None:
        pass

    def wasted(self, usage: Usage, *, is_estimate: bool) -> None:
        self.usage += usage
        self._transcript.wasted(usage, is_estimate=is_estimate)
