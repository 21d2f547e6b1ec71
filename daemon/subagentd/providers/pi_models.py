"""Pi's models.json and auth.json, for a `provider/id` that the daemon's own files cannot serve."""

from collections.abc import Sequence

from msgspec.structs import replace

from subagent_protocol.errors import RpcError
from subagent_protocol.places import Places
from subagentd.config.keys import KeyStore
from subagentd.config.models import ProviderEntry
from subagentd.providers.addresses import URL_VARIABLES
from subagentd.providers.base import Model
from subagentd.providers.catalog import Env, ModelCatalog
from subagentd.providers.client import ModelClient
from subagentd.providers.model_details import PriceCache
from subagentd.providers.provider import MissingKey


class _PiKeys(KeyStore):
    def get(self, provider: str) -> str:
        """Only a key that is written out. A login, a command or a variable is Pi's to resolve."""
        try:
            key = super().get(provider)
        except RpcError:
            return ""
        return "" if key.startswith("!") or "$" in key else key


class CatalogWithPi(ModelCatalog):
    """Pi's files never decide a default or a loose name, so they change no choice that works."""

    def __init__(self, places: Places, keys: KeyStore, client: ModelClient) -> None:
        prices = PriceCache()
        super().__init__(places.config, keys, client, prices)
        self._pi = ModelCatalog(places.pi, _PiKeys(places.pi), client, prices)

    async def resolve(self, name: str | None, env: Env, allowed: Sequence[str] = ()) -> Model:
        provider, _, model_id = (name or "").partition("/")
        if not model_id:
            return await super().resolve(name, env, allowed)
        is_whole_id = any(name in each.models for each in self._providers.values())
        is_ours = is_whole_id or provider in self._providers or provider.lower() in self._providers
        if is_ours or not await self._pi_has(provider):
            try:
                return await super().resolve(name, env, allowed)
            except MissingKey:
                # Pi's address must not take the place of one that the user gave the daemon.
                if provider in self._file.providers or not await self._pi_has(provider):
                    raise
                if self._is_redirected(provider, env):
                    raise
        model = await self._pi.resolve(name, env, allowed)
        return replace(model, secret_variables=model.secret_variables | self.secret_variables)

    def _is_redirected(self, provider: str, env: Env) -> bool:
        """Whether Pi's key would go to an address from a variable, which Pi does not follow."""
        entry = self._pi._file.providers.get(provider)
        has_address = isinstance(entry, ProviderEntry) and entry.base_url
        return not has_address and bool(env.get(URL_VARIABLES.get(provider, ""), "").strip())

    async def _pi_has(self, provider: str) -> bool:
        pi = self._pi
        await pi.reload()
        is_set_up = provider in pi._file.providers or bool(pi._keys.get(provider))
        return is_set_up and provider in pi._providers
