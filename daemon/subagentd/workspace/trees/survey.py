"""What is in one of the checkout's build folders, which all trees ask about. All of it blocks.

A folder is walked again only if the kernel says that it has changed, or cannot say.
"""

import contextlib
import os
import threading
from typing import NamedTuple

from subagentd.policy.generated_folders import is_secret_product
from subagentd.util.gil import GilYielder
from subagentd.util.inotify import FolderWatch

IDLE_SECONDS = 120


class Survey(NamedTuple):
    changed_ns: int
    secret_files: tuple[str, ...]


class _Surveyor:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._inotify: FolderWatch | None = None
        self._latest = Survey(0, ())
        self._was_asked = False
        self._close_later()

    def survey(self) -> Survey:
        with self._lock:
            self._was_asked = True
            if not self._inotify or self._inotify.has_events:
                self._stop_watching()
                with contextlib.suppress(OSError):
                    self._inotify = FolderWatch(os.fsencode(self._folder))
                self._latest = self._walk()
            return self._latest

    def _walk(self) -> Survey:
        newest, secrets, yielder = 0, [], GilYielder()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for at, folders, files, descriptor in os.fwalk(self._folder):
                folders[:] = [name for name in folders if name != "node_modules"]
                self._watch(at, descriptor)
                # After the watch has begun, so that a file made since the listing counts.
                newest = max(newest, os.fstat(descriptor).st_ctime_ns)
                for name in files:
                    yielder.let_the_loop_run()
                    with contextlib.suppress(OSError):
                        newest = max(newest, os.lstat(name, dir_fd=descriptor).st_ctime_ns)
                    if is_secret_product(at.removeprefix(self._folder), name):
                        secrets.append(f"{at}/{name}")
        if not newest:  # it is gone, so nothing would tell of its return
            self._stop_watching()
        return Survey(newest, tuple(secrets))

    def _watch(self, folder: str, descriptor: int) -> None:
        try:
            if self._inotify:
                self._inotify.watch(os.fsencode(folder), descriptor)
        except OSError:
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._inotify:
            self._inotify.close()
            self._inotify = None

    def _close_later(self) -> None:
        timer = threading.Timer(IDLE_SECONDS, self._close_if_idle)
        timer.daemon = True
        timer.start()

    def _close_if_idle(self) -> None:
        """The person's editor needs watches too."""
        with self._lock:
            if self._was_asked:
                self._was_asked = False
                self._close_later()
                return
            self._stop_watching()
        with _registry_lock:
            del _surveyors[self._folder]


_surveyors: dict[str, _Surveyor] = {}
_registry_lock = threading.Lock()


def survey(folder: str) -> Survey:
    with _registry_lock:
        surveyor = _surveyors[folder] = _surveyors.get(folder) or _Surveyor(folder)
    return surveyor.survey()
