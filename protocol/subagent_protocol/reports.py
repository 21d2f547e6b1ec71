"""An agent's state in words, for a client that passes it on to a model."""

from subagent_protocol.params import AgentRef
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Count, Wire


class GetReport(AgentRef, kw_only=True):
    """`verbose` adds an outline of its conversation. `maxChars` cuts the middle of a long text."""

    verbose: bool = False
    max_chars: Count | None = None


class AgentReport(Wire):
    """`text` has the status, notes, branch and result of `agent`, which then counts as read."""

    text: str
    failed: bool
    agent: AgentRecord
