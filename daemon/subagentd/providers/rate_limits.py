"""What all requests to a provider share: its gates, its slots, and whether it has ever answered."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Callable

from subagentd.providers.base import Model
from subagentd.providers.gate import Gate

_MAX_GATES = 1024
_MAX_ADDRESSES = 256


class RateLimits:
    def __init__(
        self,
        answered: str = "",
        save_answered: Callable[[str], None] = lambda _: None,
        shortest_pause: float = 1.0,
    ) -> None:
        """`answered` is what an earlier daemon last saved."""
        self._answered, self._save_answered = answered.split(), save_answered
        self._shortest_pause = shortest_pause
        self._gates: dict[tuple[bytes, str], Gate] = {}
        self._slots: dict[tuple[str, int], asyncio.Semaphore] = {}

    def gate(self, model: Model) -> Gate:
        if (key := (model.route, model.id)) not in self._gates:
            if len(self._gates) >= _MAX_GATES:
                self._gates = {k: g for k, g in self._gates.items() if g.parked or g.pause_left}
            self._gates[key] = Gate(self._shortest_pause)
        return self._gates[key]

    def slot(self, model: Model) -> contextlib.AbstractAsyncContextManager[None]:
        if not model.max_concurrent:
            return contextlib.nullcontext()
        key = model.provider, model.max_concurrent
        return self._slots.setdefault(key, asyncio.Semaphore(model.max_concurrent))

    def has_answered(self, address: str) -> bool:
        return address in self._answered

    def note_answer(self, address: str) -> None:
        if address not in self._answered:
            self._answered = [address, *self._answered][:_MAX_ADDRESSES]
            self._save_answered(" ".join(self._answered))


def address_of(model: Model) -> str:
    """A digest of the way to its server, without logins, since it is stored."""
    way = re.sub(r"//[^/\s]*@", "//", f"{model.base_url} {model.proxy}")
    return hashlib.sha256(way.encode(errors="replace")).hexdigest()[:16]
