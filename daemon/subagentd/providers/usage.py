"""What a request cost."""

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.records import Usage
from subagentd.config.models import Prices

BYTES_A_TOKEN = 4
IMAGE_BYTES = 1500 * BYTES_A_TOKEN


class ListPrices(Prices, frozen=True):
    """Published rates, as against those that the user gave."""


class AssumedPrices(ListPrices, frozen=True):
    """For a hosted model whose own rates are not known. They err on the high side."""


UNKNOWN_MODEL_PRICES = AssumedPrices(input=15, output=75, cache_read=1.5, cache_write=18.75)


def priced(usage: Usage, prices: Prices | None, long_writes: int = 0) -> Usage:
    """The user's prices come first, then what the server says it billed, then published rates.

    A bill of 0 is not believed: gateways send it for a model that they have no price for.
    `long_writes` are those of the cache writes that last for hours, as a gateway may ask.
    """
    if usage.cost_usd == 0:
        usage = replace(usage, cost_usd=None)
    if prices is None or (usage.cost_usd is not None and isinstance(prices, ListPrices)):
        return usage
    sent = usage.input + usage.cache_read + usage.cache_write
    passed = [tier for tier in prices.tiers if sent > tier.input_tokens_above]
    rates = max(passed, key=lambda tier: tier.input_tokens_above, default=prices)
    long_writes = min(long_writes, usage.cache_write)
    write_rate = rates.input if rates.cache_write is None else rates.cache_write
    millionths = (
        usage.input * rates.input
        + usage.output * rates.output
        + usage.cache_read * (rates.input if rates.cache_read is None else rates.cache_read)
        + (usage.cache_write - long_writes) * write_rate
        + long_writes * max(2 * rates.input, write_rate)
    )
    is_assumed = isinstance(prices, AssumedPrices)
    return replace(usage, cost_usd=millionths / 1e6, estimated=is_assumed or UNSET)


def estimated(
    sent_bytes: int, answered_bytes: int, prices: Prices | None, billed: float | None = None
) -> Usage:
    """For a request whose server gave no figures. Nothing is taken to have been cached."""
    sent, answered = sent_bytes // BYTES_A_TOKEN, answered_bytes // BYTES_A_TOKEN
    return priced(Usage(sent, answered, cost_usd=billed), prices)
