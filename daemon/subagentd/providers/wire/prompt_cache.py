"""What the servers' prompt caches hold, so that a prefix which many need is written once.

An entry can be read only once the answer to the request that wrote it has begun.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from subagent_protocol.records import Usage
from subagentd.providers.base import Model
from subagentd.providers.usage import BYTES_A_TOKEN, AssumedPrices
from subagentd.providers.wire.answer import Answer
from subagentd.providers.wire.breakpoints import CacheStyle, Prefix, PrefixHasher
from subagentd.providers.wire.request import Request

if TYPE_CHECKING:
    from subagentd.providers.http import EventReader

_USUAL_LIFETIME = 300.0
_LEAST_BYTES = 1024 * BYTES_A_TOKEN  # most servers cache no less
_MAX_PREFIXES = 8192


class PromptCaches:
    def __init__(self, max_wait: float) -> None:
        self._max_wait = max_wait
        self.uncached: set[bytes] = set()
        """The models, on their routes, whose last answer showed no cache."""
        self._expiry: dict[bytes, float] = {}
        self._writers: dict[bytes, asyncio.Event] = {}

    async def wait_for_writers(self, prefixes: Sequence[Prefix]) -> None:
        """If a writer fails, the first to wake takes its place, and the others wait for that."""
        if self._writer(prefixes):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._max_wait):
                    while writer := self._writer(prefixes):
                        await writer.wait()

    def claim(self, prefixes: Sequence[Prefix]) -> asyncio.Event:
        claim = asyncio.Event()
        for prefix in prefixes:
            self._writers.setdefault(prefix.digest, claim)
        return claim

    def release(self, prefixes: Sequence[Prefix], claim: asyncio.Event) -> None:
        for prefix in prefixes:
            if self._writers.get(prefix.digest) is claim:
                del self._writers[prefix.digest]
        claim.set()

    def written(self, prefixes: Sequence[Prefix], until: float) -> None:
        for prefix in prefixes:
            self._expiry.pop(prefix.digest, None)  # the latest go last
            self._expiry[prefix.digest] = until
        if len(self._expiry) > _MAX_PREFIXES:
            self._expiry = dict([*self._expiry.items()][_MAX_PREFIXES // 2 :])

    def _writer(self, prefixes: Sequence[Prefix]) -> asyncio.Event | None:
        now = time.time()
        warm = max((p.size for p in prefixes if self._expiry.get(p.digest, 0) > now), default=0)
        for prefix in reversed(prefixes):
            if prefix.size - warm >= _LEAST_BYTES and prefix.digest in self._writers:
                return self._writers[prefix.digest]
        return None


class ConversationCache:
    """One conversation's entries. It does nothing where no cache is known to save money."""

    def __init__(self, caches: PromptCaches, model: Model, request: Request) -> None:
        self._caches, self._request = caches, request
        self._name = model.route + model.id.encode(errors="replace")
        self._hasher = PrefixHasher(self._name)
        prices = model.prices
        self._is_priced = bool(prices and prices.input) and not isinstance(prices, AssumedPrices)
        self._is_cheaper = bool(
            prices and prices.cache_read is not None and prices.cache_read < prices.input
        )
        self._prefixes: list[Prefix] = []
        self._claim: asyncio.Event | None = None
        self._body: list[bytes] = []
        self._sent_at = 0.0

    @property
    def style(self) -> CacheStyle | None:
        return self._request.cache_style

    @property
    def was_sent(self) -> bool:
        return bool(self._sent_at)

    @property
    def lifetime(self) -> float:
        style = self._request.cache_style
        return style.lifetime if style else _USUAL_LIFETIME

    @property
    def expires(self) -> float:
        """When the last request's entry does, in Unix time."""
        return self._sent_at + self.lifetime

    @property
    def can_refresh(self) -> bool:
        """Only a server that takes breakpoints says how long it keeps an entry."""
        return bool(self._is_cheaper and self._request.cache_style)

    def refresh_body(self) -> list[bytes] | None:
        """For a request that is about to be sent. None if it could not read the entry."""
        if (now := time.time()) >= self.expires:  # as after a laptop's sleep
            return None
        self._sent_at = now
        return self._request.as_refresh(self._body)

    @contextlib.asynccontextmanager
    async def in_turn(self, *, may_wait: bool) -> AsyncIterator[None]:
        """Around a request: it follows those that are writing its prefixes, and leads the rest."""
        if not (self._is_cheaper if self._is_priced else self._request.cache_style):
            yield
            return
        self._prefixes = self._hasher.at(*self._request.cached_parts())
        if may_wait and (self._is_priced or self._name not in self._caches.uncached):
            await self._caches.wait_for_writers(self._prefixes)
        self._claim = self._caches.claim(self._prefixes)
        try:
            yield
        finally:
            self._release()

    def watch(self, body: list[bytes], answer: Answer, reader: "EventReader") -> "EventReader":
        """For an attempt that is about to be sent."""
        if self.can_refresh:
            self._body = body
        self._sent_at = time.time()
        return _Watched(self, answer, reader) if self._claim else reader

    def begun(self) -> None:
        self._caches.written(self._prefixes, self.expires)
        self._release()

    def answered(self, usage: Usage) -> None:
        if usage.cache_read or usage.cache_write:
            self._caches.uncached.discard(self._name)
        elif self._prefixes:
            self._caches.uncached.add(self._name)

    def _release(self) -> None:
        if claim := self._claim:
            self._claim = None
            self._caches.release(self._prefixes, claim)


class _Watched:
    def __init__(self, cache: ConversationCache, answer: Answer, reader: "EventReader") -> None:
        self._cache, self._answer, self._reader = cache, answer, reader
        self._has_begun = False

    def read(self, events: list[bytes]) -> bool:
        is_over = self._reader.read(events)
        # Anthropic's first event has the usage, which may be long before any output is shown.
        if not self._has_begun and (self._answer.has_begun or self._answer.has_usage):
            self._has_begun = True
            self._cache.begun()
        return is_over
