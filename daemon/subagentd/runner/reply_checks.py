"""Keeping a model that gets nothing done from going on for ever, or from passing as a success."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from subagent_protocol.errors import quote
from subagent_protocol.messages import AssistantMessage
from subagent_protocol.records import Reason, Status
from subagentd.run import output_schema
from subagentd.run.outcome import Outcome
from subagentd.run.progress import Repeats
from subagentd.run.state import RunState
from subagentd.runner.repeats import GIVE_UP_AT, NUDGE_AT, FinishedCall, after_turn
from subagentd.runner.text_calls import MAX_CHARS, written_call
from subagentd.tools.base import Tool

LONG_REPLY_CHARS = 4000

STOP_FAILING = (
    "The same {tools} call has now failed {turns} times. Repeating it will end your run. Read the "
    "error and try another way, or report what blocks you."
)
STOP_REPEATING = (
    "The same {tools} call has now given the same result {turns} times. Repeating it will end your "
    "run. Use what you have, try another way, or give your final answer. If you are waiting for "
    "something, sleep or wait between looks."
)
CALL_PROPERLY = (
    "Your reply has a tool call written as text, so nothing ran. Make the call through the "
    "tool-calling interface. If you only meant to quote it, answer again with it in a code block, "
    "and end with a sentence that says what it is."
)
TEXT_CALL = "The model wrote a tool call as text, which did not run, and was asked to call again."
NOT_MADE_GOOD = "It then answered without making any call, so that step was not done."
TEXT_CALLS = (
    "{model} wrote a tool call as text again after a warning, so the call never ran. Check that "
    "the server parses this model's tool calls, or choose another model."
)
NO_CALLS = "The model answered without calling any tool, so it read, ran and changed nothing."

_DONE = r"(?:created|written|wrote|edited|updated|modified|fixed|added|removed|deleted|renamed|ran)"
_CLAIMS_WORK = rf"\b(?:I(?:['\u2019]ve| have)?|ha(?:s|ve) been)(?: now| successfully)? {_DONE}\b"

Verdict = Outcome | str | None
"""The end of the run, a warning for the model, or no objection."""


class ReplyChecks:
    def __init__(self, state: RunState, tools: Mapping[str, Tool]) -> None:
        self._state = state
        self._tools = {name: tool.parameters for name, tool in tools.items()}

    @property
    def _repeats(self) -> Repeats:
        return self._state.progress.repeats or Repeats()

    def after_calls(self, made: Sequence[FinishedCall]) -> Verdict:
        state = self._state
        self._withdraw(NO_CALLS)  # a failed check or steering can follow an answer
        # A new message may be just the reason to do the same again.
        repeats, loop = after_turn(self._repeats, () if state.progress.steering else made)
        state.set_repeats(repeats)
        if loop.turns < NUDGE_AT:
            return None
        # The name of a tool that does not exist is the model's own text.
        is_known = self._tools and all(name in self._tools for name in loop.tools.split(", "))
        tools = loop.tools if is_known else quote(loop.tools)
        how = "failed" if loop.failed else "gave the same result"
        if loop.turns >= GIVE_UP_AT:
            cause = f"The same {tools} call {how} {loop.turns} times."
            state.note(f"Stopped as a loop. {cause}")
            return Outcome(Status.ABORTED, Reason.LOOP, cause)
        warned = "The model was warned of a loop"
        state.note(f"{warned}: the same {tools} call {how} {loop.turns} times.", once=warned)
        nudge = STOP_FAILING if loop.failed else STOP_REPEATING
        return nudge.format(tools=tools, turns=loop.turns)

    async def after_answer(self, reply: AssistantMessage) -> Verdict:
        state, repeats, text = self._state, self._repeats, reply.text
        written = await self._written_call(text)
        if written == "meant" and not await self._is_output(text):
            if repeats.text_calls:
                state.note(cause := TEXT_CALLS.format(model=reply.model))
                return Outcome(Status.ERROR, Reason.PROVIDER, cause)
            state.set_repeats(replace(repeats, text_calls=1))
            state.note(TEXT_CALL)
            return CALL_PROPERLY
        if repeats.text_calls:
            if written != "quoted":  # else it has done as the warning asks
                state.note(NOT_MADE_GOOD)
        elif not state.record.tool_uses and self._work_was_expected(text):
            state.note(NO_CALLS)
        state.set_repeats(None)
        return None

    async def _written_call(self, text: str) -> str | None:
        if len(text) > LONG_REPLY_CHARS:
            return await asyncio.to_thread(written_call, text, self._tools)
        return written_call(text, self._tools)

    async def _is_output(self, text: str) -> bool:
        """JSON that was asked for may have any shape, also that of a call."""
        schema = self._state.spec.output_schema
        if schema is None or not text.lstrip().startswith(("{", "[", '"', "```")):
            return False
        try:
            await output_schema.fitted(text, schema)
        except output_schema.SchemaMismatch:
            return False
        return True

    def _work_was_expected(self, answer: str) -> bool:
        """A plain question needs no tool, and gets no note."""
        spec = self._state.spec
        has_own_check = self._state.record.check and not spec.default_check
        return spec.access.can_write and bool(
            spec.tree or has_own_check or re.search(_CLAIMS_WORK, answer[:MAX_CHARS])
        )

    def _withdraw(self, note: str) -> None:
        if note in self._state.record.notes:
            self._state.replace_note(note, None)
