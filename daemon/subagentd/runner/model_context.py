"""What a run's model is sent of its transcript, and how large that is."""

import asyncio
import math
import time

from subagent_protocol.messages import AssistantMessage, Message, UserMessage
from subagentd.providers.client import ModelClient
from subagentd.providers.usage import BYTES_A_TOKEN
from subagentd.providers.wire.conversation import Conversation
from subagentd.run.context import RunContext
from subagentd.run.transcript import is_summary
from subagentd.runner import clearing, compaction
from subagentd.runner.folder_instructions import FolderInstructions, as_sent
from subagentd.runner.patch_offer import shown_to
from subagentd.runner.shortening import fair_share, shortened, size_of
from subagentd.runner.situations import with_situations
from subagentd.runner.window import Window
from subagentd.tools.mcp.tool_search import ToolOffer

WAS_CLEARED = "Old tool results were cleared from the model's context. It can ask for them again."
NO_THINKING = "The server refused the model's earlier thinking, so that is no longer sent."
_LEAST_MARKED_BYTES = 1024 * BYTES_A_TOKEN


class ModelContext:
    def __init__(
        self,
        client: ModelClient,
        offer: ToolOffer,
        run: RunContext,
        instructions: FolderInstructions,
    ) -> None:
        self._client = client
        self._offer = offer
        self._instructions = instructions
        self._state, self._transcript, self._models = run.state, run.transcript, run.models
        self.window = Window(self._models.current, self._state.spec.compact_at)
        self.conversation: Conversation
        self._clearable: clearing.ClearableResults
        self._opening_size = 0
        self._counted = (0, 0)
        """Tokens by the server's last count, and the conversation's size at that time."""
        self._was_rewritten = False
        """Since the last reply, so that no server has counted it as it is."""
        self._limits: dict[int, int] = {}
        """By position, the bytes allowed to messages that did not fit whole."""
        self._last_reply: AssistantMessage | None = None
        self._has_read_cache = False
        self._added_bytes = self._added_replies = 0

    @property
    def tokens(self) -> int:
        tokens, size = self._counted
        return tokens + (self.conversation.size - size) // BYTES_A_TOKEN

    def counted(self, tokens: int) -> None:
        self._counted = (tokens, self.conversation.size)

    def take_count(self, reply: AssistantMessage, text_size: int) -> bool:
        """Just after adding it. False if the server counted too little of that text to believe."""
        usage, sent = reply.usage, text_size // BYTES_A_TOKEN
        counted = usage.input + usage.cache_read + usage.cache_write
        if not counted or (sent > 3000 and counted < sent // 2):
            return False
        tokens = counted + usage.output
        if reply.model != self._models.current.name:  # it counted thinking that is not sent
            tokens = min(tokens, self.tokens)
        self.counted(tokens)
        return True

    @property
    def _may_clear(self) -> bool:
        """Without `read`, a cleared result could not be had again."""
        return bool(self.window.wanted) and "read" in self._offer.by_name

    async def history(self) -> tuple[list[int], list[Message]]:
        history, limits = await self._transcript.history(), self._limits
        end = self._state.progress.omission.results_before if self._may_clear else 0
        messages = [
            shortened(message, limits[at]) if at in limits else message
            for at, message in clearing.with_results_cleared(history, end)
        ]
        return [position for position, _ in history], messages

    async def open(self) -> None:
        """From what is stored, so that a restart, a resume and a fork all send the same."""
        spec, (positions, messages) = self._state.spec, await self.history()
        tools = shown_to(self._models.current, self._offer.listed)
        self.conversation = conversation = self._client.open(
            self._models.current, spec.prompt_sections, tools, spec.thinking
        )
        self._clearable = clearing.ClearableResults()
        self._opening_size, self._counted = conversation.size, (0, 0)
        self._instructions.start_from(messages)
        history = [*zip(positions, compaction.without_repeat(messages), strict=True)]
        omission = self._state.progress.omission
        replies = [at for at, message in history if isinstance(message, AssistantMessage)]
        last_reply = max(replies, default=-1)
        is_news = last_reply < omission.since
        rewritten_at = max([omission.since, *(at for at, each in history if is_summary(each))])
        self._was_rewritten = last_reply < rewritten_at
        counts_hold = not self._limits and (self._may_clear or not omission.results_before)
        last_stale = max((at for at in replies if at < omission.thinking_before), default=None)
        sent = zip(positions, with_situations(history, spec.situations or {}), strict=True)
        for index, (position, message) in enumerate(sent, 1):
            if is_news and position == omission.changed_from:
                self._mark()
            text_size = conversation.text_size
            self._put(position, message)
            if position == last_stale:
                conversation.drop_thinking()
            if counts_hold and position >= rewritten_at and isinstance(message, AssistantMessage):
                self.take_count(message, text_size)
            if index % 200 == 0:
                await asyncio.sleep(0)  # a long history is encoded without holding up the loop

    async def open_rewritten(self, results_before: int = 0) -> None:
        """After a summary, or to clear the results before that position."""
        is_stale = self.conversation.binds_thinking
        if results_before or is_stale:
            self._state.omit(
                results_before,
                thinking_before=self._state.progress.message_count if is_stale else 0,
                changed_from=self._clearable.start if results_before else None,
            )
        await self.open()

    async def open_for_new_model(self) -> None:
        self.window = Window(self._models.current, self._state.spec.compact_at)
        self._limits.clear()
        await self.open()

    def add(self, message: Message) -> None:
        position, size = self._state.progress.message_count, self.conversation.size
        if isinstance(message, AssistantMessage):
            self._added_replies += 1
            self._was_rewritten = False
            if self.conversation.take_thinking_refusal():
                # What it thinks from now on is valid only as long as that stays out.
                self._state.omit(thinking_before=position)
                self._state.note(NO_THINKING)
        self._transcript.append(message)
        self._put(position, message)
        self._added_bytes += self.conversation.size - size

    def deliver_mail(self) -> None:
        for message in self._transcript.deliver_mail():
            self.conversation.add(message)

    def _put(self, position: int, message: Message) -> None:
        self._clearable.add(position, message, self.conversation.size)
        if position == self._clearable.start:
            self._mark()  # so that all before it is still read from the cache once it is cleared
        elif isinstance(message, AssistantMessage):
            self._last_reply = message
            self._has_read_cache |= message.usage.cache_read > 0
        self.conversation.add(self._offer.wrapped(as_sent(message)))

    def _mark(self) -> None:
        if self.conversation.size - self._opening_size >= _LEAST_MARKED_BYTES:
            self.conversation.mark()

    async def clear_if_it_pays(self) -> None:
        tokens, size = self.tokens, self.conversation.size
        if tokens <= clearing.LEAST_CONTEXT_TOKENS or self._was_rewritten or not self._may_clear:
            return
        if end := self._clearable.worth_clearing(self._outlook()):
            self._state.note(WAS_CLEARED)
            await self.open_rewritten(end)
            self.counted(tokens * self.conversation.size // size)
            self._state.set_context(self.tokens)

    def _outlook(self) -> clearing.RequestForecast:
        style, prices = self.conversation.cache.style, self._models.current.prices
        return clearing.RequestForecast(
            self.tokens,
            self.conversation.size,
            self._turns_left(),
            clearing.cache_rates(prices, has_read_cache=self._has_read_cache),
            cached=self._opening_size if style and not style.marks_history else None,
            is_cold=self._is_cache_cold(),
            thinking_size=self.conversation.thinking_size,
        )

    def _turns_left(self) -> float:
        """A run is taken to last as long again. A summary would remove the results anyway."""
        if not self._added_bytes or not self._added_replies:
            return 0
        spec, turns = self._state.spec, self._state.progress.turns
        growth = self._added_bytes / self._added_replies / self.conversation.size * self.tokens
        until_summary = (self.window.summary_due_at - self.tokens) / growth
        return max(
            min(turns, until_summary, spec.max_turns - turns if spec.max_turns else math.inf), 0
        )

    def _is_cache_cold(self) -> bool:
        """Only a server that takes breakpoints says how long it keeps an entry."""
        cache, reply = self.conversation.cache, self._last_reply
        if reply and reply.model != self._models.current.name:
            return True
        if not (reply and cache.style):
            return False
        if cache.was_sent:
            return time.time() > cache.expires
        # After a restart in mid-run, the last daemon may have kept the entry alive.
        return not self._state.progress.turns and time.time() > reply.time / 1000 + cache.lifetime

    async def shorten_unanswered(self) -> bool:
        """The latest turn gets half of what is free, so that there is room to act on it."""
        positions, messages = await self.history()
        start = compaction.unanswered_from(messages)
        sizes = {
            position: size_of(message)
            for position, message in zip(positions[start:], messages[start:], strict=True)
            if not isinstance(message, UserMessage)
        }
        free = (self.window.room - self.tokens) * BYTES_A_TOKEN + sum(sizes.values())
        cap = fair_share(list(sizes.values()), free // 2)
        limits = {
            at: cap for at, size in sizes.items() if cap < min(size, self._limits.get(at, size))
        }
        if limits:
            self._limits |= limits
            await self.open()
        return bool(limits)
