"""At spawn: finding the repository, choosing the base, and refusing what cannot work."""

import os
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.git import (
    lineage,
    partial_clone,
    snapshot,
    sparse,
    submodule_checkout,
    submodules,
    uncommitted,
)
from subagentd.git.branches import valid_name
from subagentd.git.command import Git, GitError
from subagentd.git.filters import drivers, usage
from subagentd.git.head import read_head
from subagentd.git.tree_plan import Lineage, TreePlan
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.util.unicode import valid_text

_FOR_GIT = (
    *("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
    *("EMAIL", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)


class _Source(NamedTuple):
    """The checkout or agent's tree in which the spawn was made."""

    git: Git
    top: str
    origin: str
    git_dir: str
    head: str | None
    tree: str | None = None
    """Its files, if it is an agent's."""


def git_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in _FOR_GIT if env.get(name)}


def make_plan(
    store: TreeStore,
    known_supported: deque[object],
    agent_id: str,
    cwd: str,
    label: str,
    base: str | None,
    include_uncommitted: bool,
    env: Mapping[str, str],
    follows: str | None = None,
) -> tuple[TreePlan, list[str]]:
    """The plan and notes. Writes only loose objects. With `follows`, `base` is that agent's."""
    cwd = os.path.realpath(cwd)
    git_env = git_variables(env)
    outer_id = store.agent_at(cwd)
    outer = store.read(outer_id) if outer_id else None
    source = _agents_tree(store, outer) if outer else _users_checkout(store, cwd, env)
    git = source.git
    head = commit = _resolve(source, base)
    is_at_head = head == source.head
    known = Lineage(users=(head,))
    if follows and (earlier := store.read(follows)):
        known = lineage.inherited(git, earlier, head)
    elif outer and (is_at_head or (base or "").startswith(("HEAD~", "HEAD^"))):
        known, tied = lineage.trace(git, store, outer, head)
        known = lineage.with_work_of(known, outer, head)
        if not include_uncommitted:
            head = commit = tied
    elif base:
        known = lineage.of_named_base(git, store, source.git_dir, head, base)
    staged = None
    if include_uncommitted:
        if not is_at_head:
            message = (
                "Uncommitted changes lie on top of HEAD: give a base or include them, not both."
            )
            raise RpcError(ErrorKind.invalidParams, message)
        tree = source.tree or snapshot.of_checkout(git)
        if outer:
            staged = uncommitted.staged_in_tree(git, store.layout(outer.plan.agent_id), head, tree)
        else:
            staged = uncommitted.staged_in_checkout(git, head)
        commit = uncommitted.base_commit(git, head, staged, tree)
    if commit != head and outer:
        known = replace(known, borrowed=(*known.borrowed, commit))
    elif commit != head:
        known = lineage.with_snapshot(git, known, head, commit)
    root = store.layout(agent_id).tree
    plan = TreePlan(
        agent_id=agent_id,
        label=valid_name(label) or agent_id,
        base=commit,
        head=head,
        staged=staged if commit != head else None,
        root=str(root),
        cwd=str(root / Path(cwd).relative_to(source.top)),
        origin=source.origin,
        git_dir=source.git_dir,
        env=git_env,
        filter_env=outer.plan.filter_env if outer else drivers.variables(env),
        one_path=_can_take_path(source.origin, root, env),
        branch=outer.plan.branch if outer else _branch_in(source.origin),
        lineage=known,
        base_is_users=outer is None and commit == head,
        sparse=outer.plan.sparse if outer else sparse.patterns_of(git),
    )
    notes = _refuse_unsupported(source, plan)
    if not include_uncommitted and is_at_head and _is_dirty(source, head):
        notes.append(
            f"The worktree starts from HEAD ({head[:12]}), without the uncommitted changes in "
            f"{source.top}. To include them, use --include-uncommitted (includeUncommitted)."
        )
    if _has_submodules(source, commit, known_supported):
        plan = replace(plan, has_submodules=True)
        checkout = Git(source.origin, git_env) if outer else git
        is_users_head = outer is None and is_at_head
        notes += submodule_checkout.notes(checkout, plan, mention_edits=is_users_head)
    return plan, notes


def throwaway_plan(store: TreeStore, like: TreePlan, name: str, commit: str) -> TreePlan:
    root = store.layout(name).tree
    return replace(
        like,
        agent_id=name,
        label=name,
        base=commit,
        head=commit,
        staged=None,
        root=str(root),
        cwd=str(root),
        one_path=_can_take_path(like.origin, root, like.env),
        has_submodules=bool(submodules.links(Git.of_repository(like.git_dir, like.env), commit)),
        is_throwaway=True,
    )


def _can_take_path(checkout: str, tree: Path, env: Mapping[str, str]) -> bool:
    """Not if that would cover what the sandbox itself is made of."""
    needed = (tree, env.get("HOME") or Path.home(), Path.home(), sys.base_prefix, "/tmp")
    return not any(Path(path).resolve().is_relative_to(checkout) for path in needed)


def _branch_in(checkout: str) -> str | None:
    head = read_head(checkout)
    if head and head.branch and (name := valid_text(head.branch)) != head.branch:
        message = f"The branch {quote(name)} has invalid UTF-8 in its name. Rename it."
        raise RpcError(ErrorKind.noIsolation, message)
    return head and head.branch


def _users_checkout(store: TreeStore, cwd: str, env: Mapping[str, str]) -> _Source:
    git = Git(cwd, git_variables(env))
    try:
        places = ("--path-format=absolute", "--show-toplevel", "--git-common-dir")
        # Without a commit, the status is 1 and the last line is missing.
        found = git.attempt("rev-parse", *places, "-q", "--verify", "HEAD^{commit}")[1].split("\n")
    except GitError as error:
        message = f"A worktree needs a git repository, and {cwd} is not in a usable one ({error})."
        raise RpcError(ErrorKind.noIsolation, message) from None
    top, git_dir = map(os.path.realpath, found[:2])
    if not Path(cwd).is_relative_to(top):
        raise RpcError(ErrorKind.noIsolation, f"{cwd} is outside its git working tree, {top}.")
    git.folder = top
    for_filters = git_variables(env) | drivers.variables(env)
    git = drivers.with_filters(git, top, git_dir, store.folder.parent, for_filters)
    return _Source(git, top, top, git_dir, found[2] or None)


def _agents_tree(store: TreeStore, state: TreeState) -> _Source:
    plan = state.plan
    git = drivers.for_repository(plan)
    current = snapshot.of_tree(git, state, store.layout(plan.agent_id))
    tree = current.tree or git.tree_of(current.head)
    return _Source(git, plan.root, plan.origin, plan.git_dir, current.head, tree)


def _resolve(source: _Source, base: str | None) -> str:
    if base is None:
        if source.head is None:
            message = f"A worktree starts from a commit, and {source.top} has none. Commit first."
            raise RpcError(ErrorKind.noIsolation, message)
        return source.head
    revision = base
    if source.tree and source.head and base[:5] in ("HEAD", "HEAD~", "HEAD^"):
        revision = source.head + base[4:]
    usable = len(base) < 1000 and base.isprintable() and not base.startswith("^")
    try:
        commit = source.git.commit_at(revision) if usable else None
    except GitError:
        commit = None
    if commit is None:
        message = f"The base {quote(base)} is no commit, branch or tag in {source.origin}."
        raise RpcError(ErrorKind.invalidParams, message)
    return commit


def _is_dirty(source: _Source, head: str) -> bool:
    if source.tree:
        return source.tree != source.git.tree_of(head)
    return bool(source.git("status", "--porcelain", "-unormal", "--ignore-submodules=all"))


def _has_submodules(source: _Source, commit: str, known_supported: deque[object]) -> bool:
    subject = "no submodules", commit
    if subject in known_supported.copy():
        return False
    if not (links := submodules.links(source.git, commit)):
        known_supported.append(subject)
    return bool(links)


def _refuse_unsupported(source: _Source, plan: TreePlan) -> list[str]:
    """Returns notes."""
    try:
        partial_clone.require_objects(source.git, plan, source.origin)
        return usage.check_base(source.git, plan.base, plan.filter_env)
    except GitError as error:
        message = f"Cannot isolate an agent in {source.origin}: {error}. Run it without a worktree."
        raise RpcError(ErrorKind.noIsolation, message) from None
