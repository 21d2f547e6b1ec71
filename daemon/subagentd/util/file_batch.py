"""Writing and removing several files, all or none. All of it blocks."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from subagentd.util.files import (
    OpenFolder,
    naming,
    open_folder,
    staged,
    temporary_name,
    write_exactly_at,
)


class FileWrite(NamedTuple):
    """For a resolved path. A content of None is no file."""

    target: str
    content: bytes | None
    before: bytes | None
    mode: int | None
    mode_before: int | None
    top: OpenFolder | None


def write_all(writes: Sequence[FileWrite], last_check: Callable[[], None]) -> None:
    """What is likely to fail, such as finding room, is done for all before any file changes."""
    with contextlib.ExitStack() as stack:
        commits = []
        for write in writes:
            if write.content is not None:
                mode = write.mode if write.mode != write.mode_before else None
                if write.before is None:
                    stack.enter_context(_new_folders_removed_on_failure(write))
                staging = staged(
                    write.target,
                    write.content,
                    exact_mode=mode,
                    top=write.top,
                    unnamed=len(writes) > 1,
                )
                commits.append((write, stack.enter_context(staging)))
        last_check()
        for write in writes:
            if write.content is None:
                stack.enter_context(_removed(write))
        with contextlib.ExitStack() as undo:
            for write, commit in commits:
                commit()
                undo.callback(_take_back, write)
            undo.pop_all()


def _take_back(write: FileWrite) -> None:
    if write.before is not None:
        write_exactly_at(write.target, write.before, exact_mode=write.mode_before, top=write.top)
    else:
        with _removed(write):
            pass


@contextlib.contextmanager
def _removed(write: FileWrite) -> Iterator[None]:
    """The file is only set aside until the block has succeeded."""
    parent, name = os.path.split(write.target)
    aside = temporary_name()
    with contextlib.ExitStack() as stack:
        with naming(write.target):
            folder = stack.enter_context(open_folder(parent, top=write.top))
            os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
        try:
            yield
        except BaseException:
            os.rename(aside, name, src_dir_fd=folder, dst_dir_fd=folder)
            raise
        with contextlib.suppress(OSError):  # the other files have changed for good
            os.unlink(aside, dir_fd=folder)


@contextlib.contextmanager
def _new_folders_removed_on_failure(write: FileWrite) -> Iterator[None]:
    top, missing = write.top, []
    for folder in PurePath(write.target).parents:
        if os.path.lexists(top.reach(str(folder)) if top else folder):
            break
        missing.append(folder)
    try:
        yield
    except BaseException:
        for folder in missing:
            with contextlib.suppress(OSError), open_folder(str(folder.parent), top=top) as above:
                os.rmdir(folder.name, dir_fd=above)
        raise
