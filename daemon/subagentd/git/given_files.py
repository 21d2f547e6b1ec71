"""Giving a new tree the checkout's dependencies, build folders and generated files. It blocks."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from subagentd.git import private_repo, submodules
from subagentd.git.command import Git, listed, scratch_index
from subagentd.git.ignored_files import Gift, gifts_at
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState
from subagentd.policy.generated_folders import holds_packages
from subagentd.policy.rules import is_within, lineage
from subagentd.policy.tree_notes import TreeNotes
from subagentd.workspace.trees.copying import clone, copy_out
from subagentd.workspace.trees.freshness import outdate_products
from subagentd.workspace.trees.uv_installs import keep_fresh

# Past this, small folders become overlays too.
_COPIED_ENTRIES = 2000
# People often leave these untracked without ignoring them.
_USUAL = ("node_modules", ".venv", "venv")


def give(git: Git, state: TreeState, layout: TreeLayout) -> None:
    plan, notes = state.plan, TreeNotes(layout.tree)
    home = os.path.realpath(plan.env.get("HOME", "/nowhere"))
    if is_within(home, plan.origin) or not (gifts := set(_choose(git, state, layout))):
        return
    notes.note_given(sorted(gift.path for gift in gifts))
    room, prefix, foreign = _COPIED_ENTRIES, os.urandom(6).hex(), set()
    copies: dict[str, list[str]] = {}
    for number, gift in enumerate(sorted(gifts, key=lambda gift: (gift.entries, gift.path))):
        source, target = f"{plan.origin}/{gift.path}", layout.tree / gift.path
        target.parent.mkdir(parents=True, exist_ok=True)
        if not gift.is_folder or (gift.is_small and (room := room - gift.entries) >= 0):
            copies.setdefault(str(target.parent), []).append(source)
            continue
        _add_layer(notes.layers_folder / f"{prefix}-{number}", gift, source, target)
        status = os.lstat(source)
        # An overlay could not copy such files up, as no other user or group exists for it.
        if (status.st_uid, status.st_gid) != (os.getuid(), os.getgid()):
            foreign.add(gift.path)
    for folder, sources in copies.items():
        clone(sources, folder)
    for path in (path for gift in gifts for path in gift.withheld):
        if os.path.realpath((file := layout.tree / path).parent) == str(file.parent):
            file.unlink(missing_ok=True)
    layers = notes.layers()
    newest = min(max(gift.newest_ns for gift in gifts), time.time_ns())
    outdate_products(notes, layers, newest)
    keep_fresh(notes)
    copy_out(notes, (layer for layer in layers if layer.path in foreign))


def _choose(git: Git, state: TreeState, layout: TreeLayout) -> Iterator[Gift]:
    """For one repository and its submodules. Each one's own git is made to ignore them."""
    plan, within = state.plan, str(layout.tree).removeprefix(state.plan.root)
    if not os.path.isdir(plan.origin + within):
        return
    with scratch_index(git, plan.origin + within, layout.index) as checkout:
        ignored = checkout.items("ls-files", "-zoi", "--exclude-standard", "--directory")
    paths = {f"{within}/{path.rstrip('/')}" for path in ignored}
    above_agent = lineage(plan.cwd.removeprefix(plan.root))
    paths.update(
        f"{folder.rstrip('/')}/{name}"
        for folder in above_agent
        if is_within(plan.root + folder, str(layout.tree))
        for name in _USUAL
        if holds_packages(f"{plan.origin}{folder}/{name}")
    )
    # Git lists a folder whose files are all ignored, and those files too.
    tops = (path for path in paths if paths.isdisjoint(lineage(os.path.dirname(path))))
    gifts = [
        gift
        for path in sorted(tops)
        if _is_free(plan.root + path) and not is_within(plan.root, plan.origin + path)
        for gift in gifts_at(plan.origin, path[1:])
    ]
    if gifts:
        private_repo.exclude(layout, (gift.path[len(within) :] for gift in gifts))
    yield from gifts
    for path, module in submodules.of(git, state).items():
        if module.state.ready:
            yield from _choose(module.git, module.state, submodules.layout_of(layout, path))


def _is_free(target: str) -> bool:
    """The base may lack the folder, as a sparse tree may, or have a link there."""
    parent = os.path.dirname(target)
    is_plain = os.path.isdir(parent) and os.path.realpath(parent) == parent
    return is_plain and not os.path.lexists(target)


def _add_layer(store: Path, gift: Gift, source: str, target: Path) -> None:
    for name in ("upper", "work", "merged"):
        (store / name).mkdir(parents=True)
    shutil.copymode(source, store / "upper")
    for path in gift.withheld:
        stand_in = store / "upper" / path.removeprefix(f"{gift.path}/")
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.touch()
    target.mkdir()
    (store / "lower").symlink_to(source)


def given_notice(plan: TreePlan) -> str:
    """For the model."""
    if not (given := TreeNotes(plan.root).given()):
        return ""
    return (
        f"You have your own copy of these ignored paths of the user's: {listed(given)}. What was "
        "built there may come from other sources, so build again before you rely on it."
    )


def in_packages(notes: TreeNotes, paths: Iterable[str]) -> set[str]:
    """Those in given folders of installed packages, where an edit is an experiment and no work."""
    folders = [path for path in notes.given() if holds_packages(f"{notes.checkout}/{path}")]
    return {path for path in paths if any(is_within(path, folder) for folder in folders)}


def written_work(notes: TreeNotes) -> set[str]:
    written = notes.written()
    return written - in_packages(notes, written)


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
