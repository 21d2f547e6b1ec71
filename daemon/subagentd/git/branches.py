"""Naming, making and moving an agent's branches, and never anyone else's."""

import contextlib
import itertools
import re
from pathlib import Path

from subagentd.git.command import Git, GitError
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeState, TreeStore


def valid_name(label: str) -> str:
    """One part of a branch name, which needs no quoting in a shell. It may be empty."""
    name = re.sub(r"[^\w.]+|\.{2,}", "-", label[:50]).strip("-.")
    return re.sub(r"\.lock$", "-lock", name)


def pin_ref(agent_id: str) -> str:
    return f"refs/subagent-bases/{agent_id}"


def pin_base(plan: TreePlan) -> None:
    """Keep the base from git's garbage collection, whatever becomes of the user's branches."""
    Git.of_repository(plan.git_dir, plan.env)("update-ref", pin_ref(plan.agent_id), plan.base)


def unpin_base(plan: TreePlan, git: Git | None = None) -> None:
    git, ref = git or Git.of_repository(plan.git_dir, plan.env), pin_ref(plan.agent_id)
    git("update-ref", "--no-deref", "-d", ref)
    # Git keeps these folders when their last ref goes, and makes them again when it needs them.
    for file in (ref, f"logs/{ref}"):
        with contextlib.suppress(OSError):
            Path(plan.git_dir, file).parent.rmdir()


def remove_stale_locks(state: TreeState, before_ns: int) -> None:
    """Those of the agent's own refs, which a git that was killed with its daemon leaves."""
    for ref in (pin_ref(state.plan.agent_id), *(f"refs/heads/{name}" for name in state.branches)):
        lock = Path(state.plan.git_dir, f"{ref}.lock")
        with contextlib.suppress(OSError):
            if lock.stat().st_mtime_ns < before_ns:
                lock.unlink()
    for inner in state.submodules.values():
        remove_stale_locks(inner, before_ns)


def tip_of(git: Git, branch: str | None) -> str | None:
    return git.commit_at(f"refs/heads/{branch}") if branch else None


def checked_out_at(git: Git, branch: str) -> str | None:
    for entry in git("worktree", "list", "--porcelain", "-z").split("\0\0"):
        lines = entry.split("\0")
        if f"branch refs/heads/{branch}" in lines:
            return lines[0].removeprefix("worktree ")
    return None


def move(git: Git, branch: str, commit: str, old: str = "") -> None:
    """Fails unless the branch stands at `old`, or with none, does not exist."""
    options = ("--no-deref", "--create-reflog", "-m", "subagentd")
    git("update-ref", *options, f"refs/heads/{branch}", commit, old)


def create(git: Git, store: TreeStore, state: TreeState, label: str, commit: str) -> str:
    """A new branch at the commit, or the one that an attempt before a crash made."""
    lines = git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
    existing = dict(line.split(" ") for line in lines.split("\n") if line)
    for branch in state.branches:
        if existing.get(branch) == commit:
            return branch
    # In lower case, for file systems that know no other; and a ref cannot also be a folder.
    taken = {name.casefold() for name in existing}
    prefix = "subagent-" if "subagent" in taken else "subagent/"
    taken |= {"/".join(name.split("/")[:depth]) for name in taken for depth in (1, 2)}
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    branch = next(
        name
        for name in (prefix + label + suffix for suffix in suffixes)
        if name.casefold() not in taken
        and name not in state.branches
        and store.claim(state.plan, name)
    )
    state.branches.append(branch)
    store.write(state)
    try:
        move(git, branch, commit)
    except GitError:
        if tip_of(git, branch) != commit:
            state.branches.remove(branch)
            store.write(state)
        raise
    return branch
