"""Writing a file so that a crash leaves the old content or the new, never a mix."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

TEMPORARY_PREFIX = ".subagentd-"
# O_PATH, where there is one, also opens a folder that may be entered but not listed.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class OpenFolder(NamedTuple):
    """A way to what lies below a path, such as the mounts that another namespace has there."""

    path: str
    descriptor: int

    def reach(self, path: str) -> str:
        return f"/proc/self/fd/{self.descriptor}{path.removeprefix(self.path)}"


@contextlib.contextmanager
def open_folder(path: str, *, create: bool = False, top: OpenFolder | None = None) -> Iterator[int]:
    """Blocks. Fails if any part of the absolute path is a link, however lately it became one."""
    folder = os.dup(top.descriptor) if top else os.open("/", _FOLDER)
    try:
        for name in filter(None, path.removeprefix(top.path if top else "").split("/")):
            try:
                inner = os.open(name, _FOLDER, dir_fd=folder)
            except FileNotFoundError:
                if not create:
                    raise
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def write_atomically(path: str | os.PathLike[str], data: bytes, new_mode: int = 0o666) -> None:
    """Blocks. Writes through a symlink, and keeps an existing file's mode and owner."""
    write_exactly_at(os.path.realpath(path), data, new_mode)


def write_exactly_at(
    target: str,
    data: bytes,
    new_mode: int = 0o666,
    *,
    exact_mode: int | None = None,
    top: OpenFolder | None = None,
) -> None:
    """As `write_atomically`, for a path that is resolved already. It follows no link."""
    with staged(target, data, new_mode, exact_mode=exact_mode, top=top) as commit:
        commit()


@contextlib.contextmanager
def staged(
    target: str,
    data: bytes,
    new_mode: int = 0o666,
    *,
    exact_mode: int | None = None,
    top: OpenFolder | None = None,
    unnamed: bool = False,
) -> Iterator[Callable[[], None]]:
    """Blocks. Writes a temporary file, and yields the function that renames it over the target.

    With `unnamed` it has no name until then, where the system can, so a kill leaves nothing behind.
    """
    parent, name = os.path.split(target)
    temporary = temporary_name()

    def commit() -> None:
        with naming(target):
            if nameless is not None:
                os.link(f"/proc/self/fd/{nameless}", temporary, dst_dir_fd=folder)
                unless_committed.callback(os.unlink, temporary, dir_fd=folder)
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        unless_committed.pop_all()

    with contextlib.ExitStack() as stack, contextlib.ExitStack() as unless_committed:
        with naming(target):
            folder = stack.enter_context(open_folder(parent, create=True, top=top))
            descriptor = nameless = _open_unnamed(folder, new_mode) if unnamed else None
            if descriptor is None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                descriptor = os.open(temporary, flags, new_mode, dir_fd=folder)
                unless_committed.callback(os.unlink, temporary, dir_fd=folder)
            else:
                stack.callback(os.close, descriptor)
            with open(descriptor, "wb", closefd=nameless is None) as file:
                with contextlib.suppress(FileNotFoundError):
                    _inherit(descriptor, os.lstat(name, dir_fd=folder))
                if exact_mode is not None:
                    os.fchmod(descriptor, exact_mode)
                file.write(data)
                file.flush()
                os.fsync(descriptor)
        yield commit


def _open_unnamed(folder: int, mode: int) -> int | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # not every file system has them
            return os.open(".", os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=folder)
    return None


def temporary_name() -> str:
    return f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}.tmp"


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """An error names this path, and not a part of it or a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _inherit(descriptor: int, old: os.stat_result) -> None:
    if stat.S_ISREG(old.st_mode):
        with contextlib.suppress(PermissionError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
