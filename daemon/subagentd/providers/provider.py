"""A provider's entry, a preset and a caller's variables, put together into a Model."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from string import Template
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.config.keys import KeyStore, header_safe
from subagentd.config.models import ModelEntry, ProviderEntry, RequestLimits
from subagentd.providers.addresses import is_local, is_same_server, parse_url, proxy_for
from subagentd.providers.api_choice import RESPONSES, is_openai
from subagentd.providers.apis import APIS, DEFAULT_API
from subagentd.providers.base import Model
from subagentd.providers.certificates import Certificates
from subagentd.providers.clouds.login import CloudLogin
from subagentd.providers.key_command import KeyCommand
from subagentd.providers.presets import ANY_GOOGLE_KEY, PRESETS
from subagentd.providers.service import Env, Header, Service, first_set, headers_from, is_on

_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie")
_SHORTEST_SECRET = 8  # hiding a header's `true` would garble messages
_BEARER_SOURCE = "$ANTHROPIC_AUTH_TOKEN"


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
        self._preset = preset = PRESETS.get(name)
        if preset and preset.cloud and (self.fault or self._entry.base_url):
            self._preset = None  # the file's own server, which has a cloud's name
        self.cloud = self._preset.cloud if self._preset else None
        self._logins: dict[tuple[str, ...], CloudLogin] = {}
        self._where = f"{path}: providers.{name}"
        self._keys, self._secret_variables = keys, secret_variables
        self.models = {model.id: model for model in self._entry.models if model.type == "chat"}
        self.lists_no_models = not self._entry.models
        self.has_server_models = self.lists_no_models or bool(self._preset and not self.cloud)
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
        service = self._service(configured, env)
        api = configured.api or entry.api or service.api
        if api not in APIS:
            raise self._bad(f"api {quote(api)} is not supported; use one of {', '.join(APIS)}.")
        url = parse_url(service.base_url, service.source)
        if "@" in url.netloc:
            advice = "Put it in an Authorization entry of `headers`."
            raise RpcError(ErrorKind.badConfig, f"{service.source} holds a login. {advice}")
        from_env = headers_from(env, service.header_variables)
        key, key_source, command = self._key(service, env, secrets, from_env)
        headers = self._headers(from_env, entry.headers | configured.headers, env, secrets)
        for name, header in headers.items():
            if _SECRET_HEADER.search(name):
                secrets += [header.value, header.value.rpartition(" ")[2]]
                if not (key or command) or name == "authorization":
                    key_source = header.source
        accounts = [*dict.fromkeys(h.variable for h in headers.values() if h.variable)]
        secrets += [env[variable] for variable in accounts]
        if self.cloud and isinstance(command, CloudLogin):
            accounts += filter(env.get, self.cloud.login_variables)
        if proxy := proxy_for(url, env):
            secrets.append(unquote(urlsplit(proxy).password or ""))
        return Model(
            provider=self.name,
            id=model_id,
            api=api,
            api_is_default=not (configured.api or entry.api),
            base_url=service.base_url,
            url=service.url,
            model_fields=service.model_fields,
            has_list=not service.login,
            api_key=key or None,
            secret_variables=self._secret_variables,
            key_source=key_source,
            key_is_bearer=key_source == _BEARER_SOURCE
            or service.bearer == "always"
            or (service.bearer == "commands" and command is not None),
            account_variables=tuple(accounts),
            headers={name: header.value for name, header in headers.items()},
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
            key_command=command,
        )

    async def with_key(self, model: Model, env: Mapping[str, str]) -> Model:
        if model.key_command is None:
            return model
        key = await model.key_command.key(env)
        secrets = (*model.secrets, key.value)
        return replace(model, api_key=key.value, command_key=key, secrets=secrets)

    def is_in_use(self, env: Env) -> bool:
        """A cloud's variables are often set for other work, so it must be asked for."""
        return not self.cloud or not self.lists_no_models or is_on(env, self.cloud.switch)

    def aliases(self, env: Env) -> dict[str, str]:
        return self.cloud.aliases(env) if self.cloud and self.lists_no_models else {}

    def _bad(self, message: str) -> RpcError:
        return RpcError(ErrorKind.badConfig, f"{self._where}: {message}")

    def _service(self, configured: ModelEntry, env: Env) -> Service:
        own_url, source = configured.base_url or self._entry.base_url, f"{self._where}: baseUrl"
        if self.cloud and not own_url:
            service = self.cloud.service(configured.id, configured.api or self._entry.api, env)
            # Without the switch, Claude's headers were set for another address.
            is_chosen = is_on(env, self.cloud.switch)
            return service if is_chosen else replace(service, header_variables={})
        if self._preset and not self.cloud:
            service = self._preset.service(self.name, env)
            if own_url and not is_same_server(parse_url(own_url, source), service.base_url):
                # The SDK's further variables were set for the SDK's address.
                keys = self._preset.usual_keys
                service = replace(service, key_variables=keys, header_variables={})
            if own_url:
                service = replace(service, base_url=own_url, source=source)
        elif own_url:
            service = Service(own_url, source, DEFAULT_API)
        else:
            raise self._bad("baseUrl is missing.")
        return replace(service, api=RESPONSES) if is_openai(service.base_url) else service

    def _headers(
        self, from_env: dict[str, Header], templates: dict[str, str], env: Env, secrets: list[str]
    ) -> dict[str, Header]:
        secrets += [h.value for h in from_env.values() if len(h.value) >= _SHORTEST_SECRET]
        headers = dict(from_env)
        for name, template in templates.items():
            value, missing = self._expand(template, f"headers.{name}", env, secrets)
            if missing:
                raise MissingKey(self.name, f"{self._where}.headers.{name} needs ${missing} set.")
            headers[name.lower()] = Header(value, f"{self._where}.headers.{name}")
        return headers

    def _key(
        self, service: Service, env: Env, secrets: list[str], headers: Collection[str]
    ) -> tuple[str, str | None, KeyCommand | None]:
        """The key or "", where it came from, and the command that is to give it."""
        if self._command:
            return "", self._command.source, self._command
        template = self._entry.api_key or ""
        variable = None if template else first_set(env, service.key_variables)
        if variable and not (variable == ANY_GOOGLE_KEY and self._keys.get(self.name)):
            template = f"${variable}"
        key, missing = self._expand(template, "apiKey", env, secrets)
        if key:
            variables = Template(template).get_identifiers()
            return key, f"${variables[0]}" if variables else f"{self._where}.apiKey", None
        if key := self._keys.get(self.name):
            return key, str(self._keys.path), None
        if not template and ("authorization" in headers or "x-api-key" in headers):
            return "", None, None
        if not template and service.login:
            if service.login not in self._logins:
                self._logins[service.login] = CloudLogin(*service.login)
            return "", self._logins[service.login].source, self._logins[service.login]
        if not template and self._preset:
            missing = self._preset.key_variable
            if other := first_set(env, self._preset.service(self.name, env).key_variables):
                message = f'${other} was set for another address. To send it here, add "apiKey"'
                raise self._bad(f'{message}: "${other}".')
        if missing:
            advice = f"Set {missing}, or run `subagent auth set {self.name}`."
            raise MissingKey(self.name, f"There is no key for {self.name}. {advice}")
        return "", None, None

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
