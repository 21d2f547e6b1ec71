"""From a runner's "done" to a run's outcome: waiting for children, the schema and the check."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from subagent_protocol import events
from subagent_protocol.messages import UserMessage
from subagent_protocol.records import Check, Reason, Status
from subagent_protocol.wire import now
from subagentd.policy.access import Denied
from subagentd.run import output_schema
from subagentd.run.check_command import check_command
from subagentd.run.context import AgentRunner, RunContext
from subagentd.run.mailbox import Mailbox
from subagentd.run.outcome import Outcome
from subagentd.run.requests import DO_WITHOUT
from subagentd.run.task_check import run_task_check
from subagentd.run.waits import Waits
from subagentd.run.workspace import sandbox_hint
from subagentd.workspace.base import SANDBOX_LOST

CHECK_SECONDS = 1800
CHECK_OUTPUT_CHARS = 10_000
RECORD_OUTPUT_CHARS = 2000
ADVICE = "Mend the cause, not the check, then answer again. Its output ends:"
SCHEMA_ATTEMPTS = 3
STOP_HOOK_RETRIES = 5


class _Rejected(Exception):
    def __init__(self, reason: Reason, cause: str, feedback: str | None) -> None:
        """With no `feedback`, there is no attempt left."""
        self.outcome, self.feedback = Outcome(Status.ERROR, reason, cause), feedback


class CompletionLoop:
    def __init__(
        self,
        context: RunContext,
        mailbox: Mailbox,
        waits: Waits,
        end_children: Callable[[], Awaitable[None]],
    ) -> None:
        self._context = context
        self._state = context.state
        self._mailbox = mailbox
        self._waits = waits
        self._end_children = end_children

    async def run(self, runner: AgentRunner) -> Outcome:
        state, progress, mailbox = self._state, self._state.progress, self._mailbox
        if state.spec.hooks:
            await self._start_hooks()
        while True:
            # Stored, so that a restart during the check asks the model nothing.
            outcome = progress.unchecked_outcome or await runner.run(self._context)
            if not outcome.status.succeeded:
                return outcome
            state.set_unchecked_outcome(outcome)
            can_go_on = not state.spec.is_out_of_turns(progress.turns)
            if can_go_on and progress.children and not mailbox.has_mail:
                arrival = asyncio.shield(mailbox.next_arrival())
                await self._waits.without_slot(Reason.CHILDREN, arrival)
            try:
                if not (can_go_on and mailbox.has_mail):
                    await self._match_schema()
                    await self._pass_stop_hooks()
                    # First, so that the project's check judges whatever this one changes.
                    await self._check_task()
                    await self._check()
                    if not (can_go_on and mailbox.has_mail):
                        return outcome
            except _Rejected as rejected:
                if not can_go_on or not rejected.feedback:
                    return rejected.outcome
                self._context.transcript.append(UserMessage(rejected.feedback, "daemon", now()))
            state.set_unchecked_outcome(None)
            if (check := state.record.check) and check.passed:
                state.set_check(replace(check, passed=None))
            if (check := state.record.task_check) and check.passed:
                state.set_task_check(replace(check, passed=None))

    async def _start_hooks(self) -> None:
        from subagentd.run.hooks.agent_events import RunHooks

        run = self._context
        hooks = RunHooks(run.state, run.transcript, run.workspace, run.approver)
        self._context = run._replace(hooks=hooks)
        await hooks.start()

    async def _pass_stop_hooks(self) -> None:
        if (hooks := self._context.hooks) and (objections := await hooks.objections()):
            may_retry = self._state.count_stop_hook_objection() <= STOP_HOOK_RETRIES
            feedback = f"{objections}\n\nDeal with that, then answer again."
            cause = objections[:RECORD_OUTPUT_CHARS]
            raise _Rejected(Reason.HOOK, cause, feedback if may_retry else None)

    async def _match_schema(self) -> None:
        state, answer = self._state, self._context.transcript.last_text
        if (schema := state.spec.output_schema) is None:
            return
        try:
            state.set_output(await output_schema.fitted(answer or "", schema))
        except output_schema.SchemaMismatch as mismatch:
            state.count_schema_mismatch()
            cause = f"The answer does not fit outputSchema. {mismatch}"
            feedback = f"{cause}\n{output_schema.instruction(schema)}"
            may_retry = state.progress.schema_mismatches < SCHEMA_ATTEMPTS
            raise _Rejected(Reason.SCHEMA, cause, feedback if may_retry else None) from None

    async def _check_task(self) -> None:
        state = self._state
        if not (check := state.record.task_check):
            return
        await self._end_children()
        await self._context.workspace.close()
        state.emit(events.CHECK_STARTED, replace(check, passed=None, output=""))
        passed, output, was_refused = await run_task_check(
            self._context, check.command, CHECK_SECONDS
        )
        if was_refused:
            why = output.replace(DO_WITHOUT, "")[-RECORD_OUTPUT_CHARS:]
            state.set_task_check(replace(check, passed=False, output=why))
            raise _Rejected(Reason.CHECK, f"The task's check: {why}", None)
        attempts = check.attempts + 1
        state.set_task_check(Check(check.command, passed, attempts, output[-RECORD_OUTPUT_CHARS:]))
        if not passed:
            cause = f"The check `{check.command}` failed, on attempt {attempts}."
            feedback = f"{cause} {ADVICE}\n{output[-CHECK_OUTPUT_CHARS:]}"
            may_retry = attempts < state.spec.check_attempts
            raise _Rejected(Reason.CHECK, cause, feedback if may_retry else None)

    async def _check(self) -> None:
        state, workspace = self._state, self._context.workspace
        if not (check := state.record.check):
            return
        # Nothing may change the work once it has been judged.
        await self._end_children()
        # An outside agent that cannot load its session must stay, to hear of a failure.
        await workspace.close(keep_hosted=not state.progress.runner_session.can_reopen)
        if not (command := await check_command(self._context, check.command)):
            return
        state.emit(events.CHECK_STARTED, replace(check, passed=None, output=""))
        try:
            status, output = await workspace.run_command(command, seconds=CHECK_SECONDS)
        except Denied as denial:
            why = str(denial).replace(DO_WITHOUT, "")  # a person reads this, not the model
            state.set_check(replace(check, passed=False, output=why))
            raise _Rejected(Reason.CHECK, f"The check: {why}", None) from None
        attempts = check.attempts + 1
        state.set_check(Check(check.command, status == 0, attempts, output[-RECORD_OUTPUT_CHARS:]))
        if status != 0:
            how = "ran out of time" if status is None else f"failed with status {status}"
            if output.endswith(SANDBOX_LOST):
                how = "was killed when its sandbox was ended from outside"
            hint = await sandbox_hint(workspace, check.command, output)
            cause = f"The check `{check.command}` {how}, on attempt {attempts}. {hint}".rstrip()
            feedback = f"{cause} {ADVICE}\n{output[-CHECK_OUTPUT_CHARS:]}"
            may_retry = attempts < state.spec.check_attempts
            raise _Rejected(Reason.CHECK, cause, feedback if may_retry else None)
