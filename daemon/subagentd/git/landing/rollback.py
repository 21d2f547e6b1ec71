"""Taking back what git wrote in a move that did not finish, and none of the person's edits."""

import contextlib
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from subagentd.git import sparse
from subagentd.git.command import GITLINK, Git, GitError, joined
from subagentd.git.filters.reading import blobs, files_in, index_of
from subagentd.git.landing import changes, locks
from subagentd.git.landing.changes import ABSENT, Switch
from subagentd.git.landing.transaction import refresh_index
from subagentd.git.raw_diff import Change
from subagentd.git.visits import changed_at

_ASIDE = ".subagent-rollback"


def restore_files(switch: Switch, began: int) -> None:
    """And the index. It can be repeated if it is cut off too."""
    git = switch.git
    locks.remove_stale(git, ["index"], began)
    committed_since = changes.between(git, switch.old, "HEAD")
    changing = changes.between(git, switch.old, switch.new)
    changing = {path: each for path, each in changing.items() if path not in committed_since}
    _delete_written(switch, changing, began)
    for path, change in changing.items():
        if change.old_mode == ABSENT:
            _remove_empty_folders(git.folder, path)
    hidden = sparse.skipped(git)
    locks.outwait(lambda: _restore_index(switch, changing, hidden))
    missing = [
        path
        for path, change in changing.items()
        if change.old_mode != ABSENT
        and path not in hidden
        and not os.path.lexists(f"{git.folder}/{changes.first_non_folder(git.folder, path)}")
    ]
    _put_back(git, missing)
    with contextlib.suppress(GitError):  # it only spares the next command some reading
        refresh_index(git)
    locks.remove_stale(git, ["index"], began)


def _delete_written(switch: Switch, changing: Mapping[str, Change], began: int) -> None:
    """Those that hold the new content or the start of it."""
    git = switch.git
    recent = {
        path
        for path in changing
        if _is_file(git.folder, path) and changed_at(Path(git.folder, path)) >= began
    }

    def delete_if_start_of(whole: bytes, path: str) -> None:
        if whole.startswith(_content(file := Path(git.folder, path))):
            file.unlink()
            recent.remove(path)

    # The disk may be full, so all is compared in memory. Only converted files need a git each.
    paths_of = defaultdict(list)
    for path in recent:
        if changing[path].new_mode not in (ABSENT, GITLINK):
            paths_of[changing[path].new].append(path)
    for oid, whole in blobs(git, paths_of.keys(), math.inf):
        for path in paths_of[oid]:
            delete_if_start_of(whole, path)
    if recent:
        with index_of(git, switch.new) as staging:
            for path in recent.intersection(files_in(staging)):
                size = Path(git.folder, path).lstat().st_size
                delete_if_start_of(
                    staging.first_bytes(size, "cat-file", "--filters", f":0:{path}"), path
                )


def _put_back(git: Git, paths: list[str]) -> None:
    """By way of a folder beside them, since a file that was cut short would pass for an edit."""
    aside = Path(git.folder, _ASIDE)
    shutil.rmtree(aside, ignore_errors=True)
    try:
        git("checkout-index", f"--prefix={_ASIDE}/", "-z", "--stdin", stdin=joined(paths))
        for path in paths:
            (file := Path(git.folder, path)).parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(file):
                shutil.move(aside / path, file)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _restore_index(switch: Switch, changing: Mapping[str, Change], hidden: set[str]) -> None:
    """Entries that are as before are made anew too, for a file may come back with another size."""
    git = switch.git
    query = ("diff-index", "--cached", "-z", "--name-only", "--ignore-submodules=none")
    staged_by_person = set(git.items(*query, switch.old)).intersection(
        git.items(*query, switch.new)
    )
    if moved := changing.keys() - staged_by_person:
        entries = (f"{changing[path].old_mode} {changing[path].old}\t{path}" for path in moved)
        git.set_entries(entries)
    if kept := [path for path in hidden & changing.keys() if changing[path].old_mode != ABSENT]:
        git("update-index", "-z", "--skip-worktree", "--stdin", stdin=joined(kept))


def _remove_empty_folders(checkout: str, path: str) -> None:
    path = changes.first_non_folder(checkout, path)
    for folder in (path, os.path.dirname(path)):
        with contextlib.suppress(OSError):
            os.removedirs(f"{checkout}/{folder}")


def _is_file(checkout: str, path: str) -> bool:
    file = Path(checkout, path)
    is_there = file.is_symlink() or file.is_file()
    return is_there and changes.first_non_folder(checkout, path) == path


def _content(file: Path) -> bytes:
    return os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
