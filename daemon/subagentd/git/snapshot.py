"""Turning files as they lie into a git tree, with no change to them or to anyone's index."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from subagentd.git import (
    given_files,
    partial_clone,
    private_repo,
    sparse,
    submodule_merge,
    submodules,
    uncommitted,
)
from subagentd.git.command import Git, joined, scratch_index
from subagentd.git.excluded_paths import ExcludedPaths, cleaned_history, cleaned_tree
from subagentd.git.filters import encryption, lfs
from subagentd.git.tree_state import TreeLayout, TreeState
from subagentd.policy.tree_notes import TreeNotes

STRAYS_REF = "refs/uninitialised"
DISPLACED_REF = "refs/displaced"
_PLACEHOLDER = ".subagent-placeholder"


class Snapshot(NamedTuple):
    tree: str | None
    """None if the files are those of `head`."""
    head: str
    refs: dict[str, str]
    """Those that the agent made or moved."""
    on: str | None
    nested: list[str]
    """Repositories inside the tree."""
    broken: list[str]
    """Refs whose history needs objects that the real repository no longer has."""
    left_out: list[str]
    """Ignored and withheld paths that differ from `tree`. A folder ends in a slash."""
    submodules: dict[str, "SubmoduleSnapshot"]
    replaced: dict[str, str]
    """The agent's commits that had to be cleaned, and what they became."""


class SubmoduleSnapshot(NamedTuple):
    module: submodules.Submodule
    current: Snapshot
    commit: str


def untracked(git: Git) -> list[str]:
    """A nested repository is listed as its folder, with a closing slash."""
    return git.items("ls-files", "-z", "--others", "--exclude-standard")


def modified(git: Git) -> dict[str, str]:
    found = git.items("diff-files", "-z", "--name-status", "--ignore-submodules=dirty")
    return dict(zip(found[1::2], found[::2], strict=True))


def of_checkout(git: Git) -> str:
    """The user's files, less repositories that lie among them."""
    index = git.path_of("index")
    with scratch_index(git, git.folder, index) as staging:
        if git.is_set("core.sparsecheckout"):  # as git itself does for files that have turned up
            hidden = sparse.skipped(staging)
            sparse.unskip(staging, [p for p in hidden if os.path.lexists(f"{git.folder}/{p}")])
        _stage(staging, modified(staging), [p for p in untracked(staging) if not p.endswith("/")])
        return staging("write-tree", "--missing-ok")


def of_tree(
    git: Git,
    state: TreeState,
    layout: TreeLayout,
    message: str = "Uncommitted changes",
    linked: Collection[str] = (),
) -> Snapshot:
    """An agent's files and commits, which are then all in the real repository.

    `message` is for the commits made in submodules. A superproject needs the `linked` ones.
    """
    given_files.expose(git, state.plan, layout)
    head, refs, on, broken = _fetch_commits(git, state, layout, linked)
    excluded, tips = ExcludedPaths(state, layout), set(refs.values())
    modules = _of_submodules(git, state, layout, tips, message)
    relinked = {old: new for each in modules.values() for old, new in each.current.replaced.items()}
    cleaned = cleaned_history(git, excluded, tips, state.start, relinked)
    head, refs = cleaned.get(head, head), {name: cleaned.get(c, c) for name, c in refs.items()}
    links = submodules.links(git, head) if head != state.start or state.plan.has_submodules else {}
    carried = uncommitted.carried_links(git, state.plan, head)
    if carried and not git.is_ancestor(state.plan.base, state.start):
        carried = {}  # the branch has left the uncommitted changes behind
    links |= carried
    own_repositories = {path for path in links if _is_agents_repository(state, layout, path)}
    links = {path: link for path, link in links.items() if path not in own_repositories}
    with scratch_index(git, layout.tree, layout.index) as staging:
        # From its HEAD, for the ignored files that it chose to commit.
        if head != state.start or state.saved_before or not layout.index.exists():
            staging("read-tree", "--reset", head)
        submodules.set_links(staging, carried)
        absent = _sparse_absences(staging, state, layout, head)
        added, nested = _untracked_with_nested(
            staging, excluded, [f"{p}/" for p in own_repositories]
        )
        named = _explicitly_added(staging, state, layout).difference(added)
        added += (path for path in named if path not in excluded)
        added = [path for path in added if not path.startswith(tuple(f"{p}/" for p in links))]
        differing = _differences(staging, layout, links, absent)
        changed = {path: how for path, how in differing.items() if path not in excluded}
        _stage(staging, changed, added, dict.fromkeys((state.start, head)))
        moved = _moved_links(
            layout, {p: c for p, c in links.items() if p not in differing}, modules
        )
        submodules.set_links(staging, {p: c for p, c in moved.items() if p not in excluded})
        differs = changed or added or moved or carried
        tree = staging("write-tree", "--missing-ok") if differs else None
        left_out = staging.items("ls-files", "-zo", "--directory", "--no-empty-directory")
        left_out += differing.keys() - changed
        left_out += (f"{path}/" for path in moved if path in excluded)
        bare = (path for path in links if path not in modules and path not in excluded)
        filled = [f"{path}/" for path in bare if _has_files(layout.tree / path)]
        refs |= _strays(staging, excluded, filled, head)
    for path, inner in modules.items():
        left_out += (f"{path}/{name}" for name in inner.current.left_out)
        broken += (f"{name} in {path}" for name in inner.current.broken)
    replaced = {old: new for old, new in cleaned.items() if old != new}
    return Snapshot(tree, head, refs, on, nested + filled, broken, left_out, modules, replaced)


def _fetch_commits(
    git: Git, state: TreeState, layout: TreeLayout, linked: Collection[str]
) -> tuple[str, dict[str, str], str | None, list[str]]:
    """The `head`, `refs`, `on` and `broken` of a snapshot."""
    refs, on = private_repo.read_refs(layout.tree / ".git")
    head = refs.get("HEAD", state.start)
    given = {state.start, *private_repo.packed_refs(layout.refs).values()}
    refs = {name: oid for name, oid in refs.items() if oid not in given}
    tips = {head, *refs.values(), *linked} - {state.start}
    lost = private_repo.fetch(git, layout.tree / ".git", tips, state.start, layout.scratch)
    broken = [name for name, oid in (refs | {"HEAD": head}).items() if oid in lost]
    refs |= {f"refs/linked-{oid[:8]}": oid for oid in {*linked} - given - {*refs.values()}}
    refs = private_repo.peeled(git, {name: oid for name, oid in refs.items() if oid not in lost})
    # If its history is lost, the files are still whole, so they are saved without it.
    return state.start if head in lost else head, refs, on, broken


def result_commit(
    git: Git, state: TreeState, layout: TreeLayout, current: Snapshot, message: str
) -> str:
    """The commit that holds the work. No ref is moved."""
    head, start = current.head, state.start
    own, is_laid_out = private_repo.own_ref(state.plan), uncommitted.is_laid_out(state)
    if is_laid_out and current.on != own:
        files = current.tree or git.tree_of(head)
        if uncommitted.only_looks_at(git, state.plan, head, files):
            return start
    if (state.saved_before or is_laid_out) and not git.is_ancestor(start, head):
        parents = [start] if git.is_ancestor(head, start) else [head, start]
    else:
        parents = [head]
    tree = current.tree
    if parents != [head]:
        tree = cleaned_tree(git, ExcludedPaths(state, layout), tree or git.tree_of(head), parents)
    if tree and (len(parents) > 1 or tree != git.tree_of(parents[0])):
        return git.commit(tree, parents, message)
    is_detour = parents != [start] and current.on != own and str(layout.tree) == state.plan.root
    if is_detour and not private_repo.only_in(git, [head], [start]):
        # It only checked out one of the user's commits, to look at it. A submodule may move.
        return current.refs.get(own, start)
    return parents[0]


def _of_submodules(
    git: Git, state: TreeState, layout: TreeLayout, tips: set[str], message: str
) -> dict[str, SubmoduleSnapshot]:
    found = {}
    modules = {path: each for path, each in submodules.of(git, state).items() if each.state.ready}
    linked = submodules.linked_in(git, [*tips, f"^{state.plan.base}"]) if modules and tips else {}
    for path, module in modules.items():
        inner = submodules.layout_of(layout, path)
        if _has_files(inner.tree) or _is_repository(inner.tree):
            current = of_tree(module.git, module.state, inner, message, linked.get(path, ()))
            commit = result_commit(module.git, module.state, inner, current, message)
            found[path] = SubmoduleSnapshot(module, current, commit)
    return found


def _moved_links(
    layout: TreeLayout, links: dict[str, str], modules: dict[str, SubmoduleSnapshot]
) -> dict[str, str]:
    """Where the submodules' work puts the links of the agent's HEAD."""
    moved = {}
    for path in links.keys() & modules.keys():
        (module, current, commit), link = modules[path], links[path]
        given = module.state.plan.base
        # A merge or a switch moves the link and not the submodule, which must not move it back.
        if commit in (given, link):
            continue
        moved[path] = commit
        reflog = private_repo.read_plain(layout.tree / path / ".git/logs/HEAD")
        if link in (given, *current.replaced.values()) or link in reflog:
            continue  # the submodule was there, and the agent has moved on
        if both := submodule_merge.combined(module, commit, link)[0]:
            moved[path] = current.refs["refs/merged"] = both
        elif module.git.commit_at(link):
            current.refs[DISPLACED_REF] = link
    return moved


def _is_agents_repository(state: TreeState, layout: TreeLayout, path: str) -> bool:
    """For a link: it is not a submodule that the tree was given, nor one that a merge brought."""
    key = os.fsencode(path)
    was_given = key in state.empty_submodules or (
        key in state.submodules and state.submodules[key].ready
    )
    return not was_given and _has_files(layout.tree / path)


def _has_files(folder: Path) -> bool:
    """Outside git folders."""
    if not submodules.is_plain_folder(folder):
        return False
    entries = (entry for entry in folder.iterdir() if entry.name != ".git")
    return any(each.is_symlink() or not each.is_dir() or _has_files(each) for each in entries)


def _is_repository(folder: Path) -> bool:
    return submodules.is_plain_folder(folder) and os.path.isfile(folder / ".git/HEAD")


def _strays(staging: Git, excluded: ExcludedPaths, folders: list[str], head: str) -> dict[str, str]:
    """A ref for the files in submodules that were empty, which have no repository to go to."""
    if not folders:
        return {}
    staging("read-tree", "--reset", head)
    found, _ = _untracked_with_nested(staging, excluded, folders)
    if not (added := [path for path in found if path.startswith(tuple(folders))]):
        return {}
    _stage(staging, {p: "D" for p in modified(staging) if p.endswith(_PLACEHOLDER)}, added, [head])
    tree, message = staging("write-tree", "--missing-ok"), "Files in uninitialised submodules"
    return {STRAYS_REF: staging.repeatable_commit(tree, [head], message)}


def _sparse_absences(staging: Git, state: TreeState, layout: TreeLayout, head: str) -> set[str]:
    """The paths that a sparse tree need not have. Git is made to look at those that it has."""
    if not (outside := sparse.mark_outside(staging, state.plan)):
        return outside
    present = [path for path in outside if os.path.lexists(f"{layout.tree}/{path}")]
    # Git would read these from the index, and give up.
    unreadable = partial_clone.unfetched(staging, head)
    rules = [path for path in unreadable if os.path.basename(path) == ".gitignore"]
    sparse.unskip(staging, present + rules)
    return outside


def _differences(
    staging: Git, layout: TreeLayout, links: Collection[str], absent: set[str]
) -> dict[str, str]:
    """Less what is only left out of a sparse tree, and what happened inside submodules."""
    found = {p: how for p, how in modified(staging).items() if how != "M" or p not in links}
    # The sandbox does not let `rm -r` take all of a submodule's git folder.
    for folder, path in ((layout.tree / path, path) for path in links):
        if (folder / ".git").is_dir() and not (_has_files(folder) or _is_repository(folder)):
            found[path] = "D"
    if "D" in found.values() and private_repo.has_staged(layout):  # it may have its own patterns
        with scratch_index(staging, layout.tree, layout.tree / ".git/index") as theirs:
            absent = absent | sparse.skipped(theirs)
    return {path: how for path, how in found.items() if how != "D" or path not in absent}


def _explicitly_added(git: Git, state: TreeState, layout: TreeLayout) -> set[str]:
    """New files that the agent staged or wrote with a file tool. They count even if ignored."""
    root, inside = state.plan.root, f"{layout.tree}/"
    written = (f"{root}/{path}" for path in given_files.written_work(TreeNotes(root)))
    paths = {file.removeprefix(inside) for file in written if file.startswith(inside)}
    paths.update(uncommitted.new_paths(git, state.plan))
    if private_repo.has_staged(layout):
        with scratch_index(git, layout.tree, layout.tree / ".git/index") as theirs:
            paths.update(theirs.items("ls-files", "-z"))
    if paths:
        paths.difference_update(git.items("ls-files", "-z"))
    return {path for path in paths if _is_storable(f"{layout.tree}/{path}")}


def _is_storable(file: str) -> bool:
    folder = os.path.dirname(file)
    return os.path.realpath(folder) == folder and (os.path.islink(file) or os.path.isfile(file))


def _untracked_with_nested(
    git: Git, excluded: ExcludedPaths, committed: list[str]
) -> tuple[list[str], list[str]]:
    """Git would store a nested repository as a bare commit id, and none of its files."""
    nested: list[str] = []
    committed = [folder for folder in committed if folder not in excluded]
    while True:
        found = [
            p for p in untracked(git) if not excluded.is_always_ignored(p) and p not in excluded
        ]
        folders = {*committed, *(path for path in found if path.endswith("/"))} - {*nested}
        if not folders:
            return found, nested
        nested += folders
        # Git walks into a folder once the index has an entry there. Staging drops this one again.
        empty = git("hash-object", "-w", "--stdin")
        entries = (f"100644 {empty}\t{folder}{_PLACEHOLDER}" for folder in folders)
        git.set_entries(entries)


def _stage(
    git: Git, changed: dict[str, str], added: list[str], bases: Collection[str] = ()
) -> None:
    if gone := [path for path, how in changed.items() if how == "D"]:
        git("update-index", "-z", "--force-remove", "--stdin", stdin=joined(gone))
    if present := [path for path, how in changed.items() if how != "D"] + added:
        present = encryption.safe_to_stage(git, present, bases)
        options = ("--add", "--remove", "--replace")
        lfs.storing(git)("update-index", "-z", *options, "--stdin", stdin=joined(present))
