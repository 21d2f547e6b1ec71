"""Giving a new tree the checkout's dependencies, build folders and generated files. It blocks."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from subagentd.git import private_repo, submodules
from subagentd.git.command import Git, joined, scratch_index
from subagentd.git.ignored_files import SMALL_ENTRIES, IgnoredPath, is_generated_folder, wanted_at
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState
from subagentd.policy.generated_folders import holds_packages
from subagentd.policy.rules import is_within, path_and_parents
from subagentd.policy.tree_notes import TreeNotes
from subagentd.util.listing import listed
from subagentd.workspace.trees.copying import clone, copy_out
from subagentd.workspace.trees.freshness import build_folders, outdate_products
from subagentd.workspace.trees.uv_installs import keep_fresh

# Past this, small folders become overlays too.
_COPIED_ENTRIES = 2000
# People often leave these untracked without ignoring them.
_USUAL = ("node_modules", ".venv", "venv")


def give(git: Git, state: TreeState, layout: TreeLayout) -> None:
    plan, notes = state.plan, TreeNotes(layout.tree)
    home = os.path.realpath(plan.env.get("HOME", "/nowhere"))
    if is_within(home, plan.origin) or not (wanted := dict(_choose(git, state, layout))):
        return
    notes.note_given(sorted(item.path for item in wanted))
    notes.note_always_ignored([item.path for item, always in wanted.items() if always])
    room, prefix, foreign = _COPIED_ENTRIES, os.urandom(6).hex(), set()
    copies: dict[str, list[str]] = {}
    for number, item in enumerate(sorted(wanted, key=lambda item: (item.entries, item.path))):
        source, target = f"{plan.origin}/{item.path}", layout.tree / item.path
        target.parent.mkdir(parents=True, exist_ok=True)
        if not item.is_folder or (item.is_small and (room := room - item.entries) >= 0):
            copies.setdefault(str(target.parent), []).append(source)
            continue
        _add_layer(notes.layers_folder / f"{prefix}-{number}", item, source, target)
        status = os.lstat(source)
        # An overlay could not copy such files up, as no other user or group exists for it.
        if (status.st_uid, status.st_gid) != (os.getuid(), os.getgid()):
            foreign.add(item.path)
    for folder, sources in copies.items():
        clone(sources, folder)
    for path in (path for item in wanted for path in item.withheld):
        if os.path.realpath((file := layout.tree / path).parent) == str(file.parent):
            file.unlink(missing_ok=True)
    layers = notes.layers()
    newest = min(max(item.newest_ns for item in wanted), time.time_ns())
    outdate_products(notes, build_folders(layers), newest)
    keep_fresh(notes)
    copy_out(notes, (layer for layer in layers if layer.path in foreign))


def _choose(git: Git, state: TreeState, layout: TreeLayout) -> Iterator[tuple[IgnoredPath, bool]]:
    """For one repository and its submodules, with whether we must make git ignore it."""
    plan, within = state.plan, str(layout.tree).removeprefix(state.plan.root)
    if not os.path.isdir(plan.origin + within):
        return
    with scratch_index(git, plan.origin + within, layout.index) as checkout:
        ignored = checkout.items("ls-files", "-zoi", "--exclude-standard", "--directory")
    paths = {f"{within}/{path.rstrip('/')}" for path in ignored}
    above_agent = path_and_parents(plan.cwd.removeprefix(plan.root))
    paths.update(
        f"{folder.rstrip('/')}/{name}"
        for folder in above_agent
        if is_within(plan.root + folder, str(layout.tree))
        for name in _USUAL
        if holds_packages(f"{plan.origin}{folder}/{name}")
    )
    # Git also lists a folder that is not ignored, if all its files are, and then those files too.
    counts = Counter(map(os.path.dirname, paths))
    listed_with_files = paths & counts.keys()
    whole = {
        path
        for path in listed_with_files
        if f"{path}/.gitignore" in paths
        or holds_packages(plan.origin + path)
        or (counts[path] > SMALL_ENTRIES and is_generated_folder(plan.origin + path))
    }
    paths -= listed_with_files - whole
    tops = (path for path in paths if paths.isdisjoint(path_and_parents(os.path.dirname(path))))
    to_be_made = {plan.root + path for path in listed_with_files}
    wanted = [
        item
        for path in sorted(tops)
        if _is_free(plan.root + path, to_be_made) and not is_within(plan.root, plan.origin + path)
        for item in wanted_at(plan.origin, path[1:])
    ]
    names = {item: item.path[len(within) :] + "/" * item.is_folder for item in wanted}
    products = [names[item] for item in wanted if not holds_packages(f"{plan.origin}/{item.path}")]
    # Packages stay ignored, whatever the agent does to .gitignore. The rest it may take in.
    usual = _ignored_in_tree(git, layout, products)
    if always := [name.rstrip("/") for name in names.values() if name not in usual]:
        private_repo.exclude(layout, always)
    yield from ((item, name not in usual) for item, name in names.items())
    for path, module in submodules.of(git, state).items():
        if module.state.ready:
            yield from _choose(module.git, module.state, submodules.layout_of(layout, path))


def _ignored_in_tree(git: Git, layout: TreeLayout, paths: list[str]) -> set[str]:
    if not paths:
        return set()
    with scratch_index(git, layout.tree, None) as tree:
        query = joined(f"./{path}" for path in paths)
        found = tree.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=query)[1]
    return {path.removeprefix("./") for path in found.split("\0")}


def _is_free(target: str, to_be_made: set[str]) -> bool:
    """The base may lack the folder, as a sparse tree may, or have a link there."""
    above = path_and_parents(os.path.dirname(target))
    parent = next(each for each in above if each not in to_be_made or os.path.lexists(each))
    is_plain = os.path.isdir(parent) and os.path.realpath(parent) == parent
    return is_plain and not os.path.lexists(target)


def _add_layer(store: Path, item: IgnoredPath, source: str, target: Path) -> None:
    for name in ("upper", "work", "merged"):
        (store / name).mkdir(parents=True)
    shutil.copymode(source, store / "upper")
    for path in item.withheld:
        stand_in = store / "upper" / path.removeprefix(f"{item.path}/")
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.touch()
    target.mkdir()
    (store / "lower").symlink_to(source)


def given_notice(plan: TreePlan) -> str:
    """For the model."""
    if not (given := TreeNotes(plan.root).given()):
        return ""
    return (
        f"You have your own copy of these ignored paths of the user's: {listed(given)}. Use the "
        "packages there as they are, but build output may be stale."
    )


def throwaway_edits(notes: TreeNotes, written: Iterable[str]) -> set[str]:
    """The edits of installed packages and of generated files, which are not the agent's work."""
    given, checkout = notes.given(), notes.checkout
    return {
        path
        for path in written
        for top in given
        if is_within(path, top)
        and (holds_packages(f"{checkout}/{top}") or os.path.lexists(f"{checkout}/{path}"))
    }


def written_work(notes: TreeNotes) -> set[str]:
    written = notes.written()
    return written - throwaway_edits(notes, written)


def expose(git: Git, plan: TreePlan, layout: TreeLayout) -> None:
    """Before a snapshot. Git cannot see into an overlay, so one that holds work becomes a copy.

    `layout` may be a submodule's.
    """
    notes = TreeNotes(plan.root)
    if not (
        layers := [each for each in notes.layers() if is_within(each.target, str(layout.tree))]
    ):
        return
    paths = {f"{plan.root}/{path}" for path in written_work(notes)}
    if private_repo.has_staged(layout):
        with scratch_index(git, layout.tree, layout.tree / ".git/index") as theirs:
            folders = (f":(literal){layer.target}" for layer in layers)
            paths.update(
                f"{layout.tree}/{p}" for p in theirs.items("ls-files", "-z", "--", *folders)
            )
    copy_out(notes, (each for each in layers if any(is_within(p, each.target) for p in paths)))
