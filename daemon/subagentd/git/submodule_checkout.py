"""Finding the submodules that the user has initialised, and giving them to a tree."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from subagentd.git import partial_clone, private_repo, sparse, submodules
from subagentd.git.command import Git, GitError
from subagentd.git.filters import drivers, usage
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState
from subagentd.policy.committing import git_folders
from subagentd.policy.tree_notes import TreeNotes, by_alias
from subagentd.util.listing import listed


class _Source(NamedTuple):
    """A submodule in the user's checkout."""

    name: str
    checkout: Git
    plan: TreePlan


class _Unavailable(Exception):
    """Why a submodule stays an empty folder."""


def checkout_at(folder: str, plan: TreePlan) -> Git | None:
    """The user's checkout of a submodule, if there is one."""
    if not submodules.is_plain_folder(Path(folder)) or not os.path.exists(f"{folder}/.git"):
        return None
    # Named, or git would take a broken one for a folder of the superproject.
    git = Git(folder, plan.env | {"GIT_DIR": f"{folder}/.git", "GIT_WORK_TREE": folder})
    return drivers.for_tree(
        git, replace(plan, git_dir=(git_folders(folder) or [f"{folder}/.git"])[-1])
    )


def registered(checkout: Git, commit: str) -> dict[str, str]:
    """The name of each submodule that the user has initialised, by its path."""
    query = (
        "config",
        "-z",
        f"--blob={commit}:.gitmodules",
        "--get-regexp",
        r"^submodule\..*\.path$",
    )
    entries = (each.partition("\n") for each in checkout.attempt(*query)[1].split("\0")[:-1])
    names = {path: key[len("submodule.") : -len(".path")] for key, _, path in entries}
    return {
        path: name
        for path, name in names.items()
        if f"submodule.{name}.url" in checkout.config or checkout.is_set(f"submodule.{name}.active")
    }


def _sources(checkout: Git, plan: TreePlan, commit: str) -> dict[str, _Source | _Unavailable]:
    found: dict[str, _Source | _Unavailable] = {}
    links = submodules.links(checkout, commit)
    names = registered(checkout, commit) if links else {}
    for path, link in links.items():
        try:
            found[path] = _source(f"{checkout.folder}/{path}", names.get(path), plan, link)
        except _Unavailable as why:
            found[path] = why
    return found


def _source(folder: str, name: str | None, outer: TreePlan, commit: str) -> _Source:
    try:
        if not name or not (checkout := checkout_at(folder, outer)):
            raise _Unavailable(
                "not initialised in your checkout; run `git submodule update --init --recursive`"
            )
        git_dir = checkout("rev-parse", "--path-format=absolute", "--git-common-dir")
        if not checkout.commit_at(commit):
            raise _Unavailable(f"its commit {commit[:12]} is not here; run `git fetch` in it")
        # `root` and `origin` stay those of the whole tree.
        plan = replace(outer, base=commit, head=commit, git_dir=os.path.realpath(git_dir))
        plan = replace(plan, staged=None, sparse=sparse.patterns_of(checkout))
        partial_clone.require_objects(checkout, plan, folder)
    except GitError as error:
        raise _Unavailable(str(error)) from None
    return _Source(name, checkout, plan)


def notes(checkout: Git, plan: TreePlan, *, mention_edits: bool) -> list[str]:
    """On what the tree will not have."""
    empty: dict[str, list[str]] = {}
    edited = []
    on_filters: list[str] = []
    for path, source in _walk(checkout, plan, ""):
        if isinstance(source, _Unavailable):
            empty.setdefault(str(source), []).append(path)
            continue
        found = usage.check_base(source.checkout, source.plan.base, plan.filter_env)
        on_filters += (f"In {listed([path])}: {note}" for note in found)
        if mention_edits and (
            source.checkout.commit_at("HEAD") != source.plan.base
            or source.checkout("status", "--porcelain", "-unormal", "--ignore-submodules=all")
        ):
            edited.append(path)
    found = [
        f"These submodules are empty folders in the worktree: {listed(paths)} ({why})."
        for why, paths in empty.items()
    ]
    if edited:
        found.append(
            f"The worktree does not have your changes inside these submodules: {listed(edited)}. "
            "--include-uncommitted takes the commit that a submodule is at, but no edits in it."
        )
    return found + on_filters


def _walk(
    checkout: Git, plan: TreePlan, above: str
) -> Iterator[tuple[str, _Source | _Unavailable]]:
    for path, source in _sources(checkout, plan, plan.base).items():
        yield above + path, source
        if isinstance(source, _Source):
            yield from _walk(source.checkout, source.plan, f"{above}{path}/")


def check_out(state: TreeState, layout: TreeLayout) -> None:
    """Fill the folders of a new tree's submodules, and note them in its state."""
    plan = state.plan
    if plan.has_submodules:
        _fill(Git(plan.origin, plan.env), state, layout)


def _fill(checkout: Git, state: TreeState, layout: TreeLayout) -> None:
    state.empty_submodules = []
    for earlier in state.submodules.values():
        earlier.ready = False
    for path, source in _sources(checkout, state.plan, state.start).items():
        key, inner_layout = os.fsencode(path), submodules.layout_of(layout, path)
        if isinstance(source, _Unavailable) or not submodules.is_plain_folder(inner_layout.tree):
            state.empty_submodules.append(key)
            continue
        plan, start = source.plan, source.plan.base
        inner = TreeState(plan=plan, start=start, ready=True)
        if before := state.submodules.get(key):
            inner.plan = plan = replace(plan, head=before.plan.head)
            inner.branch, inner.branches = before.branch, before.branches
            inner.submodules = before.submodules
        state.submodules[key] = inner
        git = drivers.for_repository(plan)
        inner_layout.folder.mkdir()
        sparse.prepare_index(git, plan, inner_layout, start)
        git.on(str(inner_layout.tree), str(inner_layout.index))("read-tree", "--reset", "-u", start)
        private_repo.create(git, plan, inner_layout, start)
        TreeNotes(plan.root).note_submodule(inner_layout.tree)
        # The user's own URL may hold a password.
        url = by_alias(plan.root, plan.origin, plan.git_dir)
        git("config", "--file", f"{layout.tree}/.git/config", f"submodule.{source.name}.url", url)
        _fill(source.checkout, inner, inner_layout)
