"""What the turn loop needs from a tool, and what it gives one."""

from typing import Any, NamedTuple, Protocol

from subagentd.policy.access import Approver
from subagentd.workspace.base import ToolError as ToolError
from subagentd.workspace.base import ToolOutput, Workspace
from subagentd.workspace.recorder import ChangeRecorder


class Traits(NamedTuple):
    parallel: bool
    """Calls may run beside each other."""
    stored_first: bool
    """A call has an effect outside the store, so it waits until it is in the transcript."""
    progress: bool
    """A new call may mend what failed before, so it clears the count of repeated failures."""


READS = Traits(parallel=True, stored_first=False, progress=False)
CHANGES = Traits(parallel=False, stored_first=True, progress=True)


class ToolContext(NamedTuple):
    agent_id: str
    call_id: str
    workspace: Workspace
    approver: Approver
    recorder: ChangeRecorder


class Tool(Protocol):
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments."""
    traits: Traits

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        """Return bounded, valid Unicode, or raise ToolError. Cancelling leaves nothing running."""
