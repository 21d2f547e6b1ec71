"""The branch that work lands on, and the checkout that has it."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.wire import Value
from subagentd.git.command import Git
from subagentd.git.filters import drivers
from subagentd.git.refusal import refusal
from subagentd.git.tree_plan import TreePlan
from subagentd.policy.committing import git_folders
from subagentd.util.unicode import valid_text

_IN_PROGRESS_MARKERS = (
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
)
# These detach HEAD, and name the branches that they will come back to.
_CLAIMS = {
    "rebase-merge/head-name": "rebased",
    "rebase-merge/update-refs": "rebased",
    "rebase-apply/head-name": "rebased",
    "BISECT_START": "bisected",
}


class Target(Value, frozen=True):
    """It is stored with each queued merge, and each has one queue."""

    git_dir: str
    branch: str | None
    detached_in: str | None = None
    """Without a branch, the checkout whose HEAD moves."""

    @property
    def name(self) -> str:
        return valid_text(self.branch or "HEAD")

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}" if self.branch else "HEAD"


class Position(NamedTuple):
    commit: str
    checkout: str | None
    """None for a branch that is checked out nowhere."""


def resolve(git: Git, plan: TreePlan, into: str | None) -> Target:
    """By default, what is checked out where the agent was spawned. Raises RpcError."""
    if into:
        return Target(plan.git_dir, _named_branch(git, plan, into))
    if branch := git("branch", "--show-current"):
        return Target(plan.git_dir, branch)
    locate(git, target := Target(plan.git_dir, None, plan.origin))
    return target


def tip(target: Target, plan: TreePlan) -> str:
    """Raises RpcError if it cannot be moved now."""
    return locate(git_in(target.detached_in or plan.origin, plan), target).commit


def git_in(checkout: str, plan: TreePlan) -> Git:
    return drivers.for_tree(Git(checkout, plan.env), plan)


def locate(git: Git, target: Target) -> Position:
    """`git` is in the detached checkout, or else in any. Raises RpcError as `tip` does."""
    position = _of_branch(git, target) if target.branch else _of_detached_head(git)
    if position.checkout:
        require_idle(position.checkout)
    return position


def require_idle(checkout: str) -> None:
    if _has_any(checkout, *_IN_PROGRESS_MARKERS):
        raise refusal(f"A merge, rebase or the like is under way in {checkout}", "Finish it first.")


def _has_any(checkout: str, *names: str) -> bool:
    return any(
        Path(folder, name).exists() for folder in git_folders(checkout)[:1] for name in names
    )


class _Branch(NamedTuple):
    commit: str
    alias_of: str
    checkout: str


def _look_up(git: Git, ref: str) -> _Branch | None:
    fields = "%(refname)%00%(objectname)%00%(symref)%00%(HEAD)%00%(worktreepath)%00"
    found = git.items("for-each-ref", "--count=1", f"--format={fields}", ref)
    if found[:1] != [ref]:
        return None
    _, commit, alias_of, here, checkout = found
    return _Branch(commit, alias_of, git.folder if here == "*" else checkout)


def _named_branch(git: Git, plan: TreePlan, name: str) -> str:
    ref = f"refs/heads/{name}"
    if name.startswith("-") or git.attempt("check-ref-format", ref)[0]:
        problem = f"{name!r} is not a branch's name."
    elif name != plan.branch and (name.startswith("subagent/") or name == f"subagent-{plan.label}"):
        problem = f"{name} is an agent's branch. Merge into one of your own."
    elif found := _look_up(git, ref):
        return found.alias_of.removeprefix("refs/heads/") or name
    else:
        problem = f"There is no branch {name} in {plan.origin}. Create it first."
    raise RpcError(ErrorKind.invalidParams, valid_text(problem))


def _of_branch(git: Git, target: Target) -> Position:
    if not (found := _look_up(git, target.ref)):
        raise refusal(f"The branch {target.name} is gone, or has no commit yet")
    common = Path(target.git_dir)
    for folder in (common, *common.glob("worktrees/*")):
        for name, doing in _CLAIMS.items():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                lines = os.fsdecode((folder / name).read_bytes()).split("\n")
                if target.ref in lines or target.branch in lines:
                    raise refusal(f"{target.name} is being {doing}", "Finish that first.")
    if found.checkout not in ("", git.folder):
        folders = git_folders(found.checkout)
        if not folders or Path(folders[-1]).resolve() != common.resolve():
            problem = f"{target.name} is checked out in {found.checkout}, which is missing"
            raise refusal(problem, "Run `git worktree repair` or `git worktree prune`.")
    return Position(found.commit, found.checkout or None)


def _of_detached_head(git: Git) -> Position:
    commit, ref = git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split("\n")
    if ref != "HEAD":
        problem = f"The work was queued for a detached HEAD, which {git.folder} no longer has"
        raise refusal(problem, "Merge again.")
    if _has_any(git.folder, "BISECT_START"):
        raise refusal(f"A bisection is under way in {git.folder}", "Finish it first.")
    return Position(commit, git.folder)
