"""Groups: a label in a project, with its own limit and a shared budget."""

from typing import Annotated, Literal

from msgspec import Meta

from subagent_protocol.params import Folder, Label
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Count, Dollars, Params, Wire
from subagent_protocol.worktrees import Removed


class GroupRef(Params, kw_only=True):
    """`cwd` names the project. It is needed only if several have a group of this name."""

    group: Label
    cwd: Folder | None = None


class SetGroup(Params, kw_only=True):
    """0 is unlimited. What is left out stays as it is."""

    group: Label
    cwd: Folder
    max_concurrent: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    max_cost_usd: Dollars | None = None
    max_tokens: Count | None = None


class WaitForGroup(GroupRef, kw_only=True):
    until: Literal["all", "any"] = "all"
    timeout_ms: Count | None = None


class GroupState(Wire, kw_only=True):
    """`succeeded` and `failed` count agents. `lastEnded` is the agent whose run ended last.

    With `workflow`, the group is a run of that workflow, which `workflows.get` describes.
    """

    group: str
    project: str
    max_concurrent: int
    max_cost_usd: float
    max_tokens: int
    cost_usd: float
    tokens: int
    active: int
    succeeded: int
    failed: int
    last_ended: str | None
    workflow: str | None = None


class GroupList(Wire):
    groups: list[GroupState]


class CompareGroup(GroupRef, kw_only=True):
    """With `task`, only the attempts at that task."""

    task: Label | None = None


class Comparison(Wire):
    """At most 100 of the `total`, best first.

    Best is a run that succeeded with changes, then a passed check, no conflict, fewer changed
    lines and a lower cost.
    """

    group: str
    agents: list[AgentRecord]
    total: int


class RemoveGroup(GroupRef, kw_only=True):
    """`force` also drops work that is not merged. An agent that has not ended is always kept."""

    force: bool = False


class Kept(Wire):
    """`kind` is that of the error with which `agents.remove` would answer."""

    id: str
    name: str | None
    kind: str
    message: str


class GroupRemoved(Wire):
    removed: list[Removed]
    kept: list[Kept]
