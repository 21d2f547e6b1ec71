"""The line in which requests wait for a provider that has refused one, and their way back.

After a refusal nothing is sent until the pause is over. Then one request goes, and each that is
taken makes room for one more, so the number doubles with every round until the next refusal.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

from subagentd.util.wall_clock import STEP_SECONDS, Moment

_FAILURES_TO_CLOSE = 3
_TAKEN_TO_OPEN = 64
_TURN_SECONDS = 2.0
"""Refusals come quickly. A request that is silent for longer keeps no other out."""
_RECHECK_SECONDS = 120.0
_PAUSE_SHARE = 0.25
"""Of the outage so far, which bounds how late its end is noticed."""
_LONGEST_PAUSE = 60.0
# The pace starts a little below the one that was last kept up, and soon passes it.
_FIRST_GAP, _LONGEST_GAP, _MAX_PACED = 1.3, 5.0, 8


class Turn:
    """Leave to send one request. The next refusal at its gate makes it void."""

    __slots__ = ("gate", "round", "was_taken")

    def __init__(self, gate: "Gate") -> None:
        self.gate, self.round, self.was_taken = gate, gate.round, False


class Gate:
    """For one model and one key, which is how providers count."""

    def __init__(self, shortest_pause: float) -> None:
        self.round = self.answers = 0
        self.cause = ""
        self.parked = 0
        """Runs without a slot that are in line, or on their way back from it."""
        self._shortest_pause = shortest_pause
        self._line: dict[asyncio.Future[Turn], None] = {}
        self._window = 0
        """How many turns may be out, and not yet taken by the server. 0 is any number."""
        self._next_window = 2
        self._out: dict[Turn, asyncio.TimerHandle] = {}
        self._opens = Moment.after(0)
        self._was_asked = self._is_restored = False
        self._gap = self._usual_gap = self._speed_up = self._next_start = self._closed_at = 0.0
        self._is_at_limit = False
        """A rate limit closed it, and some request has been in line all the time since."""
        self._taken = self._failures = 0
        self._outage_began: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return not self._window

    @property
    def pause_left(self) -> float:
        return self._opens.seconds_left

    @property
    def asked_pause_left(self) -> float:
        """0 if the pause is only our own guess."""
        return self.pause_left if self._was_asked else 0

    def expected_wait(self, place: "asyncio.Future[Turn]") -> float:
        ahead = next((n for n, other in enumerate(self._line) if other is place), 0)
        return self.pause_left + ahead * self._usual_gap

    def enter(self) -> Turn | None:
        """None if the request must wait in line."""
        if self.is_open:
            return Turn(self)
        if self._line:
            return None
        if self.pause_left and time.monotonic() - self._closed_at > _RECHECK_SECONDS:
            self._opens = Moment.after(0)  # no one is waiting, and the limit may have been raised
        return None if self._held_for() else self._give_turn()

    @contextlib.contextmanager
    def in_line(self, place: "asyncio.Future[Turn]", *, is_parked: bool = False) -> Iterator[None]:
        """`place` gets a turn. It may stand in the lines of several gates."""
        self._line[place] = None
        self.parked += is_parked
        self._advance()
        try:
            yield
        finally:
            self._line.pop(place, None)
            self.parked -= is_parked

    def taken(self, turn: Turn) -> None:
        """The server has begun to answer."""
        is_news, turn.was_taken = not turn.was_taken, True
        if is_news and self._window and turn.round == self.round:
            self._taken += 1
            self._window = max(self._window + 1, self._next_window)
            if self._taken >= _TAKEN_TO_OPEN and not self._line:
                self._window, self._gap = 0, 0.0
            self.release(turn)

    def answered(self, turn: Turn) -> None:
        """Also for a void turn: at a limit, a long answer outlasts many refusals of others."""
        self.answers += 1
        self._failures, self._outage_began = 0, None
        self.taken(turn)

    def failed(
        self, turn: Turn, cause: str, asked: float | None, *, is_limit: bool, is_sure: bool = False
    ) -> None:
        """Unless it `is_sure` that the provider needs a pause, it takes a few failures in a row."""
        if turn.round != self.round:  # it was sent before the gate closed
            if asked and asked > self.pause_left:
                self._opens, self._was_asked = Moment.after(asked), True
                self._window = self._window or 1
            return
        now = time.monotonic()
        self._failures += 1
        self._outage_began = self._outage_began or now
        was_probe = self._window and not self._taken
        if is_limit or is_sure or asked or was_probe or self._failures >= _FAILURES_TO_CLOSE:
            guess = min((now - self._outage_began) * _PAUSE_SHARE, _LONGEST_PAUSE)
            self._set_pace(is_limit)
            self._close(asked or max(guess, self._shortest_pause), cause, was_asked=bool(asked))

    def restore(self, opens: Moment, cause: str) -> None:
        """From the pauses that the runs before a restart knew. A probe corrects the earliest."""
        if not self.round:
            self._close(opens.seconds_left, cause, was_asked=False)
            self._is_restored = True
        elif self._is_restored and opens.seconds_left < self.pause_left:
            self._opens = opens

    def release(self, turn: Turn) -> None:
        if timer := self._out.pop(turn, None):
            timer.cancel()
        if self._line:
            self._advance()

    def _set_pace(self, is_limit: bool) -> None:
        """The allowance was used up at both refusals, so what was taken between is its rate."""
        if not (is_limit and self._is_at_limit):
            self._gap = self._usual_gap = 0.0
        elif self._taken:
            self._usual_gap = min((time.monotonic() - self._closed_at) / self._taken, _LONGEST_GAP)
            self._gap = _FIRST_GAP * self._usual_gap
            # Requests differ in size, so a rate that few of them showed is soon left behind.
            self._speed_up = 1 + 1 / min(self._taken, _MAX_PACED)
        self._is_at_limit = is_limit

    def _close(self, seconds: float, cause: str, *, was_asked: bool) -> None:
        self._next_window = max(len(self._out) // 2, 2)
        for timer in self._out.values():
            timer.cancel()
        self._out.clear()
        self.round, self.cause = self.round + 1, cause
        self._window, self._taken = 1, 0
        self._closed_at, self._next_start = time.monotonic(), 0.0
        self._opens, self._was_asked = Moment.after(seconds), was_asked
        self._is_restored = False
        self._advance()

    def _held_for(self) -> float:
        if self._window and len(self._out) >= self._window:
            return math.inf
        return max(self.pause_left, self._next_start - time.monotonic())

    def _give_turn(self) -> Turn:
        turn = Turn(self)
        self._out[turn] = asyncio.get_running_loop().call_later(_TURN_SECONDS, self.release, turn)
        self._is_at_limit &= bool(self._line)
        gap = self._gap if self._is_at_limit else 0.0
        self._next_start, self._gap = time.monotonic() + gap, gap and gap / self._speed_up
        return turn

    def _advance(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._line:
            if seconds := self._held_for():
                step = min(seconds + 0.001, STEP_SECONDS)
                self._timer = asyncio.get_running_loop().call_later(step, self._advance)
                return
            del self._line[place := next(iter(self._line))]
            if not place.done():
                place.set_result(self._give_turn())
