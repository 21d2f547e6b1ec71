"""The mounts that bubblewrap cannot make, or makes slowly."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from subagentd.workspace.local.launcher.system import call

# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_RECURSIVE = -100, 0x100, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MNT_DETACH = 1, 4, 2
_CLONE_NEWNS, _NO_DEVICES_OR_SETUID, _NOEXEC = 0x20000, 6, 8
_REMOUNT_READ_ONLY = 0x1027  # MS_BIND, MS_REMOUNT, MS_NODEV, MS_NOSUID and MS_RDONLY
# Without `volatile`, unmounting waits until the whole disk is synced.
_OVERLAY = "userxattr,volatile,lowerdir={},upperdir={},workdir={}"


def finish_mounts(
    expected: dict[str, tuple[int, int] | None],
    links: list[str],
    staged: dict[str, list[str]],
    read_only: list[str],
) -> None:
    _check_mounts(expected)
    for link in links:
        bind(link, link)  # A mount point cannot be replaced.
    for staging, names in staged.items():
        _unstage(staging, names)
    for path in read_only:
        call("mount", None, path, None, _REMOUNT_READ_ONLY, None)


def mount_points() -> set[str]:
    with open("/proc/1/mountinfo", "rb") as file:
        listed = [line.split(b" ")[4] for line in file]
    return {
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each))
        for each in listed
    }


def seal(path: str) -> None:
    """Make a mount read-only. The kernel would refuse to lift its `noexec`."""
    if not (flags := os.statvfs(path).f_flag) & os.ST_RDONLY:
        call("mount", None, path, None, _REMOUNT_READ_ONLY | (flags & _NOEXEC), None)


def remove_staging(staging: str) -> None:
    call("umount2", staging, _MNT_DETACH)
    os.rmdir(staging)


def _check_mounts(expected: dict[str, tuple[int, int] | None]) -> None:
    mounted = mount_points()
    for path, identity in expected.items():
        status = os.lstat(path)
        if path not in mounted or identity not in (None, (status.st_dev, status.st_ino)):
            raise OSError(f"{path} changed while the sandbox was starting")


def _unstage(staging: str, names: list[str]) -> None:
    for name in names:
        source, target = f"{staging}/{name}", f"{os.path.dirname(staging)}/{name}"
        with contextlib.suppress(FileNotFoundError):
            make = os.mkdir if stat.S_ISDIR(os.lstat(source).st_mode) else os.mknod
            make(target)
            bind(source, target)
    remove_staging(staging)


def bind(source: str, target: str) -> None:
    """The new mount is as read-only as its source. Unlike bubblewrap, this can mount a link."""
    _attach(_clone(source), target)


def _clone(source: str) -> int:
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | _AT_SYMLINK_NOFOLLOW | os.O_CLOEXEC
    return call("syscall", _OPEN_TREE, _AT_FDCWD, source, flags)


def _attach(mount: int, target: str) -> None:
    try:
        call("syscall", _MOVE_MOUNT, mount, "", _AT_FDCWD, target, _MOVE_MOUNT_F_EMPTY_PATH)
    finally:
        os.close(mount)


def mount_overlays(tree: str, layers: list[tuple[str, str, str]]) -> tuple[int, int]:
    """Mounts each once, in a new namespace. Returns that, and the tree as it shows there."""
    call("unshare", _CLONE_NEWNS)
    for target, lower, store in layers:
        with contextlib.suppress(FileNotFoundError):  # left by the last mount
            os.unlink(f"{store}/work/work/incompat/volatile/dirty")
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(f"{store}/work/work/incompat/volatile")
        with contextlib.ExitStack() as stack:
            folders = (lower, f"{store}/upper", f"{store}/work")
            options = _OVERLAY.format(*(stack.enter_context(_pinned(each)) for each in folders))
            call("mount", "overlay", f"{store}/merged", "overlay", _NO_DEVICES_OR_SETUID, options)
        bind(f"{store}/merged", target)
    return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), os.open(tree, os.O_PATH)


@contextlib.contextmanager
def _pinned(folder: str) -> Iterator[str]:
    """A name for it that needs no quoting, and that no link can lead elsewhere."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(name := f"/proc/thread-self/fd/{descriptor}") != folder:
            raise OSError(f"{folder} is reached through a link")
        yield name
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def carrying(namespace: int, overlays: dict[str, str], writable: bool) -> Iterator[None]:
    """Around the move into a sandbox, which then has these mounts of that namespace."""
    call("setns", namespace, 0)
    clones: dict[str, int] = {}
    try:
        for target, source in overlays.items():
            clones[target] = _clone(source)
        yield
        for target in overlays:
            with contextlib.suppress(FileNotFoundError):  # another command has moved its folder
                _attach(clones.pop(target), target)
                if not writable:
                    call("mount", None, target, None, _REMOUNT_READ_ONLY, None)
    finally:
        for clone in clones.values():
            os.close(clone)
