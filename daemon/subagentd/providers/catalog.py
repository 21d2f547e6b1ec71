"""The providers of models.json and the presets, and the whole description of their models."""

import asyncio
import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.models import ModelInfo, ModelList
from subagentd.config.formats.json_file import BadFile
from subagentd.config.keys import KeyStore
from subagentd.config.models import ModelsFile, ProviderEntry, read_models
from subagentd.providers import ollama
from subagentd.providers.base import Model, ProviderError
from subagentd.providers.client import ModelClient
from subagentd.providers.model_details import PriceCache, needs_server_list, with_server_details
from subagentd.providers.model_list import ServerModel, find_model
from subagentd.providers.model_list_cache import RECHECK_SECONDS, ModelListCache
from subagentd.providers.presets import PRESETS
from subagentd.providers.provider import Provider
from subagentd.providers.search import ModelSearch
from subagentd.providers.usage import AssumedPrices

Env = Mapping[str, str]


class ModelCatalog:
    def __init__(
        self,
        config_dir: Path,
        keys: KeyStore,
        client: ModelClient,
        prices: PriceCache | None = None,
    ) -> None:
        self._path = config_dir / "models.json"
        self._keys = keys
        self._client = client
        self._lists = ModelListCache(client)
        self._prices = prices or PriceCache()
        self._reloading = asyncio.Lock()
        self._fault: str | None = None
        self._file = ModelsFile()
        self._use_file(self._file)

    async def reload(self) -> None:
        """Never raises for a bad file: `resolve` reports it."""
        async with self._reloading:
            await self._keys.reload()
            try:
                self._use_file(await asyncio.to_thread(read_models, self._path))
            except BadFile as error:
                self._fault = str(error)

    async def resolve(self, name: str | None, env: Env, allowed: Sequence[str] = ()) -> Model:
        provider, model_id = await self._search(env, allowed).choose(name)
        model = await provider.with_key(provider.model(model_id, env), env)
        configured, entry = provider.models.get(model_id), None
        models: dict[str, ServerModel] = {}
        if needs_server_list(model, configured):
            with contextlib.suppress(ProviderError):  # not every server has a list
                models = await self._lists.get(model, math.inf, needed=False)
                entry = find_model(models, provider.name, model_id)
        if ollama.may_serve(model, entry):
            is_unlisted = models and not entry
            is_remote = None if is_unlisted else await ollama.is_remote(self._client, model)
            model = replace(model, may_be_ollama=not (is_remote or ollama.is_cloud(model)))
            if is_remote is not None:
                entry = replace(entry or ServerModel(model_id), has_weights=not is_remote)
        return (await self._prices.complete([with_server_details(model, configured, entry)]))[0]

    async def listing(self, env: Env, allowed: Sequence[str], default: str | None) -> ModelList:
        """`default` is the name that a spawn would use if it gave none."""
        search = self._search(env, allowed)
        described = await asyncio.gather(
            *[self._describe(p, search) for p in search.permitted_providers]
        )
        models = await self._prices.complete([m for models, _ in described for m in models])
        faults = [fault for _, faults in described for fault in faults]
        chosen = None
        try:
            provider, model_id = await search.choose(default)
            chosen = f"{provider.name}/{model_id}"
        except RpcError as error:
            if not any(fault.rstrip(".") in error.message for fault in faults) or default:
                faults.append(error.message)
        return ModelList([_info(model, chosen) for model in models], [*dict.fromkeys(faults)])

    async def _describe(
        self, provider: Provider, search: ModelSearch
    ) -> tuple[list[Model], list[str]]:
        env, found = search.env, await search.available(provider, RECHECK_SECONDS, needed=True)
        models, faults = [], [found.warning] if found.warning else []
        for model_id in found.allowed_ids(search.allowed):
            configured, on_server = provider.models.get(model_id), found.on_server
            try:
                model = provider.model(model_id, env)
                if not provider.has_server_models and needs_server_list(model, configured):
                    server = await provider.with_key(model, env)
                    with contextlib.suppress(ProviderError):
                        on_server = await self._lists.get(server, RECHECK_SECONDS, needed=False)
                entry = find_model(on_server, provider.name, model_id)
                models.append(with_server_details(model, configured, entry))
            except RpcError as error:
                faults.append(error.message)
        return models, faults

    def _use_file(self, file: ModelsFile) -> None:
        secret = self.secret_variables = file.secret_variables.union(
            *[preset.sdk_keys or preset.usual_keys for preset in PRESETS.values()]
        )
        # A preset comes after the file's own providers, unless the file gives its key or models.
        entries: dict[str, ProviderEntry | str | None] = {
            name: entry
            for name, entry in file.providers.items()
            if name not in PRESETS or isinstance(entry, str) or entry.models or entry.api_key
        }
        for name in PRESETS:
            entries.setdefault(name, file.providers.get(name))
        self._providers = {
            name: Provider(name, entry, self._path, self._keys, secret)
            for name, entry in entries.items()
        }
        if file != self._file:
            self._lists.clear()
        self._file, self._fault = file, None

    def _search(self, env: Env, allowed: Sequence[str]) -> ModelSearch:
        if self._fault:
            raise RpcError(ErrorKind.badConfig, self._fault)
        return ModelSearch(self._providers, self._lists, self._path, env, allowed)


def _info(model: Model, default: str | None) -> ModelInfo:
    return ModelInfo(
        name=model.name,
        api=model.api,
        context_window=model.context_window,
        input_price=model.prices.input if model.prices else None,
        output_price=model.prices.output if model.prices else None,
        estimated=isinstance(model.prices, AssumedPrices),
        default=default in (model.name, model.name.removesuffix(":latest")),
    )
