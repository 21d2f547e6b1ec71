"""Keeping a tree's sources newer than what the checkout has built. All of it blocks.

Make, Cargo and Ninja go by times, and the checkout's products may come from other sources. An
overlay also shows what the person builds later.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping

from subagentd.policy.generated_folders import holds_packages
from subagentd.policy.tree_notes import Layer, TreeNotes
from subagentd.workspace.trees.survey import survey

_BUILD_FOLDER_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR")


def build_folders(layers: Iterable[Layer], env: Mapping[str, str] | None = None) -> list[str]:
    """Those of the person's that a tree sees as they change."""
    moved = ((env or {}).get(name, "") for name in _BUILD_FOLDER_VARIABLES)
    built = [layer.lower for layer in layers if not holds_packages(layer.lower)]
    return built + [os.path.realpath(path) for path in moved if os.path.isabs(path)]


def outdate_products(notes: TreeNotes, folders: Iterable[str], copied_ns: int = 0) -> None:
    """`copied_ns` is the time of the newest file that was copied."""
    newest = max((*(survey(folder).changed_ns for folder in folders), copied_ns))
    notes.sources_time.open("a").close()
    if newest and newest >= notes.sources_time.stat().st_mtime_ns:
        now = max(time.time_ns(), newest + 1)
        _move_times(notes, now)
        os.utime(notes.sources_time, ns=(now, now))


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
