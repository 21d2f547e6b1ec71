"""Deleting an agent's tree and branches, unless that would lose work. It blocks."""

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.git import review
from subagentd.git.command import GitError
from subagentd.git.reuse_pool import ReusePool
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.git.trees import LATE_MESSAGE, RepositoryGone, Tree
from subagentd.util.unicode import valid_text


def delete(tree: Tree, *, force: bool) -> tuple[str | None, str | None]:
    """Returns the branch, and the commit where it stood."""
    if not force:
        try:
            if why := tree.why_kept():
                message = f"The worktree {tree.plan.root} stays: {why}. To drop it, use --force."
                raise RpcError(ErrorKind.unmerged, valid_text(message))
            tree.save(LATE_MESSAGE)
        except (GitError, OSError) as error:
            raise _unsaved(tree.plan, error) from None
    commit = review.delete_branches(tree.git, tree.store, tree.state, force)
    tree.discard(force=force)
    tree.store.forget(tree.state)
    return tree.state.branch if commit else None, commit


def delete_without_repository(
    store: TreeStore, reuse_pool: ReusePool, plan: TreePlan, branch: str | None, force: bool
) -> None:
    layout = store.layout(plan.agent_id)
    if layout.folder.exists():
        if not force:
            raise _unsaved(plan, RepositoryGone(plan, plan.git_dir, branch))
        reuse_pool.delete(reuse_pool.set_aside(layout), force=True)
    store.forget(store.read(plan.agent_id) or TreeState(plan=plan, start=plan.base))


def _unsaved(plan: TreePlan, why: object) -> RpcError:
    message = f"The work in {plan.root} is not saved ({why}). To drop it, use --force."
    return RpcError(ErrorKind.unmerged, valid_text(message))
