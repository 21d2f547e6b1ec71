"""Keeping the tree of a sparse checkout sparse. All of it blocks."""

import os
import tempfile
from pathlib import Path

from subagentd.git.command import Git, joined
from subagentd.git.tree_plan import SparsePatterns, TreePlan
from subagentd.git.tree_state import TreeLayout

_PATTERNS = "info/sparse-checkout"


def patterns_of(checkout: Git) -> SparsePatterns | None:
    if not checkout.is_set("core.sparsecheckout"):
        return None
    file = Path(checkout.path_of(_PATTERNS))
    if not file.is_file():
        return None
    return SparsePatterns(file.read_bytes(), checkout.is_set("core.sparsecheckoutcone"))


def mark_outside(staging: Git, plan: TreePlan) -> set[str]:
    """Set skip-worktree on the entries that the patterns leave out, and return their paths."""
    if not plan.sparse:
        return set()
    # Git takes patterns only from a git folder, so we pose as one more worktree, with no files.
    with tempfile.TemporaryDirectory(prefix="subagent-") as folder:
        for name in ("git/info", "files"):
            os.makedirs(f"{folder}/{name}")
        Path(folder, "git/HEAD").write_text(f"{plan.base}\n")
        Path(folder, "git/commondir").write_bytes(joined([plan.git_dir], "\n"))
        Path(folder, "git", _PATTERNS).write_bytes(plan.sparse.text)
        posing = staging.using(GIT_DIR=f"{folder}/git", GIT_WORK_TREE=f"{folder}/files")
        posing.folder = f"{folder}/files"
        posing.setting(settings(plan))("sparse-checkout", "reapply")
    return skipped(staging)


def skipped(git: Git) -> set[str]:
    return {entry[2:] for entry in git.items("ls-files", "-tz") if entry[0] == "S"}


def unskip(staging: Git, paths: list[str]) -> None:
    if paths:
        staging("update-index", "-z", "--no-skip-worktree", "--stdin", stdin=joined(paths))


def settings(plan: TreePlan) -> dict[str, str]:
    if not plan.sparse:
        return {}
    cone = str(plan.sparse.is_cone).lower()
    return {"core.sparseCheckout": "true", "core.sparseCheckoutCone": cone, "index.sparse": "false"}


def prepare_index(git: Git, plan: TreePlan, layout: TreeLayout, start: str) -> None:
    """So that a checkout writes only what the patterns take, and the agent's earlier work."""
    if not plan.sparse:
        return
    _marker(layout).touch()
    staging = git.on(str(layout.tree), str(layout.index))
    staging("read-tree", start)
    outside = mark_outside(staging, plan)
    if start != plan.head:
        changed = git.items("diff-tree", "-r", "-z", "--name-only", plan.head, start)
        unskip(staging, [path for path in changed if path in outside])


def can_reuse(plan: TreePlan, spare: TreeLayout) -> bool:
    """Two trees of one commit may have different patterns."""
    return not plan.sparse and not _marker(spare).exists()


def give_patterns(plan: TreePlan, git_folder: Path) -> None:
    if plan.sparse:
        (git_folder / _PATTERNS).write_bytes(plan.sparse.text)


def _marker(layout: TreeLayout) -> Path:
    return layout.folder / "sparse"
