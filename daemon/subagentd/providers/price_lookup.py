"""A program that reads queries as JSON and answers them from genai-prices' bundled table.

The library takes some 30 MiB that Python never gives back, so the daemon does not import it.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import product
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

from subagentd.providers.families import bare_id, brand, is_closed
from subagentd.providers.names import costlier_words, split_name

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cacheRead": "cache_read_mtok",
    "cacheWrite": "cache_write_mtok",
}
_REGIONAL_VERTEX = re.compile(r"https://([\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com")
_REGIONAL_PREMIUM = 1.1


def look_up(url: str, vendor: str | None, model_id: str) -> dict[str, Any]:
    """The address knows best who bills, then the preset, then the model's maker."""
    bare = bare_id(model_id)
    seller = _provider(url=url) or _provider(vendor=vendor)
    # Each host has its own price for open weights, and the table's for these is the lowest.
    maker = None if "gpt-oss" in bare else _provider(model_id=bare)
    providers = [provider for provider in (seller, maker) if provider]
    for provider, name in product(providers, (model_id, bare)):
        model = provider.find_model(name, all_providers=get_snapshot().providers)
        if model and _is_same(bare, model) and (prices := _highest_prices(model)):
            if _REGIONAL_VERTEX.match(url):
                prices = _scaled(prices, _REGIONAL_PREMIUM)
            return {"contextWindow": model.context_window, "prices": prices}
    family = _family(bare, providers if is_closed(bare) else get_snapshot().providers)
    return {"assumed": _highest_rates(family)} if family else {}


def _provider(
    *, model_id: str | None = None, vendor: str | None = None, url: str | None = None
) -> Provider | None:
    try:
        return get_snapshot().find_provider(model_id, vendor, url)
    except LookupError:
        return None


def _is_same(bare: str, model: ModelInfo) -> bool:
    """The table matches many ids by their start, and so takes a new model for an older one."""
    asked, found = split_name(bare), split_name(bare_id(model.id))
    is_newer = asked.generation > found.generation > 0
    return not (is_newer or (found.versions and costlier_words(asked) - found.words))


def _family(bare: str, providers: Iterable[Provider]) -> list[dict[str, Any]]:
    """The prices of the models of its brand that share the most words with it."""
    if not (its_brand := brand(bare)):
        return []
    words = split_name(bare).words - {"preview", "exp", "beta"}
    members = [
        (len(words & its_words), prices)
        for provider in providers
        for its_words, prices in _of_brand(provider.id, its_brand)
    ]
    most = max((shared for shared, _ in members), default=0)
    return [prices for shared, prices in members if shared == most]


@cache
def _of_brand(vendor: str, name: str) -> list[tuple[frozenset[str], dict[str, Any]]]:
    return [
        (split_name(bare_id(model.id)).words, prices)
        for model in get_snapshot().find_provider(None, vendor, None).models
        if name in model.id.lower()
        and brand(model.id) == name
        and (prices := _highest_prices(model))
    ]


def _highest_rates(family: list[dict[str, Any]]) -> dict[str, Any]:
    def above(start: int) -> dict[str, float]:
        steps = [
            step
            for prices in family
            for step in (prices, *prices["tiers"])
            if step.get("inputTokensAbove", -1) <= start
        ]
        stated = {name: [step[name] for step in steps if name in step] for name in _RATES}
        return {name: max(rates) for name, rates in stated.items() if rates}

    return _in_tiers(above, {t["inputTokensAbove"] for prices in family for t in prices["tiers"]})


def _scaled(prices: dict[str, Any], factor: float) -> dict[str, Any]:
    scaled = prices | {name: round(prices[name] * factor, 9) for name in _RATES if name in prices}
    return scaled | {"tiers": [_scaled(tier, factor) for tier in prices.get("tiers", ())]}


def _in_tiers(above: Callable[[int], dict[str, float]], starts: set[int]) -> dict[str, Any]:
    return {**above(-1), "tiers": [{**above(n), "inputTokensAbove": n} for n in sorted(starts)]}


def _highest_prices(model: ModelInfo) -> dict[str, Any] | None:
    """Some prices vary by the hour. A budget is safe with the highest of the day."""
    now = datetime.now(UTC)
    hours = range(1 if isinstance(model.prices, ModelPrice) else 24)
    day = [_prices(model.get_prices(now + timedelta(hours=hour))) for hour in hours]
    return max(filter(None, day), key=lambda prices: prices["output"], default=None)


def _prices(price: ModelPrice) -> dict[str, Any] | None:
    given = {
        ours: rate for ours, key in _RATES.items() if (rate := vars(price).get(key)) is not None
    }
    if not (given.get("input") and given.get("output")):
        return None
    tiered = [rate for rate in given.values() if isinstance(rate, TieredPrices)]

    def above(start: int) -> dict[str, float]:
        return {name: _rate_above(rate, start) for name, rate in given.items()}

    return _in_tiers(above, {tier.start for rate in tiered for tier in rate.tiers})


def _rate_above(rate: Any, start: int) -> float:
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return float(rate)


if __name__ == "__main__":
    json.dump([look_up(*query) for query in json.load(sys.stdin.buffer)], sys.stdout)
