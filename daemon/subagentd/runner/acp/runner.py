"""The AgentRunner that hands new messages to an outside agent, one prompt at a time."""

import asyncio
import contextlib
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from subagent_protocol.messages import Message, StopReason, UserMessage
from subagent_protocol.records import Reason, Status
from subagent_protocol.wire import now
from subagentd.admission.budget import OverBudget
from subagentd.policy.access import Denied
from subagentd.providers.model_details import PriceCache
from subagentd.run.context import RunContext
from subagentd.run.outcome import Outcome
from subagentd.run.progress import RunnerSession
from subagentd.run.spec import AgentSpec
from subagentd.runner.acp import capabilities, logins, schema
from subagentd.runner.acp.connection import (
    STDERR_CHARS,
    AcpConnection,
    NeedsLogin,
    RunnerFault,
    parse,
)
from subagentd.runner.acp.session import open_session, own_secrets, program_for
from subagentd.runner.acp.spend import RunnerSpend
from subagentd.runner.acp.steering import Steering
from subagentd.runner.acp.transcript_adapter import TranscriptAdapter
from subagentd.runner.loop import SAY_SOMETHING
from subagentd.runner.situations import with_situations
from subagentd.workspace.base import LimitPassed, Workspace
from subagentd.workspace.state_copies import MAX_ENTRY_BYTES

CANCEL_SECONDS = 1.0
RESTARTED = (
    "You were interrupted by a restart. What was under way may or may not have happened: check "
    "before you repeat anything. Then go on with the task."
)
REPEATED = "In case it did not reach you, this was said last:"
_STOP_REASONS: dict[str, StopReason] = {"max_tokens": "length", "refusal": "refusal"}


class AcpRunner:
    def __init__(self) -> None:
        # A process serves a run's prompts until its workspace is closed.
        self._connections: WeakKeyDictionary[Workspace, AcpConnection] = WeakKeyDictionary()
        self._prices = PriceCache()

    async def run(self, context: RunContext) -> Outcome:
        state, workspace, plan = context.state, context.workspace, context.state.spec.runner
        assert plan
        connection = self._connections.get(workspace)
        connection = None if connection and connection.is_closed else connection
        session = state.progress.runner_session
        if not connection and session.messages_sent and not session.can_reopen:
            cause = f"The daemon restarted, and the runner {plan.name} cannot load its session."
            return Outcome(Status.INTERRUPTED, Reason.RUNNER, cause)
        try:
            if workspace.access.can_write:
                await context.recorder.begin(None)
            await asyncio.to_thread(workspace.secrets.refresh)
            if not connection:
                if await _was_never_heard_from(context):
                    capabilities.remember(
                        state, RunnerSession()
                    )  # an agent need not keep an empty session
                program = await program_for(plan, context)
                process = await workspace.host_process(program)
                if process.left_out:
                    start = f"Its copy of its state lacks what is over {MAX_ENTRY_BYTES >> 20} MB"
                    state.note(f"{start}: {', '.join(process.left_out)}.", start)
                connection = self._connections[workspace] = AcpConnection(
                    process, own_secrets(plan, context).values()
                )
                await open_session(connection, plan, context, program.env)
            if not await _prompt(connection, context, self._prices):
                context.transcript.append(UserMessage(SAY_SOMETHING, "daemon", now()))
                if not await _prompt(connection, context, self._prices):
                    raise RunnerFault("ended its turn without an answer, twice.")
        except OverBudget as error:
            return Outcome(Status.ABORTED, Reason.BUDGET, _with_way_out(str(error), plan.name))
        except NeedsLogin as error:
            cause = f"The runner {plan.name} {error} ({logins.advice(plan.settings)})"
        except RunnerFault as error:
            cause = f"The runner {plan.name} {error}"
        except LimitPassed as error:
            cause = f"The runner {plan.name} was ended. {error}"
        except (Denied, OSError) as error:
            cause = f"The runner {plan.name} could not be run. {error}"
        else:
            return Outcome(Status.COMPLETED)
        hide = workspace.secrets.mask.hide
        if connection and (printed := await connection.stderr_after_fault()):
            cause += f"\nIts stderr ends:\n{hide(printed)[-STDERR_CHARS:]}"
        return Outcome(Status.ERROR, Reason.RUNNER, hide(cause))


def _with_way_out(cause: str, name: str) -> str:
    if "CostUsd" not in cause:
        return cause
    return f"{cause} If a plan pays for {name}, set `flatRate` in its entry in `runners`."


async def _was_never_heard_from(context: RunContext) -> bool:
    """Not after a restart, which may have lost what it reported."""
    session = context.state.progress.runner_session
    if not session.messages_sent or session.answering:
        return False
    return all(isinstance(message, UserMessage) for message in await context.transcript.since(0))


async def _prompt(connection: AcpConnection, context: RunContext, prices: PriceCache) -> bool:
    """Returns whether the agent answered with words, once it has been told all."""
    while True:
        steering = Steering(connection, context)
        has_words = await _prompt_once(connection, context, prices, steering)
        await steering.settle()
        if not steering.has_untold:
            return has_words


async def _prompt_once(
    connection: AcpConnection, context: RunContext, prices: PriceCache, steering: Steering
) -> bool:
    state, spec = context.state, context.state.spec
    session = state.progress.runner_session.id
    assert spec.runner and session is not None
    await context.transcript.ready_for_request()
    images = await _unseen_images(context, connection)
    text = await _unsent_text(context)
    # Stored first, so that no crash can have it sent twice.
    await state.stored()
    adapter = TranscriptAdapter(f"acp/{spec.runner.name}", session, context, connection.secrets)
    prompt = {"sessionId": session, "prompt": [schema.text_block(text), *images]}
    spend = RunnerSpend(context, prices, adapter)
    try:
        with steering.forwarding():
            reply = await spend.within_caps(connection.call("session/prompt", prompt, spend))
    except (asyncio.CancelledError, OverBudget):
        with contextlib.suppress(RunnerFault, Denied, OSError):
            connection.send(method="session/cancel", params={"sessionId": session})
            last = await asyncio.wait_for(connection.reply(spend), CANCEL_SECONDS)
            await spend.count_answer(last.result)
        adapter.show_rest()
        raise
    except RunnerFault:
        adapter.show_rest()
        raise
    reason = parse(reply, schema.Answered).stop_reason
    capabilities.remember(state, replace(state.progress.runner_session, answering=False))
    has_words = adapter.finish(_STOP_REASONS.get(reason, "stop"))
    await spend.count_answer(reply)
    if adapter.has_failed:
        said = context.transcript.last_text if has_words else "it gave no cause."
        raise RunnerFault(f"failed: {(said or '').strip()[-STDERR_CHARS:]}")
    if reason != "end_turn":
        raise RunnerFault(f"stopped short of an answer: {reason[:100]}.")
    return has_words


async def _unseen_images(context: RunContext, connection: AcpConnection) -> list[dict[str, str]]:
    """This run's, until it has shown a sign of having got them."""
    since_prompt = await context.transcript.since(context.state.progress.prompts[-1])
    said = [message for message in since_prompt if isinstance(message, UserMessage)]
    images = said[0].images if said and len(said) == len(since_prompt) else ()
    if images and not connection.takes_images:
        raise RunnerFault("takes no images, so the prompt was not sent.")
    return [{"type": "image", "mimeType": each.media_type, "data": each.data} for each in images]


async def _unsent_text(context: RunContext) -> str:
    """All that it has not been told, which from now on counts as told."""
    spec, before = context.state.spec, context.state.progress.runner_session
    if before.answering:
        notice = "\n\n".join([RESTARTED, *_unheard(spec, await _since(context, 0))])
        context.transcript.append(UserMessage(notice, "daemon", now()))
    context.transcript.deliver_mail()
    messages = await _since(context, before.messages_sent)
    sent = before.messages_sent + len(messages)
    capabilities.remember(context.state, replace(before, messages_sent=sent, answering=True))
    parts = [message.content for message in messages if isinstance(message, UserMessage)]
    first = messages[0] if messages and before.messages_sent else None
    if isinstance(first, UserMessage) and first.origin == "prompt":
        # The last run ended before any answer, as when the agent was not logged in.
        earlier = _unheard(spec, (await _since(context, 0))[: before.messages_sent])
        parts = [*earlier, "And now:", *parts]
    return "\n\n".join(parts if before.messages_sent else [spec.system_prompt, *parts])


async def _since(context: RunContext, start: int) -> list[Message]:
    history = enumerate(await context.transcript.since(start), start)
    return [*with_situations(history, context.state.spec.situations or {}, start)]


def _unheard(spec: AgentSpec, transcript: list[Message]) -> list[str]:
    """If the agent has shown no sign of its last prompt, that may never have reached it."""
    unheard = [spec.system_prompt]
    for message in transcript:
        unheard = [*unheard, message.content] if isinstance(message, UserMessage) else []
    return [REPEATED, *unheard] if unheard else []
