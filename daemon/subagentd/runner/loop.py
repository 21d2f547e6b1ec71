"""The turn loop: ask the model, run its calls, repeat."""

from collections.abc import Mapping

from msgspec.structs import replace

from subagent_protocol.messages import AssistantMessage, ToolCall, UserMessage
from subagent_protocol.places import Places
from subagent_protocol.records import Reason, Status
from subagent_protocol.wire import now
from subagentd.admission.budget import OverBudget
from subagentd.providers.base import ProviderError
from subagentd.providers.client import ModelClient
from subagentd.run.context import RunContext
from subagentd.run.outcome import Outcome
from subagentd.runner.asking_again import MOST_IN_A_ROW, WAS_CUT, advice_on_cut, limit_of
from subagentd.runner.calls import CallRunner
from subagentd.runner.cleared_reads import ReadWithCleared
from subagentd.runner.folder_instructions import FolderInstructions
from subagentd.runner.model_caller import ModelCaller
from subagentd.runner.patch_offer import patch_tool
from subagentd.runner.reply_checks import ReplyChecks
from subagentd.tools.base import Tool
from subagentd.tools.mcp.tool_search import ToolOffer
from subagentd.tools.mcp.toolbox import McpTool, McpToolbox

WRAP_UP = (
    "You have reached your turn limit. Start nothing new. Within {grace} more turn(s), give your "
    "final answer: what you found or changed, and what remains."
)
SERVERS_GONE = "The daemon restarted, so the editor's MCP servers are missing until the next run."
SAY_SOMETHING = "Your reply was empty. Go on with the task, or give your final answer."


class TurnLoop:
    """The AgentRunner that drives a model with the daemon's own tools and MCP servers'."""

    def __init__(
        self,
        client: ModelClient,
        tools: Mapping[str, Tool],
        mcp: McpToolbox,
        places: Places,
        daemon_env: Mapping[str, str],
    ) -> None:
        self._client = client
        self._tools = tools
        self._mcp = mcp
        self._places = places
        self._daemon_env = daemon_env

    async def run(self, context: RunContext) -> Outcome:
        state, spec = context.state, context.state.spec
        if not (patterns := spec.offered_mcp_tools):
            return await self._run(context, [])
        if spec.has_callers_servers and not state.callers_servers:
            state.note(SERVERS_GONE, SERVERS_GONE)
        secrets = context.models.credentials
        async with self._mcp.open(
            patterns, spec.project, context.workspace, secrets, state.note, state.callers_servers
        ) as mcp_tools:
            return await self._run(context, mcp_tools)

    async def _run(self, context: RunContext, mcp_tools: list[McpTool]) -> Outcome:
        tools = {name: self._tools[name] for name in context.state.spec.offered_tools}
        tools |= patch_tool(tools, self._tools)
        if "read" in tools:
            tools["read"] = ReadWithCleared(tools["read"], context.transcript)
        offer = ToolOffer([*tools.values()], mcp_tools)
        instructions = FolderInstructions(context, self._places, self._daemon_env)
        caller = ModelCaller(self._client, offer, context, instructions)
        await caller.open()
        try:
            calls = CallRunner(offer, context, self._tools)
            checks = ReplyChecks(context.state, offer.by_name)
            return await _turns(context, caller, calls, checks, instructions)
        except ProviderError as error:
            return Outcome(Status.ERROR, Reason.PROVIDER, str(error))
        except OverBudget as error:
            return Outcome(Status.ABORTED, Reason.BUDGET, str(error))


async def _turns(
    context: RunContext,
    caller: ModelCaller,
    calls: CallRunner,
    checks: ReplyChecks,
    instructions: FolderInstructions,
) -> Outcome:
    state, spec, progress = context.state, context.state.spec, context.state.progress

    def tell(text: str) -> None:
        caller.add(UserMessage(text, "daemon", now()))

    async def answer(asked: list[ToolCall]) -> None:
        found = await instructions.for_calls(asked)
        async for result in calls.run(asked):
            files = found.pop(result.tool_call_id, ())
            caller.add(replace(result, instructions=files) if files else result)
        state.end_turn()

    if unanswered := context.transcript.unanswered:
        await answer(unanswered)

    was_empty, cuts = False, 0
    while True:
        if spec.is_out_of_turns(progress.turns):
            cause = f"No answer after {spec.max_turns} turns and {spec.grace_turns} to wrap up."
            return Outcome(Status.ABORTED, Reason.TURN_LIMIT, cause)
        if spec.max_turns and progress.turns == spec.max_turns:
            tell(WRAP_UP.format(grace=spec.grace_turns))

        reply = await caller.next_reply()
        await answer(reply.calls)

        advice = advice_on_cut(reply)
        cuts = cuts + 1 if advice and not reply.calls else 0
        if advice and cuts <= MOST_IN_A_ROW:
            state.note(WAS_CUT)
            tell(advice)

        if reply.calls:
            was_empty = False
            verdict = checks.after_calls(calls.made)
        elif 0 < cuts <= MOST_IN_A_ROW:
            continue
        elif reply.stop_reason == "stop" and not reply.text.strip() and not was_empty:
            was_empty, verdict = True, SAY_SOMETHING
        else:
            outcome = _judge(reply, past_limit=0 < spec.max_turns < progress.turns)
            if not outcome.status.succeeded:
                return outcome
            verdict = await checks.after_answer(reply) or outcome
        if isinstance(verdict, Outcome):
            if reply.calls:  # of a loop and a cap, it is the cap that the person must hear of
                await context.transcript.ready_for_request()
            return verdict
        if verdict:
            tell(verdict)


def _judge(reply: AssistantMessage, *, past_limit: bool) -> Outcome:
    if reply.stop_reason == "length":
        fault = f"was cut off at {limit_of(reply)}"
    elif reply.stop_reason == "refusal":
        why = f" ({reply.stop_details.reason})" if reply.stop_details else ""
        fault = f"was refused or filtered by the provider{why}"
    elif not reply.text.strip():
        fault = "was empty, twice"
    elif past_limit:
        return Outcome(Status.STEERED, Reason.TURN_LIMIT)
    else:
        return Outcome(Status.COMPLETED)
    return Outcome(Status.ERROR, Reason.PROVIDER, f"The answer of {reply.model} {fault}.")
