"""What never counts as an agent's work, and taking it out of the agent's commits.

The shell can change any file in its tree, or git could not switch commits there. So this is where
protected and denied paths, included files and the setup's output are kept from the user's
repository.
"""

import hashlib
import os
import re
import stat
from collections.abc import Collection
from pathlib import Path

from subagentd.git import commit_objects, private_repo, submodules
from subagentd.git.command import Git, joined, scratch_index
from subagentd.git.raw_diff import tree_changes
from subagentd.git.tree_state import TreeLayout, TreeState
from subagentd.policy.known_places import PROTECTED_NAMES
from subagentd.policy.rules import path_and_parents
from subagentd.policy.tree_notes import TreeNotes

ALWAYS_EXCLUDED = ""
"""In place of a fingerprint: the path stays out of the result whatever happens to it."""


def fingerprint(path: Path) -> str:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return "absent"
    return f"{status.st_mode} {status.st_size} {status.st_mtime_ns}"


def digest(path: Path) -> str:
    """Of what git would store, so that it is the same after git has written the file anew."""
    if path.is_symlink():
        return "link " + os.fsencode(os.readlink(path)).hex()
    if not path.is_file():
        return fingerprint(path)
    with open(path, "rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{path.stat().st_mode & stat.S_IXUSR} {content}"


class ExcludedPaths:
    """A set of paths, each relative to the tree."""

    def __init__(self, state: TreeState, layout: TreeLayout) -> None:
        self._state = state
        self._tree = layout.tree
        self._ignored = set(state.ignored_by_setup)
        notes = TreeNotes(state.plan.root)
        self._always_ignored = {f"{state.plan.root}/{path}" for path in notes.always_ignored()}
        self._denied = notes.denied()

    def is_always_ignored(self, path: str) -> bool:
        """Given by the checkout, and ignored whatever the tree's own ignore files say."""
        return bool(self._always_ignored) and not self._always_ignored.isdisjoint(
            path_and_parents(str(self._tree / path))
        )

    def __contains__(self, path: str) -> bool:
        if any(name in PROTECTED_NAMES for name in path.casefold().split("/")):
            return True
        if self._denied and self._denied.matches(f"{self._tree}/{path}", is_folder=False):
            return True
        key, excluded = os.fsencode(path), self._state.excluded
        if not (excluded or self._ignored):
            return False
        folders = [key[: slash.end()] for slash in re.finditer(b"/", key)]
        if any(excluded.get(each) == ALWAYS_EXCLUDED for each in (key, key + b"/", *folders)):
            return True
        file = self._tree / path
        if key in excluded:
            content = self._state.excluded_digests.get(key)
            return excluded[key] == fingerprint(file) or content == digest(file)
        if not os.path.lexists(file):
            return key in self._ignored
        is_ignored = not self._ignored.isdisjoint((key, *folders))
        return is_ignored and file.lstat().st_ctime_ns < self._state.setup_ended_at


def cleaned_history(
    git: Git, excluded: ExcludedPaths, tips: Collection[str], start: str, relinked: dict[str, str]
) -> dict[str, str]:
    """A replacement for each of the agent's commits that needs one. It is the same every time.

    `relinked` has the replacements that were made in its submodules.
    """
    order = ("--topo-order", "--reverse")
    if not tips or not (commits := private_repo.only_in(git, tips, [start], *order)):
        return {}
    options = (
        "--stdin",
        "-r",
        "-m",
        "-z",
        "--root",
        "--name-only",
        "--no-commit-id",
        submodules.SHOW_LINKS,
    )
    if not relinked and not any(
        p in excluded for p in {*git.items("diff-tree", *options, stdin=joined(commits, "\n"))}
    ):
        return {}
    replaced: dict[str, str] = {}
    for commit in commits:
        replaced[commit] = _cleaned_commit(git, excluded, commit, replaced, relinked)
    return replaced


def _cleaned_commit(
    git: Git,
    excluded: ExcludedPaths,
    commit: str,
    replaced: dict[str, str],
    relinked: dict[str, str],
) -> str:
    old = commit_objects.read(git, commit)
    parents = list(dict.fromkeys(replaced.get(parent, parent) for parent in old.parents))
    tree = cleaned_tree(git, excluded, _with_links(git, old.tree, relinked), parents)
    if (new := old._replace(tree=tree, parents=tuple(parents))) == old:
        return commit
    if len(parents) == 1 and tree == git.tree_of(parents[0]):
        return parents[0]
    return commit_objects.write(git, new)


def _with_links(git: Git, tree: str, relinked: dict[str, str]) -> str:
    links = submodules.links(git, tree) if relinked else {}
    moved = {path: relinked[link] for path, link in links.items() if link in relinked}
    return submodules.with_links(git, tree, moved)


def cleaned_tree(git: Git, excluded: ExcludedPaths, tree: str, parents: list[str]) -> str:
    """With the excluded paths as the parents have them, so that a merge keeps the user's edits."""
    inherited = parents[0] if parents else git("hash-object", "-w", "-t", "tree", "--stdin")
    conflicts: list[str] = []
    if len(parents) > 1:
        inherited, found = git.merged(*parents[:2], "--allow-unrelated-histories")
        conflicts = found or []
    entries = _entries_to_restore(git, excluded, inherited, tree)
    if conflicts:
        # Only the user's own commits can disagree there. The side that was merged in wins.
        theirs = _entries_to_restore(git, excluded, parents[1], tree)
        entries = {path: entry for path, entry in entries.items() if path not in conflicts}
        entries |= {path: theirs[path] for path in conflicts if path in theirs}
    if not entries:
        return tree
    with scratch_index(git, git.folder, None) as staging:
        staging("read-tree", tree)
        lines = (f"{entry}\t{path}" for path, entry in entries.items())
        staging.set_entries(lines)
        return staging("write-tree", "--missing-ok")


def _entries_to_restore(git: Git, excluded: ExcludedPaths, old: str, new: str) -> dict[str, str]:
    """The old mode and object of each excluded path that differs."""
    changes = tree_changes(git, submodules.SHOW_LINKS, old, new)
    return {path: f"{each.old_mode} {each.old}" for path, each in changes if path in excluded}
