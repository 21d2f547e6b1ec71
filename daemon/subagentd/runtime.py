"""SubagentRuntime: builds and owns every part, and knows the order to start and stop them in."""

import asyncio
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from subagent_protocol.doctor import Examine, Report
from subagent_protocol.events import QueueState
from subagent_protocol.places import Places
from subagent_protocol.records import Worktree
from subagent_protocol.results import DaemonStatus
from subagent_protocol.wire import Wire, now
from subagentd.admission.daily_spend import DailySpend
from subagentd.admission.groups import Groups
from subagentd.admission.limits import Admission
from subagentd.agents.delegation import DelegationTools
from subagentd.agents.endings import Endings
from subagentd.agents.manager import AgentManager
from subagentd.agents.pending_requests import PendingRequests
from subagentd.agents.recovery import Recovery
from subagentd.agents.registry import AgentRegistry
from subagentd.agents.removal import Removal
from subagentd.agents.retention import Retention
from subagentd.checkpoints.manager import Checkpoints
from subagentd.config.instructions.prompt_context import ContextLoader
from subagentd.config.keys import KeyStore
from subagentd.config.projects import Projects
from subagentd.config.saved_prompts.finder import PromptFinder
from subagentd.config.settings.manager import SettingsManager
from subagentd.doctor import Doctor, check_daemon
from subagentd.events.bus import EventBus
from subagentd.git.manager import WorktreeManager
from subagentd.git.status import SharedStatus
from subagentd.inbox.notifier import InboxNotifier
from subagentd.inbox.service import InboxService
from subagentd.landing.attempts import Attempts
from subagentd.landing.comments import Comments
from subagentd.landing.execution import Execution
from subagentd.landing.group_removal import GroupRemoval
from subagentd.landing.merging import Merging
from subagentd.landing.opening import Opening
from subagentd.landing.queue import MergeQueue
from subagentd.landing.review import Review
from subagentd.landing.round import MergeServices
from subagentd.landing.standings import Standings
from subagentd.landing.trials import Trials
from subagentd.landing.undo import UndoService
from subagentd.planning.credentials import CredentialSources
from subagentd.planning.planner import Planner
from subagentd.planning.sessions import Sessions
from subagentd.providers.client import ModelClient
from subagentd.providers.pi_models import CatalogWithPi
from subagentd.providers.rate_limits import RateLimits
from subagentd.providers.retry import RetryPolicy
from subagentd.rpc.disconnects import Disconnects
from subagentd.rpc.handlers import build_dispatcher
from subagentd.rpc.server import RpcServer
from subagentd.rpc.status import StatusReporter
from subagentd.run.agent import Agent
from subagentd.run.services import RunServices
from subagentd.runner.dispatch import RunnerDispatch
from subagentd.runner.loop import TurnLoop
from subagentd.service.instance import Instance
from subagentd.service.place_watch import stay_reachable
from subagentd.service.temporary import end_after_owner
from subagentd.store.agents import AgentStore
from subagentd.store.comments import CommentStore
from subagentd.store.database import Database
from subagentd.store.events import EventLog, Scope
from subagentd.store.groups import GroupStore
from subagentd.store.inbox import InboxStore
from subagentd.store.merges import MergeStore
from subagentd.store.schedules import ScheduleStore
from subagentd.store.sessions import SessionStore
from subagentd.store.shrinking import Shrinker
from subagentd.store.trust import TrustStore
from subagentd.store.usage import UsageLedger
from subagentd.store.workflow_runs import WorkflowRunStore
from subagentd.tools.base import Tool
from subagentd.tools.builtin import WorkspaceTool, builtin_tools
from subagentd.tools.mcp.logins import McpLogins
from subagentd.tools.mcp.pool import ServerPool
from subagentd.tools.mcp.server_process import ServerProcesses
from subagentd.tools.mcp.toolbox import McpToolbox
from subagentd.tools.web.fetch import web_fetch_tool
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.util.step_batcher import StepBatcher
from subagentd.workflows.scheduler import Scheduler
from subagentd.workflows.service import Workflows
from subagentd.workspace.factory import Workspaces

LINGER_SECONDS = 0.3
"""After a drain, for clients to fetch the last results."""


class SubagentRuntime:
    def __init__(self, places: Places, env: Mapping[str, str]) -> None:
        self._places = places
        started = now(), time.monotonic()
        self._stopping = asyncio.Event()
        self._tasks = BackgroundTasks()

        self._database = Database(places.state / "subagentd.db")
        self.store_id: str = self._database.meta("storeId")
        self._store = AgentStore(self._database)
        self.bus = EventBus(EventLog(self._database))

        trust = TrustStore(self._database)
        self.settings = SettingsManager(places, trust, self._announce, self._limits_changed)
        self._admission = Admission(
            self.settings.current,
            self.bus,
            lambda: self.agents.queue_changed(),
        )
        self.usage = UsageLedger(self._database)
        self._daily = DailySpend(
            self.usage,
            lambda: self.settings.current().max_daily_cost_usd,
            partial(self._admission.pause, "dailyBudget"),
        )

        rate_limits = RateLimits(
            str(self._database.meta("answeredAddresses") or ""),
            partial(self._database.set_meta, "answeredAddresses"),
        )
        self._models = ModelClient(RetryPolicy(rate_limits=rate_limits))
        self.keys = KeyStore(places.config)
        self._catalog = CatalogWithPi(places, self.keys, self._models)
        self.projects = Projects(
            places, self.settings, trust, self._announce, self._catalog.reload, self._is_in_use
        )
        self.sessions = Sessions(session_store := SessionStore(self._database))
        self.credentials = credentials = CredentialSources(self._catalog, self.keys, env)

        builtin = builtin_tools()
        self._workspaces = Workspaces(places, {name: tool.run for name, tool in builtin.items()})
        self._worktrees = WorktreeManager(places.state, self._tree_saved)
        self._checkpoints = Checkpoints(places.state, self._workspaces.placeholders_in)
        self._mcp_servers = ServerPool(ServerProcesses(self._workspaces))
        self.mcp_logins = McpLogins(
            partial(self.projects.open, fresh=True), self._mcp_servers, places.state, env
        )
        offered: list[Tool] = [*map(WorkspaceTool, builtin.values()), web_fetch_tool()]
        tools = {tool.name: tool for tool in offered}
        mcp = McpToolbox(self.projects.mcp_servers, self._mcp_servers, places.state)
        services = RunServices(
            self._store,
            self.bus,
            self._admission,
            self._daily,
            RunnerDispatch(TurnLoop(self._models, tools, mcp, places, env)),
            self._workspaces,
            self._worktrees,
            self._checkpoints,
            StepBatcher(),
            trust,
            SharedStatus(),
            rate_limits,
            lambda project: self.settings.current(project).max_wait_hours,
        )
        self.prompts = PromptFinder(places)
        planner = Planner(
            self.projects,
            self.settings,
            credentials,
            self.sessions,
            ContextLoader(places),
            self.prompts,
            self._worktrees,
            self._checkpoints,
            lambda *engine: self._workspaces.engine(*engine).pinned(),
            env,
        )
        self.registry: AgentRegistry = AgentRegistry(services)
        self.requests = PendingRequests(self.registry, self._store)
        self.groups = Groups(
            group_store := GroupStore(self._database), self.bus, self._admission.queue.drain
        )
        self.recovery = Recovery(
            self._database,
            self.registry,
            self._worktrees,
            self.projects,
            self.settings,
            credentials,
            self.groups,
        )
        self.removal = Removal(self.registry, services, self._tasks)
        self.endings = Endings(self.registry, self.groups, self._store)
        self.agents: AgentManager = AgentManager(
            services,
            self.registry,
            planner,
            self.groups,
            self.removal,
            self.endings,
            self._run_began,
        )
        delegation = DelegationTools(self.registry, self.agents, self._store)
        tools |= {tool.name: tool for tool in delegation.tools()}
        self.opening = Opening(self.registry, self._worktrees)
        self.execution = Execution(self.registry, self.opening, services)
        self.review = Review(self.registry, self._worktrees, self._checkpoints, places, env)
        merge_services = MergeServices(
            self.registry, self.settings, Trials(services, self.settings), self.bus
        )
        self._merge_queue = MergeQueue(
            MergeStore(self._database), merge_services, self.agents, self._worktrees, self.projects
        )
        self.merging = Merging(
            self._merge_queue, self.registry, self.groups, self._worktrees, self._store
        )
        self.workflows = Workflows(
            workflow_runs := WorkflowRunStore(self._database),
            self.agents,
            self.registry,
            self.merging,
            self.groups,
            self.projects,
            self.settings,
            planner,
            credentials,
            self.bus,
        )
        self.disconnects = Disconnects(
            self.registry, self._merge_queue, self.workflows, self._tasks
        )
        self.scheduler = Scheduler(
            ScheduleStore(self._database),
            planner,
            self.agents,
            self.registry,
            self.workflows,
            self.bus,
        )
        self.comments = Comments(CommentStore(self._database), self.registry, self.agents, services)
        self.standings = Standings(self.registry, services)
        self.inbox = InboxService(
            inbox_store := InboxStore(self._database),
            self._store,
            self.registry,
            self.standings,
            self.workflows,
            self.scheduler,
        )
        self._notifier = InboxNotifier(
            self.inbox, inbox_store, self.bus, self.endings, self.registry, self.settings, env
        )
        self.attempts = Attempts(self.registry, self.groups, self.standings)
        self.group_removal = GroupRemoval(self.registry, self.groups, self.standings, self.removal)
        self.undo = UndoService(self.registry, services)
        self.retention = Retention(
            self.removal,
            self.registry,
            self._store,
            self.bus.log,
            session_store,
            group_store,
            workflow_runs,
            Shrinker(self._database),
            lambda: self.settings.current().retention_days,
        )
        self._doctor = Doctor(
            self.projects, self.settings, self.keys, credentials, self._models, self._workspaces
        )
        self._status = StatusReporter(places, self._database, services, self.agents, started)
        self._server = RpcServer(build_dispatcher(self), self._status.lag.sample)

    async def serve(
        self,
        instance: Instance,
        on_ready: Callable[[], None],
        on_stopping: Callable[[], None],
        owner_fd: int | None = None,
    ) -> None:
        """Run until a shutdown is requested."""
        self._instance = instance
        await self.projects.start()
        self._admission.pause("user", bool(self._database.meta("queuePaused")))
        await self._workspaces.tidy()
        await self._mcp_servers.processes.tidy()
        async with self._database.using_reserve():
            waiting = await self.recovery.recover()
            await self._merge_queue.recover()
            await self.workflows.recover(self.recovery.why_stale(), waiting)
            await self._database.stored_unless_full()
        await self._server.start(instance.listener)
        on_ready()
        self._status.lag.sample()
        self._tasks.start(self._models.warm_up())
        watch = partial(stay_reachable, instance, self._server.listen_on)
        self._tasks.keep_running("Watching the socket", watch)
        self._tasks.keep_running("Retention", self.retention.run)
        self._tasks.keep_running("The notifier", self._notifier.run)
        self._tasks.keep_running("The scheduler", self.scheduler.run)
        if owner_fd is not None:
            self._tasks.keep_running(
                "Outliving the owner", partial(end_after_owner, owner_fd, self)
            )
        await self._stopping.wait()

        on_stopping()
        self._server.refuse_more()
        self._workspaces.begin_shutdown()
        self._tasks.stop_loops()
        self.recovery.record_heartbeat()
        await self.execution.stop()
        await self.workflows.close()
        await self._merge_queue.close()
        self.disconnects.close()
        await self.agents.close()
        await self._server.finish_requests()
        await self._close_parts()
        instance.release()
        # Last, so that a client that sees its connection close may start the next daemon.
        await self._server.close()

    def request_shutdown(self) -> None:
        self._stopping.set()

    def work_under_way(self) -> Iterator[asyncio.Future[Any]]:
        yield from (connection.closed for connection in self._server.connections)
        yield from self._server.requests
        yield from (agent.ended for agent in self.registry.live.values())
        yield from (entry.verdict for entry in self._merge_queue.entries.values())
        yield from self.workflows.tasks

    def drain(self) -> None:
        async def finish_running_agents() -> None:
            await self.agents.drain()
            await asyncio.sleep(LINGER_SECONDS)
            self.request_shutdown()

        self._tasks.start(finish_running_agents())

    async def status(self) -> DaemonStatus:
        return await self._status.report(self._instance.path, self._server.connections)

    async def examine(self, request: Examine) -> Report:
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        own = check_daemon(await self.status(), most_files)
        own += await self._notifier.findings()
        return Report(own + await self._doctor.examine(self._places, request))

    @classmethod
    async def examine_without_daemon(cls, places: Places, request: Examine) -> Report:
        """On the real config and a scratch state, which neither a lock nor damage can bar."""
        with tempfile.TemporaryDirectory() as scratch:
            runtime = cls(replace(places, state=Path(scratch)), {})
            await runtime.projects.start()
            try:
                return Report(await runtime._doctor.examine(places, request))
            finally:
                await runtime._close_parts()

    async def set_paused(self, paused: bool) -> QueueState:
        self._database.set_meta("queuePaused", paused)
        self._admission.pause("user", paused)
        state = self._admission.state
        await self._database.change_stored()
        return state

    async def _close_parts(self) -> None:
        self._status.close()
        await self._mcp_servers.close()
        await asyncio.gather(
            self.projects.close(), self._workspaces.close(), self._worktrees.close()
        )
        await self._tasks.finish()
        await self._checkpoints.close()
        await self._models.close()
        await self._database.close()

    def _run_began(self, agent: Agent) -> None:
        self.recovery.start_heartbeat()
        self._merge_queue.run_began(agent)

    def _tree_saved(self, agent: str, worktree: Worktree) -> None:
        self._tasks.start(self.registry.tree_saved(agent, worktree))

    def _limits_changed(self) -> None:
        self._daily.review()
        self._admission.queue.drain()

    def _is_in_use(self, project: str) -> bool:
        return (
            self.agents.works_in(project)
            or self.workflows.works_in(project)
            or self.bus.is_followed(project)
        )

    def _announce(self, name: str, data: Wire, project: str | None) -> None:
        self.bus.emit(name, data, Scope(project=project))
