"""Numbers events, stores them, and hands them to subscribers once they are stored."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol

from subagent_protocol import events
from subagent_protocol.events import Delta, DeltaKind, Event
from subagent_protocol.wire import Wire, now
from subagentd.store.events import EventLog, Scope
from subagentd.util.unicode import encode_json

COALESCE_SECONDS = 0.01
EVERYWHERE = Scope()
_ENDS_AN_ANSWER = events.FINAL | {
    events.MESSAGE,
    events.TOOL_START,
    events.TURN_END,
    events.RETRYING,
    events.MODEL_CHANGED,
}


class Listener(Protocol):
    scope: Scope

    def watches(self, name: str, scope: Scope) -> bool: ...
    def offer(self, seq: int, name: str, scope: Scope, tail: bytes) -> None: ...
    def offer_deltas(self, scopes: Sequence[Scope], tails: Sequence[bytes]) -> None: ...


class EventBus:
    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.published_seq = log.last_seq
        self._by_agent: defaultdict[str | None, list[Listener]] = defaultdict(list)
        self._observers: dict[str, Callable[[str, Wire, Scope], None]] = {}
        self.on_listener_gone: Callable[[], None] = lambda: None
        self._unsent: dict[Scope, list[Delta]] = {}
        self._answers: dict[Scope, dict[DeltaKind, list[str]]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def emit(self, name: str, data: Wire, scope: Scope = EVERYWHERE) -> None:
        if deltas := self._unsent.pop(scope, None):
            self.log.when_stored(partial(self._publish_deltas, {scope: deltas}))
        seq = self.log.last_seq + 1
        body = encode_json(Event(seq=seq, time=now(), event=name, id=scope.agent, data=data))
        self.log.append(seq, name, scope, body, partial(self._publish, seq, name, scope, body))
        if observer := self._observers.get(name):
            observer(name, data, scope)

    def observe(self, names: Iterable[str], observer: Callable[[str, Wire, Scope], None]) -> None:
        """For the daemon's own use: it is called as each is emitted. A name has one observer."""
        self._observers |= dict.fromkeys(names, observer)

    def delta(self, scope: Scope, kind: DeltaKind, offset: int, text: str) -> None:
        unsent = self._unsent.setdefault(scope, [])
        if unsent and offset and unsent[-1].kind == kind:
            unsent[-1].text += text
        else:
            unsent.append(Delta(kind, offset, text))
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(COALESCE_SECONDS, self._send_deltas)

    def listen(self, listener: Listener) -> None:
        self._by_agent[listener.scope.agent].append(listener)

    def forget(self, listener: Listener) -> None:
        listeners = self._by_agent[listener.scope.agent]
        listeners.remove(listener)
        if not listeners:
            del self._by_agent[listener.scope.agent]
        self.on_listener_gone()

    def is_followed(self, project: str) -> bool:
        return any(listener.scope.project == project for listener in self._by_agent.get(None, ()))

    def is_watched(self, name: str, scope: Scope) -> bool:
        listeners = (each for key in {None, scope.agent} for each in self._by_agent.get(key, ()))
        return any(listener.watches(name, scope) for listener in listeners)

    def answers_so_far(self, agent: str | None) -> Iterator[tuple[Scope, bytes]]:
        """For a listener that joins mid-answer: all that was published of it, as deltas."""
        for scope, answer in self._answers.items():
            if agent in (None, scope.agent):
                for kind, parts in answer.items():
                    yield scope, _delta_tail(scope, Delta(kind, 0, "".join(parts)))

    def _send_deltas(self) -> None:
        unsent, self._unsent, self._timer = self._unsent, {}, None
        # Deltas are not stored, but must not overtake the events before them.
        self.log.when_stored(partial(self._publish_deltas, unsent))

    def _publish_deltas(self, unsent: dict[Scope, list[Delta]]) -> None:
        """Whoever follows all agents gets them in one step, however many agents there are."""
        scopes: list[Scope] = []
        tails: list[bytes] = []
        for scope, deltas in unsent.items():
            answer, first = self._answers.setdefault(scope, {}), len(tails)
            for delta in deltas:
                answer.setdefault(delta.kind, []).append(delta.text)
                if self._by_agent:
                    scopes.append(scope)
                    tails.append(_delta_tail(scope, delta))
            for listener in self._by_agent.get(scope.agent, ()):
                listener.offer_deltas(scopes[first:], tails[first:])
        for listener in self._by_agent.get(None, ()):
            listener.offer_deltas(scopes, tails)

    def _publish(self, seq: int, name: str, scope: Scope, body: bytes) -> None:
        self.published_seq = seq
        if name in _ENDS_AN_ANSWER:
            self._answers.pop(scope, None)
        tail = tail_of(body)
        for key in (None, scope.agent) if scope.agent else (None,):
            for listener in self._by_agent.get(key, ()):
                listener.offer(seq, name, scope, tail)


def tail_of(body: bytes) -> bytes:
    """The part of an event's notification that is the same for every subscription."""
    return body[1:] + b"}"


def _delta_tail(scope: Scope, delta: Delta) -> bytes:
    return tail_of(encode_json(Event(time=now(), event=events.DELTA, id=scope.agent, data=delta)))
