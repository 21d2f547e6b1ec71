"""Whose keys a run uses. A key and its address, proxy and certificates come from one caller."""

import re
from collections.abc import Iterable, Mapping

from subagent_protocol.environment import is_secret, with_companions, without
from subagent_protocol.records import AgentRecord
from subagent_protocol.settings import Settings
from subagentd.config.keys import KeyStore
from subagentd.planning.models import ModelFinder
from subagentd.providers.addresses import URL_VARIABLES, route_variables
from subagentd.providers.base import Model
from subagentd.providers.catalog import ModelCatalog
from subagentd.providers.presets import ACCOUNT_VARIABLES, CLOUD_KEYS
from subagentd.run.context import Credentials
from subagentd.run.spec import AgentSpec

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
# No key goes there, so it need not be set where a key comes from.
_KEYLESS_ADDRESS = URL_VARIABLES["ollama"]


class CredentialSources:
    def __init__(
        self, catalog: ModelCatalog, keys: KeyStore, daemon_env: Mapping[str, str]
    ) -> None:
        self._catalog = catalog
        self._keys = keys
        self._daemon_env = daemon_env

    def of_caller(self, env: Mapping[str, str] | None) -> Credentials:
        """The daemon's own environment serves only a caller that sent none."""
        return Credentials(self._daemon_env if env is None else env)

    def restored(
        self,
        stored: Mapping[str, str],
        offered: Mapping[str, str] | None = None,
        passed: Iterable[str] = (),
    ) -> Credentials:
        """Stored variables have lost their secrets. An environment can give them back.

        That is a client's, or else the daemon's, if it leads to the same servers in the same way.
        """
        env = self._daemon_env if offered is None else offered
        theirs, ours = _route(env), _route(stored)
        if _KEYLESS_ADDRESS not in theirs:
            ours.pop(_KEYLESS_ADDRESS, None)
        if theirs != ours:
            return Credentials(stored)
        named = self._catalog.secret_variables
        secrets = {k: v for k, v in env.items() if k in named or is_secret(k, v)}
        return Credentials({**stored, **secrets, **with_companions(passed, env)})

    def finder(self, settings: Settings, credentials: Credentials) -> ModelFinder:
        return ModelFinder(self._catalog, settings, credentials)

    def unsaved_key_variable(
        self, model: Model, credentials: Credentials, stored: Mapping[str, str]
    ) -> str | None:
        """The caller's variable that holds the key, if a later daemon would not have that key."""
        source = model.key_source or ""
        if not source.startswith("$") or self._keys.get(model.provider):
            return None
        return next(iter(self.lacked_by_daemon([source[1:]], credentials, stored)), None)

    def lacked_by_daemon(
        self, names: Iterable[str], credentials: Credentials, stored: Mapping[str, str]
    ) -> tuple[str, ...]:
        return tuple(n for n in names if self.restored(stored).get(n) != credentials.get(n))

    def irreplaceable(self, record: AgentRecord, spec: AgentSpec) -> list[str]:
        """The variables without which a request would still work, but for another account."""
        names = [name for name, is_used in (spec.accounts or {}).items() if is_used]
        has_saved_key = self._keys.get(record.model.partition("/")[0])
        return [name for name in names if not (has_saved_key and name in CLOUD_KEYS)]


def accounts_of(model: Model, credentials: Credentials) -> dict[str, bool]:
    return {
        name: name in model.account_variables or model.key_source == f"${name}"
        for name in ACCOUNT_VARIABLES
        if credentials.get(name)
    }


def without_other_accounts(credentials: Credentials, spec: AgentSpec) -> Credentials:
    """Whoever started the daemon, or handed over a key, may have set more than the run's caller."""
    others = {*ACCOUNT_VARIABLES}.difference(spec.accounts or (), spec.pass_env or ())
    return Credentials(without(credentials, others))


def routes_without_logins(credentials: Mapping[str, str]) -> dict[str, str]:
    """Proxies whose address has a password. A stored environment lacks them altogether."""
    given = ((name, credentials.get(name, "")) for name in route_variables())
    return {name: _LOGIN.sub("", value) for name, value in given if _LOGIN.search(value)}


def _route(env: Mapping[str, str]) -> dict[str, str]:
    return {name: _LOGIN.sub("", env[name]) for name in route_variables() if env.get(name)}
