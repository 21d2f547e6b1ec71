"""Tells the person when something enters the inbox while no client is watching it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Mapping

from subagent_protocol import events
from subagent_protocol.doctor import Finding
from subagent_protocol.inbox import InboxItem
from subagent_protocol.records import AgentRecord
from subagent_protocol.schedules import Schedule
from subagent_protocol.wire import Wire
from subagent_protocol.workflows import WorkflowRun
from subagentd.agents.endings import Endings
from subagentd.agents.registry import AgentRegistry
from subagentd.config.settings.manager import SettingsManager
from subagentd.events.bus import EventBus
from subagentd.inbox.desktop import Command, NoDesktop, NoProgram, Notification, command_for
from subagentd.inbox.gathering import Gaps, notification_of
from subagentd.inbox.items import awaits_key
from subagentd.inbox.service import InboxService
from subagentd.policy.secret_values import secrets_in
from subagentd.policy.secrets import Mask
from subagentd.store.events import Scope
from subagentd.store.inbox import InboxStore
from subagentd.util.child_process import ChildFailed, output_of

log = logging.getLogger(__name__)

COMMAND_SECONDS = 15
# Only an update tells that a run waits for its key.
_REQUESTS = frozenset({events.APPROVAL_REQUESTED, events.QUESTION_ASKED, events.UPDATED})
_NEWS = (
    _REQUESTS
    | events.FINAL
    | {events.MERGED, events.MERGE_FAILED, events.WORKFLOW_DONE, events.SCHEDULE_DUE}
)


class InboxNotifier:
    def __init__(
        self,
        inbox: InboxService,
        store: InboxStore,
        bus: EventBus,
        endings: Endings,
        registry: AgentRegistry,
        settings: SettingsManager,
        env: Mapping[str, str],
    ) -> None:
        self._inbox = inbox
        self._store = store
        self._bus = bus
        self._endings = endings
        self._live = registry.live
        self._settings = settings
        self._env = env
        self._clock = asyncio.get_running_loop().time
        self._news: set[str] = set()
        """The ids of what may have entered the inbox."""
        self._watched_requests: set[str] = set()
        """The agents whose requests are unannounced, because a client was watching."""
        self._lost_keys: set[str] = set()
        """A run loses its key once in a daemon's life, but may be updated often."""
        self._first_news = 0.0
        self._has_request = False
        self._changed = asyncio.Event()
        self._gaps = Gaps()
        self._fault: str | None = None
        self._told_of_no_desktop = False
        bus.observe(_NEWS, self._notice)
        bus.on_listener_gone = lambda: self._look_at_requests(self._watched_requests)

    async def run(self) -> None:
        """Until it is cancelled."""
        self._look_at_requests(self._live)  # an earlier daemon may not have announced them
        while True:
            await self._until_due()
            ids, first = self._news, self._first_news
            self._news, self._has_request = set(), False
            if self._settings.current().notify != "off" and await self._notify(ids):
                self._gaps.sent(first, self._clock())

    async def findings(self) -> list[Finding]:
        if self._settings.current().notify == "off":
            return []
        fault = self._fault
        try:
            await self._command(Notification("", ""))
        except NoDesktop:
            return []  # as on a server; the log says so
        except NoProgram as error:
            fault = str(error)
        mend = "Mend that, or set `notify` to another command or to `off`."
        return [Finding("daemon", "warning", f"It cannot notify: {fault}.", mend)] if fault else []

    def _notice(self, name: str, data: Wire, scope: Scope) -> None:
        if name == events.UPDATED:
            assert isinstance(data, AgentRecord)
            if not awaits_key(data) or data.id in self._lost_keys:
                return
            self._lost_keys.add(data.id)
        item = data.id if isinstance(data, WorkflowRun | Schedule) else scope.agent
        if item:
            self._take(item, name, scope)

    def _look_at_requests(self, ids: Iterable[str]) -> None:
        self._watched_requests = set()
        for agent in filter(None, map(self._live.get, ids)):
            if agent.requests.approval:
                self._take(agent.record.id, events.APPROVAL_REQUESTED, agent.state.scope)
            elif agent.record.question:
                self._take(agent.record.id, events.QUESTION_ASKED, agent.state.scope)
            elif awaits_key(agent.record):
                self._take(agent.record.id, events.UPDATED, agent.state.scope)

    def _take(self, item: str, name: str, scope: Scope) -> None:
        self._watched_requests.discard(item)
        if not self._is_watched(item, name, scope):
            self._first_news = self._first_news if self._news else self._clock()
            self._news.add(item)
            self._has_request |= name in _REQUESTS
        elif name in _REQUESTS:
            self._watched_requests.add(item)
        if self._news:
            self._changed.set()

    def _is_watched(self, item: str, name: str, scope: Scope) -> bool:
        """Whoever follows an agent is also shown the approvals of those below it."""
        agent = self._live.get(item)
        group = agent.record.group if agent else item
        if name not in _REQUESTS and self._endings.is_awaited(item, scope.project, group):
            return True
        while not self._bus.is_watched(name, scope):
            if not (agent := agent and agent.parent):
                return False
            scope = scope._replace(agent=agent.record.id)
        return True

    async def _until_due(self) -> None:
        while True:
            self._changed.clear()
            # A request holds up its agent, and after the last agent no more news will come.
            is_urgent = self._has_request or all(a.ended.done() for a in self._live.values())
            left = self._gaps.due(self._first_news, is_urgent=is_urgent) - self._clock()
            if self._news and left <= 0:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left if self._news else None):
                    await self._changed.wait()

    async def _notify(self, ids: set[str]) -> bool:
        """Whether any of them is in the inbox, and there was a way to say so."""
        try:
            await self._command(Notification("", ""))  # before the cost of a listing
            if not (items := await self._inbox.among(ids)):
                return False
            command = await self._command(await asyncio.to_thread(self._text, items))
            await output_of(*command, seconds=COMMAND_SECONDS, limit=1 << 20, cwd="/")
            self._fault = None
        except NoDesktop:
            if not self._told_of_no_desktop:
                log.info("There is no desktop to notify. The setting `notify` can name a command.")
            self._told_of_no_desktop = True
            return False
        except (NoProgram, ChildFailed) as error:
            self._fault = str(error) if isinstance(error, NoProgram) else f"the command {error}"
            log.warning("A notification was not shown: %s.", self._fault)
        return True

    def _text(self, items: list[InboxItem]) -> Notification:
        known = (each for variable in self._env.items() for each in secrets_in(*variable))
        return notification_of(items, Mask(known))

    async def _command(self, text: Notification) -> Command:
        settings = self._settings.current()
        writable = [*await self._store.projects(), *settings.writable_paths]
        return await asyncio.to_thread(command_for, settings.notify, text, self._env, writable)
