"""Which part of the daemon answers each method."""

import asyncio
from typing import Any, Protocol

from subagent_protocol import PROTOCOL_VERSION, __version__, methods, openrpc, params, results
from subagent_protocol.agent_types import TypeDetail, TypeList
from subagent_protocol.doctor import Examine, Report
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.events import QueueState
from subagent_protocol.models import ListModels, ModelList
from subagent_protocol.saved_prompts import PromptList
from subagent_protocol.sessions import AppendToSession, SessionEnded, SessionRef, ShutDownSession
from subagent_protocol.settings import Settings
from subagent_protocol.usage import GetUsage, UsageReport
from subagent_protocol.wire import Params
from subagentd.admission.groups import Groups
from subagentd.agents.endings import Endings
from subagentd.agents.manager import AgentManager
from subagentd.agents.pending_requests import PendingRequests
from subagentd.agents.recovery import Recovery
from subagentd.agents.registry import AgentRegistry
from subagentd.agents.removal import Removal
from subagentd.agents.reports import report
from subagentd.agents.retention import Retention
from subagentd.config.folders import project_root
from subagentd.config.keys import KeyStore
from subagentd.config.projects import Projects
from subagentd.config.saved_prompts.finder import PromptFinder
from subagentd.config.settings.manager import SettingsManager
from subagentd.events.bus import EventBus
from subagentd.inbox.service import InboxService
from subagentd.landing.attempts import Attempts
from subagentd.landing.comments import Comments
from subagentd.landing.execution import Execution
from subagentd.landing.group_removal import GroupRemoval
from subagentd.landing.merging import Merging
from subagentd.landing.opening import Opening
from subagentd.landing.review import Review
from subagentd.landing.standings import Standings
from subagentd.landing.undo import UndoService
from subagentd.planning.credentials import CredentialSources
from subagentd.planning.sessions import Sessions
from subagentd.rpc.connection import RequestContext
from subagentd.rpc.disconnects import Disconnects
from subagentd.rpc.dispatch import Dispatcher
from subagentd.rpc.execution import execute
from subagentd.rpc.subscriptions import SubscriptionHandlers
from subagentd.rpc.workflows import add_workflow_routes
from subagentd.store.usage import UsageLedger
from subagentd.tools.mcp.logins import McpLogins
from subagentd.workflows.scheduler import Scheduler
from subagentd.workflows.service import Workflows


class Runtime(Protocol):
    prompts: PromptFinder
    agents: AgentManager
    endings: Endings
    bus: EventBus
    requests: PendingRequests
    registry: AgentRegistry
    groups: Groups
    inbox: InboxService
    keys: KeyStore
    mcp_logins: McpLogins
    recovery: Recovery
    retention: Retention
    projects: Projects
    credentials: CredentialSources
    removal: Removal
    review: Review
    comments: Comments
    standings: Standings
    attempts: Attempts
    group_removal: GroupRemoval
    merging: Merging
    opening: Opening
    execution: Execution
    undo: UndoService
    usage: UsageLedger
    scheduler: Scheduler
    sessions: Sessions
    settings: SettingsManager
    store_id: str
    workflows: Workflows
    disconnects: Disconnects

    async def status(self) -> results.DaemonStatus: ...
    async def examine(self, request: Examine) -> Report: ...
    def request_shutdown(self) -> None: ...
    def drain(self) -> None: ...
    async def set_paused(self, paused: bool) -> QueueState: ...


def build_dispatcher(runtime: Runtime) -> Dispatcher[RequestContext]:
    dispatcher: Dispatcher[RequestContext] = Dispatcher()
    for add_routes in (
        _daemon_routes,
        _agent_routes,
        _review_routes,
        _session_routes,
        _schedule_routes,
        _config_routes,
    ):
        add_routes(dispatcher, runtime)
    add_workflow_routes(dispatcher, runtime.workflows, runtime.disconnects, runtime.inbox)
    return dispatcher


def _daemon_routes(dispatcher: Dispatcher[RequestContext], runtime: Runtime) -> None:
    async def initialize(request: params.Initialize, _: RequestContext) -> results.Hello:
        if request.protocol_version not in (None, PROTOCOL_VERSION):
            message = (
                f"This daemon ({__version__}) speaks protocol {PROTOCOL_VERSION}, not "
                f"{request.protocol_version}. Upgrade the older side, and restart the daemon."
            )
            raise RpcError(ErrorKind.protocolVersion, message, supported=PROTOCOL_VERSION)
        return results.Hello(__version__, PROTOCOL_VERSION, runtime.store_id, results.LIMITS)

    async def discover(_: Params, __: RequestContext) -> dict[str, Any]:
        return openrpc.document()

    async def shutdown(request: params.Shutdown, call: RequestContext) -> results.Done:
        call.after_reply.append(runtime.drain if request.drain else runtime.request_shutdown)
        return results.Done()

    async def usage(request: GetUsage, _: RequestContext) -> UsageReport:
        return await runtime.usage.report(request.by, request.days, await project_root(request.cwd))

    route, subscriptions = (
        dispatcher.route,
        SubscriptionHandlers(runtime.bus, runtime.registry, runtime.projects),
    )
    route(methods.INITIALIZE, initialize)
    route(methods.DISCOVER, discover)
    route(methods.DAEMON_STATUS, lambda *_: runtime.status())
    route(methods.DOCTOR, lambda request, _: runtime.examine(request))
    route(methods.DAEMON_SHUTDOWN, shutdown)
    route(methods.GC, lambda request, _: runtime.retention.collect(request))
    route(methods.USAGE, usage)
    route(methods.QUEUE_PAUSE, lambda *_: runtime.set_paused(True))
    route(methods.QUEUE_RESUME, lambda *_: runtime.set_paused(False))
    route(methods.SUBSCRIBE, subscriptions.subscribe)
    route(methods.UNSUBSCRIBE, subscriptions.unsubscribe)


def _agent_routes(dispatcher: Dispatcher[RequestContext], runtime: Runtime) -> None:
    route, agents, groups = dispatcher.route, runtime.agents, runtime.groups
    standings, endings, watch = runtime.standings, runtime.endings, runtime.disconnects.watch_agent
    route(methods.SPAWN, lambda r, call: watch(agents.spawn(r, call.connection.turn), r, call))
    route(methods.RESUME, lambda r, call: watch(agents.resume(r, call.connection.turn), r, call))
    route(methods.GET, lambda request, _: standings.get(request))
    route(methods.REPORT, lambda request, _: report(runtime.registry, request))
    route(methods.LIST, lambda request, _: standings.list_page(request))
    route(methods.WAIT, lambda r, c: standings.of(endings.wait(r, c.connection.closed)))
    route(methods.STEER, lambda request, call: agents.steer(request, call.connection.turn))
    route(methods.ABORT, lambda request, call: agents.abort(request, call.connection.turn))
    route(methods.TRANSCRIPT, lambda request, _: runtime.registry.transcript(request))
    route(methods.APPROVALS_LIST, lambda request, _: runtime.requests.approvals(request))
    route(methods.APPROVALS_RESPOND, lambda request, _: runtime.requests.respond(request))
    route(methods.FORK, lambda r, call: watch(agents.fork(r, call.connection.turn), r, call))
    route(methods.ANSWER, lambda request, _: runtime.requests.answer(request))
    route(methods.GROUP_SET, lambda request, call: groups.configure(request, call.connection.turn))
    route(methods.GROUP_LIST, lambda request, _: groups.listing(request.cwd))
    route(methods.GROUP_WAIT, lambda r, c: endings.wait_for_group(r, c.connection.closed))
    route(
        methods.GROUP_ABORT,
        lambda request, c: runtime.workflows.stop_group(request, c.connection.turn),
    )
    route(methods.COMPACT, lambda request, _: agents.compact(request))
    route(methods.DIFF, lambda request, _: runtime.review.diff(request))
    route(methods.MASKED_DIFF, lambda request, _: runtime.review.masked_diff(request))
    route(methods.CHANGES, lambda request, _: runtime.review.changes(request))
    route(methods.UNDO, lambda request, _: runtime.undo.undo(request))
    merging = runtime.merging
    route(methods.MERGE, lambda request, call: merging.merge(request, call.connection.closed))
    route(methods.MERGE_ALL, lambda request, c: merging.merge_all(request, c.connection.closed))
    route(methods.MERGE_WAIT, lambda request, call: merging.wait(request, call.connection.closed))
    route(methods.MERGE_CANCEL, lambda request, _: merging.cancel(request))
    route(methods.OPEN, lambda request, _: runtime.opening.open(request))
    route(methods.EXEC, lambda request, call: execute(runtime.execution, request, call.connection))
    route(methods.REMOVE, lambda request, _: runtime.removal.remove(request))


def _review_routes(dispatcher: Dispatcher[RequestContext], runtime: Runtime) -> None:
    route, comments = dispatcher.route, runtime.comments
    route(methods.INBOX_LIST, lambda request, _: runtime.inbox.listing(request))
    route(methods.INBOX_DISMISS, lambda request, _: runtime.inbox.dismiss(request))
    route(methods.GROUP_COMPARE, lambda request, _: runtime.attempts.compare(request))
    route(methods.GROUP_REMOVE, lambda request, _: runtime.group_removal.remove(request))
    route(methods.COMMENT_ADD, lambda request, c: comments.add(request, c.connection.turn))
    route(methods.COMMENT_LIST, lambda request, c: comments.listing(request, c.connection.turn))
    route(methods.COMMENT_REMOVE, lambda request, c: comments.remove(request, c.connection.turn))
    route(methods.COMMENT_SEND, lambda request, c: comments.send(request, c.connection.turn))


def _session_routes(dispatcher: Dispatcher[RequestContext], runtime: Runtime) -> None:
    async def append(request: AppendToSession, _: RequestContext) -> results.Done:
        await runtime.sessions.append(request)
        return results.Done()

    async def switch(request: SessionRef, _: RequestContext) -> results.Done:
        await runtime.sessions.switch(request)
        return results.Done()

    async def shutdown(request: ShutDownSession, _: RequestContext) -> SessionEnded:
        await runtime.sessions.end(request.session_id)
        if request.leave_agents:
            return SessionEnded([])
        return SessionEnded(await runtime.agents.stop_session(request.session_id))

    dispatcher.route(methods.SESSION_START, lambda request, _: runtime.sessions.start(request))
    dispatcher.route(methods.SESSION_UPDATE, lambda request, _: runtime.sessions.update(request))
    dispatcher.route(methods.SESSION_APPEND, append)
    dispatcher.route(methods.SESSION_SWITCH, switch)
    dispatcher.route(methods.SESSION_SHUTDOWN, shutdown)


def _schedule_routes(dispatcher: Dispatcher[RequestContext], runtime: Runtime) -> None:
    route, scheduler = dispatcher.route, runtime.scheduler
    route(methods.SCHEDULE_ADD, lambda request, _: scheduler.add(request))
    route(methods.SCHEDULE_LIST, lambda request, _: scheduler.listing(request.cwd))
    route(methods.SCHEDULE_PAUSE, lambda request, _: scheduler.set_paused(request, True))
    route(methods.SCHEDULE_RESUME, lambda request, _: scheduler.set_paused(request, False))
    route(methods.SCHEDULE_REMOVE, lambda request, _: scheduler.remove(request))


def _config_routes(dispatcher: Dispatcher[RequestContext], runtime: Runtime) -> None:
    async def root_of(cwd: str | None) -> str | None:
        return (await runtime.projects.open(cwd, fresh=True)).root

    async def list_models(request: ListModels, _: RequestContext) -> ModelList:
        settings = runtime.settings.current(await root_of(request.cwd))
        sources = runtime.credentials
        return await sources.finder(settings, sources.of_caller(request.env)).listing()

    async def list_types(request: params.InProject, _: RequestContext) -> TypeList:
        return runtime.projects.list_types(await runtime.projects.open(request.cwd, fresh=True))

    async def list_prompts(request: params.InProject, _: RequestContext) -> PromptList:
        root = (await runtime.projects.open(request.cwd)).root
        return await asyncio.to_thread(runtime.prompts.listing, root)

    async def get_type(request: params.TypeRef, _: RequestContext) -> TypeDetail:
        return (await runtime.projects.open(request.cwd, fresh=True)).types.detail(request.name)

    async def get_settings(request: params.InProject, _: RequestContext) -> Settings:
        return runtime.settings.current(await root_of(request.cwd))

    async def set_setting(request: params.SetSetting, _: RequestContext) -> results.SettingApplied:
        return await runtime.settings.apply(request.key, request.value, await root_of(request.cwd))

    async def offer_keys(request: params.OfferKeys, _: RequestContext) -> results.Done:
        runtime.recovery.offer(request.env)
        runtime.workflows.offer(request.env)
        return results.Done()

    route, keys = dispatcher.route, runtime.keys
    route(methods.MODELS_LIST, list_models)
    route(methods.TYPES_LIST, list_types)
    route(methods.TYPES_GET, get_type)
    route(methods.PROMPTS_LIST, list_prompts)
    route(methods.RULES_LIST, lambda request, _: runtime.projects.list_rules(request.cwd))
    route(methods.SETTINGS_GET, get_settings)
    route(methods.SETTINGS_SET, set_setting)
    route(methods.TRUST_GET, lambda request, _: runtime.projects.trust(request.cwd))
    route(
        methods.TRUST_SET, lambda request, _: runtime.projects.trust(request.cwd, request.requests)
    )
    route(methods.TRUST_REVOKE, lambda request, _: runtime.projects.revoke_grants(request))
    route(methods.MCP_LOGIN_INFO, lambda request, _: runtime.mcp_logins.describe(request))
    route(methods.MCP_LOGIN_CHANGED, lambda request, _: runtime.mcp_logins.changed(request))
    route(methods.AUTH_SET, lambda request, _: keys.set(request.provider, request.key))
    route(methods.AUTH_REMOVE, lambda request, _: keys.remove(request.provider))
    route(methods.AUTH_OFFER, offer_keys)
    route(methods.AUTH_LIST, lambda *_: keys.list())
