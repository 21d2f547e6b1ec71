"""Reviewing, merging and removing an isolated agent's work."""

from subagent_protocol.params import AgentRef
from subagent_protocol.records import Diffstat
from subagent_protocol.wire import Wire


class Diff(Wire):
    """The agent's changes against its base. `truncated` says that `patch` is only their start.

    Without a worktree, `base` is empty. Then `unsure` has the files whose change may be someone
    else's, and `leftOut` those that changed but have no checkpoint.
    """

    branch: str | None
    base: str
    diffstat: Diffstat
    patch: str
    truncated: bool
    unsure: list[str] = []
    left_out: list[str] = []


class Opened(Wire):
    """`path` is a worktree, or the folder of an agent that has none."""

    id: str
    path: str


class Remove(AgentRef, kw_only=True):
    force: bool = False


class Removed(Wire):
    """`branch` was deleted with the agent, and `commit` is where it stood."""

    id: str
    branch: str | None
    commit: str | None
