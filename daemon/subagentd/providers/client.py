"""The daemon's one way to model servers."""

import asyncio
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from subagent_protocol.wire import ThinkingLevel
from subagentd.providers.api_choice import ApiChoice
from subagentd.providers.apis import APIS
from subagentd.providers.base import Model, ProviderError, ToolSpec
from subagentd.providers.failures import AttemptFailed
from subagentd.providers.key_renewal import with_renewal
from subagentd.providers.retry import RetryPolicy
from subagentd.providers.wire.conversation import Conversation
from subagentd.providers.wire.options import LearnedOptions, RequestOptions
from subagentd.providers.wire.prompt_cache import PromptCaches
from subagentd.providers.wire.tools import ToolEncoder
from subagentd.util.shortage import outwait_shortage

if TYPE_CHECKING:
    from subagentd.providers.http import Http

_MAX_LEARNED = 1024


class ModelClient:
    def __init__(self, policy: RetryPolicy | None = None) -> None:
        self._policy = policy or RetryPolicy()
        self._tools = {name: ToolEncoder(api.request.describe_tools) for name, api in APIS.items()}
        self._learned: dict[tuple[bytes, str, str], LearnedOptions] = {}
        self._choices: dict[tuple[bytes, str, bool], ApiChoice] = {}
        self._caches = PromptCaches(self._policy.cache_write)
        self._http: Http | None = None
        self._loading = asyncio.Lock()
        self._closed = False

    def open(
        self,
        model: Model,
        system: str | Sequence[str],
        tools: Sequence[ToolSpec],
        thinking: ThinkingLevel | None,
    ) -> Conversation:
        """`system` may be in sections, each of which is then cached by itself."""
        sections = [s for s in ([system] if isinstance(system, str) else system) if s.strip()]
        if len(self._learned) > _MAX_LEARNED:
            self._learned.clear()
            self._choices.clear()
        route = model.route
        choice = self._choices.setdefault((route, model.id, model.api_is_default), ApiChoice(model))
        learned = self._learned.setdefault((route, model.id, choice.api), LearnedOptions())
        api, options = APIS[choice.api], RequestOptions(learned)
        request = api.request(
            model, sections, self._tools[choice.api].field(tools), thinking, options
        )
        return Conversation(api, model, request, self._ready, self._policy, self._caches, choice)

    async def fetch_models(self, server: Model) -> bytes:
        """The server's own list, as JSON. Asks once, and raises ProviderError."""
        return await self.fetch(server, APIS[server.api].models_url(server))

    async def fetch(self, server: Model, url: str, body: bytes | None = None) -> bytes:
        http, api = await self._ready(), APIS[server.api]
        try:
            return await with_renewal(server, lambda s: http.fetch(s, url, api.headers(s), body))
        except AttemptFailed as failure:
            raise failure.to_error(server) from None

    async def warm_up(self) -> None:
        """Load aiohttp off the loop, so that neither the start nor the first request waits."""
        async with self._loading:
            if self._http is None and not self._closed:
                module = await outwait_shortage(
                    lambda: asyncio.to_thread(importlib.import_module, f"{__package__}.http")
                )
                self._http = module.Http(self._policy)

    async def close(self) -> None:
        async with self._loading:
            http, self._http, self._closed = self._http, None, True
        if http:
            await http.close()

    async def _ready(self) -> "Http":
        if self._http is None:
            await self.warm_up()
        if self._http is None:
            raise ProviderError("The daemon is shutting down.")
        return self._http
