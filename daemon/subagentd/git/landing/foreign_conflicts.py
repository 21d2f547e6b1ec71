"""Conflicts that an agent could settle only by making the user's changes its own."""

from subagentd.git import lineage, partial_clone, submodules
from subagentd.git.command import joined
from subagentd.git.landing.own_work import OwnWork
from subagentd.git.refusal import refusal
from subagentd.util.listing import listed


def refuse(work: OwnWork, conflicts: list[str], into: str) -> None:
    """Raises RpcError for those."""
    if any(_needs_snapshot(work, snapshot, conflicts) for snapshot in work.snapshots):
        advice = "The agent started from uncommitted changes: commit those first."
    elif commit := _needed_commit(work, conflicts):
        advice = (
            f"The work builds on your commit {commit[:12]}, which is not there: "
            "push, merge or restore that first."
        )
    else:
        return
    problem = f"{work.state.branch} conflicts with {into} in {listed(conflicts)}"
    raise refusal(problem, advice, conflicts)


def _needs_snapshot(work: OwnWork, snapshot: str, conflicts: list[str]) -> bool:
    changed = lineage.changed_paths(work.git, f"{snapshot}^", snapshot)
    paths = _names_in(work, snapshot, conflicts).intersection(changed)
    return not all(_was_committed(work, snapshot, path) for path in paths)


def _was_committed(work: OwnWork, snapshot: str, path: str) -> bool:
    """Whether the target has changed the file since, and the checkout has no more to commit."""
    only = ("--", f":(top,literal){path}")
    has_changed = work.git("rev-list", "-1", work.onto, f"^{snapshot}", *only)
    return bool(has_changed) and not work.git("status", "--porcelain", *only)


def _needed_commit(work: OwnWork, conflicts: list[str]) -> str | None:
    """One of the user's whose change to a file in conflict the target lacks."""
    if not work.users:
        return None
    git = work.git
    form = ("-r", "-c", "-z", "--root", "--name-only", "--no-commit-id", submodules.SHOW_LINKS)
    changed = set(git.items("diff-tree", "--stdin", *form, stdin=joined(work.users, "\n")))
    for commit in filter(work.users.__contains__, (*work.lineage.users, *work.lineage.above_work)):
        if paths := _names_in(work, commit, conflicts) & changed:
            tree, rewritten = git.merged(work.onto, commit, "--allow-unrelated-histories")
            # What the user has amended or rebased is there in its new form.
            if not git("rev-list", "-1", commit, "--not", *lineage.PERSONS_BRANCHES):
                rewritten = None
            if paths.difference(rewritten or ()) & set(lineage.changed_paths(git, work.onto, tree)):
                return commit
    return None


def _names_in(work: OwnWork, commit: str, paths: list[str]) -> set[str]:
    """With the names that they had in that commit, before either side moved them."""
    git, names = work.git, set(paths)
    for side in (work.tip, work.onto):
        unreadable = partial_clone.without(partial_clone.unreadable_changes(git, commit, side))
        options = ("-r", "-z", "-M", "--name-status", "--diff-filter=R")
        moves = git.items("diff-tree", *options, commit, side, *unreadable)
        names.update(old for old, new in zip(moves[1::3], moves[2::3], strict=True) if new in paths)
    return names
