"""Running one turn's tool calls."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection

from subagent_protocol.errors import quote
from subagent_protocol.messages import ToolCall, ToolResult
from subagent_protocol.wire import now
from subagentd.run.context import RunContext
from subagentd.run.outcome import CannotGoOn
from subagentd.run.transcript import CHILDREN_GO_ON, CUT_SHORT, result_of
from subagentd.runner.patch_offer import shown_to
from subagentd.runner.repeats import FinishedCall
from subagentd.runner.waiting_calls import has_waited
from subagentd.runner.withheld_tools import why_withheld
from subagentd.tools.base import READS, Tool, ToolContext, ToolError, Traits
from subagentd.tools.mcp.tool_search import ToolOffer
from subagentd.tools.typed import note_denied_call
from subagentd.util.nesting import TOO_DEEP, nests_deeper
from subagentd.workspace.base import TextWithReplaced

log = logging.getLogger(__name__)

MAX_PARALLEL = 8
SKIPPED = "Not run, because a new message arrived. Read it, then call again if you still need to."


class CallRunner:
    def __init__(self, offer: ToolOffer, context: RunContext, existing: Collection[str]) -> None:
        """`existing` names the daemon's tools, also those that this agent lacks."""
        self.made: list[FinishedCall] = []
        """The latest turn's calls that ran."""
        self._offer = offer
        self._tools = offer.by_name
        self._existing = existing
        self._context = context
        self._state = context.state
        started = self._state.progress.started_calls
        # A single one is the call that was waiting for approval, and it has done nothing.
        self._may_have_run = frozenset(started if len(started) > 1 else ())

    async def run(self, calls: list[ToolCall]) -> AsyncIterator[ToolResult]:
        """Yield one result a call, in order. Neighbours that may run in parallel do."""
        self.made = []
        hooks = self._context.hooks.tools if self._context.hooks else None
        if hooks:
            await hooks.learn(self._tools)
        for index, group in enumerate(self._groups(calls)):
            if index and self._state.progress.steering:
                for call in group:
                    yield result_of(call, SKIPPED, is_error=True)
            elif len(group) == 1:
                yield await self._run_one(group[0])
            else:
                async with asyncio.TaskGroup() as together:
                    tasks = [together.create_task(self._run_one(call)) for call in group]
                for task in tasks:
                    yield task.result()
            if hooks and hooks.stop:
                raise CannotGoOn(hooks.stop)

    def _traits(self, call: ToolCall) -> Traits:
        return self._tools[call.name].traits if call.name in self._tools else READS

    def _groups(self, calls: list[ToolCall]) -> list[list[ToolCall]]:
        groups: list[list[ToolCall]] = []
        for call in calls:
            last = groups[-1] if groups else []
            if (
                0 < len(last) < MAX_PARALLEL
                and self._traits(last[0]).parallel
                and self._traits(call).parallel
            ):
                last.append(call)
            else:
                groups.append([call])
        return groups

    async def _run_one(self, call: ToolCall) -> ToolResult:
        traits = self._traits(call)
        if traits.parallel and traits.progress and call.id in self._may_have_run:
            self._may_have_run -= {call.id}
            # It ran beside a call that was waiting for approval when the last daemon stopped.
            text = CUT_SHORT + CHILDREN_GO_ON * bool(self._state.progress.children)
            return result_of(call, text, is_error=True)
        self._context.transcript.start_call(call)
        began = time.monotonic()
        result = await self._attempt(call)
        waited = await has_waited(call, time.monotonic() - began)
        self.made.append(FinishedCall(call, result, traits.progress, waited))
        return result

    async def _attempt(self, call: ToolCall) -> ToolResult:
        try:
            tool = await self._tool_for(call)
            if tool.traits.stored_first:
                # After a crash, an effect must never be missing from the transcript.
                await self._state.stored()
            run = self._context
            context = ToolContext(
                self._state.record.id, call.id, run.workspace, run.approver, run.recorder
            )
            if run.hooks:
                output = await run.hooks.tools.around(call, lambda given: tool.run(given, context))
            else:
                output = await tool.run(call.arguments, context)
            if isinstance(output, TextWithReplaced):
                text = self._masked(output.text)
                return ToolResult(call.id, call.name, text, False, now(), replaced=output.replaced)
            text, images = (output, ()) if isinstance(output, str) else output
            return ToolResult(call.id, call.name, self._masked(text), False, now(), images)
        except ToolError as error:
            return result_of(call, self._masked(str(error)), is_error=True)
        except CannotGoOn as error:  # the run ends before its next request
            return result_of(call, f"Not run. {error.outcome.error}", is_error=True)
        except Exception as error:
            log.exception("The tool %s failed.", call.name)
            fault = f"The tool failed through a fault of its own ({type(error).__name__})."
            return result_of(call, fault, is_error=True)

    def _masked(self, text: str) -> str:
        """For every tool. One that cuts its output masks it before that, too."""
        return self._context.workspace.secrets.mask.hide(text)

    async def _tool_for(self, call: ToolCall) -> Tool:
        if call.name not in self._tools:
            if why := why_withheld(call.name, self._state.spec, self._existing):
                await note_denied_call(
                    self._context.workspace, self._context.approver, why, call.name, call.arguments
                )
            shown = shown_to(self._context.models.current, self._offer.listed)
            raise ToolError(await self._offer.no_such_tool(call.name, shown))
        if call.malformed and nests_deeper(call.malformed):
            raise ToolError(f"The arguments are {TOO_DEEP}. Flatten them, and call again.")
        if call.malformed is not None:
            sent = quote(call.malformed, 200)
            raise ToolError(f"The arguments must be one JSON object, but were {sent}. Call again.")
        return self._tools[call.name]
