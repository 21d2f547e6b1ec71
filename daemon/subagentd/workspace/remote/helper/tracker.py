"""Which of a tree's files differ from the other end's. Each end of the stream has one of these.

It covers the git folder, and what git does not ignore. Paths are relative to the tree.
"""

import os
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from subagentd.workspace.remote.helper.watch import Watch

_GIT_SECONDS = 300
_FOLDER, _UNSURE = 0, 1
# A second write within one tick of the file system's clock leaves the times as they are.
_TICK_NS = 20_000_000


def parents(path: str) -> Iterator[str]:
    """Nearest first, and last the root, which is the empty path."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def is_in(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def _stamp(status: os.stat_result) -> int:
    if stat.S_ISDIR(status.st_mode):
        return _FOLDER
    times = status.st_mtime_ns, status.st_ctime_ns
    return hash((status.st_mode, status.st_size, status.st_ino, *times))


class Tracker:
    def __init__(self, root: str, git: Sequence[str], skips: Callable[[str, bool], bool]) -> None:
        """`git` runs git on the tree. `skips` gets a path, and whether that is a folder."""
        self.root = root
        self._git = git
        self._skips = skips
        self._watch = Watch(root)
        self._known: dict[str, dict[str, int]] = {"": {}}
        """By folder and name, the stamp of what both ends have."""
        self._loose: dict[str, int] = {}
        """The same for files in ignored folders, which are not watched."""
        self._kept: set[str] = set()
        self._links: set[str] = set()
        self._ignored: set[tuple[str, bool]] = set()
        self._has_looked = self._knows_index = False

    def close(self) -> None:
        self._watch.close()

    def keep(self, paths: Iterable[str]) -> None:
        """These files count even if they are ignored."""
        self._kept.update(paths)

    def holds(self, path: str) -> bool:
        return not path or self._recall(path) is not None

    def holds_plain(self, path: str) -> bool:
        """Whether both ends have it, and not as a link. This one does not block."""
        return self.holds(path) and path not in self._links

    def note(self, path: str, status: os.stat_result | None) -> None:
        """Both ends have it like this now, or neither has it."""
        folder, _, name = path.rpartition("/")
        self._loose.pop(path, None)
        self._links.discard(path)
        if status and stat.S_ISLNK(status.st_mode):
            self._links.add(path)
        stamp = _stamp(status) if status else None
        if stamp == _FOLDER:
            self._known.setdefault(path, {})
        else:
            self._known.pop(path, None)
        if stamp is None:
            self._known.get(folder, {}).pop(name, None)
        elif folder in self._known:
            self._known[folder][sys.intern(name)] = stamp
        else:
            self._loose[path] = stamp

    def note_sent(self, path: str, status: os.stat_result | None) -> None:
        self.note(path, status)
        folder, _, name = path.rpartition("/")
        if status and stat.S_ISREG(status.st_mode):
            is_fresh = abs(time.time_ns() - status.st_ctime_ns) < _TICK_NS
            if is_fresh and name in self._known.get(folder, ()):
                self._known[folder][name] = _UNSURE

    def changes(self, *, thorough: bool = False) -> dict[str, bool]:
        """Each path that differs, and whether it is still there. `thorough` trusts no event."""
        suspects = self._watch.take()
        if thorough or not self._has_looked:
            suspects, self._has_looked = {""}, True
        found = self._compare(suspects)
        if self._ignored and self._rules_may_differ(suspects, found):
            earlier, self._ignored = self._ignored, set()
            found.update(self._compare({path for path, _ in earlier}))
        if ".git/index" in found or ".git/index" in suspects:
            self._knows_index = False
        if self._ignored and not self._knows_index:
            self.keep(self._ask_git("ls-files", "-zci", "--exclude-standard"))
            self._knows_index = True
        for path in self._kept.union(self._loose).difference(found):
            status = self._status(path) if self._has_no_link(path) else None
            if not status or stat.S_ISDIR(status.st_mode):
                if path in self._loose:
                    found[path] = False
            elif _stamp(status) != self._recall(path) and not self._skips(path, False):
                found[path] = True
        return found

    def _rules_may_differ(self, suspects: set[str], found: dict[str, bool]) -> bool:
        return any(path.endswith((".gitignore", "info/exclude")) for path in (*suspects, *found))

    def _compare(self, suspects: set[str]) -> dict[str, bool]:
        """A level at a time, so that git is asked once about all the new names of each."""
        found: dict[str, bool] = {}
        level = [
            path
            for path in suspects
            if suspects.isdisjoint(parents(path)) and path.rpartition("/")[0] in self._known
        ]
        while level:
            folders, new = [], []
            for path in level:
                status, before = self._status(path), self._recall(path) if path else _FOLDER
                stamp = _stamp(status) if status else None
                if before is None:
                    if stamp is not None and not self._skips(path, stamp == _FOLDER):
                        new.append((path, stamp == _FOLDER))
                    continue
                if stamp != before:
                    found[path] = stamp is not None
                if stamp == _FOLDER:
                    folders.append(path)
                elif before == _FOLDER:
                    found.update(dict.fromkeys(self._known_below(path), False))
            for path, is_folder in self._not_ignored(new):
                found[path] = True
                folders += [path] * is_folder
            level = [path for folder in folders for path in self._entries(folder)]
        found.pop("", None)
        return found

    def _entries(self, folder: str) -> list[str]:
        self._watch.add(folder)
        try:
            names = {*os.listdir(os.path.join(self.root, folder)), *self._known.get(folder, ())}
        except OSError:  # what cannot be seen has not been removed
            return []
        return [f"{folder}/{name}" if folder else name for name in names]

    def _known_below(self, folder: str) -> Iterator[str]:
        folders = [folder]
        while folders:
            folder = folders.pop()
            for name in self._known.get(folder, ()):
                folders.append(os.path.join(folder, name))
                yield folders[-1]

    def _not_ignored(self, new: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
        new = [each for each in new if each not in self._ignored]
        # The dot keeps a name that starts with a colon from being read as a pattern.
        if asked := [f"./{path}" for path, _ in new if not is_in(path, [".git"])]:
            ignored = set(self._ask_git("check-ignore", "-z", "--no-index", "--stdin", about=asked))
            self._ignored.update(each for each in new if f"./{each[0]}" in ignored)
        return [each for each in new if each not in self._ignored]

    def _ask_git(self, *arguments: str, about: Sequence[str] = ()) -> list[str]:
        given = os.fsencode("".join(f"{path}\0" for path in about))
        argv = [*self._git, *arguments]
        done = subprocess.run(argv, input=given, capture_output=True, timeout=_GIT_SECONDS)
        # A command may have broken the index, which then adds nothing.
        if about and done.returncode not in (0, 1):
            raise OSError(f"git {arguments[0]}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).split("\0")[:-1]

    def _recall(self, path: str) -> int | None:
        folder, _, name = path.rpartition("/")
        return self._known.get(folder, {}).get(name, self._loose.get(path))

    def _has_no_link(self, path: str) -> bool:
        folder = path.rpartition("/")[0]
        whole = f"{self.root}/{folder}"
        return folder in self._known or os.path.realpath(whole) == whole

    def _status(self, path: str) -> os.stat_result | None:
        """None too for what git cannot hold, such as a socket."""
        try:
            status = os.lstat(f"{self.root}/{path}")
        except OSError:
            return None
        kinds = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK
        return status if stat.S_IFMT(status.st_mode) in kinds else None


def is_own_to_each_end(path: str) -> bool:
    """Repositories inside the tree, what git borrows, and locks that would outlive their holder."""
    top, _, rest = path.partition("/")
    if top != ".git":
        return ".git" in path.split("/")
    return rest.endswith(".lock") or is_in(rest, ("objects/info", "shallow"))
