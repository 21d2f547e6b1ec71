"""A provider's entry, a preset and a caller's variables, put together into a Model."""

from collections.abc import Mapping
from pathlib import Path
from string import Template
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.config.keys import KeyStore, header_safe
from subagentd.config.models import ModelEntry, ProviderEntry, RequestLimits
from subagentd.providers.addresses import URL_VARIABLES, is_local, parse_url, proxy_for
from subagentd.providers.api_choice import RESPONSES, is_openai
from subagentd.providers.apis import APIS, DEFAULT_API
from subagentd.providers.base import Model
from subagentd.providers.certificates import Certificates
from subagentd.providers.key_command import KeyCommand
from subagentd.providers.presets import PRESETS


class MissingKey(RpcError):
    def __init__(self, provider: str, message: str) -> None:
        super().__init__(ErrorKind.noModel, message, provider=provider)


class Provider:
    def __init__(
        self,
        name: str,
        entry: ProviderEntry | str | None,
        path: Path,
        keys: KeyStore,
        secret_variables: frozenset[str],
    ) -> None:
        self.name = name
        self.fault = entry if isinstance(entry, str) else None
        self._entry = entry if isinstance(entry, ProviderEntry) else ProviderEntry()
        self.in_file = entry is not None
        self._preset = PRESETS.get(name)
        self._where = f"{path}: providers.{name}"
        self._keys, self._secret_variables = keys, secret_variables
        self.models = {model.id: model for model in self._entry.models if model.type == "chat"}
        self.lists_no_models = not self._entry.models
        self.has_server_models = self.lists_no_models or self._preset is not None
        self.first_id = next(iter(self.models), "")
        self.labels = (name, self._preset.vendor or "") if self._preset else (name,)
        key = self._entry.api_key or ""
        self._command = KeyCommand(key[1:], f"{self._where}.apiKey") if key[:1] == "!" else None

    def check(self) -> None:
        if self.fault:
            raise RpcError(ErrorKind.badConfig, self.fault)

    def model(self, model_id: str, env: Mapping[str, str]) -> Model:
        """Also for an id that is not listed. Raises MissingKey, or RpcError for a bad entry.

        It does no I/O, so a key that a command gives is left to `with_key`.
        """
        self.check()
        entry, configured = self._entry, self.models.get(model_id) or ModelEntry(id=model_id)
        secrets: list[str] = []
        key, key_source = self._key(env, secrets)
        base_url, source = self._base_url(configured, env)
        api = configured.api or entry.api or self._default_api(base_url)
        if api not in APIS:
            raise self._bad(f"api {quote(api)} is not supported; use one of {', '.join(APIS)}.")
        url = parse_url(base_url, source)
        if "@" in url.netloc:
            message = f"{source} holds a login. Put it in an Authorization entry of `headers`."
            raise RpcError(ErrorKind.badConfig, message)
        headers = {}
        for name, template in (entry.headers | configured.headers).items():
            value, missing = self._expand(template, f"headers.{name}", env, secrets)
            if missing:
                raise MissingKey(self.name, f"{self._where}.headers.{name} needs ${missing} set.")
            headers[name.lower()] = value
            if any(word in name.lower() for word in ("auth", "key", "token", "secret", "cookie")):
                secrets += [value, value.rpartition(" ")[2]]
                if not (key or self._command) or name.lower() == "authorization":
                    key_source = f"{self._where}.headers.{name}"
        if proxy := proxy_for(url, env):
            secrets.append(unquote(urlsplit(proxy).password or ""))
        return Model(
            provider=self.name,
            id=model_id,
            api=api,
            api_is_default=not (configured.api or entry.api),
            base_url=base_url,
            api_key=key or None,
            secret_variables=self._secret_variables,
            key_source=key_source,
            headers=headers,
            secrets=tuple(filter(None, {key, *secrets})),
            proxy=proxy,
            certificates=Certificates.from_env(env),
            local=is_local(url.hostname or ""),
            context_window=configured.context_window,
            max_tokens=configured.max_tokens,
            max_tokens_field=configured.compat.max_tokens_field or entry.compat.max_tokens_field,
            reasoning=configured.reasoning,
            thinking_levels=configured.thinking_level_map,
            prices=configured.cost,
            images="image" in map(str.lower, configured.input or ()),
            max_concurrent=entry.max_concurrent,
            waits=RequestLimits(
                entry.connect_timeout_seconds, entry.idle_timeout_seconds, entry.retries
            ),
            key_command=self._command,
        )

    async def with_key(self, model: Model, env: Mapping[str, str]) -> Model:
        if model.key_command is None:
            return model
        key = await model.key_command.key(env)
        secrets = (*model.secrets, key.value)
        return replace(model, api_key=key.value, command_key=key, secrets=secrets)

    def _default_api(self, base_url: str) -> str:
        if is_openai(base_url):
            return RESPONSES
        return self._preset.api if self._preset else DEFAULT_API

    def _bad(self, message: str) -> RpcError:
        return RpcError(ErrorKind.badConfig, f"{self._where}: {message}")

    def _base_url(self, configured: ModelEntry, env: Mapping[str, str]) -> tuple[str, str]:
        if url := configured.base_url or self._entry.base_url:
            return url.strip(), f"{self._where}: baseUrl"
        if (preset := self._preset) is None:
            raise self._bad("baseUrl is missing.")
        if (variable := URL_VARIABLES.get(self.name)) and env.get(variable, "").strip():
            return preset.to_url(env[variable]), f"${variable}"
        return preset.base_url, self.name

    def _key(self, env: Mapping[str, str], secrets: list[str]) -> tuple[str, str | None]:
        """The key or "", and where it came from."""
        if self._command:
            return "", self._command.source
        template = (self._entry.api_key or "").strip()
        if not template and self._preset and self._preset.key_variable:
            template = f"${self._preset.key_variable}"
        key, missing = self._expand(template, "apiKey", env, secrets)
        if key:
            variables = Template(template).get_identifiers()
            return key, f"${variables[0]}" if variables else f"{self._where}.apiKey"
        if key := self._keys.get(self.name):
            return key, str(self._keys.path)
        if missing:
            advice = f"Set {missing}, or run `subagent auth set {self.name}`."
            raise MissingKey(self.name, f"There is no key for {self.name}. {advice}")
        return "", None

    def _expand(
        self, text: str, field: str, env: Mapping[str, str], secrets: list[str]
    ) -> tuple[str, str | None]:
        """The value, or "" and the variable that is not set. Adds what it puts in to `secrets`."""
        if text.startswith("!"):
            raise self._bad(f"{field} is a command, which only apiKey may be; use $VARIABLE.")
        template, values = Template(text), {}
        for name in template.get_identifiers():
            values[name] = header_safe(env.get(name, ""), f"${name}")
            if not values[name]:
                return "", name
        secrets += values.values()
        return header_safe(template.safe_substitute(values), f"{self._where}.{field}"), None
