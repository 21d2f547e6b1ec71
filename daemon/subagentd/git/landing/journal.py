"""Putting a checkout right after git was killed in the middle of a merge. All of it blocks."""

import contextlib
import os
from pathlib import Path

import msgspec

from subagentd.git import processes, sparse
from subagentd.git.command import Git, GitError, joined
from subagentd.git.filters.reading import index_of, write_out
from subagentd.git.visits import changed_at
from subagentd.util.files import write_atomically

_ABSENT = "000000"


class Move(msgspec.Struct):
    """A checkout on the branch `into` goes from `head` to `commit`."""

    into: str
    head: str
    commit: str


class MergeJournal:
    """An agent's merge, from just before git touches the checkout until that is in order again."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def begin(self, move: Move) -> None:
        write_atomically(self._file, msgspec.msgpack.encode(move))

    def end(self) -> None:
        self._file.unlink(missing_ok=True)

    def unfinished(self) -> Move | None:
        if not self._file.exists():
            return None
        return msgspec.msgpack.decode(self._file.read_bytes(), type=Move)

    def roll_back(self, git: Git, move: Move) -> bool:
        """Take back what git had done, and none of the user's edits. Returns whether it had begun.

        Raises GitError if git may still be at work.
        """
        began = self._file.stat().st_mtime_ns
        was_locked = _remove_locks(git, move, began)
        if (git("branch", "--show-current"), git.commit_at("HEAD")) != (move.into, move.head):
            return False
        found = git.items("diff-tree", "-r", "-z", move.head, move.commit)
        old = {path: line[1:].split() for line, path in zip(found[::2], found[1::2], strict=True)}
        old = {path: old[path] for path in _written(git, move, list(old), began)}
        kept = [path for path, fields in old.items() if fields[0] != _ABSENT]
        present = [path for path in old if _content(Path(git.folder, path)) is not None]
        for path in present:
            os.unlink(f"{git.folder}/{path}")
        for path in old.keys() - kept:
            with contextlib.suppress(OSError):
                os.removedirs(os.path.dirname(f"{git.folder}/{path}"))
        entries = (f"{fields[0]} {fields[2]}\t{path}" for path, fields in old.items())
        hidden = sparse.skipped(git).intersection(kept)
        git("update-index", "-z", "--index-info", stdin=joined(entries))
        git("update-index", "-z", "--skip-worktree", "--stdin", stdin=joined(hidden))
        git("checkout-index", "-u", "-z", "--stdin", stdin=joined({*kept} - hidden))
        return was_locked or bool(kept or present)


def _remove_locks(git: Git, move: Move, began: int) -> bool:
    names = ("index", "HEAD", "ORIG_HEAD", f"refs/heads/{move.into}")
    queries = (word for name in names for word in ("--git-path", f"{name}.lock"))
    paths = map(Path, git("rev-parse", "--path-format=absolute", *queries).split("\n"))
    if locks := [path for path in paths if changed_at(path) >= began]:
        for pid, name in processes.occupants(Path(git.folder)):
            if name == "git":
                raise GitError(f"git (process {pid}) is still at work in {git.folder}")
    for lock in locks:
        lock.unlink(missing_ok=True)
    return bool(locks)


def _written(git: Git, move: Move, paths: list[str], began: int) -> list[str]:
    """Those that git may have deleted, written, or begun to write."""
    with index_of(git, move.commit) as staging:
        new = set(staging.items("ls-files", "-z")).intersection(paths)
        folder = write_out(staging, new)

        def is_gits(path: str) -> bool:
            file = Path(git.folder, path)
            if (content := _content(file)) is None:
                return True
            whole = _content(Path(folder, path)) if path in new else None
            return whole is not None and whole.startswith(content) and changed_at(file) >= began

        return list(filter(is_gits, paths))


def _content(file: Path) -> bytes | None:
    if os.path.realpath(file.parent) != str(file.parent):
        return None
    if file.is_symlink():
        return os.fsencode(os.readlink(file))
    return file.read_bytes() if file.is_file() else None
