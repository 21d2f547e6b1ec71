"""One run's part in its folder's checkpoints. It is the workspace's ChangeRecorder."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Sequence

from subagentd.checkpoints import forking
from subagentd.checkpoints.folder import CLOSE_NS, FolderCheckpoints, Window
from subagentd.checkpoints.manager import Checkpoints
from subagentd.checkpoints.store import Author
from subagentd.git.command import GitError
from subagentd.policy.access import Denied
from subagentd.run.progress import OpenCommand
from subagentd.run.state import RunState
from subagentd.util.listing import listed
from subagentd.util.shortage import outwait_shortage
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.base import WorkspaceError
from subagentd.workspace.recorder import NO_RECORDER, Contents

log = logging.getLogger(__name__)

STORED_COMMAND_CHARS = 2000
LOOK_SECONDS = CLOSE_NS / 1e9 / 2
# Short, since a stop waits for the scan after a command.
SHORTAGE_SECONDS = 10
LEFT_OUT = "Checkpoints leave out what is too large or out of reach"
LOST = "No checkpoint has what these held before, so undo cannot bring it back"


def checkpoint_root(checkpoints: Checkpoints, state: RunState) -> str:
    tree = state.spec.working_tree
    return tree.root if tree else checkpoints.root_of(state.record.cwd, state.record.project)


class RunCheckpoints:
    def __init__(
        self, state: RunState, checkpoints: Checkpoints, parent: "RunCheckpoints | None"
    ) -> None:
        self._state = state
        self._checkpoints = checkpoints
        self._root: str = checkpoint_root(checkpoints, state)
        self._parent = parent if parent and parent._root == self._root else None
        self._acquired: FolderCheckpoints | None = None
        self._window: Window | None = None
        self._has_scanned = self._has_tree_start = False
        self._timer: asyncio.TimerHandle | None = None
        self._looking: asyncio.Task[None] | None = None
        self._recovering: asyncio.Task[None] | None = None
        if command := state.progress.open_command:
            # At once: the first scan after the restart, whoever asks for it, has its changes.
            self._window = Window(self._authors(), command.began_ns, is_command=True)
            self._folder.windows.add(self._window)

    def recover(self) -> None:
        """Record what a command did that the last daemon died in."""
        if command := self._state.progress.open_command:
            self._recovering = asyncio.create_task(self._end(command.text, sys.maxsize, False))

    async def restore_forked_files(self) -> None:
        folder, agent = self._folder, self._state.record.id
        try:
            missing = await folder.run(lambda: forking.restore(folder, agent))
        except (OSError, sqlite3.Error) as error:
            raise WorkspaceError(f"The fork's files could not be restored: {error}") from error
        if missing:
            self._note("No checkpoint has these, so the fork lacks its source's", missing)

    async def begin(self, command: str | None) -> None:
        await self._recovered()
        folder, earlier = self._folder, self._window
        window = Window(self._authors(), 0, is_command=command is not None)

        def open_window() -> None:
            folder.windows.add(window)
            folder.windows.discard(earlier)
            self._window = window

        def scan_and_open() -> None:
            self._record_tree_start(folder)
            folder.scan()
            open_window()

        try:
            # A run's first scan also finds out whether the folder is still the watched one.
            has_scanned = await folder.run_if_news(scan_and_open, lambda: not self._has_scanned)
        except (OSError, sqlite3.Error, GitError) as error:
            raise _not_saved(error) from error
        if has_scanned:
            self._has_scanned = True
            self._note(LEFT_OUT, folder.uncovered, once=LEFT_OUT)
        else:
            open_window()
        self._note(LOST, earlier.lost if earlier else ())
        window.began_ns = time.time_ns()
        text = (command or "")[:STORED_COMMAND_CHARS]
        self._state.set_open_command(OpenCommand(window.began_ns, text))
        self._look_again_soon()
        await self._state.stored()

    async def end(self, command: str, *, jobs_remain: bool) -> None:
        if self._window and not self._window.is_command:
            self._window.authors = self._authors()
        await uninterrupted(self._end(command, time.time_ns(), jobs_remain))

    async def write(
        self, paths: Sequence[str], make: Callable[[], Contents], write: Callable[[], None]
    ) -> None:
        if not (paths := [path for path in paths if not self._checkpoints.is_scratch(path)]):
            return await NO_RECORDER.write(paths, make, write)
        await self._recovered()
        folder, window = self._folder, Window(self._authors(), 0, is_command=False)

        def record_and_write() -> None:
            self._record_tree_start(folder)
            if folder.windows:
                folder.scan()  # first, so that the file is read just before it is written
            contents = make()
            with folder.writing({os.fsencode(path): contents[path] for path in paths}, window):
                write()

        try:
            await folder.run(record_and_write)
        except sqlite3.Error as error:
            raise _not_saved(error) from error
        return self._note(LOST, window.lost)

    async def has_changes(self) -> bool:
        await self._recovered()
        await self._end("", sys.maxsize, True)  # a background job may have made some since
        folder, agent = self._folder, self._state.record.id
        try:
            return bool(await folder.run(lambda: folder.store.changes_of(agent)))
        except (OSError, sqlite3.Error):
            return True

    async def close(self) -> None:
        """Once nothing of the run's is running. Never raises."""
        await self._recovered()
        if self._timer:
            self._timer.cancel()
        await self._end("", sys.maxsize, False)
        if folder := self._acquired:
            if window := self._window:  # its last scan has failed
                await folder.run(lambda: folder.windows.discard(window))
            self._acquired = self._window = None
            self._checkpoints.release(folder)

    @property
    def _folder(self) -> FolderCheckpoints:
        if not self._acquired:
            self._acquired = self._checkpoints.acquire(self._root, self._state.spec.env)
        return self._acquired

    def _authors(self) -> list[Author]:
        own = self._state.record.id, self._state.progress.message_count
        return [own, *(self._parent._authors() if self._parent else ())]

    def _record_tree_start(self, folder: FolderCheckpoints) -> None:
        """Blocks. A fork of an earlier turn starts from the commit that this run did."""
        state = self._state
        if self._parent:
            self._parent._record_tree_start(folder)
        elif state.spec.tree and not self._has_tree_start:
            if tree := self._checkpoints.trees.read(state.record.id):
                folder.store.add_tree_start(state.progress.message_count, tree.start)
            self._has_tree_start = True

    def _look_again_soon(self) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look)

    def _look(self) -> None:
        async def look(folder: FolderCheckpoints) -> None:
            with contextlib.suppress(Exception):  # the scan at the end makes up for it
                await folder.run(folder.scan_saved_files)

        self._timer = None
        if self._window and self._acquired:
            if self._acquired.has_events:
                self._looking = asyncio.create_task(look(self._acquired))
            self._look_again_soon()

    async def _recovered(self) -> None:
        if recovering := self._recovering:
            await uninterrupted(recovering)
            self._recovering = None

    async def _end(self, command: str, ended_ns: int, stays_open: bool) -> None:
        if not (window := self._window):
            return
        folder = self._folder

        def close_window() -> None:
            window.is_command = False
            if not stays_open:
                folder.windows.discard(window)

        def scan_and_close() -> None:
            folder.scan()
            folder.confirm(window, command, ended_ns)
            close_window()

        async def attempt() -> None:
            if not await folder.run_if_news(scan_and_close, lambda: bool(window.suspected)):
                close_window()

        try:
            await outwait_shortage(attempt, seconds=SHORTAGE_SECONDS)
        except Exception as error:  # the window stays open, so the next scan makes up for it
            log.warning("A checkpoint of %s failed.", self._root, exc_info=True)
            start = "A checkpoint failed, so undo may miss some changes"
            self._state.note(f"{start}: {error}", start)
            return
        self._note(LOST, window.lost)
        window.lost.clear()
        self._window = window if stays_open else None
        self._state.set_open_command(OpenCommand(0, "") if stays_open else None)

    def _note(self, start: str, paths: Iterable[bytes], once: str = "") -> None:
        if names := listed(map(os.fsdecode, list(paths))):
            self._state.note(f"{start}: {names}.", once)


def _not_saved(error: Exception) -> Denied:
    return Denied(f"Nothing was done, because a checkpoint could not be saved first: {error}")
