"""What a fresh tree lacks: the files that `.worktreeinclude` names, and what the setup adds."""

import os
import shutil
import tempfile
from pathlib import Path

from subagentd.git import private_repo, snapshot, submodules
from subagentd.git.command import Git, scratch_index
from subagentd.git.excluded_paths import ALWAYS_EXCLUDED, ExcludedPaths, digest, fingerprint
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState
from subagentd.policy import protected
from subagentd.policy.known_places import PROTECTED_NAMES
from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import TreeNotes


def copy_included(git: Git, plan: TreePlan, layout: TreeLayout) -> tuple[list[str], list[str]]:
    """Returns the paths that the tree now has, and those that it could not get."""
    patterns = Path(plan.origin, ".worktreeinclude")
    if not patterns.is_file():
        return [], []
    with scratch_index(git, plan.origin, layout.index) as origin:
        paths = origin.items("ls-files", "-z", "-o", "--ignored", f"--exclude-from={patterns}")
    copied, blocked, layers = [], [], TreeNotes(layout.tree).layers()
    for path in paths:
        source, target = Path(plan.origin, path), layout.tree / path
        if layer := next((each for each in layers if is_within(path, each.path)), None):
            # The overlay shows it, unless it was withheld as a secret.
            if (stand_in := Path(layer.upper + path.removeprefix(layer.path))).is_file():
                stand_in.unlink()
            copied.append(path)
            continue
        # The base may have a link where the user's checkout has a folder.
        if os.path.realpath(target.parent) != str(target.parent):
            blocked.append(path)
            continue
        if os.path.lexists(target):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.endswith("/"):
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
        copied.append(path)
    return copied, blocked


def record(
    git: Git, state: TreeState, layout: TreeLayout, included: list[str], was_set_up: bool
) -> None:
    """Note in the tree's state what is not the agent's work, before the agent gets the tree."""
    added: list[str] = []
    changed: list[str] = []
    ignored: list[str] = []
    if was_set_up:
        with scratch_index(git, layout.tree, layout.index) as staging:
            if state.saved_before:  # what a person changed before the setup is work
                staging("read-tree", "--reset", state.start)
                staging.attempt("update-index", "-q", "--refresh")
            is_ignored = ExcludedPaths(state, layout).is_always_ignored
            added = [path for path in snapshot.untracked(staging) if not is_ignored(path)]
            changed = list(snapshot.modified(staging))
            ignored = staging.items("ls-files", "-zoi", "--exclude-standard", "--directory")
    # In the agent's git too they stay ignored, even if it rewrites .gitignore.
    if unwanted := [*included, *added, *ignored]:
        private_repo.exclude(layout, unwanted)
    files = {os.fsencode(path): layout.tree / path for path in (*added, *changed)}
    earlier = {key: how for key, how in state.excluded.items() if how == ALWAYS_EXCLUDED}
    state.excluded = {key: fingerprint(file) for key, file in files.items()} | earlier
    state.excluded |= {
        os.fsencode(path): ALWAYS_EXCLUDED
        for path in (*included, *indirectly_protected(git, layout))
    }
    state.excluded_digests = {key: digest(file) for key, file in files.items()}
    state.ignored_by_setup = [os.fsencode(path) for path in ignored]
    for path, module in submodules.of(git, state).items():
        if module.state.ready:
            inside = os.fsencode(f"{path}/")
            keys = (key for key in state.excluded if key.startswith(inside))
            module.state.excluded |= {key.removeprefix(inside): ALWAYS_EXCLUDED for key in keys}
            record(module.git, module.state, submodules.layout_of(layout, path), [], was_set_up)
    with tempfile.TemporaryFile(dir=layout.folder) as clock:
        state.setup_ended_at = os.fstat(clock.fileno()).st_ctime_ns


def indirectly_protected(git: Git, layout: TreeLayout) -> list[str]:
    """Protected paths that go by other names: git's hooks, and the targets of protected links."""
    paths = [f"{layout.tree}/{name}" for name in PROTECTED_NAMES if name != ".git"]
    if hooks := git.config.get("core.hookspath"):
        paths.append(protected.hooks_folder(str(layout.tree), hooks))
    paths += [link for path in paths for link in protected.links_in(path)]
    real = (Path(os.path.realpath(path)) for path in paths)
    return [f"{path.relative_to(layout.tree)}/" for path in real if layout.tree in path.parents]
