"""A run's history, and asking for its next message."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from subagent_protocol.messages import AssistantMessage, Message
from subagent_protocol.records import Usage
from subagentd.providers.api_choice import ApiChoice
from subagentd.providers.base import Model, ProviderError, StreamSink
from subagentd.providers.failures import AttemptFailed
from subagentd.providers.gate import Turn
from subagentd.providers.key_renewal import with_renewal
from subagentd.providers.retry import Retries, RetryPolicy
from subagentd.providers.wire.answer import Answer
from subagentd.providers.wire.prompt_cache import ConversationCache, PromptCaches
from subagentd.providers.wire.request import Request

if TYPE_CHECKING:
    from subagentd.providers.http import EventReader, Http


class Api(Struct, frozen=True):
    request: type[Request]
    answer: type[Answer]
    headers: Callable[[Model], dict[str, str]]
    """For every request to the model's server, with the key."""
    url: Callable[[Model], str]
    models_url: Callable[[Model], str]


class _Watched:
    """The next in line may go once an answer has begun, which can be minutes before its end."""

    def __init__(self, answer: Answer, turn: Turn) -> None:
        self._answer, self._turn = answer, turn

    def read(self, events: list[bytes]) -> bool:
        is_over = self._answer.read(events)
        if self._answer.has_begun:
            self._turn.gate.taken(self._turn)
        return is_over


class Conversation:
    """One run's history in a provider's own form. Each message is encoded once."""

    def __init__(
        self,
        api: Api,
        model: Model,
        request: Request,
        http: Callable[[], Awaitable["Http"]],
        policy: RetryPolicy,
        caches: PromptCaches,
        choice: ApiChoice,
    ) -> None:
        self._choice, self._api_name = choice, choice.api
        self._model, self._request, self._http = model, request, http
        self._retries, self._limits = Retries(model, policy), policy.rate_limits
        self.cache = ConversationCache(caches, model, request)
        self._answer, self._url, self._headers = api.answer, api.url(model), api.headers

    def add(self, message: Message) -> None:
        self._request.add(message)

    def mark(self) -> None:
        """Have the history so far cached by itself, for when what follows will be rewritten."""
        self._request.mark()

    def drop_thinking(self) -> None:
        self._request.drop_thinking()

    def take_thinking_refusal(self) -> bool:
        """Whether the thinking so far was refused and dropped, since this was last asked."""
        refused, self._request.thinking_was_refused = self._request.thinking_was_refused, False
        return refused

    def count_failures_in(self, doubtful: Counter[str]) -> None:
        """A run opens a new conversation for each summary, and at each change of its model."""
        self._retries.doubtful = doubtful

    @property
    def size(self) -> int:
        """The next request's bytes, with a fixed few for an image, to estimate its tokens by."""
        return self._request.size

    @property
    def text_size(self) -> int:
        """The part of `size` that every server counts: no thinking, signatures or images."""
        return self._request.text_size

    @property
    def thinking_size(self) -> int:
        """The part of `size` that is thinking, with its signatures."""
        return self._request.thinking_size

    @property
    def binds_thinking(self) -> bool:
        """Whether the model is known to refuse thinking once anything before it has changed."""
        return self._request.binds_thinking

    async def complete(self, sink: StreamSink, turn: Turn | None = None) -> AssistantMessage:
        """Ask for the next message, without adding it. Raises ProviderError once retries fail."""
        http = await self._http()

        async def attempt(turn: Turn) -> AssistantMessage:
            while True:
                answer = self._answer(self._model, sink)
                try:
                    return await self._ask(http, answer, sink, turn)
                except AttemptFailed as failure:
                    if answer.has_begun or not self._adapt(failure):
                        raise

        async with self.cache.in_turn(may_wait=not turn):
            return await self._retries.run(attempt, sink, turn)

    async def refresh_cache(self, sink: StreamSink, expected: Usage) -> None:
        """Repeat the last request for the cache's sake alone, once. Its cost goes to the sink."""
        model, answer = self._model, self._answer(self._model, sink)
        async with self._limits.slot(model):
            if self._limits.gate(model).pause_left or not (body := self.cache.refresh_body()):
                return
            was_cancelled = False
            try:
                await self._send(await self._http(), body, answer, answer)
            except (AttemptFailed, ProviderError):
                pass  # the next request writes the cache again
            except asyncio.CancelledError:
                was_cancelled = True
                raise
            finally:
                if answer.has_usage and (usage := answer.usage_so_far(self.size)):
                    sink.wasted(usage, is_estimate=False)
                elif answer.has_begun or was_cancelled:
                    sink.wasted(expected, is_estimate=True)

    def _adapt(self, failure: AttemptFailed) -> bool:
        """Each change gives something up for good, so asking again comes to an end."""
        if failure.kind in ("blocked", "bad_call"):
            return False
        self._choice.try_responses(self._api_name, failure, self._model)
        if not failure.retry and self._request.adapt(failure.detail):
            return True
        if failure.blames_images and self._request.drop_images():
            return True
        self._choice.give_up(self._api_name, failure, self._model)
        return False

    async def _send(
        self, http: "Http", body: list[bytes], answer: Answer, reader: "EventReader"
    ) -> None:
        def send(model: Model) -> Awaitable[None]:
            headers = self._request.headers | self._headers(model)
            return http.stream(model, self._url, headers, body, reader)

        await with_renewal(self._model, send, lambda: answer.has_begun)

    async def _ask(
        self, http: "Http", answer: Answer, sink: StreamSink, turn: Turn
    ) -> AssistantMessage:
        body = self._request.body()
        reader = answer if turn.gate.is_open else _Watched(answer, turn)
        try:
            await self._send(http, body, answer, self.cache.watch(body, answer, reader))
            message = answer.message(self._request.call_ids)
        except BaseException as error:
            # The model wrote the call, even if the server shows none of it.
            answer.has_begun |= isinstance(error, AttemptFailed) and error.kind == "bad_call"
            turn.was_taken |= answer.has_begun
            if usage := answer.usage_so_far(self.size):
                sink.wasted(usage, is_estimate=not answer.has_usage)
            raise
        self._request.accepted()
        self.cache.answered(message.usage)
        self._choice.answered(self._api_name)
        return message
