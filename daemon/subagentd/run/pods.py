"""Giving a tree of an agent's a pod, if that agent has an engine."""

from functools import partial
from typing import TYPE_CHECKING

from subagentd.git.manager import WorktreeManager
from subagentd.git.tree_plan import TreePlan
from subagentd.run.spec import AgentSpec
from subagentd.workspace.factory import Workspaces

if TYPE_CHECKING:
    from subagentd.workspace.remote.pod_tree import PodTree, Wait


def pod_for(
    spec: AgentSpec,
    tree: TreePlan | None,
    workspaces: Workspaces,
    worktrees: WorktreeManager,
    wait: "Wait",
) -> "PodTree | None":
    """Nothing starts until a workspace is prepared on it. The caller must close it."""
    if not (spec.engine and tree):
        return None
    source = partial(worktrees.source_for_pod, tree)
    return workspaces.pod_tree(spec.engine.name, spec.engine.settings, spec.env, source, wait)
