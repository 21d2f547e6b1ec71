"""What is known of how much one model takes, and how much it should be sent, in tokens. Pure."""

import math

from msgspec import UNSET, UnsetType

from subagent_protocol.settings import Settings
from subagentd.providers.base import Model, ProviderError

MOST_RESERVED_TOKENS = 40_000
ASSUMED_WINDOW = 128_000


def _short_of(limit: int) -> int:
    return limit - min(limit // 5, MOST_RESERVED_TOKENS)


def _wanted_limit(model: Model, compact_at: int | UnsetType) -> int:
    """A person who chose a size has taken the model's prices into account."""
    if compact_at is not UNSET:
        return compact_at
    prices = model.prices
    dearer = [tier for tier in prices.tiers if tier.input > prices.input] if prices else []
    steps = [_short_of(tier.input_tokens_above) for tier in dearer if tier.input_tokens_above > 0]
    return min([Settings().compact_at, *steps])


class Window:
    def __init__(self, model: Model, compact_at: int | UnsetType) -> None:
        self._lasting = model.context_window
        self._for_now: int | None = None
        self.wanted = _wanted_limit(model, compact_at)
        """The size past which a summary saves money. 0 if only the window counts."""
        self._put_off_until = 0

    @property
    def room(self) -> int:
        """What the next request must stay under."""
        return self._for_now or self._lasting or ASSUMED_WINDOW

    def is_nearly_full(self, tokens: int) -> bool:
        limit = self._for_now or self._lasting
        return bool(limit and tokens > _short_of(limit))

    def holds(self, tokens: int) -> bool:
        return tokens < (self._for_now or self._lasting or math.inf)

    @property
    def summary_due_at(self) -> float:
        limit = self._for_now or self._lasting
        wanted = max(self.wanted, self._put_off_until) if self.wanted else math.inf
        return min(wanted, _short_of(limit) if limit else math.inf)

    def tried_summary(self, tokens_left: int) -> None:
        """If long prompts keep it over the wanted size, the next turn need not look again."""
        self._put_off_until = tokens_left + tokens_left // 20

    def refused(self, error: ProviderError, tokens: int) -> None:
        """A limit on bytes says nothing of the window, so it holds only until a request passes."""
        if error.kind == "overflow":
            limit = error.window or tokens
            self._lasting = min(self._lasting or limit, limit)
        self._for_now = min(self.room, self._lasting or tokens, tokens)

    def accepted(self) -> None:
        self._for_now = None
