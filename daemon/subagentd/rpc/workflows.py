"""Routes the methods of workflows to a manager that is loaded on first use."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from subagent_protocol import methods
from subagent_protocol.methods import Method, P, R
from subagent_protocol.workflows import RetryWorkflow, RunWorkflow, WorkflowRun, WorkflowRunRef
from subagentd.inbox.service import InboxService
from subagentd.rpc.connection import RequestContext
from subagentd.rpc.disconnects import Disconnects
from subagentd.rpc.dispatch import Dispatcher
from subagentd.workflows.service import Workflows

if TYPE_CHECKING:
    from subagentd.workflows.manager import WorkflowManager


def add_workflow_routes(
    dispatcher: Dispatcher[RequestContext],
    workflows: Workflows,
    disconnects: Disconnects,
    inbox: InboxService,
) -> None:
    def route(method: Method[P, R], work: Callable[["WorkflowManager", P], Awaitable[R]]) -> None:
        async def handle(request: P, _: RequestContext) -> R:
            return await work(await workflows.manager(), request)

        dispatcher.route(method, handle)

    async def get(manager: "WorkflowManager", request: WorkflowRunRef) -> WorkflowRun:
        return inbox.mark_read(await manager.get(request))

    async def start(request: RunWorkflow | RetryWorkflow, call: RequestContext) -> WorkflowRun:
        manager = await workflows.manager()
        run = manager.start(request) if isinstance(request, RunWorkflow) else manager.retry(request)
        return await disconnects.watch_workflow(run, request, call)

    dispatcher.route(methods.WORKFLOW_RUN, start)
    dispatcher.route(methods.WORKFLOW_RETRY, start)
    route(methods.WORKFLOW_LIST, lambda manager, request: manager.preflight.listing(request.cwd))
    route(methods.WORKFLOW_CHECK, lambda manager, request: manager.preflight.check(request))
    route(methods.WORKFLOW_RUNS, lambda manager, request: manager.runs(request))
    route(methods.WORKFLOW_GET, get)
    route(methods.WORKFLOW_STOP, lambda manager, request: manager.stop(request))
