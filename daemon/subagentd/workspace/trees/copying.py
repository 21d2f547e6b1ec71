"""Copying the checkout's folders into a tree, in place of overlays. All of it blocks."""

import contextlib
import fcntl
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence

from subagentd.policy.tree_notes import Layer, TreeNotes
from subagentd.util.files import open_folder
from subagentd.workspace.trees.freshness import build_folders, outdate_products

# Each shares the blocks where the file system can, as Btrfs, XFS and APFS do.
_CLONE = ("cp", "-cRPp") if sys.platform == "darwin" else ("cp", "-RPp", "--reflink=auto")
_AT_ONCE = 500
_OPAQUE = "user.overlay.opaque"
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def clone(sources: Sequence[str], folder: str) -> None:
    """With their times, by which build tools judge them."""
    for start in range(0, len(sources), _AT_ONCE):
        done = subprocess.run(
            [*_CLONE, *sources[start : start + _AT_ONCE], folder],
            env={"PATH": os.defpath, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        # What cannot be read, or went meanwhile, the person's own tools would miss too.
        errors = done.stderr.decode(errors="replace").splitlines()
        if errors := [e for e in errors if not e.endswith(("denied", "No such file or directory"))]:
            raise OSError(errors[0])


def copy_out(notes: TreeNotes, layers: Iterable[Layer]) -> None:
    """Turn overlays into plain folders. That also ends their mounts, in every sandbox."""
    for layer in layers:
        with _locked(layer.store):
            if layer not in notes.layers():
                continue
            shutil.rmtree(copy := f"{layer.store}/copy", ignore_errors=True)
            with open_folder(layer.store) as store, _opened("upper", store) as upper:
                _merge(layer.lower, upper, copy)
            outdate_products(notes, build_folders([layer]))
            with open_folder(os.path.dirname(layer.target)) as parent:
                os.rename(copy, os.path.basename(layer.target), dst_dir_fd=parent)
            os.unlink(f"{layer.store}/lower")


def _merge(lower: str | None, upper: int, target: str) -> None:
    """By descriptors, since a background job could put a link in place of what is in `upper`."""
    os.mkdir(target)
    changed = {name: os.lstat(name, dir_fd=upper).st_mode for name in os.listdir(upper)}
    is_opaque = sys.platform == "linux" and _OPAQUE in os.listxattr(upper)
    if is_opaque or not (lower and os.path.isdir(lower) and os.path.realpath(lower) == lower):
        lower = None
    else:
        clone([f"{lower}/{name}" for name in os.listdir(lower) if name not in changed], target)
    for name, mode in changed.items():  # a device stands for a deleted file
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(name, dir_fd=upper), f"{target}/{name}")
        elif stat.S_ISDIR(mode):
            with _opened(name, upper) as inner:
                _merge(lower and f"{lower}/{name}", inner, f"{target}/{name}")
        elif stat.S_ISREG(mode):
            with _opened(name, upper) as file:
                shutil.copy2(f"/dev/fd/{file}", f"{target}/{name}")


@contextlib.contextmanager
def _opened(name: str, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, _NO_LINK, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
