"""A run's waiting, without a slot, for providers that are limited, overloaded or out of reach."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from subagent_protocol.events import Retrying
from subagent_protocol.notes import WAITED
from subagent_protocol.records import Reason, Retry, Status
from subagent_protocol.wire import now
from subagentd.providers.base import Model, ProviderBusy, ProviderError
from subagentd.providers.gate import Gate, Turn
from subagentd.providers.rate_limits import RateLimits
from subagentd.run.outcome import CannotGoOn, Outcome
from subagentd.run.progress import BusyModel
from subagentd.run.state import RunState
from subagentd.run.transcript import Transcript
from subagentd.run.waits import Waits
from subagentd.util.wall_clock import Moment

_REFRESH_SECONDS = 10.0
_GRACE_SECONDS = 60.0
"""After a restart, for the network to come up."""


class ProviderWaits:
    def __init__(
        self,
        state: RunState,
        waits: Waits,
        transcript: Transcript,
        limits: RateLimits,
        max_hours: Callable[[], float],
    ) -> None:
        self._state = state
        self._waits = waits
        self._transcript = transcript
        self._limits = limits
        self._max_hours = max_hours
        self._busy: dict[str, Model] = {}
        """The models that are worth waiting for, in order of preference."""
        self._turn: Turn | None = None
        self._cause = ""
        self._earlier_ms = self._total_ms = state.progress.waited_ms or 0
        self._began: float | None = None
        """By the clock that stands still while a laptop sleeps, when nothing could be tried."""

    @property
    def preferred(self) -> Model | None:
        return next(iter(self._busy.values()), None)

    def failed(self, model: Model, error: ProviderError) -> None:
        if isinstance(error, ProviderBusy):
            self._busy[model.name] = model
        else:
            self._busy.pop(model.name, None)
        first = self.preferred
        self._state.set_busy_model(BusyModel(first.name, first.context_window) if first else None)

    def take_turn(self) -> Turn | None:
        turn, self._turn = self._turn, None
        return turn

    def answered(self) -> None:
        self._began, self._earlier_ms = None, self._total_ms
        self._state.end_retries()

    async def wait(self, error: ProviderError) -> Model:
        """Returns the first model that may be tried. Raises ProviderError after `maxWaitHours`."""
        gates = {self._limits.gate(model): model for model in self._busy.values()}
        self._cause = next(iter(gates)).cause or str(error)
        self._require_time(gates)
        attempts = error.attempts if isinstance(error, ProviderBusy) else 0
        pause = min(gate.pause_left for gate in gates)
        self._transcript.retrying(Retrying(attempts, round(pause * 1000), self._cause, waits=True))
        return await self._park(gates)

    async def resume(self, model: Model, retry: Retry) -> None:
        """Go on with a wait that an earlier daemon began. Raises CannotGoOn."""
        gate, self._cause = self._limits.gate(model), retry.cause
        gate.restore(Moment((self._state.progress.paused_until or 0) / 1000), retry.cause)
        try:
            await self._park({gate: model})
        except ProviderError as error:
            raise CannotGoOn(Outcome(Status.ERROR, Reason.PROVIDER, str(error))) from None

    async def _park(self, gates: dict[Gate, Model]) -> Model:
        place: asyncio.Future[Turn] = asyncio.get_running_loop().create_future()
        with contextlib.ExitStack() as stack:
            for gate in gates:
                stack.enter_context(gate.in_line(place, is_parked=True))
            stack.callback(self._note)
            self._announce(gates, place)
            await self._waits.without_slot(Reason.RATE_LIMIT, self._stand_in_line(gates, place))
        self._turn = place.result()
        return gates[self._turn.gate]

    async def _stand_in_line(self, gates: dict[Gate, Model], place: "asyncio.Future[Turn]") -> None:
        while not place.done():
            await asyncio.wait([place], timeout=min(_REFRESH_SECONDS, self._seconds_left()))
            if not place.done():
                self._cause = next(iter(gates)).cause or self._cause
                self._require_time(gates)
                self._announce(gates, place)

    def _announce(self, gates: dict[Gate, Model], place: "asyncio.Future[Turn]") -> None:
        if (retry := self._state.record.retry) and retry.at > now():
            return
        seconds = min(gate.expected_wait(place) for gate in gates)
        since = self._state.progress.retrying_since or now()
        pause = min(gate.pause_left for gate in gates)
        retry = Retry(now() + round(seconds * 1000), since, self._cause)
        self._state.set_retry(retry, paused_until=now() + round(pause * 1000))

    def _seconds_left(self) -> float:
        most = self._max_hours() * 3600
        if self._began is None:
            earlier = (now() - (self._state.progress.retrying_since or now())) / 1000
            self._began = time.monotonic() - max(min(earlier, most - _GRACE_SECONDS), 0)
        return self._began + most - time.monotonic()

    def _require_time(self, gates: dict[Gate, Model]) -> None:
        asked = min(gate.asked_pause_left for gate in gates)
        if asked >= (left := self._seconds_left()):
            why = (
                f"it asks for a wait of {_duration(asked)}"
                if left > 0
                else "no answer came in time"
            )
            limit = f"maxWaitHours is {self._max_hours():g}"
            raise ProviderError(f"{self._cause} ({why}: {limit})", "unavailable")

    def _note(self) -> None:
        since = self._state.progress.retrying_since or now()
        total = self._total_ms = self._earlier_ms + max(now() - since, 0)
        text = f"{WAITED} for {_duration(total / 1000)} in all, last because {self._cause}"
        if total >= 500 and text not in self._state.record.notes:
            self._state.replace_note(WAITED, text)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
