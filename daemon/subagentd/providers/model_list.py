"""Reading a server's list of models, whose fields each server names in its own way."""

import contextlib
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from subagentd.providers.names import split_name
from subagentd.providers.usage import ListPrices

T = TypeVar("T")

_NOT_FOR_CHAT = (
    r"embed|rerank|minilm|\bbge\b|whisper|tts|transcribe|audio|realtime|image|imagine|dall-e|sora"
    r"|moderation|guard|davinci|babbage|[-:]base\b|\b(veo|ocr|live)\b"
)
# General models that call tools well, best first; then any other.
_FAMILIES = (
    r"(^|/)claude-sonnet-[\d.-]+$",
    r"(^|/)gpt-[\d.]+o?(-sol)?$",
    # A free key cannot use Gemini Pro.
    r"(^|/)gemini-helium$",
    r"(^|/)gemini-[\d.]+-flash$",
    r"(^|/)gemini-([\d.]+-flash-preview|flash-latest)$",
    r"(^|/)grok-[\d.-]+$",
    r"coder|devstral",
    r"qwen|gpt-|glm|llama-?[3-9]|mistral|deepseek|claude|gemini|grok",
    r"",
)
_WINDOW = (
    "max_input_tokens",  # Anthropic
    "context_length",  # OpenRouter, xAI
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "max_model_len",  # vLLM
    "meta.n_ctx",  # llama.cpp; its n_ctx_train may be far more than it was started with
)
# The `owned_by` of llama.cpp, vLLM, SGLang, LM Studio and Ollama.
_ENGINES = ("llamacpp", "vllm", "sglang", "organization_owner", "library")
_PRICES = {
    "input": "prompt",
    "output": "completion",
    "cacheRead": "input_cache_read",
    "cacheWrite": "input_cache_write",
}


class ServerModel(Struct, frozen=True):
    """None is what the server did not say."""

    id: str
    created: float = 0
    for_agents: bool = True
    """It chats and calls tools, as far as is known."""
    context_window: int | None = None
    max_tokens: int | None = None
    images: bool | None = None
    reasoning: bool | None = None
    prices: ListPrices | None = None
    has_weights: bool | None = None
    """Whether the server runs the model itself."""


class _Page(Struct):
    data: list[dict[str, Any]] | None  # null from an Ollama with no models


def parse_model_list(body: bytes, prefix: str = "") -> list[ServerModel]:
    """Leaves out retired models, and takes `prefix` off the ids. Raises one of BAD_JSON."""
    page = msgspec.json.decode(body, type=_Page | list[dict[str, Any]])
    return [
        _server_model(model_id.removeprefix(prefix), item)
        for item in (page if isinstance(page, list) else page.data or [])
        if (model_id := _first(item, str, "id"))
        and item.get("lifecycle") != "retired"
        and item.get("active") is not False
    ]


def find_model(models: dict[str, ServerModel], provider: str, model_id: str) -> ServerModel | None:
    """The entry that a server would take this id for."""
    found = models.get(model_id) or models.get(f"{model_id}:latest")
    if provider == "openrouter":  # routing suffixes are not listed
        return found or models.get(model_id.partition(":")[0])
    return found


def pick_default(models: Iterable[ServerModel]) -> str | None:
    """The newest model of the best family."""
    usable = [model for model in models if model.for_agents]
    for family in _FAMILIES:
        if members := [model for model in usable if re.search(family, model.id, re.I)]:
            return max(members, key=lambda m: (m.created, split_name(m.id).generation)).id
    return None


def _server_model(model_id: str, item: dict[str, Any]) -> ServerModel:
    inputs = _first(item, list, "architecture.input_modalities", "input_modalities")
    takes_images = _first(item, bool, "capabilities.image_input.supported", "capabilities.vision")
    return ServerModel(
        id=model_id,
        created=_created(item),
        for_agents=not re.search(_NOT_FOR_CHAT, model_id, re.I)
        and "tools" in (_first(item, list, "supported_parameters") or ["tools"])
        and _first(item, bool, "capabilities.function_calling") is not False,
        context_window=_tokens(item, *_WINDOW),
        max_tokens=_tokens(item, "max_tokens"),
        images="image" in inputs if inputs else takes_images,
        reasoning=_first(item, bool, "capabilities.thinking.supported"),
        prices=_prices(_first(item, dict, "pricing") or {}),
        has_weights=item.get("owned_by") in _ENGINES or None,
    )


def _first(item: dict[str, Any], kind: type[T], *paths: str) -> T | None:
    """A field of an odd type is passed over: it must not cost the whole list."""
    for path in paths:
        value: Any = item
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is kind:
            return value
    return None


def _tokens(item: dict[str, Any], *paths: str) -> int | None:
    count = _first(item, int, *paths)
    return count if count and 0 < count < 2**53 else None


def _created(item: dict[str, Any]) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(_first(item, str, "created_at") or "").timestamp()
    return _first(item, int, "created") or _first(item, float, "created") or 0


def _prices(pricing: dict[str, Any]) -> ListPrices | None:
    """OpenRouter's, which are dollars a token, and -1 for a router whose price varies."""
    try:
        rates = {
            ours: round(float(pricing[theirs]) * 1e6, 9)
            for ours, theirs in _PRICES.items()
            if pricing.get(theirs) is not None
        }
        return msgspec.convert(rates, ListPrices)
    except (msgspec.ValidationError, ValueError, TypeError, OverflowError):
        return None
