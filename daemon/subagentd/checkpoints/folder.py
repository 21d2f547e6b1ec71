"""One folder's checkpoints: when to look at it, and whose the changes are.

The kernel does not say who wrote a file. So a change is put down to each run that has a command or
a background job open when it is seen. That is only *sure* if its time fits the command; undo asks
before it takes back one that is not.
"""

import asyncio
import contextlib
import logging
import os
import re
import sqlite3
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from subagentd.checkpoints import coverage, versions
from subagentd.checkpoints.repository import Repository
from subagentd.checkpoints.scanner import UNKNOWN_SIGNATURE, Scan
from subagentd.checkpoints.store import HAS_BASELINE, Author, CheckpointStore
from subagentd.checkpoints.versions import ABSENT, Change, Version
from subagentd.policy.generated_folders import CACHES
from subagentd.store.schema import is_damage
from subagentd.util.inotify import FolderWatch, Touched
from subagentd.util.uninterrupted import uninterrupted

log = logging.getLogger(__name__)
T = TypeVar("T")

# A change that is this close to the end of a command is taken to be the command's.
CLOSE_NS = 500_000_000
_MAX_TYPED_BYTES = 1 << 20


class _Suspected(NamedTuple):
    change: int
    path: bytes
    at_ns: int
    rivals: list[set[str]]
    """The agents behind each other command that was running."""


@dataclass(eq=False)
class Window:
    """A time in which a run may be changing files."""

    authors: list[Author]
    """The run's agent, and its ancestors that work in the same folder."""
    began_ns: int
    is_command: bool
    suspected: list[_Suspected] = field(default_factory=list)
    lost: list[bytes] = field(default_factory=list)
    """Paths that changed, and whose earlier content no checkpoint has."""


class FolderCheckpoints:
    """Methods that are neither async nor properties block, and are called through `run`."""

    def __init__(
        self,
        root: str,
        file: Path,
        pool: Executor,
        skipped: Callable[[], Collection[str]],
        repository: Callable[[], Repository],
    ) -> None:
        self.root = os.fsencode(root)
        self.file = file
        self.repository = repository
        self.windows: set[Window] = set()
        """Changed only through `run`, or as soon as `run_if_news` has returned False."""
        self.uncovered: set[bytes] = set()
        self._pool = pool
        self._skipped = skipped
        self._lock = asyncio.Lock()
        self._store: CheckpointStore | None = None
        self._inotify: FolderWatch | None = None
        self._identity: tuple[int, int] | None = None
        self._is_current = False

    async def run(self, work: Callable[[], T]) -> T:
        """One at a time, in a thread, as one transaction."""
        async with self._lock:
            return await self._in_thread(work)

    async def run_if_news(self, work: Callable[[], None], is_due: Callable[[], bool]) -> bool:
        """As `run`, if a scan could find anything or it is due anyway. Returns whether it ran.

        That is decided after the work before it. Else each scan would set off those that wait.
        """
        async with self._lock:
            is_quiet = self._is_current and self._inotify and not self._inotify.has_news
            if is_quiet and not is_due():
                return False
            await self._in_thread(work)
            return True

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def in_transaction() -> T:
            try:
                result = work()
                if self._store:
                    self._store.db.commit()
                return result
            except BaseException as error:
                self._is_current = False  # the events that it took are gone
                if isinstance(error, sqlite3.Error) and is_damage(error):
                    self._set_aside()
                elif self._store:
                    self._store.roll_back()
                raise

        loop = asyncio.get_running_loop()
        return await uninterrupted(loop.run_in_executor(self._pool, in_transaction))

    @property
    def has_events(self) -> bool:
        is_watched = self._is_current and not self._lock.locked()
        return bool(is_watched and self._inotify and self._inotify.has_events)

    @property
    def is_open(self) -> bool:
        return self._store is not None

    @property
    def store(self) -> CheckpointStore:
        self._store = self._store or CheckpointStore(self.file)
        return self._store

    def scan(self) -> None:
        """Record what has changed, for the windows that are open. With none, it is the person's."""
        try:
            status = os.stat(self.root)
        except FileNotFoundError:
            return
        store, is_first = self.store, self._identity != (status.st_dev, status.st_ino)
        if is_first:
            self._start_watching()
        touched = self._inotify.take() if self._inotify else None
        is_git_replaced = touched and b".git" in touched.get(b"", ())
        if (is_first and not self.windows) or is_git_replaced:
            touched = None if store.distrust_files_without_content() else touched
        self._look_at(touched if self._is_current and not is_first else None, is_first)
        store.set_flag(HAS_BASELINE, True)
        self._identity, self._is_current = (status.st_dev, status.st_ino), True

    def scan_saved_files(self) -> None:
        """During a command, so that a person's save stays apart from the command's own change."""

        def is_small_file(path: bytes) -> bool:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(self.root, path))
                return stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_TYPED_BYTES
            return False

        if self._inotify and self._is_current:
            saved = {
                folder: small
                for folder, names in self._inotify.saved().items()
                if (small := {name for name in names if is_small_file(os.path.join(folder, name))})
            }
            self._look_at(saved, is_first=False)

    def confirm(self, window: Window, command: str, ended_ns: int) -> None:
        """Decide which of the changes that were seen during a command are surely its own.

        They came at its end, or at its start and it names them. If other agents' commands ran too,
        it must name them in either case.
        """
        words = set(re.split(rb"""[\s/"'`;|&<>()=,:\\]+""", command.encode(errors="replace")))
        suspected, window.suspected = window.suspected, []
        for change, path, at_ns, rivals in suspected:
            is_named = not words.isdisjoint(path.split(b"/"))
            if at_ns > ended_ns - CLOSE_NS or (is_named and at_ns < window.began_ns + CLOSE_NS):
                sure = [
                    author
                    for author in window.authors
                    if is_named or all(author[0] in agents for agents in rivals)
                ]
                self.store.confirm(change, sure, alone=sure == window.authors)

    @contextlib.contextmanager
    def writing(self, contents: Mapping[bytes, bytes | None], window: Window) -> Iterator[None]:
        """Around a file tool's writes, which need no scan. A content of None is no file."""
        store, folder = self.store, Version(stat.S_IFDIR | 0o755)
        by_path: dict[bytes, Change] = {}
        for path, content in contents.items():
            before, after = store.keep(*versions.read(path, coverage.MAX_FILE_BYTES)), ABSENT
            if content is not None:
                mode = before.mode or stat.S_IFREG | 0o644
                after = store.keep(Version(mode, versions.digest_of(content)), content)
                parents = map(os.fsencode, reversed(Path(os.fsdecode(path)).parents))
                by_path |= {p: Change(p, ABSENT, folder) for p in parents if not os.path.lexists(p)}
            by_path[path] = Change(path, before, after)
        changes = list(by_path.values())
        # Recorded before the write, in case of a crash, and again after it with the true modes.
        foreseen = self._record(changes, window)
        store.db.commit()
        try:
            yield
        finally:
            for change_id in foreseen:
                store.drop_change(change_id)
            store.db.commit()
        self._record([_with_true_mode(change) for change in changes], window, is_done=True)
        window.lost += [self._relative(path) for path, before, _ in changes if before.is_left_out]

    def expect(self, changes: Collection[Change]) -> None:
        """These have been accounted for, so the next scan is to put them down to no one."""
        for path, _, after in changes:
            parent, name = os.path.split(path)
            if after == ABSENT:
                self.store.forget(parent, name)
            elif not parent or ((above := self._known(parent)).is_folder and not above.is_left_out):
                self.store.set_known([(parent, name, after, UNKNOWN_SIGNATURE)])

    def close(self) -> None:
        self._stop_watching()
        self.uncovered = set()
        self._identity, self._is_current = None, False
        if store := self._store:
            self._store = None
            store.db.close()

    def delete(self) -> None:
        self.close()
        for path in (Path(f"{self.file}-wal"), self.file):
            path.unlink(missing_ok=True)

    def _look_at(self, touched: Touched | None, is_first: bool) -> None:
        scan = Scan(
            self.root,
            self.store,
            self.repository(),
            {self._relative(os.fsencode(path)) for path in self._skipped()},
            self._watch,
            wants_changes=bool(self.windows) and self.store.flag(HAS_BASELINE),
            is_first=is_first,
        )
        scan.run(touched)
        self.uncovered = {p for p in (*self.uncovered, *scan.uncovered) if self._is_left_out(p)}
        for change, at_ns in scan.seen:
            self._suspect(change, at_ns)

    def _set_aside(self) -> None:
        """Else no agent could change anything in this folder again."""
        self.close()
        aside = self.file.replace(self.file.with_suffix(".damaged"))
        self.delete()
        log.error("The checkpoints of %r were damaged, and are now in %s.", self.root, aside)

    def _relative(self, path: bytes) -> bytes:
        return path.removeprefix(os.path.join(self.root, b""))

    def _record(self, changes: list[Change], window: Window, *, is_done: bool = False) -> list[int]:
        made = [c._replace(path=self._relative(c.path)) for c in changes if c.before != c.after]
        ids = [self.store.add_change(change) for change in made]
        for change_id in ids:
            self.store.add_authors(change_id, window.authors, sure=True)
        if is_done:
            self.expect(made)
        return ids

    def _suspect(self, change: Change, at_ns: int) -> None:
        path, before, after = change
        if os.path.basename(path) in CACHES:
            return
        if before.is_left_out and not (before.is_folder and after.is_folder):
            for window in self.windows:
                window.lost.append(path)
        if after.is_folder and after.is_left_out and (before == ABSENT or before.is_left_out):
            return  # a dependency or build folder has come
        change_id = self.store.add_change(change)
        commands = [window for window in self.windows if window.is_command]
        for window in self.windows:
            self.store.add_authors(change_id, window.authors, sure=False)
            rivals = [{agent for agent, _ in w.authors} for w in commands if w is not window]
            window.suspected.append(_Suspected(change_id, path, at_ns, rivals))

    def _is_left_out(self, path: bytes) -> bool:
        return self._known(path).is_left_out

    def _known(self, path: bytes) -> Version:
        parent, name = os.path.split(path)
        known = self.store.known_in(parent, [name]).get(name)
        return known.version if known else ABSENT

    def _start_watching(self) -> None:
        self._stop_watching()
        with contextlib.suppress(OSError):  # then each scan looks at every file
            self._inotify = FolderWatch(self.root)

    def _watch(self, folder: bytes, descriptor: int) -> None:
        try:
            if self._inotify:
                self._inotify.watch(folder, descriptor)
        except OSError:
            self._stop_watching()

    def _stop_watching(self) -> None:
        if inotify := self._inotify:
            self._inotify = None
            inotify.close()


def _with_true_mode(change: Change) -> Change:
    with contextlib.suppress(OSError):
        mode = os.lstat(change.path).st_mode
        if stat.S_IFMT(mode) == stat.S_IFMT(change.after.mode):
            return change._replace(after=change.after._replace(mode=mode))
    return change
