"""Picking up the runs that an earlier daemon left open."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from weakref import ref

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import Reason, Status
from subagent_protocol.wire import now
from subagentd.admission.groups import Groups
from subagentd.agents.registry import AgentRegistry
from subagentd.config.projects import Projects
from subagentd.config.settings.manager import SettingsManager
from subagentd.git.manager import WorktreeManager
from subagentd.planning.credentials import CredentialSources
from subagentd.planning.recovered_models import KeyOffers, RecoveredModels
from subagentd.run.outcome import DAEMON_GONE, Outcome
from subagentd.run.state import RunState
from subagentd.store.database import Database
from subagentd.store.queries import last_event_time
from subagentd.util.wall_clock import Moment

MAX_CRASHES = 3
HEARTBEAT_SECONDS = 60
UNANSWERED = "the daemon restarted before its fallback had answered."


class Recovery:
    def __init__(
        self,
        database: Database,
        registry: AgentRegistry,
        worktrees: WorktreeManager,
        projects: Projects,
        settings: SettingsManager,
        credentials: CredentialSources,
        groups: Groups,
    ) -> None:
        self._database = database
        self._registry = registry
        self._worktrees = worktrees
        self._projects = projects
        self._settings = settings
        self._credentials = credentials
        self._groups = groups
        self._offers: ref[KeyOffers] | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        self._alive_at: int = max(database.meta("aliveAt") or 0, database.read_now(last_event_time))

    async def recover(self) -> set[str]:
        """Returns the ids of the runs that were waiting, and wait on."""
        unfinished = await self._registry.unfinished()
        for project in {state.record.project for state in unfinished}:
            await self._projects.at(project)  # its limit must be known before any is admitted
        self._offers = ref(offers := KeyOffers())
        parked = _with_waiters(unfinished, lambda state: bool(state.progress.retrying_since))
        # All are in place first, because one may hold the tree or the result that another needs.
        for state in sorted(unfinished, key=lambda state: state.spec.depth):
            record, group = state.record, await self._groups.of(state.record)
            settings = partial(self._settings.current, record.project)
            if (busy := state.progress.busy_model) and busy.name != record.model:
                state.change_model(busy.name, busy.window, UNANSWERED)
            until = self._end_of_wait(state) if record.id in parked else None
            models = RecoveredModels(self._credentials, settings, record, state.spec, offers, until)
            parent = self._registry.live.get(record.parent_id or "")
            is_asked_for = parent and record.id in parent.state.progress.children
            self._registry.add(state, models, group, parent if is_asked_for else None)
        await self._worktrees.sweep({state.record.id for state in unfinished}, self._is_stored)
        # Those that were under way go first, even if the limit has been lowered since.
        unfinished.sort(key=lambda state: (not state.record.started_at, state.progress.order))
        asking = _with_waiters(unfinished, self._waits_for_an_answer)
        waiting = parked | asking
        for state in unfinished:
            outcome = self._why_not(
                state, is_parked=state.record.id in parked, is_asking=state.record.id in asking
            )
            self._registry.live[state.record.id].recover(outcome)
            if outcome:
                waiting.discard(state.record.id)
        if unfinished:
            self.start_heartbeat()
        return waiting

    def offer(self, env: Mapping[str, str]) -> None:
        if offers := self._offers and self._offers():
            offers.add(env)

    def start_heartbeat(self) -> None:
        """While runs are open, store that the daemon lives, so a quiet hour is not downtime."""
        if not self._heartbeat:
            self._heartbeat = asyncio.get_running_loop().call_later(
                HEARTBEAT_SECONDS, self.record_heartbeat
            )

    def record_heartbeat(self) -> None:
        self._heartbeat = None
        if self._registry.live:
            self._database.set_meta("aliveAt", now())
            self.start_heartbeat()

    async def _is_stored(self, agent_id: str) -> bool:
        try:
            await self._registry.load(agent_id)
        except RpcError as error:
            return error.kind is not ErrorKind.notFound
        return True

    def why_stale(self, wait_hours: float = 0) -> str | None:
        """What was ready to wait for `wait_hours` may as well have spent them without a daemon."""
        minutes = self._settings.current().recover_within_minutes
        away = (now() - self._alive_at) / 60_000
        if minutes and away < max(minutes, wait_hours * 60):
            return None
        return f"The daemon was away for {away:.0f} minutes; recoverWithinMinutes is {minutes:g}."

    def _end_of_wait(self, state: RunState) -> Moment:
        hours = self._settings.current(state.record.project).max_wait_hours
        return Moment((state.progress.retrying_since or now()) / 1000 + hours * 3600)

    def _waits_for_an_answer(self, state: RunState) -> bool:
        """Such a run is never stale, as it does nothing behind a person's back."""
        approval = None if state.progress.approval_answer else state.progress.approval
        # A runner's request ends with its process.
        asked = approval if approval and approval.permission != "runner" else state.record.question
        may_go_on = self._settings.current().recover_within_minutes > 0
        return bool(asked and may_go_on and asked.deadline > now())

    def _why_not(self, state: RunState, *, is_parked: bool, is_asking: bool) -> Outcome | None:
        if state.spec.stop_on_disconnect:
            return DAEMON_GONE
        hours = self._settings.current(state.record.project).max_wait_hours if is_parked else 0
        if not is_asking and (cause := self.why_stale(hours)):
            return Outcome(Status.INTERRUPTED, Reason.STALE, cause)
        if state.earlier_crashes >= MAX_CRASHES:
            cause = f"The daemon died {MAX_CRASHES} times in a row while this agent was running."
            return Outcome(Status.INTERRUPTED, Reason.CRASH_LOOP, cause)
        return None


def _with_waiters(states: list[RunState], is_held: Callable[[RunState], bool]) -> set[str]:
    """The runs that are held, and those that wait for such a run."""
    waiters: defaultdict[str, list[str]] = defaultdict(list)
    for state in states:
        for other in (*state.record.after, *state.progress.children):
            waiters[other].append(state.record.id)
    held = [state.record.id for state in states if is_held(state)]
    for agent_id in held:  # it grows meanwhile
        held += waiters.pop(agent_id, ())
    return set(held)
