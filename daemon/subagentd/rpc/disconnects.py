"""Stopping the work that was asked for with `stopOnDisconnect`, once its connection has closed."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from subagent_protocol.params import RunOptions
from subagent_protocol.records import AgentRecord
from subagent_protocol.workflows import RetryWorkflow, RunWorkflow, StopWorkflow, WorkflowRun
from subagentd.agents.registry import AgentRegistry
from subagentd.landing.queue import MergeQueue
from subagentd.rpc.connection import RequestContext
from subagentd.run.outcome import CALLER_GONE, DAEMON_GONE
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.workflows.service import Workflows


class Disconnects:
    def __init__(
        self,
        registry: AgentRegistry,
        merges: MergeQueue,
        workflows: Workflows,
        tasks: BackgroundTasks,
    ) -> None:
        self._registry = registry
        self._merges = merges
        self._workflows = workflows
        self._tasks = tasks
        # By the id of an agent or a workflow's run, the connection that started it last.
        self._owners: dict[str, asyncio.Future[None]] = {}

    async def watch_agent(
        self, starting: Awaitable[AgentRecord], request: RunOptions, call: RequestContext
    ) -> AgentRecord:
        record = await starting
        if request.stop_on_disconnect:
            ids = {record.id}
            if record.attempt and record.run == 1:
                live = (agent.record for agent in self._registry.live.values())
                ids |= {each.id for each in live if each.attempt and each.attempt.task == record.id}
            for agent_id in ids:
                self._on_close(call, agent_id, self._stop_agent)
        return record

    async def watch_workflow(
        self,
        starting: Awaitable[WorkflowRun],
        request: RunWorkflow | RetryWorkflow,
        call: RequestContext,
    ) -> WorkflowRun:
        run = await starting
        if request.stop_on_disconnect:
            self._on_close(call, run.id, self._stop_workflow)
        else:
            self._owners.pop(run.id, None)
        return run

    def close(self) -> None:
        """The connections end with the daemon. The next one stops the workflows and merges."""
        self._owners.clear()
        for agent in list(self._registry.live.values()):
            if agent.state.spec.stop_on_disconnect:
                agent.stop(DAEMON_GONE)

    def _on_close(self, call: RequestContext, work_id: str, stop: Callable[[str], None]) -> None:
        self._owners[work_id] = closed = call.connection.closed
        closed.add_done_callback(partial(self._closed, work_id, stop))

    def _closed(
        self, work_id: str, stop: Callable[[str], None], closed: asyncio.Future[None]
    ) -> None:
        if self._owners.get(work_id) is closed:
            del self._owners[work_id]
            stop(work_id)

    def _stop_agent(self, agent_id: str) -> None:
        """Someone else may have resumed or queued it since, and that goes on."""
        if (entry := self._merges.entries.get(agent_id)) and entry.order.stop_on_disconnect:
            self._tasks.start(self._merges.cancel(entry))
        if (agent := self._registry.under_way(agent_id)) and agent.state.spec.stop_on_disconnect:
            agent.stop(CALLER_GONE)

    def _stop_workflow(self, run_id: str) -> None:
        async def stop() -> None:
            await (await self._workflows.manager()).stop(
                StopWorkflow(id=run_id, disconnecting=True)
            )

        if self._workflows.is_open(run_id):
            self._tasks.start(stop())
