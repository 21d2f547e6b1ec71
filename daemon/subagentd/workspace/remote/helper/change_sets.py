"""Changed files as one compressed stream, and applying it. No link is ever followed.

An entry is a line of JSON and then its content, in pieces that each begin with their length.
"""

import contextlib
import errno
import gzip
import io
import json
import math
import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, NamedTuple

from subagentd.util.files import TEMPORARY_PREFIX, OpenFolder, open_folder

FILE, LINK, FOLDER, GONE = "file", "link", "folder", "gone"
LEFT_OUT = "left out"
"""Its content says why."""
MAX_PATH_BYTES = 4096

_LENGTH = struct.Struct("!I")
_PIECE_BYTES = 1 << 20
# The same each time, so that a replay takes over what a crash left.
_TEMPORARY = f"{TEMPORARY_PREFIX}incoming.tmp"

Note = Callable[[str, "os.stat_result | None"], None]
"""Hears how a path is now."""


class Malformed(ValueError):
    pass


class Entry(NamedTuple):
    path: str
    kind: str
    mode: int = 0
    content: Iterable[bytes] = ()
    """To be read before the next entry is."""


class Limits(NamedTuple):
    bytes: float = math.inf
    entries: float = math.inf


def write(entries: Iterable[Entry], file: IO[bytes]) -> None:
    packing = gzip.GzipFile("", "wb", 1, file)
    with io.BufferedWriter(packing, _PIECE_BYTES) as packed:
        for entry in entries:
            packed.write(json.dumps(entry[:3]).encode() + b"\n")
            for piece in filter(None, entry.content):
                packed.write(_LENGTH.pack(len(piece)) + piece)
            packed.write(_LENGTH.pack(0))


def read(file: IO[bytes], limits: Limits) -> Iterator[Entry]:
    """Raises Malformed, or what gzip does."""
    room, count = limits.bytes, 0

    def take(size: int) -> bytes:
        if size > _PIECE_BYTES or len(data := packed.read(size)) != size:
            raise Malformed("an entry is cut short")
        return data

    def content() -> Iterator[bytes]:
        nonlocal room
        while size := _LENGTH.unpack(take(_LENGTH.size))[0]:
            if (room := room - size) < 0:
                raise Malformed("they are too large")
            yield take(size)

    with gzip.GzipFile("", "rb", fileobj=file) as packed:
        while line := packed.readline(8 * MAX_PATH_BYTES):
            if (count := count + 1) > limits.entries:
                raise Malformed("they are too many")
            entry = Entry(*_fields(line), content())
            yield entry
            for _ in entry.content:
                pass


def _fields(line: bytes) -> tuple[str, str, int]:
    try:
        path, kind, mode = json.loads(line)
        names = os.fsencode(path).split(b"/")
        is_known = kind in (FILE, LINK, FOLDER, GONE, LEFT_OUT) and mode == mode & 0o777
    except (ValueError, TypeError, RecursionError):
        raise Malformed("an entry cannot be read") from None
    if not is_known or "\0" in path or not {b"", b".", b".."}.isdisjoint(names):
        raise Malformed("an entry is not one for a path in the tree")
    return os.fsdecode(b"/".join(names)), kind, mode


class _Folders(contextlib.ExitStack):
    """Opens the folder of each path, and keeps it for the next, which most often lies beside it."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self._top = OpenFolder("", self.enter_context(open_folder(root)))
        self._last = self.enter_context(contextlib.ExitStack())
        self._open: OpenFolder | None = None

    def of(self, path: str, *, create: bool = False) -> tuple[int, str]:
        folder, _, name = path.rpartition("/")
        if not (self._open and self._open.path == folder):
            self._open = None
            self._last.close()
            opening = open_folder(folder, create=create, top=self._top)
            self._open = OpenFolder(folder, self._last.enter_context(opening))
        return self._open.descriptor, name


def entries_of(
    root: str, changes: Mapping[str, bool], note: Note, most_bytes: float = math.inf
) -> Iterator[Entry]:
    """For paths and whether each is there. Whatever is gone comes first, and a folder last."""
    for path in sorted((path for path, is_there in changes.items() if not is_there), reverse=True):
        note(path, None)
        yield Entry(path, GONE)
    with _Folders(root) as folders:
        for path in sorted(path for path, is_there in changes.items() if is_there):
            with contextlib.ExitStack() as stack:
                entry, status = _entry(folders, path, stack)
                size = status.st_size if status and entry.kind == FILE else 0
                if size > most_bytes:
                    entry, size = Entry(path, LEFT_OUT, 0, [b"it is too large"]), 0
                most_bytes -= size
                note(path, status)
                yield entry


def _entry(
    folders: _Folders, path: str, stack: contextlib.ExitStack
) -> tuple[Entry, os.stat_result | None]:
    status = None
    try:
        folder, name = folders.of(path)
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            return Entry(path, FOLDER), status
        if stat.S_ISLNK(status.st_mode):
            return Entry(path, LINK, 0, [os.fsencode(os.readlink(name, dir_fd=folder))]), status
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        stack.callback(os.close, descriptor)
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            content = _pieces(descriptor, status.st_size)
            return Entry(path, FILE, status.st_mode & 0o777, content), status
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        return Entry(path, LEFT_OUT, 0, [str(error.strerror).encode()]), status
    return Entry(path, GONE), None


def _pieces(descriptor: int, size: int) -> Iterator[bytes]:
    while size and (piece := os.read(descriptor, min(size, _PIECE_BYTES))):
        size -= len(piece)
        yield piece


def apply(root: str, entries: Iterable[Entry], note: Note) -> dict[str, str]:
    """It can be repeated. Returns each path that is not as it should be, and why."""
    failed = {}
    with _Folders(root) as folders:
        for entry in entries:
            try:
                if entry.kind == LEFT_OUT:
                    failed[entry.path] = _small(entry.content).decode(errors="replace")
                elif entry.kind == GONE:
                    _remove(folders, entry.path)
                    note(entry.path, None)
                else:
                    folder, name = folders.of(entry.path, create=True)
                    (_make_folder if entry.kind == FOLDER else _replace)(folder, name, entry)
                    note(entry.path, os.lstat(name, dir_fd=folder))
            except gzip.BadGzipFile:
                raise
            except OSError as error:
                failed[entry.path] = str(error.strerror)
    return failed


def _small(content: Iterable[bytes]) -> bytes:
    return next(iter(content), b"")[:MAX_PATH_BYTES]


def _remove(folders: _Folders, path: str) -> None:
    """A folder stays if it holds what the other end never had."""
    try:
        folder, name = folders.of(path)
        (os.rmdir if _is_folder(folder, name) else os.unlink)(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY):
            raise


def _is_folder(folder: int, name: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _make_folder(folder: int, name: str, _: Entry) -> None:
    if not _is_folder(folder, name):
        _unlink(folder, name)
        os.mkdir(name, dir_fd=folder)


def _unlink(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _replace(folder: int, name: str, entry: Entry) -> None:
    make = partial(_make_link if entry.kind == LINK else _make_file, folder, entry)
    try:
        try:
            make()
        except FileExistsError:
            _unlink(folder, _TEMPORARY)
            make()
        if _is_folder(folder, name):
            os.rmdir(name, dir_fd=folder)
        os.replace(_TEMPORARY, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        _unlink(folder, _TEMPORARY)
        raise


def _make_link(folder: int, entry: Entry) -> None:
    _unlink(folder, _TEMPORARY)
    if b"\0" in (target := _small(entry.content)):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    os.symlink(target, _TEMPORARY, dir_fd=folder)


def _make_file(folder: int, entry: Entry) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(_TEMPORARY, flags, entry.mode | 0o400, dir_fd=folder), "wb") as file:
        file.writelines(entry.content)
        file.flush()
        # So that a write within the same tick of the clock still changes the time.
        before = os.fstat(file.fileno()).st_mtime_ns - 1
        os.utime(file.fileno(), ns=(before, before))
