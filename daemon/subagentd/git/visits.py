"""Whether a person has been at a tree, told by the times of files beside it. All of it blocks."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from subagentd.git.command import run_tool
from subagentd.git.tree_state import TreeLayout
from subagentd.policy import generated_folders

OPEN_SECONDS = 24 * 3600
"""An editor can hold a tree's files without a process in it."""

_GENERATED = generated_folders.CACHES | generated_folders.DEPENDENCIES | generated_folders.BUILDS


class Visits:
    def __init__(self, layout: TreeLayout) -> None:
        self._tree = layout.tree
        self._saved = layout.folder / "saved"
        """From the start of the last save, until a run takes the tree."""
        self._shared = layout.folder / "shared"
        """From when a person may have been there."""
        self._opened = layout.folder / "opened"

    @property
    def is_at_rest(self) -> bool:
        return self._saved.exists()

    @property
    def is_shared(self) -> bool:
        return self._shared.exists()

    @property
    def is_open(self) -> bool:
        return time.time_ns() - _time_of(self._opened) < OPEN_SECONDS * 10**9

    def note_save(self) -> None:
        self._saved.touch()

    def note_run(self) -> None:
        self._saved.unlink(missing_ok=True)

    def note_opening(self) -> None:
        self.share()
        self._opened.touch()

    def share(self, since_ns: int = 0) -> None:
        """From now, or from that time. The first call counts."""
        if not self.is_shared:
            self._shared.touch()
            if since_ns:
                os.utime(self._shared, ns=(since_ns, since_ns))

    def notice_changes(self) -> None:
        """No run has the tree, so whatever has touched it since its save is a person's doing."""
        if not self.is_shared and self.is_at_rest and self._is_newer_than(self._saved):
            self.share(_time_of(self._saved))

    def was_touched(self) -> bool:
        """Since it was shared."""
        return self.is_shared and self._is_newer_than(self._shared)

    def changed_among(self, left_out: Iterable[str]) -> list[str]:
        """Of paths that no save takes. What tools generate counts only until the next save."""
        shared = _time_of(self._shared)
        saved = max(shared, _time_of(self._saved))

        def since(name: str) -> int:
            return shared if _GENERATED.isdisjoint(os.fsencode(name).split(b"/")[:-1]) else saved

        def has_changed(path: str) -> bool:
            return any(changed_at(self._tree / name) > since(name) for name in self._files(path))

        return [path for path in left_out if has_changed(path)]

    def _files(self, path: str) -> Iterable[str]:
        if not path.endswith("/"):
            return [path]
        walk = os.walk(self._tree / path)
        return (os.path.relpath(f"{at}/{n}", self._tree) for at, _, names in walk for n in names)

    def _is_newer_than(self, stamp: Path) -> bool:
        search = ("find", str(self._tree), "-cnewer", str(stamp), "-print", "-quit")
        return bool(run_tool(*search).stdout)


def changed_at(path: Path) -> int:
    """0 if it is not there."""
    return path.lstat().st_ctime_ns if os.path.lexists(path) else 0


def _time_of(stamp: Path) -> int:
    return stamp.stat().st_mtime_ns if stamp.exists() else 0
