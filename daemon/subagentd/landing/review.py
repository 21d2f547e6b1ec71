"""Showing a person what an agent has changed."""

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import AgentRef
from subagent_protocol.records import AgentRecord, Diffstat, Worktree
from subagent_protocol.worktrees import ChangedFiles, Diff
from subagentd.agents.registry import AgentRegistry
from subagentd.checkpoints import patch
from subagentd.checkpoints.manager import Checkpoints
from subagentd.git.changed_files import changed_files
from subagentd.git.manager import WorktreeManager
from subagentd.git.review import Shown, View, compare
from subagentd.git.tree_plan import TreePlan
from subagentd.run.checkpoints import checkpoint_root
from subagentd.run.spec import AgentSpec


class Review:
    def __init__(
        self, registry: AgentRegistry, worktrees: WorktreeManager, checkpoints: Checkpoints
    ) -> None:
        self._checkpoints = checkpoints
        self._registry = registry
        self._worktrees = worktrees

    async def diff(self, reference: AgentRef) -> Diff:
        return await self._show(reference, compare, Diff(None, "", Diffstat(), "", False))

    async def changes(self, reference: AgentRef) -> ChangedFiles:
        return await self._show(reference, changed_files, ChangedFiles([], False))

    async def _show(self, reference: AgentRef, view: View[Shown], nothing: Shown) -> Shown:
        record = await self._registry.snapshot(await self._registry.find(reference))
        state = await self._registry.load(record.id)
        if state.spec.tree:
            return await self._worktrees.diff(*tree_of(record, state.spec), view)
        root = checkpoint_root(self._checkpoints, state)
        return await self._checkpoints.use(
            root, state.spec.env, lambda folder: patch.diff(folder, record.id, view, nothing)
        )


def tree_of(record: AgentRecord, spec: AgentSpec) -> tuple[TreePlan, Worktree]:
    if not spec.tree or not record.worktree:
        message = f"Agent {record.id} had no worktree: any changes it made are in {record.cwd}."
        raise RpcError(ErrorKind.wrongState, message, id=record.id)
    return spec.tree, record.worktree
