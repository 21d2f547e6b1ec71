"""Showing what an agent has changed."""

import asyncio
from collections.abc import Mapping

from subagent_protocol.environment import with_companions, without_secrets
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import AgentRef
from subagent_protocol.places import Places
from subagent_protocol.records import AgentRecord, Diffstat, Worktree
from subagent_protocol.worktrees import ChangedFiles, Diff, MaskedDiff
from subagentd.agents.registry import AgentRegistry
from subagentd.checkpoints import patch
from subagentd.checkpoints.manager import Checkpoints
from subagentd.git.changed_files import changed_files
from subagentd.git.manager import WorktreeManager
from subagentd.git.review import Shown, View, compare
from subagentd.git.tree_plan import TreePlan
from subagentd.landing.masked_diff import masked
from subagentd.policy.env_files import ProjectSecrets
from subagentd.policy.instruction_guard import InstructionGuard
from subagentd.run.checkpoints import checkpoint_root
from subagentd.run.spec import AgentSpec


class Review:
    def __init__(
        self,
        registry: AgentRegistry,
        worktrees: WorktreeManager,
        checkpoints: Checkpoints,
        places: Places,
        daemon_env: Mapping[str, str],
    ) -> None:
        self._places = places
        self._daemon_env = daemon_env
        self._checkpoints = checkpoints
        self._registry = registry
        self._worktrees = worktrees

    async def diff(self, reference: AgentRef) -> Diff:
        return await self._show(reference, compare, Diff(None, "", Diffstat(), "", False))

    async def masked_diff(self, request: MaskedDiff) -> Diff:
        state = await self._registry.load((await self._registry.find(request)).id)
        record, spec = state.record, state.spec
        diff = await self.diff(AgentRef(id=record.id))
        tree = spec.working_tree
        root = tree.origin if tree else checkpoint_root(self._checkpoints, state)
        env = self._daemon_env if request.env is None else request.env
        folders = (root, record.cwd, tree.root if tree else root)
        guard = InstructionGuard(
            self._places,
            without_secrets(self._daemon_env),
            root=record.project,
            cwd=record.cwd,
            env=spec.env,
            rules=spec.access.rules or (),
            secrets=ProjectSecrets(folders, with_companions(spec.pass_env or (), env)),
        )
        return await asyncio.to_thread(masked, diff, root, guard)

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
