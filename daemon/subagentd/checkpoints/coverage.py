"""What checkpoints leave out. docs/undo.md lists it too."""

import os
from collections.abc import Sequence

from subagentd.checkpoints.repository import Repository
from subagentd.policy.generated_folders import BUILDS, CACHES, DEPENDENCIES

MAX_IGNORED_FILE_BYTES = 10 << 20
MAX_FILE_BYTES = 100 << 20
# For one scan. They keep an agent that is started in a home folder from copying all of it.
MAX_COPIED_BYTES = 1 << 30
MAX_ENTRIES = 500_000
# On a disk with less, a scan fails and its command is refused, rather than run with no checkpoint.
_LEAST_ROOM_BYTES = 1 << 20

_MARKERS = (b"CACHEDIR.TAG", b"pyvenv.cfg", b"conda-meta")


def left_out_folders(root: bytes, folders: Sequence[bytes], repository: Repository) -> set[bytes]:
    """Blocks. Those that hold dependencies or build products, and nothing that git tracks."""
    found, builds = set(), []
    for path in folders:
        name, inside = os.path.basename(path), os.path.join(root, path, b"")
        if name in CACHES or name == b".git":
            found.add(path)
        elif name in DEPENDENCIES or any(os.access(inside + m, os.F_OK) for m in _MARKERS):
            if not repository.has_tracked_files(path):
                found.add(path)
        elif name in BUILDS or os.access(inside + b"CMakeCache.txt", os.F_OK):
            builds.append(path)
    return found | repository.ignored(builds)


def left_out_files(sizes: dict[bytes, int], repository: Repository, free_bytes: int) -> set[bytes]:
    """Blocks. If not all fit, ignored files give way first, and of each kind the largest."""
    found = {path for path, size in sizes.items() if size > MAX_FILE_BYTES}
    fitting = {path: size for path, size in sizes.items() if path not in found}
    # SQLite writes it all twice, and the daemon's own store needs room too.
    room = min(MAX_COPIED_BYTES, max(free_bytes // 4, _LEAST_ROOM_BYTES))
    all_fit = sum(fitting.values()) <= room
    large = [path for path, size in fitting.items() if size > MAX_IGNORED_FILE_BYTES]
    ignored = repository.ignored(large if all_fit else fitting)
    found |= ignored.intersection(large)
    if not all_fit:
        for path in sorted(fitting.keys() - found, key=lambda p: (p in ignored, fitting[p])):
            if (room := room - fitting[path]) < 0:
                found.add(path)
    return found
