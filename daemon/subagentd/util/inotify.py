"""Asking the kernel which names were touched, so that no one need look at every file.

watchfiles cannot serve here: it cannot leave a folder out, nor say that it has told all so far.
"""

import os
import select
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any
from weakref import WeakSet

# On any other, such as NFS or WSL's 9p, a change that is made elsewhere sends no event.
_LOCAL_FILE_SYSTEMS = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay"),
)

Touched = dict[bytes, set[bytes]]
"""Names, by their folders."""


class FolderWatch:
    """Only its properties may be called on the loop. Raises OSError where it cannot serve."""

    _open: "WeakSet[FolderWatch]" = WeakSet()

    def __init__(self, root: bytes) -> None:
        if sys.platform != "linux" or _file_system(root) not in _LOCAL_FILE_SYSTEMS:
            raise OSError("inotify does not see every change here")
        # The person's editor needs these too, so it keeps half.
        others = list(self._open)
        self._watches_left = _limit("watches") // 2 - sum(len(each._folders) for each in others)
        if len(others) >= _limit("instances") // 2:
            raise OSError("too many inotify instances")
        from inotify_simple import INotify, flags

        self._flags: Any = flags
        self._inotify = INotify(nonblocking=True)
        self._poll = select.poll()
        self._poll.register(self._inotify)
        self._folders: dict[int, bytes] = {}
        self._touched: Touched | None = defaultdict(set)
        self._open.add(self)

    @property
    def has_news(self) -> bool:
        return self._touched != {} or self.has_events

    @property
    def has_events(self) -> bool:
        return bool(self._poll.poll(0))

    def watch(self, folder: bytes, descriptor: int) -> None:
        if len(self._folders) >= self._watches_left:
            raise OSError("too many inotify watches")
        flags = self._flags
        contents = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.EXCL_UNLINK
        names = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF
        watch = self._inotify.add_watch(f"/proc/self/fd/{descriptor}", contents | names)
        self._folders[watch] = folder

    def take(self) -> Touched | None:
        """None if events were lost, or the top folder itself has gone."""
        self.saved()
        touched, self._touched = self._touched, defaultdict(set)
        return touched

    def saved(self) -> Touched:
        """The files that were written to their end since the last call. `take` has them too."""
        flags, saved = self._flags, defaultdict(set)
        for watch, mask, _, name in self._inotify.read(timeout=0):
            folder = self._folders.get(watch)
            if mask & flags.Q_OVERFLOW or (folder == b"" and not name):
                self._touched = None
            elif name and folder is not None:
                if self._touched is not None:
                    self._touched[folder].add(os.fsencode(name))
                if mask & (flags.CLOSE_WRITE | flags.MOVED_TO) and not mask & flags.ISDIR:
                    saved[folder].add(os.fsencode(name))
            if mask & flags.IGNORED:
                self._folders.pop(watch, None)
        return saved

    def close(self) -> None:
        self._open.discard(self)
        self._inotify.close()


def _limit(name: str) -> int:
    return int(Path(f"/proc/sys/fs/inotify/max_user_{name}").read_text())


def _file_system(path: bytes) -> str:
    descriptor = os.open(path, os.O_PATH)
    try:
        about = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes().split()
    finally:
        os.close(descriptor)
    mount = about[about.index(b"mnt_id:") + 1]
    rows = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
    return next((row[row.index(b"-") + 1].decode() for row in rows if row[0] == mount), "")
