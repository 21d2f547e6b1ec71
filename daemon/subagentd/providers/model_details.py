"""A model's window, prices and abilities: from models.json, its server, then genai-prices."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from subagentd.config.models import ModelEntry, Prices
from subagentd.providers.base import Model
from subagentd.providers.families import is_closed, names_a_service, names_ollamas_cloud
from subagentd.providers.model_list import ServerModel
from subagentd.providers.presets import PRESETS
from subagentd.providers.usage import UNKNOWN_MODEL_PRICES, AssumedPrices, ListPrices
from subagentd.util.child_process import ChildFailed, ask_module

log = logging.getLogger(__name__)

_KEEP_SECONDS = 24 * 3600  # the table holds prices that start on a later day
_FAILURE_SECONDS = 60
_Query = tuple[str, str | None, str]
# Local servers imitate these APIs, so people point these presets at them.
_IMITATED = ("openai", "anthropic", "ollama")


def needs_server_list(model: Model, configured: ModelEntry | None) -> bool:
    """Whether the server's list could add something that is worth a request."""
    if not model.has_list:
        return False
    if configured is None or configured.context_window is None:
        return True
    lacks_limit = _needs_limit(model) and configured.max_tokens is None
    lacks_more = configured.cost is None or configured.input is None or lacks_limit
    return lacks_more and not _is_self_hosted(model, ServerModel(model.id))


def with_server_details(
    model: Model, configured: ModelEntry | None, reported: ServerModel | None
) -> Model:
    reported = reported or ServerModel(model.id)
    images = model.images if configured and configured.input is not None else reported.images
    if images is None:
        preset = PRESETS.get(model.provider)
        images = bool(preset and preset.image_models and re.match(preset.image_models, model.id))
    return replace(
        model,
        context_window=model.context_window or reported.context_window,
        max_tokens=model.max_tokens or (reported.max_tokens if _needs_limit(model) else None),
        reasoning=reported.reasoning if model.reasoning is None else model.reasoning,
        prices=model.prices or _listed_prices(model, reported),
        self_hosted=_is_self_hosted(model, reported),
        images=images,
    )


def price_notes(model: Model) -> tuple[str, ...]:
    """Zeros are often left in an entry that was copied from an example."""
    prices = model.prices
    if model.self_hosted or type(prices) is not Prices or prices.input or prices.output:
        return ()
    return (f"models.json gives {model.name} a cost of 0, so no dollar cap binds it.",)


def _is_self_hosted(model: Model, reported: ServerModel) -> bool:
    """A local address may be a gateway, which the id, the preset or a price gives away."""
    if not model.local or names_ollamas_cloud(model.id):
        return False
    if reported.has_weights is not None:
        return reported.has_weights
    is_vendor = model.provider in PRESETS and model.provider not in _IMITATED
    is_hosted = is_closed(model.id) or names_a_service(model.id)
    return not (is_vendor or is_hosted or _listed_prices(model, reported))


def _listed_prices(model: Model, reported: ServerModel) -> ListPrices | None:
    """Gateways list 0 for a price that they do not know. OpenRouter means it."""
    prices = reported.prices
    is_openrouter = urlsplit(model.base_url).hostname == "openrouter.ai"
    if prices and (prices.input or prices.output or is_openrouter):
        return prices
    return ListPrices(0, 0) if model.id.endswith(":free") else None


def _needs_limit(model: Model) -> bool:
    """Other APIs apply their own, and count one that is sent against window, credit and rate."""
    return model.api == "anthropic-messages"


class _Result(Struct, rename="camel", frozen=True):
    context_window: int | None = None
    prices: ListPrices | None = None
    assumed: AssumedPrices = UNKNOWN_MODEL_PRICES


async def _ask_table(queries: bytes) -> bytes:
    module = f"{__package__}.price_lookup"
    return await ask_module(module, given=queries, seconds=30, limit=16 << 20)


class PriceCache:
    def __init__(self, ask: Callable[[bytes], Awaitable[bytes]] = _ask_table) -> None:
        self._ask = ask
        self._lock = asyncio.Lock()
        self._results: dict[_Query, tuple[float, _Result]] = {}

    async def complete(self, models: Sequence[Model]) -> list[Model]:
        """Fill in what is still unknown, with at most one process for all of them."""
        queries = [_query(model) for model in models]
        if self._uncached(queries):
            async with self._lock:
                if uncached := self._uncached(queries):
                    await self._look_up(uncached)
        return [
            self._filled(model, query) if query else model
            for model, query in zip(models, queries, strict=True)
        ]

    def _uncached(self, queries: Sequence[_Query | None]) -> list[_Query]:
        now, known = time.time(), self._results
        return [q for q in queries if q and (q not in known or known[q][0] < now)]

    def _filled(self, model: Model, query: _Query) -> Model:
        _, result = self._results[query]
        window = model.context_window or result.context_window
        prices = model.prices or result.prices or result.assumed
        return replace(model, context_window=window, prices=prices)

    async def _look_up(self, queries: list[_Query]) -> None:
        try:
            output = await self._ask(msgspec.json.encode(queries))
            results, keep = msgspec.json.decode(output, type=list[_Result]), _KEEP_SECONDS
        except (ChildFailed, OSError, msgspec.DecodeError) as error:
            log.warning("Prices are assumed, because the look-up in genai-prices failed: %s", error)
            results = [self._results.get(query, (0, _Result()))[1] for query in queries]
            keep = _FAILURE_SECONDS
        for query, result in zip(queries, results, strict=True):
            self._results[query] = time.time() + keep, result


def _query(model: Model) -> _Query | None:
    if model.self_hosted or (model.prices and model.context_window):
        return None
    preset = PRESETS.get(model.provider)
    return model.base_url, preset.vendor if preset else None, model.id
