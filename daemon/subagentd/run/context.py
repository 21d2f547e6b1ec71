"""What a run hands to whatever does its work."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, NewType, Protocol

from subagentd.policy.access import Approver
from subagentd.providers.base import Model
from subagentd.run.cache_keeper import CacheKeeper
from subagentd.run.outcome import CannotGoOn, Outcome
from subagentd.run.provider_waits import ProviderWaits
from subagentd.run.state import RunState
from subagentd.run.transcript import Transcript
from subagentd.workspace.base import Workspace
from subagentd.workspace.recorder import ChangeRecorder

if TYPE_CHECKING:
    from subagentd.run.hooks.agent_events import RunHooks

Credentials = NewType("Credentials", Mapping[str, str])
"""One caller's variables: its keys, with their addresses, proxies and certificates.

They stay in memory, and are a command gets only those that `passEnv` names.
"""


class Models(Protocol):
    credentials: Credentials
    """Those that the run needs for its commands, children, MCP servers and outside agent."""

    @property
    def current(self) -> Model: ...

    async def fall_back(self) -> bool:
        """Move on to the next model that is available, if there is one."""

    def switch_to(self, model: Model) -> None:
        """One that has been current before."""


class KeyAwaited(CannotGoOn):
    """The run's key went with the last daemon, but it may wait for its `arrival`."""

    def __init__(self, outcome: Outcome, arrival: Callable[[], Awaitable[Models]]) -> None:
        super().__init__(outcome)
        self.arrival = arrival
        """Raises CannotGoOn if none comes in time."""


class ModelSource(Protocol):
    async def resolve(self) -> Models:
        """Called when the run starts. Raises CannotGoOn."""


class RunContext(NamedTuple):
    state: RunState
    transcript: Transcript
    models: Models
    workspace: Workspace
    approver: Approver
    recorder: ChangeRecorder
    provider_waits: ProviderWaits
    cache_keeper: CacheKeeper
    hooks: "RunHooks | None" = None


class AgentRunner(Protocol):
    async def run(self, context: RunContext) -> Outcome:
        """Work until done. A stop is a cancellation; the caller tidies up the transcript.

        It is called again, in the same run, if mail arrives or a check fails.
        """
