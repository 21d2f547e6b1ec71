"""Which paths may have changed, by inotify. Without it, any may have."""

import errno
import os


class Watch:
    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        try:
            from inotify_simple import INotify, flags, masks

            self._inotify = INotify()
        except (ImportError, AttributeError, OSError):  # no ctypes, no Linux, or no instance left
            self._inotify = None
            return
        self._mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | masks.MOVE
        self._mask |= flags.CREATE | flags.DELETE | flags.ONLYDIR | flags.DONT_FOLLOW
        self._overflow, self._removed = flags.Q_OVERFLOW, flags.IGNORED

    def add(self, folder: str) -> None:
        """Before it is listed, so that nothing falls between the two."""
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
            self._inotify.close()
            self._inotify = None
