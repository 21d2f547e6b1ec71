"""Finding what has changed in a folder since it was last looked at. All of it blocks."""

import contextlib
import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from subagentd.checkpoints import coverage, versions
from subagentd.checkpoints.repository import Repository
from subagentd.checkpoints.store import CheckpointStore, Known, Signature
from subagentd.checkpoints.versions import ABSENT, Change, Version
from subagentd.util.files import TEMPORARY_PREFIX, open_folder
from subagentd.util.gil import GilYielder
from subagentd.util.inotify import Touched

# Below both, copying the files is quicker than asking git which of them it has.
_FEW_FILES, _FEW_BYTES = 200, 8 << 20
# A second change within one tick of the file system's clock would leave a file's times as they are.
_TICK_NS = 20_000_000
UNKNOWN_SIGNATURE = (0, 0, 0)
_UNKNOWN = Known(ABSENT, UNKNOWN_SIGNATURE)
# It was removed or replaced while we looked, which the next scan will see.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.EINVAL, errno.ENXIO)


class Seen(NamedTuple):
    change: Change
    at_ns: int


class _Entry(NamedTuple):
    folder: bytes
    name: bytes
    path: bytes
    status: os.stat_result
    before: Version


class Scan:
    """One look. It brings the store's `files` up to date, and leaves the commit to the caller."""

    def __init__(
        self,
        root: bytes,
        store: CheckpointStore,
        repository: Repository,
        skipped: Collection[bytes],
        watch: Callable[[bytes, int], None],
        *,
        wants_changes: bool,
        is_first: bool,
    ) -> None:
        """The first scan in a daemon decides anew which folders are left out."""
        self.seen: list[Seen] = []
        self.uncovered: list[bytes] = []
        """Files that are left out, and folders that are for another cause than their kind."""
        self._root = root
        self._store = store
        self._repository = repository
        self._skipped = skipped
        self._watch = watch
        self._wants_changes = wants_changes
        self._decides_anew = is_first and not wants_changes
        self._settled_before = time.time_ns() - _TICK_NS
        self._entries = 0
        self._visited: set[bytes] = set()
        self._folders: list[_Entry] = []
        self._files: dict[bytes, _Entry] = {}
        self._updates: list[tuple[bytes, bytes, Version, Signature]] = []
        self._gil = GilYielder()

    def run(self, touched: Touched | None) -> None:
        """With None, it looks at everything."""
        device = os.stat(self._root).st_dev
        if touched is None:
            self._visit(b"", None)
        # From the top down, so that a folder that has been replaced is only seen as a whole.
        for folder in [b"", *sorted((touched or {}).keys() - {b""})]:
            if touched and folder in touched and self._is_covered(folder):
                self._visit(folder, touched[folder])
            while self._folders:
                self._enter_folders(device)
        self._read_files()
        self._store.set_known(self._updates)
        self._fetch_earlier_contents()

    def _is_covered(self, folder: bytes) -> bool:
        parent, name = os.path.split(folder)
        known = self._store.known_in(parent, [name]).get(name, _UNKNOWN).version
        return not folder or (known.is_folder and not known.is_left_out)

    def _visit(self, folder: bytes, names: set[bytes] | None) -> None:
        if folder in self._visited:
            return
        self._visited.add(folder)
        with _unless_gone(), open_folder(os.fsdecode(os.path.join(self._root, folder))) as at:
            known = self._store.known_in(folder, names)
            if names is None:
                self._watch(folder, at)
            prefix, changed_at = os.path.join(folder, b""), os.fstat(at).st_ctime_ns
            for name in {*_names_in(at), *known} if names is None else names:
                self._gil.let_the_loop_run()
                self._entries += 1
                path, (before, signature) = prefix + name, known.get(name, _UNKNOWN)
                is_skipped = name.startswith(TEMPORARY_PREFIX.encode())
                status = (
                    None if is_skipped or path in self._skipped else versions.status_in(at, name)
                )
                is_folder = bool(status and stat.S_ISDIR(status.st_mode))
                if before.is_folder and not is_folder:
                    for inner, version in self._store.forget_below(path):
                        self._note(inner, version, ABSENT, changed_at)
                if not status:
                    self._store.forget(folder, name)
                    self._note(path, before, ABSENT, changed_at)
                elif is_folder:
                    self._folders.append(_Entry(folder, name, path, status, before))
                elif names or (status.st_mode, *_signature(status)) != (before.mode, *signature):
                    self._files[path] = _Entry(folder, name, path, status, before)

    def _enter_folders(self, device: int) -> None:
        folders, self._folders = self._folders, []
        # Once decided, that stands while anyone wants changes: it would look like one itself.
        undecided = {e.path for e in folders if self._decides_anew or not e.before.is_folder}
        left_out = coverage.left_out_folders(self._root, list(undecided), self._repository)
        for entry in folders:
            status, path = entry.status, os.path.join(self._root, entry.path)
            is_in_reach = status.st_dev == device and os.access(path, os.R_OK | os.X_OK)
            if entry.path not in undecided:
                is_covered = not entry.before.is_left_out
            elif entry.path in left_out:
                is_covered = False
            elif not (is_covered := is_in_reach and self._entries <= coverage.MAX_ENTRIES):
                self.uncovered.append(entry.path)
            self._update(
                entry, Version(status.st_mode) if is_covered else versions.left_out(status)
            )
            if is_covered and is_in_reach:
                self._visit(entry.path, None)
            elif not is_covered and entry.path in undecided:
                self._store.forget_below(entry.path)

    def _read_files(self) -> None:
        files = self._files
        size = sum(entry.status.st_size for entry in files.values())
        if not self._wants_changes and (len(files) > _FEW_FILES or size > _FEW_BYTES):
            for path, (digest, size) in self._repository.unchanged_files().items():
                entry = files.get(path)
                # Another size means that git has converted it, as it does line ends.
                if entry and entry.status.st_size == size <= coverage.MAX_FILE_BYTES:
                    self._update(files.pop(path), Version(entry.status.st_mode, digest))
        sizes = {path: entry.status.st_size for path, entry in files.items()}
        left_out = coverage.left_out_files(sizes, self._repository, self._store.free_bytes)
        by_folder: defaultdict[bytes, list[_Entry]] = defaultdict(list)
        for entry in files.values():
            by_folder[entry.folder].append(entry)
        for folder, entries in by_folder.items():
            with _unless_gone(), open_folder(os.fsdecode(os.path.join(self._root, folder))) as at:
                for entry in entries:
                    with _unless_gone():
                        self._read(
                            at, entry, -1 if entry.path in left_out else coverage.MAX_FILE_BYTES
                        )

    def _read(self, at: int, entry: _Entry, limit: int) -> None:
        self._gil.let_the_loop_run()
        if (content := versions.content_in(at, entry.name, entry.status, limit)) is None:
            self.uncovered.append(entry.path)
            self._update(entry, versions.left_out(entry.status))
        else:
            version = Version(entry.status.st_mode, versions.digest_of(content))
            self._update(entry, self._store.keep(version, content))

    def _update(self, entry: _Entry, version: Version) -> None:
        changed_at = entry.status.st_ctime_ns
        is_settled = changed_at < self._settled_before and not version.is_folder
        if not (version.is_folder and version == entry.before):
            signature = _signature(entry.status) if is_settled else UNKNOWN_SIGNATURE
            self._updates.append((entry.folder, entry.name, version, signature))
            self._note(entry.path, entry.before, version, changed_at)

    def _note(self, path: bytes, before: Version, after: Version, at_ns: int) -> None:
        if self._wants_changes and before != after:
            self.seen.append(Seen(Change(path, before, after), at_ns))

    def _fetch_earlier_contents(self) -> None:
        """From the repository, which need not keep them for as long as we do."""
        earlier = {change.before.digest for change, _ in self.seen if change.before.has_content}
        missing = {digest for digest in earlier if not self._store.has_content(digest)}
        for digest, content in self._repository.contents(list(missing)):
            self._store.keep(Version(0, digest), content)
            missing.remove(digest)
        for index, (change, at_ns) in enumerate(self.seen if missing else ()):
            if change.before.digest in missing:
                self.seen[index] = Seen(change._replace(before=versions.lost(change.before)), at_ns)


def _signature(status: os.stat_result) -> Signature:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _names_in(folder: int) -> list[bytes]:
    listable = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        return [*map(os.fsencode, os.listdir(listable))]
    finally:
        os.close(listable)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*_GONE, errno.EACCES):
            raise
