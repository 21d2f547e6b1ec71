"""Replacing a run's old turns with notes on them."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

from subagent_protocol import events
from subagent_protocol.events import CompactionReason
from subagent_protocol.messages import AssistantMessage, Message, UserMessage
from subagent_protocol.wire import now
from subagentd.providers.base import AnswerCut, ProviderError
from subagentd.providers.client import ModelClient
from subagentd.providers.usage import BYTES_A_TOKEN
from subagentd.providers.wire.conversation import Conversation
from subagentd.run.context import RunContext
from subagentd.runner import compaction
from subagentd.runner.model_context import ModelContext

TOO_LONG = ("overflow", "oversized")
LEAST_SUMMARISED_BYTES = 2000
NOTES_TOKENS = 2000
NO_NOTES = "A summary was refused, cut off or empty, so an outline of the old turns took its place."

# Gemini, xAI and Anthropic say these with HTTP 400.
_OF_THE_ACCOUNT = re.compile(r"api.?key|credential|organi[sz]ation|\baccount|user location", re.I)

AskAside = Callable[[Conversation], Awaitable[AssistantMessage]]
"""For a reply that is billed, but is no turn of the run."""


class _AskApart:
    """The request for notes or its answer did not fit, or the model went on with its task."""


class Compactor:
    """For one compaction. Kept by its caller, it would form a cycle through `ask`."""

    def __init__(
        self, client: ModelClient, run: RunContext, context: ModelContext, ask: AskAside
    ) -> None:
        self._client = client
        self._state, self._transcript, self._models = run.state, run.transcript, run.models
        self._context = context
        self._ask = ask

    async def compact(self, reason: CompactionReason, keep_recent: bool) -> bool:
        """False if nothing could go."""
        window, tokens = self._context.window, self._context.tokens
        positions, messages = await self._context.history()
        in_place = reason != "overflow" and window.holds(tokens + NOTES_TOKENS)
        while True:
            room = window.room * BYTES_A_TOKEN
            cut = compaction.plan(
                messages,
                tokens * BYTES_A_TOKEN,
                room,
                keep_recent=keep_recent,
                only_if_useful=reason == "threshold",
                wanted=window.wanted * BYTES_A_TOKEN,
            )
            if cut is None:
                if reason == "requested":
                    self._state.request_compaction(False)
                return False
            reply = await (self._ask_in_place() if in_place else self._ask_apart(messages[:cut]))
            if not isinstance(reply, _AskApart):
                break
            in_place = False
        notes = (
            reply.text.strip() if reply and reply.stop_reason == "stop" and not reply.calls else ""
        )
        if not notes:
            self._state.note(NO_NOTES)
        content = await asyncio.to_thread(compaction.summary_of, messages[:cut], notes, room)
        keeps_from = positions[cut] if cut < len(positions) else self._state.progress.message_count
        self._transcript.append(UserMessage(content, "summary", now(), keeps_from))
        count = self._state.record.compaction_count
        self._state.emit(events.COMPACTED, events.Compacted(reason, tokens, count))
        await self._context.open_rewritten()
        return True

    async def _ask_in_place(self) -> AssistantMessage | _AskApart | None:
        """The run's own request with one more message, since any other change misses the cache."""
        context = self._context
        tokens = context.tokens
        context.conversation.add(UserMessage(compaction.SUMMARISE_NOW, "daemon", now()))
        try:
            reply = await self._unless_refused(context.conversation)
        except ProviderError as error:
            await context.open()  # without that message
            context.counted(tokens)
            if error.kind not in TOO_LONG:
                raise
            context.window.refused(error, tokens)
            return _AskApart()
        if reply and (reply.stop_reason == "length" or reply.calls):
            await context.open()
            return _AskApart()
        return reply

    async def _ask_apart(self, messages: Sequence[Message]) -> AssistantMessage | _AskApart | None:
        window = self._context.window
        text = await asyncio.to_thread(
            compaction.as_text, messages, window.room * BYTES_A_TOKEN // 2
        )
        request = self._client.open(self._models.current, [compaction.SUMMARISER], (), None)
        request.add(UserMessage(text, "daemon", now()))
        try:
            return await self._unless_refused(request)
        except ProviderError as error:
            if error.kind not in TOO_LONG or (size := len(text.encode())) <= LEAST_SUMMARISED_BYTES:
                raise
            window.refused(error, size // BYTES_A_TOKEN)  # so the next text is half as long
            return _AskApart()

    async def _unless_refused(self, conversation: Conversation) -> AssistantMessage | None:
        """A bad key or a busy server is no refusal: the notes can be had once that is mended."""
        try:
            return await self._ask(conversation)
        except AnswerCut:
            return None
        except ProviderError as error:
            is_bad_request = error.kind == "rejected" and error.status in (400, 422)
            is_refusal = is_bad_request and not _OF_THE_ACCOUNT.search(str(error))
            if is_refusal or error.kind in ("blocked", "bad_call"):
                return None
            raise
