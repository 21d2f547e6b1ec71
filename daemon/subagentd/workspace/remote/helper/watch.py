"""Which paths may have changed, by inotify. Without it, any may have."""

import errno
import math
import os
from functools import cache
from pathlib import Path

_OPEN: set["Watch"] = set()


@cache
def _share_of(limit: str) -> float:
    """The user's editor and build tools draw on the same allowance."""
    try:
        return int(Path("/proc/sys/fs/inotify", limit).read_text()) // 2
    except (OSError, ValueError):
        return math.inf


class Watch:
    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._inotify = None
        if len(_OPEN) >= _share_of("max_user_instances"):
            return
        try:
            from inotify_simple import INotify, flags, masks

            self._inotify = INotify()
        except (ImportError, AttributeError, OSError):  # no ctypes, no Linux, or no instance left
            return
        _OPEN.add(self)
        self._mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | masks.MOVE
        self._mask |= flags.CREATE | flags.DELETE | flags.ONLYDIR | flags.DONT_FOLLOW
        self._overflow, self._removed = flags.Q_OVERFLOW, flags.IGNORED

    def add(self, folder: str) -> None:
        """Before it is listed, so that nothing falls between the two."""
        if self._inotify and _watches_in_use() >= _share_of("max_user_watches"):
            self.close()
        try:
            if self._inotify:
                descriptor = self._inotify.add_watch(os.path.join(self._root, folder), self._mask)
                self._folders[descriptor] = folder
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self.close()

    def take(self) -> set[str]:
        """The empty path is the root, and a folder stands for all that is in it."""
        if not self._inotify:
            return {""}
        paths = set()
        for descriptor, mask, _, name in self._inotify.read(timeout=0):
            if mask & self._overflow:
                paths.add("")
            elif mask & self._removed:
                self._folders.pop(descriptor, None)
            elif name and descriptor in self._folders:
                paths.add(os.path.join(self._folders[descriptor], name))
        return paths

    def close(self) -> None:
        if self._inotify:
            _OPEN.discard(self)
            self._inotify.close()
            self._inotify = None


def _watches_in_use() -> int:
    return sum(len(each._folders) for each in _OPEN.copy())
