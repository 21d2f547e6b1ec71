"""Ollama drops the oldest messages, the task first, when a request does not fit its context.

This turns that into the overflow that other servers report.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from subagent_protocol.messages import AssistantMessage
from subagentd.providers import ollama
from subagentd.providers.base import Model, ProviderError, StreamSink
from subagentd.providers.client import ModelClient
from subagentd.providers.usage import BYTES_A_TOKEN
from subagentd.providers.wire.conversation import Conversation
from subagentd.run.state import RunState

SMALLEST_DEFAULT = 4096
# Shares of the context: what a request may take, and what counts as full once it is answered.
MOST_SENT, FULL = 0.9, 0.97
# Bytes to a token: in code, in the densest text, and in the thinnest.
CODE, DENSE, THIN = 3, 1.5, 8

TOO_SMALL = (
    "Ollama gives {model} a context of only {window:,} tokens. To raise it, restart Ollama with "
    "OLLAMA_CONTEXT_LENGTH={more}, or set num_ctx in the model's Modelfile."
)
NOT_TOLD = (
    "Ollama does not say what context {model} has, so it is taken to be {window:,} tokens. Set "
    "OLLAMA_CONTEXT_LENGTH for Ollama, and the same contextWindow in models.json."
)


class _Count(NamedTuple):
    """The server's count of a conversation's input, and its sizes at that time."""

    conversation: Conversation | None = None
    tokens: int = 0
    size: int = 0
    text_size: int = 0


class OllamaGuard:
    def __init__(self, client: ModelClient, state: RunState) -> None:
        self._client = client
        self._state = state
        self._told: dict[str, int | None] = {}
        """The context of each model whose server has answered as Ollama does."""
        self._elsewhere: set[str] = set()
        self._last = _Count()

    async def complete(
        self,
        model: Model,
        conversation: Conversation,
        sink: StreamSink,
        ask: Callable[[], Awaitable[AssistantMessage]],
    ) -> AssistantMessage:
        if not model.may_be_ollama or model.name in self._elsewhere:
            return await ask()
        last = self._last if self._last.conversation is conversation else _Count()
        grown = conversation.size - last.size
        expected = last.tokens + grown // (CODE if last.tokens else BYTES_A_TOKEN)
        if model.name not in self._told:
            await self._learn(model, load=True)
        if (window := self._window(model)) and expected > MOST_SENT * window:
            raise self._overflow(model, window)

        reply = await ask()
        usage = reply.usage
        counted = usage.input + usage.cache_read + usage.cache_write
        try:
            # Another program may have had it loaded with another size.
            await self._learn(model, load=False)
            if window := self._window(model):
                least = last.tokens + (conversation.text_size - last.text_size) // THIN
                is_cut = 0 < counted < least and last.tokens + grown / DENSE > window
                if is_cut or max(expected, counted + usage.output) > FULL * window:
                    raise self._overflow(model, window)
        except BaseException:
            sink.wasted(usage, is_estimate=False)
            raise
        if counted:
            self._last = _Count(conversation, counted, conversation.size, conversation.text_size)
        return reply

    async def _learn(self, model: Model, *, load: bool) -> None:
        try:
            told = await ollama.context_length(self._client, model, load=load)
        except ProviderError:
            # Before the chat request, it may only be down, which that request will tell.
            if not load and model.name not in self._told:
                self._elsewhere.add(model.name)
            return
        self._told[model.name] = told or self._told.get(model.name)
        if (window := self._window(model)) != self._state.record.context_window:
            self._state.set_context(self._state.record.context_tokens, window)

    def _window(self, model: Model) -> int | None:
        if model.name not in self._told:
            return None
        return self._told[model.name] or model.context_window or SMALLEST_DEFAULT

    def _overflow(self, model: Model, window: int) -> ProviderError:
        text = TOO_SMALL if self._told[model.name] else NOT_TOLD
        message = text.format(model=model.id, window=window, more=max(2 * window, 32768))
        self._state.note(message)
        return ProviderError(message, "overflow", window)
