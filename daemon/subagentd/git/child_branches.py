"""A child's branch, as seen from the tree from which it was started. It blocks."""

from collections.abc import Mapping

from subagentd.git import private_repo
from subagentd.git.command import Git, GitError, joined
from subagentd.git.tree_state import TreeLayout
from subagentd.util.files import write_atomically, write_exactly_at


def show(layout: TreeLayout, branch: str, tip: str) -> None:
    """The tree borrows the real repository's objects, so it lacks only the name."""
    folder, ref = layout.tree / ".git", f"refs/heads/{branch}"
    if not (layout.refs.exists() and folder.is_dir()):
        return  # the next tree starts with all branches
    given = private_repo.packed_refs(layout.refs)
    refs, on = private_repo.read_refs(folder)
    if refs.get(ref) == tip:
        return
    if on == ref or refs.get(ref) not in (None, given.get(ref)):
        raise GitError("it has a branch of that name checked out, or has moved it")
    # Noted first, so that it is never taken for the parent's own work.
    lines = (f"{commit} {name}" for name, commit in (given | {ref: tip}).items())
    write_atomically(layout.refs, joined(lines, "\n"))
    write_exactly_at(f"{folder}/{ref}", f"{tip}\n".encode())


def not_held(git: Git, work: str, branches: Mapping[str, str]) -> dict[str, str]:
    """Those of `branches`, by agent, that would add to the commit `work` if they were merged."""

    def is_held(branch: str) -> bool:
        if not (tip := git.commit_at(f"refs/heads/{branch}")) or git.is_ancestor(tip, work):
            return True
        tree, conflicts = git.merged(work, tip)
        return conflicts is None and tree == git.tree_of(work)

    return {agent: branch for agent, branch in branches.items() if not is_held(branch)}
