"""The parts of the daemon that every run works with."""

from collections.abc import Callable
from typing import NamedTuple

from subagentd.admission.daily_spend import DailySpend
from subagentd.admission.limits import Admission
from subagentd.checkpoints.manager import Checkpoints
from subagentd.events.bus import EventBus
from subagentd.git.manager import WorktreeManager
from subagentd.git.status import SharedStatus
from subagentd.providers.rate_limits import RateLimits
from subagentd.run.context import AgentRunner
from subagentd.store.agents import AgentStore
from subagentd.store.trust import TrustStore
from subagentd.util.step_batcher import StepBatcher
from subagentd.workspace.factory import Workspaces


class RunServices(NamedTuple):
    store: AgentStore
    bus: EventBus
    admission: Admission
    daily: DailySpend
    runner: AgentRunner
    workspaces: Workspaces
    worktrees: WorktreeManager
    checkpoints: Checkpoints
    batcher: StepBatcher
    trust: TrustStore
    statuses: SharedStatus
    rate_limits: RateLimits
    max_wait_hours: Callable[[str], float]
    """By project."""
