"""The model's side of a run: getting its next message, whatever that takes.

That covers the budget, a context that is filling up, falling back to another model, and
waiting for one.
"""

from collections import Counter
from functools import partial

from subagent_protocol.events import CompactionReason, DeltaKind, Retrying
from subagent_protocol.messages import AssistantMessage, Message, UserMessage
from subagent_protocol.records import Usage
from subagent_protocol.wire import now
from subagentd.providers.api_choice import ApiChanged
from subagentd.providers.base import (
    AnswerCut,
    Model,
    ProviderBusy,
    ProviderError,
    StreamSink,
)
from subagentd.providers.client import ModelClient
from subagentd.providers.usage import BYTES_A_TOKEN, estimated
from subagentd.providers.wire.conversation import Conversation
from subagentd.run.context import RunContext
from subagentd.run.transcript import Transcript
from subagentd.runner.asking_again import WAS_REJECTED, RejectedCalls
from subagentd.runner.compactor import TOO_LONG, Compactor
from subagentd.runner.folder_instructions import FolderInstructions
from subagentd.runner.model_context import ModelContext
from subagentd.runner.ollama_guard import OllamaGuard
from subagentd.runner.shortening import size_of
from subagentd.tools.mcp.tool_search import ToolOffer

MAX_OVERFLOWS = 8

TRUNCATED = (
    "The server counted {counted:,} input tokens of about {sent:,}, so it is probably dropping the "
    "rest. For Ollama, raise OLLAMA_CONTEXT_LENGTH (num_ctx), and set contextWindow in models.json."
)
UNCOUNTED = "The server reports no usage, so tokens and cost are estimates."
ALL_BUSY = "its fallbacks were busy too."
FREE_FIRST = "that was the first that could be tried again."


class ModelCaller:
    def __init__(
        self,
        client: ModelClient,
        offer: ToolOffer,
        context: RunContext,
        instructions: FolderInstructions,
    ) -> None:
        self._ollama = OllamaGuard(client, context.state)
        self._offer = offer
        self._state = context.state
        self._transcript = context.transcript
        self._models = context.models
        self._waits = context.provider_waits
        self._keeper = context.cache_keeper
        self._doubtful: Counter[str] = Counter()
        self._has_overflowed = False
        """Until room has been made, which a wait for the summary may put off."""
        self._context = ModelContext(client, offer, context, instructions)
        self._new_compactor = partial(Compactor, client, context, self._context)

    async def open(self) -> None:
        await self._context.open()

    def add(self, message: Message) -> None:
        self._context.add(message)

    async def next_reply(self) -> AssistantMessage:
        """Adds the reply, too. Raises ProviderError or OverBudget."""
        rejected = RejectedCalls()
        while True:
            try:
                return await self._fit_and_ask()
            except AnswerCut:
                raise
            except ApiChanged:
                await self.open()
            except ProviderError as error:
                model = self._models.current.name
                if advice := rejected.advice(model, error):
                    self._transcript.retrying(Retrying(rejected.counts[model], 0, str(error)))
                    self._state.note(WAS_REJECTED)
                    self.add(UserMessage(advice, "daemon", now()))
                else:
                    await self._find_a_way(error)

    async def _find_a_way(self, error: ProviderError) -> None:
        """A fallback comes first, then a wait for any model that was only busy."""
        models, waits, failed = self._models, self._waits, self._models.current
        self._transcript.discard_stream()
        waits.failed(failed, error)
        if error.kind == "blocked":
            raise error
        if (error.kind != "rejected" or waits.preferred) and await models.fall_back():
            await self._change_model(models.current, str(error))
            return
        if not (preferred := waits.preferred):
            raise error
        is_busy = isinstance(error, ProviderBusy)
        await self._change_model(preferred, ALL_BUSY if is_busy else str(error))
        await self._change_model(await waits.wait(error), FREE_FIRST)

    async def _change_model(self, model: Model, why: str) -> None:
        if model.name != self._state.record.model:
            self._models.switch_to(model)
            self._state.change_model(model.name, model.context_window, why)
            self._has_overflowed = False
            await self._context.open_for_new_model()

    async def _complete(self, conversation: Conversation, sink: StreamSink) -> AssistantMessage:
        self._keeper.rest()
        conversation.count_failures_in(self._doubtful)
        reply = await self._ollama.complete(
            self._models.current,
            conversation,
            sink,
            lambda: conversation.complete(sink, self._waits.take_turn()),
        )
        self._waits.answered()
        return reply

    async def _fit_and_ask(self) -> AssistantMessage:
        await self._context.clear_if_it_pays()
        if self._state.progress.compaction_requested:
            await self._make_room("requested")
        elif self._has_overflowed:
            await self._make_room("overflow")
        elif self._context.tokens > self._context.window.summary_due_at:
            await self._make_room("threshold")
        overflows = 0
        while True:
            try:
                return await self._ask()
            except ProviderError as error:
                if error.kind not in TOO_LONG or (overflows := overflows + 1) > MAX_OVERFLOWS:
                    raise
                self._transcript.discard_stream()
                self._context.window.refused(error, self._context.tokens)
                if not await self._make_room("overflow", keep_recent=overflows == 1):
                    raise ProviderError(
                        f"The task and its instructions alone, about {self._context.tokens:,} "
                        f"tokens, are too long for {self._models.current.name}. Shorten them, or "
                        f"choose a model with a larger window. ({error})",
                        error.kind,
                    ) from None

    async def _ask(self) -> AssistantMessage:
        await self._transcript.ready_for_request()
        self._context.deliver_mail()
        text_size = self._context.conversation.text_size
        try:
            reply = await self._complete(self._context.conversation, self._transcript)
        except AnswerCut as cut:
            if cut.kept.content:
                self._transcript.append(cut.kept)
            raise
        self._context.window.accepted()
        self._count_if_uncounted(reply, self._context.conversation.size)
        self.add(reply := self._offer.unwrapped(reply))
        self._keeper.keep(self._context.conversation, reply.usage, self._models.current.prices)
        if not self._context.take_count(reply, text_size):
            counted, sent = (
                reply.usage.total_tokens - reply.usage.output,
                text_size // BYTES_A_TOKEN,
            )
            self._state.note(
                TRUNCATED.format(counted=counted, sent=sent), once="The server counted"
            )
        if reply.stop_details and reply.stop_details.window_full:
            self._context.window.refused(ProviderError("", "overflow"), self._context.tokens)
            self._has_overflowed = True
        self._state.set_context(self._context.tokens)
        return reply

    def _count_if_uncounted(self, reply: AssistantMessage, size: int) -> None:
        """Else no budget would ever stop an endless model on such a server."""
        if not (reply.usage.input or reply.usage.cache_read or reply.usage.cache_write):
            prices, billed = self._models.current.prices, reply.usage.cost_usd
            reply.usage = estimated(size, size_of(reply), prices, billed)
            self._state.note(UNCOUNTED)

    async def _make_room(self, reason: CompactionReason, *, keep_recent: bool = True) -> bool:
        """False if nothing could go."""
        self._has_overflowed = reason == "overflow"
        changed = await self._new_compactor(self._ask_aside).compact(reason, keep_recent)
        self._context.window.tried_summary(self._context.tokens)
        self._has_overflowed = False
        if self._context.window.is_nearly_full(self._context.tokens):
            changed |= await self._context.shorten_unanswered()
        self._state.set_context(self._context.tokens)
        return changed

    async def _ask_aside(self, conversation: Conversation) -> AssistantMessage:
        await self._transcript.ready_for_request()
        reply = await self._complete(conversation, _SilentSink(self._transcript))
        self._count_if_uncounted(reply, conversation.size)
        self._transcript.wasted(reply.usage, is_estimate=False)
        return reply


class _SilentSink:
    """A summary's text is no part of the agent's answer."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def delta(self, kind: DeltaKind, text: str) -> None:
        pass

    def retrying(self, retry: Retrying) -> None:
        self._transcript.retrying(retry)

    def wasted(self, usage: Usage, *, is_estimate: bool) -> None:
        self._transcript.wasted(usage, is_estimate=is_estimate)
