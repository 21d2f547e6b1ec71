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
import shutil
import stat
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, NamedTuple

from subagentd.util.files import TEMPORARY_PREFIX, OpenFolder, open_folder

FILE, LINK, FOLDER, GONE = "file", "link", "folder", "gone"
LEFT_OUT = "left out"
"""Its content says why."""
MAX_PATH_BYTES = 4096
TEMPORARY = f"{TEMPORARY_PREFIX}incoming.tmp"
"""The same each time, so that a replay takes over what a crash left."""

_LENGTH = struct.Struct("!I")
_PIECE_BYTES = 1 << 20
# What an entry may take on average beside a file's content, and the least that a piece counts as.
_OVERHEAD_BYTES, _PIECE_OVERHEAD_BYTES = 512, 64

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
    """Of the files' content."""
    entries: float = math.inf


def write(entries: Iterable[Entry], file: IO[bytes], *, compress: bool = True) -> None:
    packing = gzip.GzipFile("", "wb", int(compress), file)
    with io.BufferedWriter(packing, _PIECE_BYTES) as packed:
        for entry in entries:
            packed.write(json.dumps(entry[:3]).encode() + b"\n")
            for piece in filter(None, entry.content):
                packed.write(_LENGTH.pack(len(piece)) + piece)
            packed.write(_LENGTH.pack(0))


def read(file: IO[bytes], limits: Limits) -> Iterator[Entry]:
    """Raises Malformed, or what gzip does."""
    room, count = limits.bytes, 0
    other_room = limits.entries * _OVERHEAD_BYTES + 8 * MAX_PATH_BYTES

    def spend(content: int, other: int) -> None:
        nonlocal room, other_room
        room, other_room = room - content, other_room - other
        if room < 0 or other_room < 0:
            raise Malformed("they are too large")

    def take(size: int) -> bytes:
        if size > _PIECE_BYTES or len(data := packed.read(size)) != size:
            raise Malformed("an entry is cut short")
        return data

    def content(is_file: bool) -> Iterator[bytes]:
        while size := _LENGTH.unpack(take(_LENGTH.size))[0]:
            spend(size * is_file, size * (not is_file) + _PIECE_OVERHEAD_BYTES)
            yield take(size)

    with io.BufferedReader(gzip.GzipFile("", "rb", fileobj=file), _PIECE_BYTES) as packed:
        while line := packed.readline(8 * MAX_PATH_BYTES):
            if (count := count + 1) > limits.entries:
                raise Malformed("they are too many")
            spend(0, len(line))
            path, kind, mode = _fields(line)
            entry = Entry(path, kind, mode, content(kind == FILE))
            yield entry
            for _ in entry.content:
                pass


def _fields(line: bytes) -> tuple[str, str, int]:
    try:
        path, kind, mode = json.loads(line)
        path = os.fsdecode(os.fsencode(path))
        is_known = kind in (FILE, LINK, FOLDER, GONE, LEFT_OUT) and mode == mode & 0o777
    except (ValueError, TypeError, RecursionError):
        raise Malformed("an entry cannot be read") from None
    if not (is_known and is_inside(path)):
        raise Malformed("an entry is not one for a path in the tree")
    return path, kind, mode


def is_inside(path: str) -> bool:
    is_path = "\0" not in path and len(os.fsencode(path)) < MAX_PATH_BYTES
    return is_path and {"", ".", ".."}.isdisjoint(path.split("/"))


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


def apply(
    root: str,
    entries: Iterable[Entry],
    note: Note,
    *,
    overrules: bool = False,
    is_new: bool = False,
) -> dict[str, str]:
    """It can be repeated. Returns each path that is not as it should be, and why.

    With `overrules`, a file takes the place of a folder that holds what the other end never had.
    With `is_new`, nothing uses the tree yet, so files are written in place, which is faster.
    """
    failed = {}
    with _Folders(root) as folders:
        for entry in entries:
            try:
                if entry.kind == LEFT_OUT:
                    failed[entry.path] = _small(entry.content).decode(errors="replace")
                elif entry.kind == GONE:
                    note(entry.path, _remove(folders, entry.path))
                else:
                    folder, name = folders.of(entry.path, create=True)
                    if entry.kind == FOLDER:
                        _make_folder(folder, name)
                    elif is_new:
                        _make(folder, name, entry)
                    else:
                        if overrules and _is_folder(folder, name):
                            shutil.rmtree(os.path.join(root, entry.path))
                        _replace(folder, name, entry)
                    note(entry.path, os.lstat(name, dir_fd=folder))
            except gzip.BadGzipFile:
                raise
            except OSError as error:
                failed[entry.path] = str(error.strerror)
    return failed


def _small(content: Iterable[bytes]) -> bytes:
    return next(iter(content), b"")[:MAX_PATH_BYTES]


def _remove(folders: _Folders, path: str) -> os.stat_result | None:
    """A folder stays if it holds what the other end never had, and then it is returned."""
    try:
        folder, name = folders.of(path)
        (os.rmdir if _is_folder(folder, name) else os.unlink)(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return os.lstat(name, dir_fd=folder)
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
    return None


def _is_folder(folder: int, name: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _make_folder(folder: int, name: str) -> None:
    if not _is_folder(folder, name):
        _unlink(folder, name)
        os.mkdir(name, dir_fd=folder)


def _unlink(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _replace(folder: int, name: str, entry: Entry) -> None:
    try:
        _make(folder, TEMPORARY, entry)
        if _is_folder(folder, name):
            os.rmdir(name, dir_fd=folder)
        os.replace(TEMPORARY, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        _unlink(folder, TEMPORARY)
        raise


def _make(folder: int, name: str, entry: Entry) -> None:
    make = _make_link if entry.kind == LINK else _make_file
    try:
        make(folder, name, entry)
    except FileExistsError:
        _unlink(folder, name)
        make(folder, name, entry)
    # So that a change within the same tick of the clock still changes the time.
    before = os.lstat(name, dir_fd=folder).st_mtime_ns - 1
    os.utime(name, ns=(before, before), dir_fd=folder, follow_symlinks=False)


def _make_link(folder: int, name: str, entry: Entry) -> None:
    _unlink(folder, name)
    if b"\0" in (target := _small(entry.content)):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    os.symlink(target, name, dir_fd=folder)


def _make_file(folder: int, name: str, entry: Entry) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(name, flags, entry.mode | 0o400, dir_fd=folder)
    try:
        for piece in entry.content:
            while piece:
                piece = piece[os.write(descriptor, piece) :]
    finally:
        os.close(descriptor)
