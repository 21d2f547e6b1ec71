"""What write and edit share: one change to a file at a time, each carried through to its end."""

import asyncio
import os
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from subagentd.policy.secrets import Mask, has_marker
from subagentd.tools import file_versions
from subagentd.tools.base import ToolError
from subagentd.tools.similar_names import refuse_near_twin
from subagentd.util.files import write_exactly_at
from subagentd.workspace.local.workspace import LocalWorkspace
from subagentd.workspace.recorder import NO_RECORDER

MAX_LOADED_BYTES = 32 << 20


class Original(NamedTuple):
    """A file as it is just before a change."""

    content: bytes
    """Up to MAX_LOADED_BYTES of it."""
    is_whole: bool
    is_stale: bool
    """The run has read or written it, and it has changed since."""
    mask: Mask

    def unmasked(self, text: str) -> str:
        """A model's text, with this file's secrets back in place. Raises Denied."""
        if not has_marker(text):
            return text
        return self.mask.restore(text, self.content.decode(errors="replace"))


Make = Callable[[Original | None], bytes]


class FileChanges:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def apply(self, workspace: LocalWorkspace, path: str, make: Make) -> int:
        """Store what `make` returns, and return its size. It gets None for a new file."""
        if not os.path.basename(path):
            raise ToolError("path must end in a file name.")
        change = await asyncio.to_thread(_Change, workspace, path, make)
        async with self._locks.setdefault(change.target, asyncio.Lock()):
            # Checkpoints leave out overlays, as they do any folder of dependencies or products.
            recorder = NO_RECORDER if change.top else workspace.recorder
            await recorder.write(change.target, change.make, change.write)
        # An edit of a stale file shows the model nothing of what else has changed.
        if not change.was_stale:
            for name in change.names:
                workspace.seen.wrote(name, change.version)
        return change.size


class _Change:
    """All of it blocks."""

    def __init__(self, workspace: LocalWorkspace, path: str, make: Make) -> None:
        self.target = workspace.files.writable(path)
        self.top = workspace.files.top_for(self.target)
        self.names = workspace.files.names(path, self.target)
        self.was_stale, self.version, self.size = False, "", 0
        self._workspace = workspace
        self._path = path
        self._make = make
        self._status = file_versions.MISSING

    def make(self) -> bytes:
        original = self._load()
        content = self._make(original)
        if original is None:
            refuse_near_twin(self._workspace.files, self._path)
        elif original.is_stale:
            self.was_stale = content != original.content
        return content

    def write(self, content: bytes) -> None:
        write_exactly_at(self.target, content, last_check=self._require_unchanged, top=self.top)
        self.version, self.size = file_versions.by_content(content), len(content)

    def _load(self) -> Original | None:
        files = self._workspace.files
        try:
            descriptor, status, location = files.open_file(files.in_shell(self.target))
        except FileNotFoundError:
            return None
        with open(descriptor, "rb") as file, files.reaching(self.target) as reached:
            # Renaming over a file ignores its permissions, and os.access alone says yes to root.
            if not (status.st_mode & 0o222 and os.access(reached, os.W_OK)):
                raise ToolError(f"{files.in_shell(self.target)} is read-only.")
            content = file.read(min(status.st_size, MAX_LOADED_BYTES))
        self._status = file_versions.by_status(status)
        self.names = files.names(self._path, location)
        recalled = map(self._workspace.seen.recall, self.names)
        known = next((version for version in recalled if version is not None), None)
        is_stale = known not in (None, self._status, file_versions.by_content(content))
        mask = self._workspace.secrets.mask_for(*self.names)
        return Original(content, status.st_size <= MAX_LOADED_BYTES, is_stale, mask)

    def _require_unchanged(self) -> None:
        """The checkpoint and the sync take long enough for a person to save the file."""
        try:
            status = file_versions.by_status(self._workspace.files.status(self.target))
        except FileNotFoundError:
            status = file_versions.MISSING
        if status != self._status:
            raise ToolError(f"Nothing was written: {self._path} has just changed. Read it again.")
