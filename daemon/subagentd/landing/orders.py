"""One agent's place in a merge queue."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, TypeVar

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.merges import Merged, MergeOptions
from subagent_protocol.wire import Wire
from subagentd.git.command import GitError
from subagentd.git.landing.target import Target
from subagentd.git.manager import WorktreeManager
from subagentd.git.tree_plan import TreePlan
from subagentd.git.trees import Tree
from subagentd.landing.review import tree_of
from subagentd.run.state import RunState
from subagentd.util.unicode import valid_text
from subagentd.util.uninterrupted import uninterrupted

T = TypeVar("T")
Verdict = Merged | RpcError


class Order(Wire):
    """It is stored, so its options have no `env`."""

    agent: str
    options: MergeOptions
    target: Target | None = None
    """None until the run that asked for the merge has ended."""
    message: str | None = None
    """From the first report, since that of a fix is only about the fix."""
    fixes: int = 0
    unattended: bool = False
    stop_on_disconnect: bool = False
    """These two are as for the run or the workflow that asked for the merge."""

    @property
    def asked_for(self) -> list[Literal["squash", "pr"]]:
        """The options that say how the work lands, which another try must repeat."""
        names: tuple[Literal["squash", "pr"], ...] = ("squash", "pr")
        return [name for name in names if getattr(self.options, name)]


class Entry:
    def __init__(self, order: Order, caller: Mapping[str, str] | None) -> None:
        self.order = order
        self.caller = caller
        """With its secrets, and so None after a restart."""
        self.is_fixing = False
        """While the queue itself resumes the agent."""
        self.verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()


class Candidate(NamedTuple):
    """An entry, and its agent as it was when a round began."""

    entry: Entry
    state: RunState
    worktrees: WorktreeManager

    @property
    def options(self) -> MergeOptions:
        return self.entry.order.options

    @property
    def plan(self) -> TreePlan:
        return tree_of(self.state.record, self.state.spec)[0]

    @property
    def branch(self) -> str | None:
        return tree_of(self.state.record, self.state.spec)[1].branch

    @property
    def variables(self) -> Mapping[str, str]:
        return self.entry.caller or self.state.spec.stored_variables

    async def with_tree(self, work: Callable[[Tree], T]) -> T:
        """In a thread. Raises RpcError."""
        plan, worktree = tree_of(self.state.record, self.state.spec)
        return await self.worktrees.with_tree(plan, worktree, "Could not merge", work)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For git's work that is not on the agent's tree or branches. Raises RpcError."""
        try:
            return await uninterrupted(asyncio.to_thread(work))
        except (GitError, OSError) as error:
            raise RpcError(ErrorKind.git, valid_text(f"Could not merge: {error}")) from error
