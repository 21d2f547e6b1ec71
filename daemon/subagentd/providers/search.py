"""Finding the provider and model id that a name stands for, for one caller."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.providers.base import ProviderError
from subagentd.providers.clouds.cloud import ALIASES
from subagentd.providers.model_list import ServerModel, find_model, pick_default
from subagentd.providers.model_list_cache import FRESH_SECONDS, RECHECK_SECONDS, ModelListCache
from subagentd.providers.names import (
    MAX_NAME_CHARS,
    AllowedModels,
    match_score,
    nearest,
    split_name,
    tie_break,
)
from subagentd.providers.presets import ANY_GOOGLE_KEY, PRESETS
from subagentd.providers.provider import MissingKey, Provider

Choice = tuple[Provider, str]

# Google's answers to a key that is restricted to other APIs, or whose project lacks this one.
_FOR_OTHER_APIS = re.compile(r"Requests (to|from) .* are blocked|has not been used in project")


class AvailableModels(Struct, frozen=True):
    provider: Provider
    ids: list[str] = []
    """Those of models.json, then the server's that suit an agent."""
    on_server: dict[str, ServerModel] = {}
    fault: RpcError | ProviderError | None = None

    def has(self, model_id: str) -> bool:
        return find_model(self.on_server, self.provider.name, model_id) is not None

    def allowed_ids(self, allowed: AllowedModels) -> list[str]:
        return [id for id in self.ids if allowed.permits(self.provider.name, id)]

    @property
    def warning(self) -> str | None:
        """A provider that the user never set up is not at fault for being absent."""
        is_absent = isinstance(self.fault, MissingKey) or self.provider.name == "ollama"
        if self.fault is None or (is_absent and not self.provider.in_file):
            return None
        return str(self.fault)


class ModelSearch:
    def __init__(
        self,
        providers: Mapping[str, Provider],
        lists: ModelListCache,
        path: Path,
        env: Mapping[str, str],
        allowed: Sequence[str],
    ) -> None:
        self._providers, self._lists, self._path = providers, lists, path
        self.env, self.allowed = env, AllowedModels(allowed)

    @property
    def permitted_providers(self) -> list[Provider]:
        in_use = (p for p in self._providers.values() if p.is_in_use(self.env))
        return [p for p in in_use if self.allowed.may_include(p.name)]

    async def available(
        self, provider: Provider, max_age: float, *, needed: bool
    ) -> AvailableModels:
        """Never raises for a provider's own fault, so that it cannot spoil the others."""
        ids: list[str] = []
        try:
            if provider.cloud and provider.lists_no_models:
                provider.model((aliases := provider.aliases(self.env))["default"], self.env)
                return AvailableModels(provider, [*dict.fromkeys(aliases.values())])
            server = provider.model(
                "" if provider.has_server_models else provider.first_id, self.env
            )
            ids += provider.models
            if not provider.has_server_models:
                return AvailableModels(provider, ids)
            # Models come and go on a local server, and asking costs next to nothing.
            max_age = RECHECK_SECONDS if server.local else max_age
            server = await provider.with_key(server, self.env)
            models = await self._lists.get(server, max_age, needed=needed)
        except RpcError as error:
            return AvailableModels(provider, ids, fault=error)
        except ProviderError as error:
            is_stray = server.key_source == f"${ANY_GOOGLE_KEY}" and _FOR_OTHER_APIS.search(
                str(error)
            )
            fault = MissingKey(provider.name, str(error)) if is_stray else error
            return AvailableModels(provider, ids, fault=fault)
        ids += [id for id in models if models[id].for_agents and id not in provider.models]
        return AvailableModels(provider, ids, models)

    async def choose(self, name: str | None) -> Choice:
        if name is None:
            return await self._default()
        name = name.strip()
        if not 0 < len(name) <= MAX_NAME_CHARS:
            raise await self._unknown(name, [])
        prefix, _, model_id = name.partition("/")
        provider = self._providers.get(prefix) or self._providers.get(prefix.lower())
        # "openai/x" may also be the whole id of a model that the file lists elsewhere.
        is_whole_id = any(name in each.models for each in self._providers.values())
        if provider and model_id and (provider.in_file or not is_whole_id):
            return await self._from_provider(provider, model_id)
        return self._from_file(name) or self._from_cloud(name) or await self._from_any(name)

    def _from_cloud(self, alias: str) -> Choice | None:
        """Whoever has chosen a cloud means its `haiku`, even if another provider's is newer."""
        for provider in self.permitted_providers if alias.lower() in ALIASES else ():
            model_id = provider.aliases(self.env).get(alias.lower())
            if model_id and self.allowed.permits(provider.name, model_id):
                return provider, model_id
        return None

    async def _default(self) -> Choice:
        """Only a missing key or the setting passes a provider over. Any fault ends the search."""
        missing_key: MissingKey | None = None
        for provider in self.permitted_providers:
            try:
                for configured in provider.models:
                    if self.allowed.permits(provider.name, configured):
                        provider.model(configured, self.env)
                        return provider, configured
                is_open = provider.lists_no_models or (
                    provider.has_server_models and self.allowed.patterns
                )
                if is_open and (model_id := await self._server_default(provider)):
                    return provider, model_id
            except MissingKey as error:
                is_set_up = provider.models or provider.name not in PRESETS
                if is_set_up or self.allowed.mentions(provider.name):
                    missing_key = missing_key or error
        if self.allowed.patterns and not missing_key:
            raise RpcError(ErrorKind.noModel, f"No model that is available matches {self.allowed}.")
        raise missing_key or RpcError(
            ErrorKind.noModel,
            "No model is set up. Set a key such as ANTHROPIC_API_KEY, OPENAI_API_KEY or"
            " GEMINI_API_KEY, or run `subagent auth set PROVIDER`.\n"
            "Or start Ollama and pull a model that can call tools (OLLAMA_HOST says where it is).\n"
            f"Or name any OpenAI-compatible server in {self._path}.",
        )

    async def _server_default(self, provider: Provider) -> str | None:
        found = await self.available(provider, FRESH_SECONDS, needed=True)
        if isinstance(found.fault, RpcError):
            raise found.fault
        if provider.cloud:
            return next(iter(found.allowed_ids(self.allowed)), None)
        model_id = pick_default(found.on_server[id] for id in found.allowed_ids(self.allowed))
        # Ollama is only looked for, and last.
        if model_id or provider.name == "ollama" or (self.allowed.patterns and not found.fault):
            return model_id
        cause = str(found.fault or f"{provider.name} lists no chat model").rstrip(".")
        advice = f"Name a model as {provider.name}/ID, or list one in {self._path}."
        raise RpcError(ErrorKind.noModel, f"{cause}. {advice}")

    async def _from_provider(self, provider: Provider, name: str) -> Choice:
        provider.check()
        if name in provider.models or not self.allowed.may_include(provider.name):
            return self._first_permitted([provider], name)
        if provider.cloud and provider.lists_no_models:  # the request itself will tell
            model_id = provider.aliases(self.env).get(name.lower(), name)
            return self._first_permitted([provider], model_id)
        for max_age in (FRESH_SECONDS, RECHECK_SECONDS):
            found = await self.available(provider, max_age, needed=True)
            if isinstance(found.fault, RpcError):
                raise found.fault
            if found.fault or found.has(name):  # with no list, the request itself will tell
                return self._first_permitted([provider], name)
            if choice := self._best_match(name, [found]):
                return choice
        raise await self._unknown(f"{provider.name}/{name}", [found])

    def _from_file(self, model_id: str) -> Choice | None:
        missing_key: MissingKey | None = None
        barred = []
        for provider in self._providers.values():
            if self.allowed.may_include(provider.name):
                provider.check()  # the model may be among those that could not be read
            if model_id not in provider.models:
                continue
            if not self.allowed.permits(provider.name, model_id):
                barred.append(provider)
                continue
            try:
                provider.model(model_id, self.env)
                return provider, model_id
            except MissingKey as error:
                missing_key = missing_key or error
        if missing_key:
            raise missing_key
        return self._first_permitted(barred, model_id) if barred else None

    async def _from_any(self, name: str) -> Choice:
        providers = self.permitted_providers
        for max_age in (FRESH_SECONDS, RECHECK_SECONDS):
            searched = await asyncio.gather(
                *[self.available(p, max_age, needed=False) for p in providers]
            )
            if exact := [found.provider for found in searched if found.has(name)]:
                return self._first_permitted(exact, name)
            if choice := self._best_match(name, searched):
                return choice
        raise await self._unknown(name, searched)

    async def _unknown(self, name: str, searched: Sequence[AvailableModels]) -> RpcError:
        known = [(p.name, id) for p in self._providers.values() for id in p.models]
        known += [(found.provider.name, id) for found in searched for id in found.ids]
        names = [f"{p}/{id}" for p, id in dict.fromkeys(known) if self.allowed.permits(p, id)]
        message = f"Unknown model {quote(name)}."
        if close := await asyncio.to_thread(nearest, name, names):
            message += f" Did you mean {close!r}?"
        elif names:
            message += f" Known: {', '.join(names[:8])}{', …' if len(names) > 8 else '.'}"
        elif not self.allowed.patterns:
            message += f" Add it to {self._path}."
        if self.allowed.patterns:
            message += f" The choice is limited by {self.allowed}."
        for warning in dict.fromkeys(filter(None, (found.warning for found in searched))):
            message += f"\nNot searched: {warning}"
        return RpcError(ErrorKind.unknownModel, message)

    def _best_match(self, name: str, searched: Sequence[AvailableModels]) -> Choice | None:
        """The newest model that answers to a loose name, from the first provider that has it."""
        wanted, ranked = split_name(name), []
        for position, found in enumerate(searched):
            for id in found.allowed_ids(self.allowed):
                if score := match_score(wanted, id, found.provider.labels):
                    created = found.on_server[id].created if id in found.on_server else 0
                    ranked.append(((score, -position, tie_break(id), created), found.provider, id))
        return max(ranked, key=lambda candidate: candidate[0])[1:] if ranked else None

    def _first_permitted(self, providers: Sequence[Provider], model_id: str) -> Choice:
        for provider in providers:
            if self.allowed.permits(provider.name, model_id):
                return provider, model_id
        name = quote(f"{providers[0].name}/{model_id}")
        raise RpcError(ErrorKind.unknownModel, f"The model {name} is outside {self.allowed}.")
