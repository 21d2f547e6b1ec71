"""The mounts for what deny rules match. They come last, so that they also lie over overlays."""

import contextlib
import os
import stat

from subagentd.workspace.local.launcher.mounting import bind, mount_points, remove_staging, seal
from subagentd.workspace.local.launcher.system import call

_STAGING = "/dev/.covers"


def cover(pinned: list[str], read_only: list[str], hidden: dict[str, list[str]]) -> None:
    """A path that the sandbox lacks is left out."""
    if not (read_only or hidden):
        return
    mounted = mount_points()
    for path in filter(_is_there, pinned):
        if path not in mounted and not os.statvfs(path).f_flag & os.ST_RDONLY:
            bind(path, path)  # A mount point cannot be renamed.
    folders = set(filter(_is_there, read_only))
    for path in sorted(folders - mounted):
        bind(path, path)
    for path in mount_points() if folders else ():
        if _lies_in(path, folders) and _is_there(path) and not os.path.islink(path):
            seal(path)
    _hide({path: names for path, names in hidden.items() if _is_there(path)})


def _hide(hidden: dict[str, list[str]]) -> None:
    os.mkdir(_STAGING)
    call("mount", "tmpfs", _STAGING, "tmpfs", 0, None)
    paths = sorted(hidden, reverse=True)
    for number, path in enumerate(paths):
        _stand_in(path, top := f"{_STAGING}/{number}")
        for name in hidden[path] if _is_folder(path) else ():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                if _is_there(f"{path}/{name}"):
                    os.makedirs(os.path.dirname(f"{top}/{name}"), exist_ok=True)
                    _stand_in(f"{path}/{name}", f"{top}/{name}")
    seal(_STAGING)
    for number, path in enumerate(paths):
        with contextlib.suppress(FileNotFoundError):  # removed meanwhile
            bind(f"{_STAGING}/{number}", path)
    remove_staging(_STAGING)


def _stand_in(real: str, path: str) -> None:
    """It holds nothing and cannot be opened, but git finds the size and time that it expects."""
    status = os.lstat(real)
    if stat.S_ISDIR(status.st_mode):
        os.mkdir(path)
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(real), path)
    else:
        with open(path, "xb") as file:
            file.truncate(status.st_size)
            os.fchmod(file.fileno(), status.st_mode & stat.S_IXUSR)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _is_there(path: str) -> bool:
    """Under this very name, and not through a link."""
    return os.path.lexists(path) and os.path.realpath(up := os.path.dirname(path)) == up


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _lies_in(path: str, folders: set[str]) -> bool:
    """The sandbox's own devices and processes are no one's files."""
    if path.startswith(("/dev/", "/proc/")) or path in ("/dev", "/proc"):
        return False
    while path not in folders and path != "/":
        path = os.path.dirname(path)
    return path in folders
