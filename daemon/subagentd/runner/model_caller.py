"""The model's side of a run: getting its next message, whatever that takes.

That covers the budget, a context that is filling up, falling back to another model, and
waiting for one.
"""

import asyncio
from collections import Counter

from subagent_protocol import events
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
from subagentd.runner import compaction
from subagentd.runner.asking_again import WAS_REJECTED, RejectedCalls
from subagentd.runner.folder_instructions import FolderInstructions, as_sent
from subagentd.runner.ollama_guard import OllamaGuard
from subagentd.runner.patch_offer import shown_to
from subagentd.runner.shortening import fair_share, shortened, size_of
from subagentd.runner.situations import with_situations
from subagentd.runner.window import Window
from subagentd.tools.mcp.tool_search import ToolOffer

TOO_LONG = ("overflow", "oversized")
MAX_OVERFLOWS = 8
LEAST_SUMMARISED_BYTES = 2000

TRUNCATED = (
    "The server counted {counted:,} input tokens of about {sent:,}, so it is probably dropping the "
    "rest. For Ollama, raise OLLAMA_CONTEXT_LENGTH (num_ctx), and set contextWindow in models.json."
)
UNCOUNTED = "The server reports no usage, so tokens and cost are estimates."
NO_NOTES = "A summary was refused, cut off or empty, so an outline of the old turns took its place."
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
        self._instructions = instructions
        self._client = client
        self._ollama = OllamaGuard(client, context.state)
        self._offer = offer
        self._tools = offer.listed
        self._state = context.state
        self._transcript = context.transcript
        self._models = context.models
        self._waits = context.provider_waits
        self._keeper = context.cache_keeper
        self._doubtful: Counter[str] = Counter()
        self._has_overflowed = False
        """Until room has been made, which a wait for the summary may put off."""
        self._window = Window(context.models.current.context_window)
        self._conversation: Conversation
        self._counted = (0, 0)
        """Tokens by the server's last count, and the conversation's size at that time."""
        self._limits: dict[int, int] = {}
        """By position, the bytes allowed to messages that did not fit whole."""

    async def open(self) -> None:
        spec, (positions, messages) = self._state.spec, await self._history()
        tools = shown_to(self._models.current, self._tools)
        self._conversation = self._client.open(
            self._models.current, spec.prompt_sections, tools, spec.thinking
        )
        self._counted = (0, 0)
        self._instructions.start_from(messages)
        history = zip(positions, compaction.without_repeat(messages), strict=True)
        for index, message in enumerate(with_situations(history, spec.situations or {}), 1):
            self._conversation.add(self._offer.wrapped(as_sent(message)))
            if index % 200 == 0:
                await asyncio.sleep(0)  # a long history is encoded without holding up the loop

    def add(self, message: Message) -> None:
        self._transcript.append(message)
        self._conversation.add(self._offer.wrapped(as_sent(message)))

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
            self._window, self._has_overflowed = Window(model.context_window), False
            self._limits.clear()
            await self.open()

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

    @property
    def _tokens(self) -> int:
        tokens, size = self._counted
        return tokens + (self._conversation.size - size) // BYTES_A_TOKEN

    async def _history(self) -> tuple[list[int], list[Message]]:
        history, limits = await self._transcript.history(), self._limits
        messages = [shortened(m, limits[at]) if at in limits else m for at, m in history]
        return [position for position, _ in history], messages

    async def _fit_and_ask(self) -> AssistantMessage:
        if self._state.progress.compaction_requested:
            await self._make_room("requested")
        elif self._has_overflowed:
            await self._make_room("overflow")
        elif self._window.is_nearly_full(self._tokens):
            await self._make_room("threshold")
        overflows = 0
        while True:
            try:
                return await self._ask()
            except ProviderError as error:
                if error.kind not in TOO_LONG or (overflows := overflows + 1) > MAX_OVERFLOWS:
                    raise
                self._transcript.discard_stream()
                self._window.refused(error, self._tokens)
                if not await self._make_room("overflow", keep_recent=overflows == 1):
                    raise ProviderError(
                        f"The task and its instructions alone, about {self._tokens:,} tokens, are "
                        f"too long for {self._models.current.name}. Shorten them, or choose a "
                        f"model with a larger window. ({error})",
                        error.kind,
                    ) from None

    async def _ask(self) -> AssistantMessage:
        await self._transcript.ready_for_request()
        for message in self._transcript.deliver_mail():
            self._conversation.add(message)
        sent = self._conversation.text_size // BYTES_A_TOKEN
        try:
            reply = await self._complete(self._conversation, self._transcript)
        except AnswerCut as cut:
            if cut.kept.content:
                self._transcript.append(cut.kept)
            raise
        self._window.accepted()
        self._count_if_uncounted(reply, self._conversation.size)
        self.add(reply := self._offer.unwrapped(reply))
        self._keeper.keep(self._conversation, reply.usage, self._models.current.prices)
        usage = reply.usage
        counted = usage.input + usage.cache_read + usage.cache_write
        if sent > 3000 and counted < sent // 2:
            self._state.note(
                TRUNCATED.format(counted=counted, sent=sent), once="The server counted"
            )
        else:
            self._counted = (counted + usage.output, self._conversation.size)
        if reply.stop_details and reply.stop_details.window_full:
            self._window.refused(ProviderError("", "overflow"), self._tokens)
            self._has_overflowed = True
        self._state.set_context(self._tokens)
        return reply

    def _count_if_uncounted(self, reply: AssistantMessage, size: int) -> None:
        """Else no budget would ever stop an endless model on such a server."""
        if not (reply.usage.input or reply.usage.cache_read or reply.usage.cache_write):
            reply.usage = estimated(size, size_of(reply), self._models.current.prices)
            self._state.note(UNCOUNTED)

    async def _make_room(self, reason: CompactionReason, *, keep_recent: bool = True) -> bool:
        """False if nothing could go."""
        self._has_overflowed = reason == "overflow"
        changed = await self._compact(reason, keep_recent)
        self._has_overflowed = False
        if self._window.is_nearly_full(self._tokens):
            changed |= await self._shorten_unanswered()
        self._state.set_context(self._tokens)
        return changed

    async def _compact(self, reason: CompactionReason, keep_recent: bool) -> bool:
        positions, messages = await self._history()
        while True:
            room = self._window.room * BYTES_A_TOKEN
            cut = compaction.plan(
                messages,
                self._tokens * BYTES_A_TOKEN,
                room,
                keep_recent=keep_recent,
                only_if_useful=reason == "threshold",
            )
            if cut is None:
                if reason == "requested":
                    self._state.request_compaction(False)
                return False
            text = await asyncio.to_thread(compaction.as_text, messages[:cut], room // 2)
            try:
                notes = await self._notes_on(text)
                break
            except ProviderError as error:
                if error.kind in ("blocked", "bad_call"):
                    self._state.note(NO_NOTES)
                    notes = None
                    break
                if (
                    error.kind not in TOO_LONG
                    or (size := len(text.encode())) <= LEAST_SUMMARISED_BYTES
                ):
                    raise
                self._window.refused(
                    error, size // BYTES_A_TOKEN
                )  # so the next text is half as long
        content = await asyncio.to_thread(compaction.summary_of, messages[:cut], notes, room)
        keeps_from = positions[cut] if cut < len(positions) else self._state.progress.message_count
        self._transcript.append(UserMessage(content, "summary", now(), keeps_from))
        count = self._state.record.compaction_count
        self._state.emit(events.COMPACTED, events.Compacted(reason, self._tokens, count))
        await self.open()
        return True

    async def _notes_on(self, text: str) -> str | None:
        request = self._client.open(self._models.current, compaction.SUMMARISER, (), None)
        request.add(UserMessage(text, "daemon", now()))
        await self._transcript.ready_for_request()
        reply = await self._complete(request, _SilentSink(self._transcript))
        self._count_if_uncounted(reply, request.size)
        self._transcript.wasted(reply.usage, is_estimate=False)
        if reply.stop_reason == "stop" and (notes := reply.text.strip()):
            return notes
        self._state.note(NO_NOTES)
        return None

    async def _shorten_unanswered(self) -> bool:
        """The latest turn gets half of what is free, so that there is room to act on it."""
        positions, messages = await self._history()
        start = compaction.unanswered_from(messages)
        sizes = {
            position: size_of(message)
            for position, message in zip(positions[start:], messages[start:], strict=True)
            if not isinstance(message, UserMessage)
        }
        free = (self._window.room - self._tokens) * BYTES_A_TOKEN + sum(sizes.values())
        cap = fair_share(list(sizes.values()), free // 2)
        limits = {
            at: cap for at, size in sizes.items() if cap < min(size, self._limits.get(at, size))
        }
        if limits:
            self._limits |= limits
            await self.open()
        return bool(limits)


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
