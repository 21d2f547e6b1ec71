"""Ollama's own API, for what its OpenAI-compatible one does not tell."""

from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from subagentd.providers.addresses import endpoint
from subagentd.providers.base import Model, ProviderError
from subagentd.providers.client import ModelClient
from subagentd.providers.families import names_ollamas_cloud
from subagentd.providers.model_list import ServerModel
from subagentd.providers.presets import PRESETS
from subagentd.providers.text import BAD_JSON

PORT = 11434


class _Entry(Struct):
    name: str = ""
    model: str = ""
    context_length: Annotated[int, Meta(ge=0)] | None = None
    remote_host: str | None = None


class _Listing(Struct):
    models: list[_Entry] | None


def may_serve(model: Model, listed: ServerModel | None) -> bool:
    """Other servers are spared the questions. Every id in Ollama's list has a tag."""
    if "ollama" in model.provider.lower() or urlsplit(model.base_url).port == PORT:
        return True
    return ":" in (listed or model).id and (model.local or model.provider not in PRESETS)


def is_cloud(model: Model) -> bool:
    """There a model has its whole context."""
    return names_ollamas_cloud(model.id) or urlsplit(model.base_url).hostname == "ollama.com"


async def is_remote(client: ModelClient, model: Model) -> bool | None:
    """Whether Ollama passes it on to its cloud, under whatever name. None if it does not say."""
    try:
        entry = await _entry(client, model, "tags")
    except ProviderError:
        return None
    return None if entry is None else bool(entry.remote_host)


async def context_length(client: ModelClient, model: Model, *, load: bool) -> int | None:
    """Only a model that is loaded has one. Raises ProviderError if no Ollama answers."""
    entry = await _entry(client, model, "ps")
    if entry is None and load:
        body = msgspec.json.encode({"model": model.id, "stream": False})
        await client.fetch(model, _url(model, "generate"), body)
        entry = await _entry(client, model, "ps")
    return entry.context_length if entry else None


async def _entry(client: ModelClient, model: Model, path: str) -> _Entry | None:
    try:
        listing = msgspec.json.decode(await client.fetch(model, _url(model, path)), type=_Listing)
    except BAD_JSON as error:
        raise ProviderError(f"{model.provider} does not answer as Ollama does: {error}") from None
    names = {model.id.lower(), f"{model.id.lower()}:latest"}
    return next(
        (e for e in listing.models or () if names & {e.name.lower(), e.model.lower()}), None
    )


def _url(model: Model, path: str) -> str:
    base, mark, query = model.base_url.partition("?")
    return endpoint(base.rstrip("/").removesuffix("/v1") + mark + query, f"api/{path}")
