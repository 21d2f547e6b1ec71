"""Where in a request the server is told to cache, and what it then holds. No I/O."""

import hashlib
from typing import NamedTuple

MAX_BREAKPOINTS = 4


class CacheStyle(NamedTuple):
    """How a server takes breakpoints."""

    field: bytes
    lifetime: float
    """Seconds from the start of the last request that wrote or read an entry."""
    marks_history: bool
    """Else the server puts a breakpoint of its own at the end."""


CLAUDE = CacheStyle(b',"cache_control":{"type":"ephemeral"}', 300, marks_history=True)
GPT = CacheStyle(b',"prompt_cache_breakpoint":{"mode":"explicit"}', 1800, marks_history=False)
GPT_AT_OPENROUTER = GPT._replace(field=CLAUDE.field)

REFUSED = (
    r"cache_control|prompt_cache_breakpoint"
    # A gateway may not say which field it means.
    r"|(unknown|unrecognized|unexpected|additional) (field|param|key|propert)"
)


class Prefix(NamedTuple):
    digest: bytes
    size: int


class PrefixHasher:
    """Names the prefixes of a growing body. Each part is read once."""

    __slots__ = ("_hash", "_known", "_next", "_size")

    def __init__(self, seed: bytes) -> None:
        self._hash = hashlib.sha256(seed)
        self._next = self._size = 0
        self._known: dict[int, Prefix] = {}

    def at(self, parts: list[bytes], positions: list[int]) -> list[Prefix]:
        """The prefixes that end with those parts, shortest first, but for any that were passed."""
        known = {}
        for position in sorted(positions):
            if position >= self._next:
                for part in parts[self._next : position + 1]:
                    self._hash.update(part)
                    self._size += len(part)
                self._next = position + 1
                known[position] = Prefix(self._hash.digest(), self._size)
            elif position in self._known:
                known[position] = self._known[position]
        self._known = known
        return [*known.values()]


def with_breakpoint(part: bytes, closing: bytes, style: CacheStyle) -> bytes:
    """Mark the object that `closing` begins by closing."""
    return part[: -len(closing)] + style.field + closing
