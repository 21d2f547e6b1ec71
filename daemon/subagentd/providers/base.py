"""What the turn loop needs from a model, whatever its wire API."""

import hashlib
from typing import Any, Literal, Protocol

from msgspec import Struct

from subagent_protocol.events import DeltaKind, Retrying
from subagent_protocol.messages import AssistantMessage
from subagent_protocol.records import Usage
from subagentd.config.models import Prices, RequestLimits
from subagentd.providers.certificates import Certificates
from subagentd.providers.key_command import CommandKey, KeyCommand


class Model(Struct, frozen=True, kw_only=True):
    """A model and the way to reach it. It holds the key, so it is never stored or logged."""

    provider: str
    id: str
    api: str
    api_is_default: bool = False
    """Whether models.json leaves the API open."""
    base_url: str
    api_key: str | None = None
    secret_variables: frozenset[str] = frozenset()
    """Environment variables that hold some provider's key, whatever they are called."""
    key_source: str | None = None
    """Where the key came from, in words."""
    key_is_bearer: bool = False
    """On the Messages API, where it otherwise goes in x-api-key."""
    account_variables: tuple[str, ...] = ()
    """The caller's secret variables, other than the key's, that filled headers or the login."""
    has_list: bool = True
    url: str | None = None
    """For requests, if it is not the API's usual path under `base_url`."""
    model_fields: dict[str, str] | None = None
    """What a request's body has in place of its usual `model`."""
    headers: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    """Values to scrub from whatever a server says."""
    proxy: str | None = None
    certificates: Certificates = Certificates()
    local: bool = False
    """On this machine or its private network, where a model may be very slow."""
    may_be_ollama: bool = False
    self_hosted: bool = False
    """It runs on that local server, and not behind it, so nobody bills for it."""
    context_window: int | None = None
    max_tokens: int | None = None
    max_tokens_field: str | None = None
    reasoning: bool | None = None
    """None if nobody said whether it can think."""
    thinking_levels: dict[str, str | None] = {}
    prices: Prices | None = None
    images: bool = False
    """Whether it is known to take images."""
    max_concurrent: int | None = None
    """The provider's own limit on requests at once."""
    waits: RequestLimits = RequestLimits()
    key_command: KeyCommand | None = None
    command_key: CommandKey | None = None
    """Once the command has run. It follows renewals, while `api_key` stays the first key."""

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"

    @property
    def route(self) -> bytes:
        """Equal for callers who reach a server in the same way, with the same key. Caches use it.

        It is a digest, so that no cache keeps a key.
        """
        way = (self.api, self.base_url, self.proxy, self.certificates, self.api_key, self.headers)
        return hashlib.sha256(repr(way).encode()).digest()

    def __repr__(self) -> str:
        return f"Model({self.name})"


class ToolSpec(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> dict[str, Any]: ...


class StreamSink(Protocol):
    def delta(self, kind: DeltaKind, text: str) -> None:
        """More of the answer arrived. `text` is valid Unicode."""

    def retrying(self, retry: Retrying) -> None:
        """The answer so far is void, and the request will be made again. May raise."""

    def wasted(self, usage: Usage, *, is_estimate: bool) -> None:
        """An attempt that gave no message was billed all the same. Priced, like a message's."""


ProviderErrorKind = Literal[
    "overflow", "oversized", "unavailable", "blocked", "bad_call", "rejected"
]


class ProviderError(Exception):
    """A request failed. The message is fit for a record: it names the cause and holds no key.

    `overflow`: too many tokens for the model, whose `window` the server may have stated.
    `oversized`: too many bytes for the server. `unavailable`: another model might serve, as when
    quota or retries have run out. `blocked`: by the provider's policy, which is final.
    `bad_call`: the server threw the answer away for a faulty tool call. `rejected`: anything else,
    a bad key included.
    """

    def __init__(
        self,
        message: str,
        kind: ProviderErrorKind = "rejected",
        window: int | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.window, self.status = kind, window, status


class ProviderBusy(ProviderError):
    """A limit, an overload or a lost network, which time may mend.

    `attempts` is 0 if only other requests met it.
    """

    def __init__(self, cause: str, note: str, attempts: int) -> None:
        super().__init__(cause + note, "unavailable")
        self.cause, self.attempts = cause, attempts


class AnswerCut(ProviderError):
    """The answer outgrew what the daemon takes. It has been billed as wasted."""

    def __init__(self, message: str, kept: AssistantMessage) -> None:
        super().__init__(message)
        self.kept = kept
