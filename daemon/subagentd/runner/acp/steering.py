"""Hands messages to an agent in the middle of a prompt, by the extension `_session/steering`."""

import asyncio
import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from subagentd.run.context import RunContext
from subagentd.runner.acp import capabilities, schema
from subagentd.runner.acp.connection import AcpConnection, RunnerFault, parse

ANSWER_SECONDS = 10
# Otherwise an agent that has just answered would start a turn that no prompt of ours owns.
_ONLY_MID_TURN = {"steering": {"idleBehavior": "promptRequired"}}


class Steering:
    """For one prompt. What the agent does not take stays untold, for the next prompt."""

    def __init__(self, connection: AcpConnection, context: RunContext) -> None:
        self.has_untold = False
        self._connection = connection
        self._state, self._transcript = context.state, context.transcript
        self._taken = asyncio.Event()
        self._told = 0

    @contextlib.contextmanager
    def forwarding(self) -> Iterator[None]:
        if not self._state.progress.runner_session.can_steer:
            yield
            return
        task = asyncio.create_task(self._forward())
        try:
            yield
        finally:
            task.cancel()

    async def settle(self) -> None:
        """The prompt's answer may overtake the one that says whether a message was taken."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._connection.side_reply(), ANSWER_SECONDS)

    async def _forward(self) -> None:
        with contextlib.suppress(RunnerFault):  # the prompt meets the same fault
            while True:
                await self._transcript.wait_for_mail()
                said = "\n\n".join(message.content for message in self._transcript.deliver_mail())
                self.has_untold, self._told = True, self._state.progress.message_count
                self._taken.clear()
                params = {
                    "sessionId": self._state.progress.runner_session.id,
                    "prompt": [schema.text_block(said)],
                    "_meta": _ONLY_MID_TURN,
                }
                self._connection.call_aside("_session/steering", params, self._answered)
                await self._taken.wait()

    def _answered(self, reply: schema.Frame) -> None:
        if not reply.error and schema.dig(parse(reply.result, object), "outcome") == "injected":
            session = self._state.progress.runner_session
            capabilities.remember(self._state, replace(session, messages_sent=self._told))
            self.has_untold = False
            self._taken.set()
