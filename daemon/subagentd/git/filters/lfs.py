"""The user's Git LFS store: what it lacks, and what it gets from an agent's own."""

import os
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

from subagentd.git.command import Git
from subagentd.git.filters import lfs_process
from subagentd.git.filters.lfs_process import MAX_POINTER_BYTES, Pointer
from subagentd.git.filters.reading import blobs
from subagentd.policy.protected import borrowed_objects

NAME = "lfs"
NO_EXTENSIONS = "worktrees do not support Git LFS extensions (lfs.extension in git's config)"


def has_extensions(git: Git) -> bool:
    return any(key.startswith("lfs.extension.") for key in git.config)


def stores(git: Git, git_dir: str) -> list[str]:
    """The repository's own, then those of the repositories that it borrows from."""
    own = os.path.join(git_dir, git.config.get("lfs.storage") or "lfs")
    return [own, *(f"{os.path.dirname(folder)}/lfs" for folder in borrowed_objects(git_dir))]


def process_command(git: Git, git_dir: str) -> str:
    python = os.path.realpath(sys.executable)
    return shlex.join([python, "-ISB", lfs_process.__file__, *stores(git, git_dir)])


def storing(git: Git) -> Git:
    """A git that stores the content of the LFS files that it stages, unless it is a dry run."""
    return git if git.objects else git.using(**{lfs_process.STORING_VARIABLE: "1"})


def agents_copy(folder: Path, pointer: Pointer) -> str | None:
    """The file with that content in an agent's git folder. Its hash is not checked."""
    path = pointer.find([f"{folder}/lfs"])
    return path if path and os.path.realpath(path) == path else None


def missing(git: Git, objects: Collection[str]) -> dict[str, Pointer]:
    """The pointers among these git objects whose content is in no store."""
    if not git.filtering:
        return {}
    known = stores(git, git.filtering.git_dir)
    found = ((oid, Pointer.parse(data)) for oid, data in blobs(git, objects, MAX_POINTER_BYTES))
    return {oid: each for oid, each in found if each and each.size and not each.find(known)}


def collect(git: Git, folder: Path, objects: Collection[str]) -> None:
    """Copy what these git objects point to out of an agent's git folder, if its hash is right."""
    if not git.filtering or not (folder / "lfs").is_dir():
        return
    store = stores(git, git.filtering.git_dir)[0]
    for pointer in missing(git, objects).values():
        if path := agents_copy(folder, pointer):
            lfs_process.add(lfs_process.chunks_of(path), store, pointer)
