"""Giving a person a folder that holds an agent's work."""

from contextlib import nullcontext

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import AgentRef
from subagent_protocol.worktrees import Opened
from subagentd.agents.registry import AgentRegistry
from subagentd.git.manager import WorktreeManager


class Opening:
    def __init__(self, registry: AgentRegistry, worktrees: WorktreeManager) -> None:
        self._registry = registry
        self._worktrees = worktrees

    async def open(self, reference: AgentRef, *, in_sandbox: bool = False) -> Opened:
        registry = self._registry
        record = await registry.snapshot(await registry.find(reference))
        if not (working_tree := (await registry.load(record.id)).spec.working_tree):
            return Opened(record.id, record.cwd)
        owner = working_tree.agent_id
        # A run's setup can take long, and a merge must not wait for that only to be refused.
        async with nullcontext() if registry.under_way(owner) else registry.lock(owner):
            agent = registry.under_way(owner)
            state = agent.state if agent else await registry.load(owner)
            assert state.spec.tree and state.record.worktree
            if agent and state.spec.base_from and not state.progress.has_inputs:
                message = f"Agent {owner} has no base until {state.spec.base_from} has ended."
                raise RpcError(ErrorKind.wrongState, message, id=owner)
            worktree = await self._worktrees.open_for_person(
                state.spec.tree, state.record.worktree, in_sandbox=in_sandbox
            )
            if not agent or registry.under_way(owner) is agent:
                state.set_worktree(worktree, announce=True)
        if agent and not registry.under_way(owner):
            await registry.tree_saved(owner, worktree)
        await registry.snapshot(state.record)
        return Opened(record.id, working_tree.root)
