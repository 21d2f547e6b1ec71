"""Which of a tree's files differ from the other end's. Each end of the stream has one of these.

It covers the git folder, and what git does not ignore. Paths are relative to the tree.
"""

import contextlib
import math
import os
import stat
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from subagentd.workspace.remote.helper.change_sets import (
    LEFT_OUT,
    TEMPORARY,
    Entry,
    entries_of,
    is_inside,
)
from subagentd.workspace.remote.helper.watch import Watch

_GIT_SECONDS = 300
_FOLDER, _UNSURE = 0, 1
# A second write within one tick of the file system's clock leaves the times as they are.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
_INDEX, _EXCLUDE = ".git/index", ".git/info/exclude"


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


def _is_fresh(status: os.stat_result) -> bool:
    """Whether it could change again and keep its stamp. Some file systems count whole seconds."""
    tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    return not stat.S_ISDIR(status.st_mode) and abs(time.time_ns() - status.st_ctime_ns) < tick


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
        self._suspects = {""}
        """To be compared even if no event names them."""
        self._sums: dict[str, int] = {}
        """Of files sent while fresh. A needless resend could undo the other end's work."""
        self._rules: dict[str, int] = {}
        """The stamps of the ignore files that `_ignored` follows from."""
        self._has_new_rules = False
        self._index: int | None = None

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
        stamp = _stamp(status) if status else None
        if stamp == _FOLDER and path not in self._known:
            self._suspects.add(path)  # it may have been here all along, ignored and not watched
        self._record(path, stamp)
        if status and stat.S_ISLNK(status.st_mode):
            self._links.add(path)

    def doubt(self, paths: Iterable[str]) -> None:
        """The other end could not take these, so they still differ."""
        for path in paths:
            self._suspects.add(path)
            if path not in self._known:
                self._record(path, _UNSURE)

    def entries(self, changes: Mapping[str, bool], most_bytes: float = math.inf) -> Iterator[Entry]:
        """For the other end, which is taken to have them from here on."""

        def note(path: str, status: os.stat_result | None) -> None:
            self.note(path, status)
            self._suspects.discard(path)
            if status and _is_fresh(status):
                self._sums[path] = 0

        def summed(entry: Entry) -> Iterator[bytes]:
            for piece in entry.content:
                self._sums[entry.path] = zlib.crc32(piece, self._sums[entry.path])
                yield piece

        for entry in entries_of(self.root, changes, note, most_bytes):
            if entry.kind == LEFT_OUT:
                self._sums.pop(entry.path, None)
            yield entry._replace(content=summed(entry)) if entry.path in self._sums else entry

    def changes(self, *, thorough: bool = False) -> dict[str, bool]:
        """Each path that differs, and whether it is still there. `thorough` trusts no event."""
        suspects = self._suspects | self._watch.take()
        self._check_rules(_EXCLUDE, self._status(_EXCLUDE))
        found = self._compare({""} if thorough else suspects)
        if self._has_new_rules or thorough:
            earlier, self._ignored, self._index = self._ignored, set(), None
            paths = {path for path, _ in earlier}
            found.update(self._compare({p for p in paths if self._has_no_link(p, found)}))
            self._has_new_rules = False
        index = _stamp(status) if (status := self._status(_INDEX)) else None
        if self._ignored and index != self._index:
            # A command wrote that index, and git does not check the paths in it.
            self.keep(filter(is_inside, self._ask_git("ls-files", "-zci", "--exclude-standard")))
            self._index = index
        for path in self._kept.union(self._loose).difference(found):
            try:
                status = self._look(path) if self._has_no_link(path, found) else None
            except OSError:
                continue
            if not status or stat.S_ISDIR(status.st_mode):
                if path in self._loose:
                    found[path] = False
            elif self._differs(path, status) and not self._skips(path, False):
                found[path] = True
        self._suspects = set(found)  # until they are sent
        return found

    def _record(self, path: str, stamp: int | None) -> None:
        folder, _, name = path.rpartition("/")
        self._loose.pop(path, None)
        self._sums.pop(path, None)
        self._links.discard(path)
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

    def _differs(self, path: str, status: os.stat_result) -> bool:
        if _stamp(status) != self._recall(path):
            return True
        if path not in self._sums:
            return False
        is_settled, total = not _is_fresh(status), 0
        for entry in entries_of(self.root, {path: True}, lambda *_: None):
            for piece in entry.content:
                total = zlib.crc32(piece, total)
        if total != self._sums[path]:
            return True
        if is_settled:
            del self._sums[path]
        return False

    def _check_rules(self, path: str, status: os.stat_result | None) -> None:
        """An ignore file counts whichever end changed it, and even if it ignores itself."""
        if self._rules.pop(path, None) != (_stamp(status) if status else None):
            self._has_new_rules |= bool(self._ignored)
        if status:
            self._rules[path] = _UNSURE if _is_fresh(status) else _stamp(status)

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
                try:
                    status = self._look(path)
                except OSError:  # what cannot be seen has not been removed
                    continue
                before = self._recall(path) if path else _FOLDER
                stamp = _stamp(status) if status else None
                if path.endswith(".gitignore"):
                    self._check_rules(path, status)
                if before is None:
                    if stamp is not None and not self._skips(path, stamp == _FOLDER):
                        new.append((path, stamp == _FOLDER))
                    continue
                if not status or (path and self._differs(path, status)):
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
        except OSError:
            return []
        if os.path.join(folder, ".gitignore") in self._rules:
            names.add(".gitignore")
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
        try:
            done = subprocess.run(argv, input=given, capture_output=True, timeout=_GIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise OSError(f"git {arguments[0]} took over {_GIT_SECONDS} s") from None
        # A command may have broken the index, which then adds nothing.
        if about and done.returncode not in (0, 1):
            # Git refuses a path whose folder a job has made a link since. That is the next change.
            if len(rest := [each for each in about if self._is_direct(each[2:])]) < len(about):
                return self._ask_git(*arguments, about=rest) if rest else []
            raise OSError(f"git {arguments[0]}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).split("\0")[:-1]

    def _recall(self, path: str) -> int | None:
        folder, _, name = path.rpartition("/")
        return self._known.get(folder, {}).get(name, self._loose.get(path))

    def _has_no_link(self, path: str, found: Mapping[str, bool]) -> bool:
        folder = path.rpartition("/")[0]
        return (folder in self._known and folder not in found) or self._is_direct(path)

    def _is_direct(self, path: str) -> bool:
        folder = os.path.dirname(f"{self.root}/{path}")
        return os.path.realpath(folder) == folder

    def _look(self, path: str) -> os.stat_result | None:
        """None too for what git cannot hold, such as a socket."""
        try:
            status = os.lstat(f"{self.root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        kinds = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK
        return status if stat.S_IFMT(status.st_mode) in kinds else None

    def _status(self, path: str) -> os.stat_result | None:
        with contextlib.suppress(OSError):
            return self._look(path)
        return None


def is_own_to_each_end(path: str) -> bool:
    """Repositories inside the tree, what git borrows, and locks that would outlive their holder."""
    top, _, rest = path.partition("/")
    if top != ".git":
        return not {".git", TEMPORARY}.isdisjoint(path.split("/"))
    return rest.endswith((".lock", TEMPORARY)) or is_in(rest, ("objects/info", "shallow"))
