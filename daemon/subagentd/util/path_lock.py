"""Locks that can be taken again after their files were removed."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class PathLock:
    """A lock on whichever file is at a path."""

    def __init__(self, path: Path, lock: Callable[[int, int], None], flags: int) -> None:
        self._path, self._lock, self._flags = path, lock, flags
        self._descriptor: int | None = None
        self._file: os.stat_result | None = None

    @property
    def is_held(self) -> bool:
        return is_at(self._path, self._file)

    @property
    def descriptors(self) -> list[int]:
        """A child that is given these keeps a `flock` for as long as it lives."""
        return [] if self._descriptor is None else [self._descriptor]

    def take(self) -> bool:
        if self.is_held:
            return True
        self.release()
        self._descriptor = os.open(self._path, self._flags, 0o600)
        with suppress(BlockingIOError):
            self._lock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._file = os.fstat(self._descriptor)
        return self._file is not None

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self._file = None


def flock_folder(descriptor: int, how: int) -> None:
    try:
        fcntl.flock(descriptor, how)
    except BlockingIOError:
        raise
    except OSError:
        pass  # NFS locks only what is open for writing, so the lock file must do


def is_at(path: Path, file: os.stat_result | None) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return file is not None and os.path.samestat(path.stat(), file)
    return False
