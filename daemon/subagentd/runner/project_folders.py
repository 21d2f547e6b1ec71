"""The project's own folders on the way to a path. Each is listed once, and then known."""

import os

from subagentd.policy.generated_folders import DEPENDENCIES, holds_packages
from subagentd.policy.rules import is_within, path_and_parents
from subagentd.runner.touched_paths import Touched
from subagentd.util.shortage import is_shortage

_NOT_ITS_OWN = frozenset({".git", "site-packages", *map(os.fsdecode, DEPENDENCIES)})


class Unlisted(Exception):
    """The answer takes a look at the disk."""


class ProjectFolders:
    def __init__(self, root: str, cwd: str) -> None:
        self._root = root
        self._start = {root, *(each for each in path_and_parents(cwd) if is_within(each, root))}
        self._subfolders: dict[str, dict[str, str] | None] = {}
        """The real path for each name, or None in a folder of installed packages."""

    def way_to(self, touched: Touched, *, may_block: bool) -> tuple[str | None, list[str]]:
        """Its path without links to folders, and the folders that lead to it, outermost first.

        Those down to the working folder are left out. A dependency has no path.
        """
        path, folders = touched.path, list[str]()
        folder = next(each for each in path_and_parents(path) if each in self._start)
        names = [name for name in path.removeprefix(folder).split("/") if name]
        if not _NOT_ITS_OWN.isdisjoint(names):
            return None, []
        for index, name in enumerate(names if touched.may_be_folder else names[:-1]):
            real = (self._list(folder, may_block) or {}).get(name)
            if real is None:
                break
            if real != os.path.join(folder, name):
                linked = touched._replace(path=os.path.join(real, *names[index + 1 :]))
                is_ours = is_within(real, self._root)
                return self.way_to(linked, may_block=may_block) if is_ours else (None, [])
            if self._list(folder := real, may_block) is None:
                return None, []
            folders.append(folder)
        return path, folders

    def _list(self, folder: str, may_block: bool) -> dict[str, str] | None:
        if folder not in self._subfolders:
            if not may_block:
                raise Unlisted
            is_installed = folder not in self._start and holds_packages(folder)
            self._subfolders[folder] = None if is_installed else _subfolders(folder)
        return self._subfolders[folder]


def _subfolders(folder: str) -> dict[str, str]:
    try:
        with os.scandir(folder) as entries:
            return {
                entry.name: os.path.realpath(entry) if entry.is_symlink() else entry.path
                for entry in entries
                if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            }
    except OSError as error:
        if is_shortage(error):
            raise
        return {}
