"""Empty files and folders at missing paths, kept for as long as a sandbox mounts on them."""

import contextlib
import json
import os
import threading
from collections.abc import Mapping
from pathlib import Path

from subagentd.policy.protected import entries, git_folders
from subagentd.policy.rules import is_within, path_and_parents
from subagentd.util.files import open_folder, write_atomically
from subagentd.util.shortage import suppress_unless_shortage

# A file that still has this time, the start of 2000, is one that nobody has written to.
_UNTOUCHED_SECONDS = 946_684_800


class Placeholders:
    """Every method blocks. Removing a mount point unmounts it in all sandboxes, so they share."""

    def __init__(self, ledger: Path) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._held: dict[object, set[str]] = {}
        # Each with the size of the file, or None for a folder.
        self._made: dict[str, int | None] | None = None

    def hold(self, owner: object, wanted: Mapping[str, bytes | None]) -> None:
        """Make those that are missing, where that is possible: a file, or for None a folder."""
        with self._lock:
            self._held[owner] = {each for path in wanted for each in path_and_parents(path)}
            missing = sorted(path for path in self._held[owner] if not os.path.lexists(path))
            if not missing:
                return
            # Noted first, so that the next daemon can tidy up after a crash.
            contents = {path: wanted.get(path) for path in missing}
            sizes = {path: None if data is None else len(data) for path, data in contents.items()}
            self._save(self._load() | sizes)
            for path, content in contents.items():
                with suppress_unless_shortage():
                    _make(path, content)
                    if content is not None:
                        _set_ignored(path, True)

    def release(self, owner: object = None) -> None:
        """Remove all that nobody else holds, unless something was put in them."""
        with self._lock:
            self._held.pop(owner, None)
            made, held = self._load(), set[str]().union(*self._held.values())
            if unused := sorted(made.keys() - held, reverse=True):
                with contextlib.suppress(OSError):  # after a shortage, the next release does it
                    for path in unused:
                        with suppress_unless_shortage():
                            _remove(path, made[path])
                        if made[path] is not None:
                            with suppress_unless_shortage():
                                _set_ignored(path, False)
                    self._save({path: size for path, size in made.items() if path in held})

    def any_made_for(self, owner: object) -> bool:
        """This one does not block."""
        return not self._held.get(owner, set()).isdisjoint(self._made or {})

    def untouched(self, top: str, *, only_files: bool = False) -> set[str]:
        """Those under `top`. Listings leave them out, since they are no part of a project."""
        return {
            path
            for path, size in (self._made or {}).items()
            if is_within(path, top) and not (only_files and size is None)
            if _is_untouched(path, size)
        }

    def _load(self) -> dict[str, int | None]:
        if self._made is None:
            self._made = {}
            with contextlib.suppress(OSError, ValueError):
                self._made = json.loads(self._ledger.read_bytes())
        return self._made

    def _save(self, made: dict[str, int | None]) -> None:
        self._made = made
        write_atomically(self._ledger, json.dumps(made).encode(), 0o600)


def _is_untouched(path: str, size: int | None) -> bool:
    if size is None:
        return os.path.isdir(path) and not entries(path)
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        return (status.st_size, status.st_mtime) == (size, _UNTOUCHED_SECONDS)
    return False


def _set_ignored(path: str, ignored: bool) -> None:
    """Git overlooks an empty folder, but would commit a file, or refuse to pull over it."""
    root, name = os.path.split(path)
    git_folder = Path([f"{root}/.git", *git_folders(root)][-1])
    if not (git_folder / "HEAD").is_file():
        return
    file = git_folder / "info/exclude"
    entry = f"\n# Until an agent of subagentd ends in {root!a}\n/{name}\n".encode()
    old = file.read_bytes() if file.exists() else b""
    if (new := old.replace(entry, b"") + (entry if ignored else b"")) != old:
        write_atomically(file, new)


def _make(path: str, content: bytes | None) -> None:
    parent, name = os.path.split(path)
    with open_folder(parent) as folder:
        if content is None:
            os.mkdir(name, dir_fd=folder)
            return
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.utime(descriptor, (_UNTOUCHED_SECONDS, _UNTOUCHED_SECONDS))


def _remove(path: str, size: int | None) -> None:
    parent, name = os.path.split(path)
    with open_folder(parent) as folder:
        if size is None:
            os.rmdir(name, dir_fd=folder)
        elif _is_untouched(path, size):
            os.unlink(name, dir_fd=folder)
