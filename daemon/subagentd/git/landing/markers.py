"""Finding conflict markers that a change adds, and writing them for conflicts that have none."""

import os
import re
from collections.abc import Iterable

from subagentd.git import partial_clone
from subagentd.git.command import Git, GitError, joined, scratch_index

CONFLICT_LIST = "MERGE_CONFLICTS.txt"

# Git labels the outer markers, which tells them from underlines. Ours are labelled with a commit,
# and are longer where the attribute conflict-marker-size says so.
_MARKER = r"^((<{7}|>{7}) [^ <>]|(<{8,}|>{8,}) [0-9a-f]{40})"
_SEARCH = ("-r", "-z", "-M", "--no-textconv", "--pickaxe-regex", f"-S{_MARKER}")


def added(git: Git, old: str, new: str) -> list[str]:
    """The files that have more markers than before."""
    unreadable = partial_clone.without(partial_clone.unreadable_changes(git, old, new))
    fields, found = iter(git.items("diff-tree", *_SEARCH, old, new, *unreadable)), []
    for line in fields:
        *_, before, after, status = line.split()
        path = next(fields)
        if status.startswith("R"):
            path = next(fields)
        if _count(git, after) > _count(git, before):
            found.append(path)
    return found


def may_be_in(git: Git, commits: Iterable[str]) -> bool:
    """Whether any of these commits changes how many a file has."""
    try:
        return bool(git("diff-tree", "--stdin", "-m", *_SEARCH, stdin=joined(commits, "\n")))
    except GitError:
        if partial_clone.is_partial(git):
            return True
        raise


def for_every_conflict(
    git: Git, tree: str, conflicts: list[str], agents: str, targets: str
) -> tuple[str, list[str]]:
    """The tree, and the files to look at.

    For a deleted, renamed or binary file or a submodule, git takes one side without a sign. Those
    are listed between markers in a file of their own, so that the work cannot land unsettled.
    """
    unmarked = sorted(set(conflicts).difference(added(git, agents, tree)))
    if conflicts and not unmarked:
        return tree, conflicts
    lines = [
        "These conflicts cannot be shown in the files: one side deleted or renamed the path, or it",
        "is binary or a submodule. Look at both sides with `git show COMMIT:PATH`, leave each path",
        "as it should be, and delete this file.",
    ]
    for path in unmarked or ["(a renamed folder)"]:
        lines += ("", f"{'<' * 7} {agents} (yours)", path, f"{'>' * 7} {targets} (the target)")
    blob = git("hash-object", "-w", "--stdin", stdin=joined(lines, "\n"))
    with scratch_index(git, git.folder, None) as staging:
        staging("read-tree", tree)
        name = CONFLICT_LIST
        while staging("ls-files", "--", name):
            name = f"MORE_{name}"
        staging("update-index", "--index-info", stdin=os.fsencode(f"100644 {blob}\t{name}\n"))
        return staging("write-tree", "--missing-ok"), [*conflicts, name]


def _count(git: Git, blob: str) -> int:
    return len(re.findall(_MARKER, git("cat-file", "blob", blob), re.M)) if blob.strip("0") else 0
