"""How long to wait for a server, and when to ask it again."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct, field

from subagent_protocol.events import Retrying
from subagentd.providers.base import Model, ProviderBusy, StreamSink
from subagentd.providers.failures import AttemptFailed
from subagentd.providers.gate import Turn
from subagentd.providers.rate_limits import RateLimits, address_of

T = TypeVar("T")

_FAILURES_IN_PLACE = 3
_MAX_DOUBTFUL = 30  # about ten minutes of pauses


class RetryPolicy(Struct, frozen=True):
    """Times are in seconds. Nothing limits an answer that keeps arriving."""

    connect: float = 15
    idle: float = 600
    local_idle: float = 3600  # a CPU can take many minutes over a long prompt, in silence
    listing: float = 5
    retries: int = 4
    first_delay: float = 0.5
    longest_delay: float = 60
    blip: float = 2
    """How long a request waits in place for a provider that may take hours."""
    cache_write: float = 10
    """How long a request waits for another to write their shared prefix to the cache."""
    rate_limits: RateLimits = field(default_factory=RateLimits)

    def connect_for(self, model: Model) -> float:
        return model.waits.connect_timeout_seconds or self.connect

    def idle_for(self, model: Model) -> float:
        return model.waits.idle_timeout_seconds or (self.local_idle if model.local else self.idle)

    def retries_for(self, model: Model) -> int:
        own = model.waits.retries
        return self.retries if own is None else own


class Retries:
    """One conversation's attempts. They go on in place only for seconds: its run does the rest."""

    def __init__(self, model: Model, policy: RetryPolicy) -> None:
        self._model, self._policy, self._limits = model, policy, policy.rate_limits
        self._gate = self._limits.gate(model)
        self._address = address_of(model)
        self._answers_seen = self._gate.answers
        self.doubtful: Counter[str] = Counter()
        """By model, failures since the last answer that the request itself may have caused."""

    async def run(
        self, attempt: Callable[[Turn], Awaitable[T]], sink: StreamSink, turn: Turn | None
    ) -> T:
        """With a `turn`, the run has been waiting already. Raises ProviderError."""
        gate, failed = self._gate, 0
        in_place_until = -math.inf if turn else None
        while True:
            async with self._limits.slot(self._model):
                if not (turn and turn.gate is gate and turn.round == gate.round):
                    turn = gate.enter()
                if turn:
                    began = time.monotonic()
                    try:
                        result = await attempt(turn)
                    except AttemptFailed as failure:
                        failed += 1
                        # A kept connection may close just as it is used again, as llama.cpp's do
                        # after a stream. That is worth neither a wait nor an event.
                        if failure.hung_up and failed == 1 <= self._policy.retries_for(self._model):
                            continue
                        self._judge(failure, failed, turn, time.monotonic() - began)
                        cause = failure.explain(self._model)
                    else:
                        self.doubtful.clear()
                        self._limits.note_answer(self._address)
                        gate.answered(turn)
                        return result
                    finally:
                        gate.release(turn)
            in_place_until = in_place_until or time.monotonic() + self._policy.blip
            if turn and not gate.pause_left:
                turn, delay = None, self._backoff(failed)
                sink.retrying(Retrying(failed, round(delay * 1000), cause))
                await asyncio.sleep(delay)
            else:
                turn = await self._wait_in_place(in_place_until - time.monotonic(), failed, sink)

    def _judge(self, failure: AttemptFailed, failed: int, turn: Turn, took: float) -> None:
        """Tell the gate, and raise ProviderError if there is to be no further attempt in place."""
        model, retries = self._model, self._policy.retries_for(self._model)
        if not failure.retry:
            raise failure.to_error(model) from None
        # A proxy says 502, 503 or 504 of an address that does not exist.
        if failure.status in (429, 529) or (failure.status == 503 and not model.proxy):
            self._limits.note_answer(self._address)
        may_wait = retries > 0 and self._is_worth_waiting(failure, turn, took)
        if may_wait or failure.retry_after:
            self._gate.failed(
                turn,
                failure.explain(model),
                failure.retry_after,
                is_limit=failure.status == 429,
                is_sure=failed >= _FAILURES_IN_PLACE,
            )
        if failed > retries:
            note = f" (after {failed} attempts)" if failed > 1 else ""
            if may_wait:
                raise ProviderBusy(failure.explain(model), note, failed) from None
            raise failure.to_error(model, note) from None

    def _is_worth_waiting(self, failure: AttemptFailed, turn: Turn, took: float) -> bool:
        model = self._model
        if failure.retry_after or failure.status in (429, 529):
            return True
        if took > 0.9 * self._policy.idle_for(model) or (failure.status == 500 and model.local):
            return False  # a server that hangs, or that crashes on this request
        others_are_served = self._answers_seen != self._gate.answers
        self._answers_seen = self._gate.answers
        if failure.status != 503:
            is_doubtful = failure.status in (500, 504) or turn.was_taken or others_are_served
            self.doubtful[model.name] += is_doubtful
        is_hopeless = self.doubtful[model.name] > _MAX_DOUBTFUL
        return not is_hopeless and self._limits.has_answered(self._address)

    def _backoff(self, failed: int) -> float:
        seconds = min(self._policy.first_delay * 2.0 ** (failed - 1), self._policy.longest_delay)
        return seconds * random.uniform(0.75, 1.25)

    async def _wait_in_place(self, seconds: float, failed: int, sink: StreamSink) -> Turn:
        gate = self._gate
        pause = gate.pause_left
        # Parked runs are ahead in line, and may need this run's slot to take their turns.
        if pause < seconds and not gate.parked:
            if pause or failed:
                sink.retrying(Retrying(failed, math.ceil(pause * 1000), gate.cause))
            place: asyncio.Future[Turn] = asyncio.get_running_loop().create_future()
            with gate.in_line(place):
                await asyncio.wait([place], timeout=seconds)
            if place.done():
                return place.result()
        asked = gate.asked_pause_left
        note = f" (it asks for a wait of {asked:.0f} s)" if asked >= 1 else ""
        raise ProviderBusy(gate.cause, note, failed)
