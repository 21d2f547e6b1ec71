"""Noticing that a path was made, removed or replaced. All of it blocks."""

import os
import time
from collections import defaultdict

from subagentd.policy.denied_paths import SETTLED_SECONDS
from subagentd.policy.rules import path_and_parents

Identity = tuple[int, int] | None
_Stamp = tuple[int, int, int]


def identity(path: str, folder: int | None = None) -> Identity:
    try:
        status = os.lstat(path, dir_fd=folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class PathWatch:
    """Most paths are secrets that do not exist. While their folder is unchanged, they cannot."""

    def __init__(self, identities: dict[str, Identity]) -> None:
        self._each_time = {path: known for path, known in identities.items() if known}
        missing: dict[str, list[str]] = defaultdict(list)
        for path in identities.keys() - self._each_time.keys():
            missing[next(filter(os.path.lexists, path_and_parents(os.path.dirname(path))))].append(
                path
            )
        self._missing = [(at, _settled_stamp(at, paths), paths) for at, paths in missing.items()]

    def is_unchanged(self) -> bool:
        return all(identity(path) == known for path, known in self._each_time.items()) and all(
            (stamp and stamp == _stamp(folder)) or not any(map(identity, paths))
            for folder, stamp, paths in self._missing
        )


def _stamp(folder: str) -> _Stamp | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns


def _settled_stamp(folder: str, paths: list[str]) -> _Stamp | None:
    """One that is sure to change before any of `paths` can exist."""
    stamp = _stamp(folder)
    if not stamp or time.time() - stamp[2] / 1e9 < SETTLED_SECONDS:
        return None
    entries = {path.removeprefix(folder).lstrip("/").partition("/")[0] for path in paths}
    return None if any(identity(os.path.join(folder, name)) for name in entries) else stamp
