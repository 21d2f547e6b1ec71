"""RunState: the one place that changes a run's record, spec and progress."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol import events
from subagent_protocol.approvals import Approval, ApprovalAnswered, Grant
from subagent_protocol.errors import RpcError
from subagent_protocol.events import DeltaKind
from subagent_protocol.messages import AssistantMessage, Message, UserMessage
from subagent_protocol.notes import EARLIER
from subagent_protocol.params import CallersServer
from subagent_protocol.records import (
    AgentRecord,
    Check,
    Landing,
    Port,
    Question,
    Reason,
    Retry,
    RunnerInfo,
    Status,
    Usage,
    Worktree,
)
from subagent_protocol.wire import Wire, now
from subagentd.events.bus import EventBus
from subagentd.git.standing import Standing
from subagentd.git.tree_plan import TreePlan
from subagentd.run import notes
from subagentd.run.commit_message import subject_of
from subagentd.run.outcome import CannotGoOn, Outcome
from subagentd.run.phases import Event, Phase, next_phase
from subagentd.run.progress import (
    MAX_OMISSIONS,
    MAX_SEEN_FILES,
    BusyModel,
    Omission,
    OpenCommand,
    Progress,
    Repeats,
    RunnerSession,
    SeenFile,
)
from subagentd.run.spec import AgentSpec
from subagentd.store.agents import AgentStore
from subagentd.store.events import Scope


class RunState:
    """Others only read `record`, `spec` and `progress`.

    Each method queues its change for the store, in one transaction with the events about it.
    """

    def __init__(
        self,
        record: AgentRecord,
        spec: AgentSpec,
        progress: Progress,
        store: AgentStore,
        bus: EventBus,
    ) -> None:
        self.record, self.spec, self.progress = record, spec, progress
        record.ports = ()  # Any that were stored ended with an earlier daemon.
        self.phase = (
            Phase.ENDED if record.status.ended else Phase.ENDING if progress.outcome else Phase.NEW
        )
        self.started_before_restart = record.started_at is not None
        self.earlier_crashes = progress.crash_count if record.status is Status.RUNNING else 0
        self.scope = Scope(record.id, record.project, record.session_id)
        self.callers_servers: Sequence[CallersServer] = ()
        """MCP servers from the request. They may hold secrets, so they are never stored."""
        self._store = store
        self._bus = bus
        self._seen_next_turn: dict[str, str] = {}
        self.note_taker = notes.NoteTaker()
        self._last_save: object = None
        self._status_change: asyncio.Future[None] | None = None

    @property
    def is_stopping(self) -> bool:
        return self.phase in (Phase.ENDING, Phase.SUSPENDED)

    def emit(self, name: str, data: Wire) -> None:
        self._save()
        self._bus.emit(name, data, self.scope)

    def emit_delta(self, kind: DeltaKind, offset: int, text: str) -> None:
        self._bus.delta(self.scope, kind, offset, text)

    async def stored(self) -> None:
        """Wait until a crash could lose nothing so far, however long the disk is full.

        Raises if the store has refused a part of the run, which must then do no more.
        """
        await self._store.stored(patient=True)
        self.require_whole()

    def require_whole(self) -> None:
        try:
            self._store.check_run(self.record.id)
        except RpcError as error:
            raise CannotGoOn(Outcome(Status.ERROR, Reason.INTERNAL, error.message)) from error

    def next_status_change(self) -> asyncio.Future[None]:
        self._status_change = self._status_change or asyncio.get_running_loop().create_future()
        return self._status_change

    # Phases

    def set_queue_order(self, order: int) -> None:
        self.progress.order = order

    def submit(self, reason: Reason | None) -> None:
        self._store.save_spec(self.record.id, self.spec)
        self.record.reason = reason
        planned = (notes.cleaned(text, self.note_taker.mask()) for text in self.record.notes)
        self.record.notes = notes.with_all((), planned, is_late=True)
        self.emit(events.CREATED if self.record.run == 1 else events.RESUMED, self.record)

    def block(self) -> None:
        self._move(Event.BLOCK)

    def enqueue(self, reason: Reason) -> None:
        if self._move(Event.ENQUEUE) is Phase.QUEUED:
            self._set_status(Status.QUEUED, reason)

    def admit(self) -> None:
        if self._move(Event.ADMIT) is Phase.RUNNING:
            name = events.UPDATED if self.record.started_at else events.STARTED
            self.record.started_at = self.record.started_at or now()
            self.progress.crash_count = self.earlier_crashes + 1
            self._save()
            self._set_status(Status.RUNNING, None, name)

    def wait(self, reason: Reason) -> None:
        if self._move(Event.WAIT) is Phase.WAITING:
            self._set_status(Status.WAITING, reason)

    def set_retry(self, retry: Retry, paused_until: int) -> None:
        """The record shows it for as long as the run waits for the reason `rateLimit`."""
        is_news, self.record.retry = retry != self.record.retry, retry
        self.progress.retrying_since, self.progress.paused_until = retry.since, paused_until
        if is_news and self.record.reason is Reason.RATE_LIMIT:
            self._updated()

    def set_engine_wait(self, cause: str | None) -> None:
        cause = cause and notes.cleaned(cause, self.note_taker.mask())
        is_news, self.record.engine_wait = cause != self.record.engine_wait, cause
        if is_news and cause and self.record.reason is Reason.ENGINE:
            self._updated()

    def set_busy_model(self, model: BusyModel | None) -> None:
        self.progress.busy_model = model or UNSET
        self._save()

    def end_retries(self) -> None:
        if self.progress.busy_model:
            self.set_busy_model(None)
        if since := self.progress.retrying_since:
            self.progress.waited_ms = (self.progress.waited_ms or 0) + max(0, now() - since)
            self.progress.retrying_since = self.progress.paused_until = UNSET
            self._save()

    def decide(self, outcome: Outcome) -> None:
        """The first outcome stands."""
        if not self.progress.outcome:
            self._move(Event.SUCCEED if outcome.status.succeeded else Event.FAIL)
            self.progress.outcome = outcome
            self._save()

    def suspend(self) -> None:
        self._move(Event.SUSPEND)

    def clear_crash_count(self) -> None:
        self.progress.crash_count = 0
        self._save()

    def finish(self, last_text: str | None, *, unread: bool) -> None:
        """`unread` if the result waits for a client, and not for a parent."""
        self._move(Event.FINISH)
        record, outcome = self.record, self.progress.outcome
        assert outcome
        if record.worktree and (unsaved := record.worktree.error):
            if outcome.status.succeeded:
                outcome = Outcome(Status.ERROR, Reason.WORKSPACE, unsaved)
            else:
                self._add_note(unsaved)
        self.note_taker = notes.NoteTaker()  # its mask's workspace refers back to the run
        succeeded = outcome.status.succeeded
        record.result, record.error = last_text, outcome.error
        record.partial = last_text is not None and not succeeded
        record.output = record.output if succeeded else UNSET
        record.completed_at = now()
        name = events.COMPLETED if succeeded else events.FAILED
        self._set_status(outcome.status, outcome.reason, name)
        if unread:
            self._store.set_unseen(record.id, True)
        if unread and last_text is not None:
            self._store.set_unread(record.id, True)

    # The conversation

    def add_message(self, message: Message) -> None:
        progress = self.progress
        self._store.append(self.record.id, progress.message_count, message)
        if isinstance(message, AssistantMessage) and message.stop_reason != "cut":
            progress.turns += 1
            self.record.turn_count += 1
            while self._seen_next_turn:
                self.see_file(*self._seen_next_turn.popitem())
        elif isinstance(message, UserMessage) and message.origin == "prompt":
            progress.prompts = [*progress.prompts[:1], progress.message_count]
        elif isinstance(message, UserMessage) and message.origin == "summary":
            progress.context_from, progress.compaction_requested = message.keeps_from or 0, False
            self.record.compaction_count += 1
        progress.message_count += 1
        self._save()

    @property
    def knows_situation(self) -> bool:
        return self.progress.prompts[-1] in (self.spec.situations or ())

    def set_situation(self, text: str) -> None:
        self.require_whole()  # saving the spec would forget a refused write
        earlier = self.spec.situations or {}
        is_news = text != next(filter(None, reversed(earlier.values())), "")
        situations = earlier | {self.progress.prompts[-1]: text if is_news else ""}
        self.spec = replace(self.spec, situations=situations)
        self._store.save_spec(self.record.id, self.spec)

    def start_call(self, call_id: str) -> None:
        self.record.tool_uses += 1
        self.progress.started_calls.append(call_id)
        self._save()

    def end_call(self, call_id: str) -> None:
        self.progress.started_calls.remove(call_id)
        self.progress.question_answer = None
        self._save()

    def see_file(self, key: str, version: str) -> None:
        """It is stored with the message that follows."""
        files = self.progress.seen_files
        self._seen_next_turn.pop(key, None)
        seen = files.pop(key, None)
        if not seen or seen.version != version:
            seen = SeenFile(version, self.progress.message_count)
        files[key] = seen
        if len(files) > MAX_SEEN_FILES:
            del files[next(iter(files))]

    def see_file_next_turn(self, key: str, version: str) -> None:
        self._seen_next_turn[key] = version

    def set_repeats(self, repeats: Repeats | None) -> None:
        self.progress.repeats = repeats or UNSET
        self._save()

    def end_turn(self) -> None:
        record = self.record
        totals = record.turn_count, record.tool_uses, record.usage
        context = record.context_tokens, record.context_window
        self.emit(events.TURN_END, events.TurnEnd(*totals, *context))

    def omit(
        self, results_before: int = 0, thinking_before: int = 0, changed_from: int | None = None
    ) -> None:
        progress, old = self.progress, self.progress.omission
        new = Omission(
            progress.message_count,
            max(results_before, old.results_before),
            max(thinking_before, old.thinking_before),
            changed_from,
        )
        progress.omissions = (*(progress.omissions or ()), new)[-MAX_OMISSIONS:]
        self._save()

    def request_compaction(self, wanted: bool) -> None:
        self.progress.compaction_requested = wanted
        self._save()

    def set_context(self, tokens: int, window: int | None = None) -> None:
        self.record.context_tokens = tokens
        self.record.context_window = window or self.record.context_window
        self._save()

    def change_model(self, name: str, window: int | None, error: str) -> None:
        self.emit(events.MODEL_CHANGED, events.ModelChanged(self.record.model, name, error))
        self.record.model, self.record.context_window = name, window
        self.note(f"It went on with {name}, because {error}")

    def set_runner_session(self, session: RunnerSession, runner: RunnerInfo) -> None:
        self.progress.runner_session = session
        self._save()
        if runner != self.record.runner:
            self.record.runner = runner
            self._updated()

    def note(self, text: str, once: str = "") -> None:
        """Tell the person, unless a note of this run already starts with `once`.

        Give the text whole: it is masked before it is cut.
        """
        is_listed = self._add_note(text, once)
        if is_listed and self.phase is not Phase.ENDING:  # else a later event tells it
            self._updated()

    def take_notes_of(self, child: AgentRecord) -> None:
        passed = notes.for_parent((*notes.on_end(child), *child.notes), child.id, self.record.notes)
        for text in passed:
            self.note(text)

    def replace_note(self, start: str, text: str | None) -> None:
        starts = start, EARLIER + start
        self.record.notes = tuple(note for note in self.record.notes if not note.startswith(starts))
        if text:
            self._add_note(text)
        self._updated()

    def _add_note(self, text: str, once: str = "") -> bool:
        """Returns whether it is new and listed, and not only counted."""
        before, is_late = self.record.notes, self.phase in (Phase.ENDING, Phase.ENDED)
        self.record.notes, is_listed = self.note_taker.add(before, text, once, is_late=is_late)
        if self.record.notes != before:
            self._save()
        return is_listed

    def add_usage(self, usage: Usage) -> None:
        self.record.usage += usage
        self._save()

    def charge(self, usage: Usage) -> None:
        """Its own spend, or a descendant's."""
        self.progress.spent.add(usage)
        self._save()

    # Other agents

    def inputs_arrived(self) -> None:
        self.progress.has_inputs = True
        self._save()

    def add_child(self, child_id: str) -> None:
        self.progress.children.append(child_id)
        self._save()

    def remove_child(self, child_id: str) -> None:
        self.progress.children.remove(child_id)
        self._save()

    def set_child_branches(self, branches: dict[str, str]) -> None:
        self.progress.child_branches = branches or UNSET
        self._save()

    def count_descendant(self) -> None:
        self.progress.descendants += 1
        self._save()

    def add_steering(self, text: str) -> None:
        self.progress.steering.append(text)
        self.emit(events.STEERED, events.Steered(text))

    def add_report(self, key: str, text: str) -> None:
        self.progress.child_reports[key] = text
        self._save()

    def drop_report(self, key: str) -> None:
        del self.progress.child_reports[key]
        self._save()

    def clear_mail(self) -> None:
        self.progress.child_reports.clear()
        self.progress.steering.clear()
        self._save()

    # Approvals and questions

    def request_approval(self, approval: Approval) -> None:
        self.progress.approval, self.progress.approval_answer = approval, None
        self.emit(events.APPROVAL_REQUESTED, approval)

    def answer_approval(self, answer: ApprovalAnswered) -> None:
        self.progress.approval_answer = answer
        self.emit(events.APPROVAL_ANSWERED, answer)

    def add_grant(self, grant: Grant) -> None:
        progress, target = self.progress, grant.host or grant.path
        if grant.prefix:
            progress.prefix_grants += (grant,)
        elif not target and grant.permission in ("network", "unsandboxed"):
            progress.granted.append(grant.permission)
        else:
            progress.other_grants += ((grant.permission, target),)
        self._save()

    def clear_approval(self) -> None:
        self.progress.approval = self.progress.approval_answer = None
        self._save()

    def ask_question(self, question: Question) -> None:
        self.record.question = question
        self.emit(events.QUESTION_ASKED, question)

    def answer_question(self, answer: events.Answered, for_the_model: str) -> None:
        self.record.question, self.progress.question_answer = None, for_the_model
        self.emit(events.QUESTION_ANSWERED, answer)

    # The work, and the verdict on it

    def move_tree_base(self, tree: TreePlan) -> None:
        self.spec = replace(self.spec, tree=tree)
        self._store.save_spec(self.record.id, self.spec)
        self.set_worktree(Worktree(None, None, tree.base), announce=False)

    def set_worktree(self, worktree: Worktree, *, announce: bool) -> None:
        self.record.worktree = worktree
        self._save()
        if announce:
            self._updated()

    def add_commit_message(self, message: str) -> None:
        earlier = self.progress.messages
        self.progress.messages = (*earlier, subject_of(message) if earlier else message)
        self._save()

    def keep_merge_check(self, command: str) -> None:
        self.progress.merge_check = command
        self._save()

    def set_landing(self, landing: Landing | None) -> None:
        self.record.landing, self.progress.refs_stamp = landing, None
        if not (landing and landing.is_open):
            self._store.overlaps.clear(self.record.id)
        self._forget_landed_work()
        self._updated()

    def _forget_landed_work(self) -> None:
        landing = self.record.landing
        if landing and not landing.is_open:
            self.progress.messages, self.progress.merge_check = (), UNSET

    def set_saved_work(self, landing: Landing | None, found: Standing, stamp: str) -> None:
        assert self.spec.tree
        is_news, self.record.landing = landing != self.record.landing, landing
        self.progress.saved_content, self.progress.refs_stamp = found.content, stamp
        self._forget_landed_work()
        files = found.files if landing and landing.is_open else []
        self._store.overlaps.set_files(self.record, self.spec.tree.git_dir, files)
        self._save()
        if is_news and self.phase is not Phase.ENDING:  # else the final event tells it
            self._updated()

    def set_ports(self, ports: tuple[Port, ...]) -> None:
        self.record.ports = ports
        if self.phase is not Phase.ENDING:  # else the final event tells it
            self._updated()

    def set_open_command(self, command: OpenCommand | None) -> None:
        self.progress.open_command = command
        self._save()

    def set_unchecked_outcome(self, outcome: Outcome | None) -> None:
        self.progress.unchecked_outcome = outcome
        self._save()

    def set_output(self, output: Any) -> None:
        self.record.output = output
        self._save()

    def count_schema_mismatch(self) -> None:
        self.progress.schema_mismatches += 1
        self._save()

    def finish_start_hooks(self) -> None:
        self.progress.start_hooks_ran = True
        self._save()

    def count_stop_hook_objection(self) -> int:
        count = self.progress.stop_hook_objections = (self.progress.stop_hook_objections or 0) + 1
        self._save()
        return count

    def set_check(self, check: Check) -> None:
        self.record.check = check
        self.emit(events.CHECKED, check)
        self._updated()

    def set_task_check(self, check: Check) -> None:
        self.record.task_check = check
        self.emit(events.CHECKED, check)
        self._updated()

    def _move(self, event: Event) -> Phase:
        self.phase = next_phase(self.phase, event)
        return self.phase

    def _set_status(
        self, status: Status, reason: Reason | None, name: str = events.UPDATED
    ) -> None:
        if (status, reason) != (self.record.status, self.record.reason):
            self.record.status, self.record.reason = status, reason
            if reason is not Reason.RATE_LIMIT:
                self.record.retry = None
            if status is not Status.WAITING:
                self.record.engine_wait = None
            self.emit(name, self.record)
            if change := self._status_change:
                self._status_change = None
                change.set_result(None)

    def _updated(self) -> None:
        self.emit(events.UPDATED, self.record)

    def _save(self) -> None:
        self._last_save = self._store.save(self.record, self.progress, self._last_save)
