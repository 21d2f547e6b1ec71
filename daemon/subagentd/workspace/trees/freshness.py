"""Keeping a tree's sources newer than what the checkout has built. All of it blocks.

Make, Cargo and Ninja go by times, and the checkout's products may come from other sources. An
overlay also shows what the person builds later.
"""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from subagentd.policy.generated_folders import holds_packages
from subagentd.policy.tree_notes import Layer, TreeNotes

# A build changes the folders near the top, where it links or keeps its records.
_LISTED_DEPTH = 3
_LISTED_FOLDERS = 40
_ENTRIES_PER_FOLDER = 50


def built_layers(layers: Iterable[Layer]) -> list[Layer]:
    return [layer for layer in layers if not holds_packages(layer.lower)]


def outdate_products(notes: TreeNotes, layers: Iterable[Layer], copied_ns: int = 0) -> None:
    """`copied_ns` is the time of the newest file that was copied."""
    changes = (time for layer in built_layers(layers) for time in _change_times(layer.lower))
    newest = max((*changes, copied_ns))
    if newest and newest >= notes.sources_time.stat().st_mtime_ns:
        now = max(time.time_ns(), newest + 1)
        _move_times(notes, now)
        os.utime(notes.sources_time, ns=(now, now))


def _change_times(top: str) -> Iterator[int]:
    waiting = deque([(top, 1)])
    for _ in range(_LISTED_FOLDERS):
        if not waiting:
            return
        folder, depth = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            yield os.lstat(folder).st_ctime_ns
            for entry in islice(entries, _ENTRIES_PER_FOLDER):
                yield entry.stat(follow_symlinks=False).st_ctime_ns
                if depth < _LISTED_DEPTH and entry.is_dir(follow_symlinks=False):
                    waiting.append((entry.path, depth + 1))


def _move_times(notes: TreeNotes, now: int) -> None:
    """They keep their order, so that what the agent has built stays as fresh or stale as it is."""
    times = sorted({time for _, _, time in _own_files(notes)})
    new_times = {time: now + rank for rank, time in enumerate(times)}
    for folder, name, time_ns in _own_files(notes):
        if new := new_times.get(time_ns):
            with contextlib.suppress(OSError):
                os.utime(name, ns=(new, new), dir_fd=folder, follow_symlinks=False)


def _own_files(notes: TreeNotes) -> Iterator[tuple[int, str, int]]:
    """An open folder, a name in it, and that file's time."""
    given = {f"{notes.tree}/{path}" for path in notes.given()}
    for at, folders, files, folder in os.fwalk(str(notes.tree)):
        folders[:] = [name for name in folders if name != ".git" and f"{at}/{name}" not in given]
        for name in files:
            with contextlib.suppress(OSError):
                if f"{at}/{name}" not in given:
                    yield folder, name, os.lstat(name, dir_fd=folder).st_mtime_ns
