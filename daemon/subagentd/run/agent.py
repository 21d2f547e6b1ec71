"""Agent: takes one run from its place in the queue to its one final event."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from subagent_protocol import events
from subagent_protocol.delegation import report
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.messages import UserMessage
from subagent_protocol.records import AgentRecord, Reason, Status
from subagent_protocol.wire import now
from subagentd.admission.groups import Group
from subagentd.admission.queue import Gate
from subagentd.run import situation
from subagentd.run.cache_keeper import CacheKeeper
from subagentd.run.checkpoints import RunCheckpoints
from subagentd.run.completion import CompletionLoop
from subagentd.run.context import KeyAwaited, Models, ModelSource, RunContext
from subagentd.run.inputs import as_context
from subagentd.run.mailbox import Mailbox
from subagentd.run.meter import Meter
from subagentd.run.notes import on_branch
from subagentd.run.outcome import PARENT_ENDED, STOPPED, CannotGoOn, Outcome
from subagentd.run.phases import Phase
from subagentd.run.provider_waits import ProviderWaits
from subagentd.run.requests import Requests
from subagentd.run.services import RunServices
from subagentd.run.state import RunState
from subagentd.run.transcript import Transcript
from subagentd.run.waits import Waits
from subagentd.run.workspace import RunWorkspace
from subagentd.util.common_errors import internal_fault
from subagentd.workspace.base import WorkspaceError

log = logging.getLogger(__name__)

STEERING_WAITS = "This runner cannot be steered in mid-turn. It gets messages once it has answered."
KEY_AWAITED = (
    "It waits for its key, which went with the last daemon. Save it with `subagent auth set`, or "
    "hand it over with `subagent daemon start` in a shell that has it."
)

WaitForSuccesses = Callable[[Sequence[str]], Awaitable[list[AgentRecord]]]


class Agent:
    def __init__(
        self,
        state: RunState,
        models: ModelSource,
        services: RunServices,
        wait_for_successes: WaitForSuccesses,
        group: Group | None,
        parent: "Agent | None",
    ) -> None:
        """It has a `parent` only in a run that its parent asked for, and always ends first."""
        self.state, self.record = state, state.record
        self.models = models
        self.parent = parent
        self.children: dict[str, Agent] = {}
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task: asyncio.Task[None] | None = None
        self._cancellable: asyncio.Task[Any] | None = None
        self._services = services
        self._wait_for_successes = wait_for_successes
        self._group = group
        self._group_gate: Gate | None = (
            group.gate if group else parent._group_gate if parent else None
        )

        admission, limit = services.admission, state.spec.provider_limit
        state.set_queue_order(admission.order_for(state.progress.order))
        self._slot = admission.slot(self.record, state.progress.order, limit, self._group_gate)
        self._meter: Meter = Meter(state, services.daily, parent._meter if parent else group)
        self.mailbox: Mailbox = Mailbox(state)
        self.transcript = Transcript(state, self._meter, self.mailbox, services.store)
        self.waits = Waits(state, self._slot)
        self.requests = Requests(
            state, self.waits, services.trust, parent.mailbox if parent else None
        )
        self._checkpoints: RunCheckpoints = RunCheckpoints(
            state, services.checkpoints, parent._checkpoints if parent else None
        )
        self._workspace = RunWorkspace(
            state,
            self.requests,
            services.workspaces,
            services.worktrees,
            self._checkpoints,
            self.waits,
        )

        if parent:
            parent.children[self.record.id] = self
        if group:
            group.join(self.record.id, self._abort_unless_started)

    def submit(self, messages: list[UserMessage]) -> None:
        """Store a new run, and start it or queue it."""
        for message in messages:
            self.transcript.append(message)
        self.state.submit(Reason.DEPENDENCY if self._lacks_inputs else self._slot.why_queued())
        if self._group and (cause := self._group.reached()):
            self._abort_unless_started(cause)
        else:
            self._queue_up()

    def recover(self, give_up: Outcome | None) -> None:
        """Go on with a run that an earlier daemon left open, or end it with `give_up`."""
        state = self.state
        if state.progress.approval and state.progress.approval.permission == "runner":
            self.requests.close("end")  # the process that asked is gone
            state.clear_approval()
        self._checkpoints.recover()
        if give_up:
            state.decide(give_up)
        if state.phase is Phase.ENDING:
            self._start_task()
        elif reason := self.requests.waiting_for or (self.record.retry and Reason.RATE_LIMIT):
            state.wait(reason)
            self._start_task()
        else:
            self._queue_up()

    def steer(self, message: str) -> None:
        if self.state.progress.outcome:
            raise already_ended(self.record)
        if self.requests.question:  # else the message would wait for the answer
            self.requests.answer_question(events.Answered(message, "steering"))
        else:
            self.mailbox.add_steering(message)
            session = self.state.progress.runner_session
            if session.id and not session.can_steer:
                self.state.note(STEERING_WAITS)

    def notify(self, message: str) -> None:
        self.state.emit(events.NOTIFIED, events.Notified(message))
        if self.parent:
            self.parent.mailbox.add_notice(self.record.id, message)

    def stop(self, outcome: Outcome) -> None:
        """End the run with this outcome, unless it has one. `ended` tells when it is over."""
        if self.state.progress.outcome:
            return
        self.state.decide(outcome)
        self._stop_children()
        if self.task:
            self._services.batcher.do(self._cancel)
            return
        self._cancel()
        self._slot.release()
        if self.state.started_before_restart:
            self._start_task()  # it may have a tree to save
        else:
            self._services.batcher.do(self._finish)

    def suspend(self) -> None:
        """Stop work without ending the run, which the next daemon continues. Await `task` next."""
        self.state.suspend()
        self._cancel()

    @property
    def _lacks_inputs(self) -> bool:
        return bool(self.record.after) and not self.state.progress.has_inputs

    def _abort_unless_started(self, cause: str) -> None:
        if not self.record.started_at:
            self.stop(Outcome(Status.ABORTED, Reason.BUDGET, cause))

    def _cancel(self) -> None:
        """Once only, so that what it cancels can clean up."""
        if task := self._cancellable:
            self._cancellable = None
            task.cancel()

    def _queue_up(self) -> None:
        if self._lacks_inputs:
            self.state.block()
            self._cancellable = asyncio.create_task(self._wait_for_inputs())
        else:
            self.waits.queue_up(self._admitted)

    async def _wait_for_inputs(self) -> None:
        try:
            records = await self._wait_for_successes(self.record.after)
            if base_from := self.state.spec.base_from:
                # Looked at again, because a resume may have moved its branch meanwhile.
                [base] = await self._wait_for_successes([base_from])
                records = [base if record.id == base.id else record for record in records]
                assert base.worktree
                await self._workspace.start_from(base.worktree)
        except Exception as error:
            self.stop(self._outcome_of(error))
        else:
            self.state.inputs_arrived()
            self.transcript.append(UserMessage(as_context(records), "context", now()))
            self._queue_up()

    def _admitted(self) -> None:
        self.state.admit()
        self._start_task()

    def _start_task(self) -> None:
        self.task = asyncio.create_task(self._run(), name=f"agent {self.record.id}")

    async def _run(self) -> None:
        """Only the work is ever cancelled, so that tidying up is never cut short."""
        state = self.state
        try:
            if state.started_before_restart:
                await self.transcript.recover()
            if not state.is_stopping:
                self._cancellable = asyncio.create_task(self._work_and_decide())
                await asyncio.wait([self._cancellable])
                self._cancellable = None
            if not state.is_stopping:
                raise RuntimeError("The work was cancelled, but not by a stop.")
        except Exception as error:
            state.decide(self._outcome_of(error))
        if state.phase is Phase.SUSPENDED:
            state.clear_crash_count()
            self.transcript.interrupt_calls(self._workspace.interrupted_output)
            # First, in case the save takes longer than the daemon has.
            await self._services.store.stored(patient=True)
        else:
            await self._end_children()  # they may share its tree
        if self.record.started_at:
            await self._workspace.close_and_save(self.transcript.last_text)
        if state.progress.outcome:
            self._finish()

    async def _work_and_decide(self) -> None:
        """In one task, so that no steering can be accepted between the answer and the outcome."""
        try:
            self.state.decide(await self._work_in_time())
        except asyncio.CancelledError:
            pass  # a cancelled task would keep its frames, and with them the agent, in a cycle
        except Exception as error:
            self.state.decide(self._outcome_of(error))

    async def _work_in_time(self) -> Outcome:
        if not (seconds := self.state.spec.caps.seconds):
            return await self._work()
        cause = f"The run reached its maxSeconds of {seconds}."
        late = Outcome(Status.ABORTED, Reason.TIMEOUT, cause)
        if (left := seconds - (now() - (self.record.started_at or now())) / 1000) <= 0:
            return late
        loop = asyncio.get_running_loop()
        # No more than the whole, even if the clock was set back since the run started.
        timer = loop.call_at(loop.time() + min(left, seconds), self.stop, late)
        try:
            return await self._work()
        finally:
            timer.cancel()

    async def _work(self) -> Outcome:
        state = self.state
        if state.started_before_restart or state.spec.tree:
            # Else a crash could go uncounted, or leave a tree that no one knows of.
            await state.stored()
        retry, reason = self.record.retry, state.phase is Phase.WAITING and self.record.reason
        models = await self._find_models()
        services = self._services
        max_hours = partial(services.max_wait_hours, self.record.project)
        waits = ProviderWaits(state, self.waits, self.transcript, services.rate_limits, max_hours)
        if retry and reason is Reason.RATE_LIMIT:
            await waits.resume(models.current, retry)
        elif reason:
            await self.requests.wait_for_answer(reason)
        workspace = await self._workspace.open(models.credentials)
        if not state.knows_situation:
            notices, statuses = self._workspace.notices, self._services.statuses
            state.set_situation(await situation.describe(state, workspace, notices, statuses))
        if denial := self.requests.take_earlier_answer():
            self.transcript.fail_started_calls(denial)
        keeper = CacheKeeper(state, self.transcript)
        context = RunContext(
            state,
            self.transcript,
            models,
            workspace,
            self.requests,
            self._checkpoints,
            waits,
            keeper,
        )
        completion = CompletionLoop(context, self.mailbox, self.waits, self._end_children)
        async with aclosing(keeper):
            return await completion.run(self._services.runner)

    async def _find_models(self) -> Models:
        try:
            models = await self.models.resolve()
        except KeyAwaited as missing:
            self.state.note(KEY_AWAITED)
            await self.waits.without_slot(Reason.NO_KEY, missing.arrival())
            models = await self.models.resolve()
        if KEY_AWAITED in self.record.notes:
            self.state.replace_note(KEY_AWAITED, None)
        return models

    def _outcome_of(self, error: Exception) -> Outcome:
        if isinstance(error, CannotGoOn):
            return error.outcome
        if isinstance(error, WorkspaceError):
            return Outcome(Status.ERROR, Reason.WORKSPACE, str(error))
        log.error("Agent %s failed.", self.record.id, exc_info=error)
        return Outcome(Status.ERROR, Reason.INTERNAL, internal_fault(error))

    def _stop_children(self) -> list["Agent"]:
        is_asked_for = self.state.progress.outcome == STOPPED
        return stop_all(self.children.values(), STOPPED if is_asked_for else PARENT_ENDED)

    def _take_child_branch(self, child: str, branch: str) -> None:
        """Whoever owns the tree that it was started from may yet merge it."""
        state = self.state
        if state.spec.tree:
            state.set_child_branches({**(state.progress.child_branches or {}), child: branch})
        elif self.parent:
            self.parent._take_child_branch(child, branch)
        else:
            state.note(on_branch(child, branch))

    async def _end_children(self) -> None:
        if children := self._stop_children():
            await asyncio.wait([child.ended for child in children])

    def _finish(self) -> None:
        record = self.record
        self.requests.close("end")
        self.transcript.close(self._workspace.interrupted_output)
        self._workspace.release()
        self.state.finish(self.transcript.last_text, unread=not self.parent)
        if parent := self.parent:
            parent.state.take_notes_of(record)
            if record.landing and record.worktree and record.worktree.branch:
                parent._take_child_branch(record.id, record.worktree.branch)
            parent.mailbox.add_report(record.id, report(record))
            parent.state.remove_child(record.id)
            del parent.children[record.id]
        self.ended.set_result(None)
        if self._group:
            self._group.leave(record)
        self._slot.release()


def stop_all(agents: Iterable[Agent], outcome: Outcome) -> list[Agent]:
    """The queued ones go first, so that none takes a slot that another frees; oldest first."""
    stopping = [agent for agent in agents if not agent.ended.done()]
    stopping.sort(key=lambda agent: agent.record.status is not Status.QUEUED)
    for agent in stopping:
        agent.stop(outcome)
    return stopping


def already_ended(record: AgentRecord) -> RpcError:
    state = f"has ended ({record.status})" if record.status.ended else "is ending"
    message = f"Agent {record.id} {state}, so the message was not delivered. Resume it instead."
    return RpcError(ErrorKind.wrongState, message, id=record.id, status=record.status)
