"""The daemon's way to its workflows. Their code is loaded only once one is used."""

import asyncio
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from subagent_protocol.groups import GroupRef, GroupState
from subagent_protocol.workflows import StopWorkflow
from subagentd.admission.groups import Groups
from subagentd.agents.manager import AgentManager
from subagentd.agents.registry import AgentRegistry
from subagentd.config.projects import Projects
from subagentd.config.settings.manager import SettingsManager
from subagentd.events.bus import EventBus
from subagentd.landing.merging import Merging
from subagentd.planning.credentials import CredentialSources
from subagentd.planning.planner import Planner
from subagentd.store.workflow_runs import WorkflowRunStore

if TYPE_CHECKING:
    from subagentd.workflows.manager import WorkflowManager


class Workflows:
    def __init__(
        self,
        store: WorkflowRunStore,
        agents: AgentManager,
        registry: AgentRegistry,
        merging: Merging,
        groups: Groups,
        projects: Projects,
        settings: SettingsManager,
        planner: Planner,
        credentials: CredentialSources,
        bus: EventBus,
    ) -> None:
        def build() -> "WorkflowManager":
            from subagentd.workflows.driver import DriverServices
            from subagentd.workflows.manager import WorkflowManager
            from subagentd.workflows.step_agents import StepAgents

            services = DriverServices(StepAgents(agents, registry, merging), store, bus, settings)
            return WorkflowManager(services, groups, projects, planner, credentials)

        self._build = build
        self._agents = agents
        self._groups = groups
        self._manager: WorkflowManager | None = None
        self._left_open = store.load_open()
        # Now, since the last agent of a step may end while the daemon recovers.
        for run_id in self._left_open:
            groups.spawns.begin(run_id)

    async def manager(self) -> "WorkflowManager":
        if not self._manager:
            await asyncio.to_thread(importlib.import_module, "subagentd.workflows.manager")
            self._manager = self._manager or self._build()
        return self._manager

    async def recover(self, stale: str | None, waiting: set[str]) -> None:
        bodies, self._left_open = list(self._left_open.values()), {}
        if bodies:
            await (await self.manager()).recover(bodies, stale, waiting)

    def is_open(self, run_id: str) -> bool:
        return bool(self._manager and self._manager.is_open(run_id))

    @property
    def tasks(self) -> list[asyncio.Task[object]]:
        return self._manager.tasks if self._manager else []

    def works_in(self, project: str) -> bool:
        return bool(self._manager and self._manager.works_in(project))

    def offer(self, env: Mapping[str, str]) -> None:
        if self._manager:
            self._manager.offer(env)

    async def stop_group(self, reference: GroupRef, turn: asyncio.Lock) -> GroupState:
        """Stopping a run's group stops the run, or its next step would start."""
        if self._manager and self._manager.is_open(reference.group):
            await self._manager.stop(StopWorkflow(id=(await self._groups.find(reference)).name))
        return await self._agents.stop_group(reference, turn)

    async def close(self) -> None:
        if self._manager:
            await self._manager.close()
