"""The branch that work lands on."""

import os

from subagent_protocol.wire import Value
from subagentd.git.command import Git
from subagentd.git.refusal import refusal
from subagentd.git.tree_plan import TreePlan
from subagentd.util.unicode import valid_text

_IN_PROGRESS_MARKERS = (
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
)


class Target(Value, frozen=True):
    """It is stored with each queued merge, and each has one queue."""

    git_dir: str
    branch: str | None
    detached_in: str | None = None
    """Without a branch, the checkout whose HEAD moves."""

    @property
    def name(self) -> str:
        return valid_text(self.branch or "HEAD")


def resolve(git: Git, plan: TreePlan, into: str | None) -> Target:
    """By default, what is checked out where the agent was spawned. Raises RpcError."""
    if not (branch := into or git("branch", "--show-current")):
        raise refusal(f"No branch is checked out in {git.folder}", "Switch to one.")
    return Target(plan.git_dir, branch)


def tip(target: Target, plan: TreePlan) -> str:
    """Raises RpcError if it cannot be moved now."""
    git = Git(plan.origin, plan.env)
    git_dir = git("rev-parse", "--absolute-git-dir")
    if any(os.path.exists(os.path.join(git_dir, name)) for name in _IN_PROGRESS_MARKERS):
        problem = f"A merge, rebase or the like is under way in {git.folder}"
        raise refusal(problem, "Finish it first.")
    if git("branch", "--show-current") != target.branch or not (head := git.commit_at("HEAD")):
        raise refusal(f"{target.name} is not checked out in {git.folder}", "Switch to it.")
    return head
