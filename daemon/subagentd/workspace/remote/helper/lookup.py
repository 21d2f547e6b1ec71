"""Copies of what only the pod has, such as dependencies, for the file tools at home."""

import errno
import itertools
import os
import stat
from collections.abc import Iterator

from subagentd.workspace.remote.helper.change_sets import FILE, FOLDER, Entry, Limits, entries_of

LIMITS = Limits(bytes=64 << 20, entries=10_000)
LISTING, NAMES, CONTENTS = "listing", "names", "contents"
"""How much of a folder is wanted: its entries, all names below it, or all files too."""
_TOO_MUCH = "It is in the container, and too large for this tool. Use bash on it"


def copy_of(real: str, wanted: str) -> Iterator[Entry]:
    """Its paths start at the pod's root. Nothing if it is missing."""
    if not os.path.exists(real):
        return
    paths = {real: os.path.isdir(real)}
    if paths[real]:
        paths.update(itertools.islice(_below(real, wanted), int(LIMITS.entries)))
    elif not stat.S_ISREG(os.stat(real).st_mode):
        raise OSError(errno.EINVAL, "It is a FIFO, socket or device, not a regular file")
    files = [path for path, is_folder in paths.items() if wanted == CONTENTS and not is_folder]
    if len(paths) > LIMITS.entries or sum(map(os.path.getsize, files)) > LIMITS.bytes:
        raise OSError(errno.EFBIG, _TOO_MUCH)
    for path, is_folder in paths.items():
        if path != "/" and (is_folder or wanted != CONTENTS):
            yield Entry(path[1:], FOLDER if is_folder else FILE, 0o600)
    changes = {path[1:]: True for path in files}
    yield from entries_of("/", changes, lambda *_: None, LIMITS.bytes)


def _below(top: str, wanted: str) -> Iterator[tuple[str, bool]]:
    if wanted == LISTING:
        with os.scandir(top) as entries:
            yield from ((each.path, each.is_dir()) for each in entries)
        return
    for folder, folders, files in os.walk(top):
        folders[:] = (name for name in folders if name != ".git")
        for name in (*folders, *files):
            path = os.path.join(folder, name)
            if not os.path.islink(path) and (name in folders or os.path.isfile(path)):
                yield path, name in folders
