"""A command's output: the tail in memory and, when that is not all, the whole in a file."""

import asyncio
import os

from subagentd.policy.secrets import CONTEXT_CHARS
from subagentd.tools.output import MAX_BYTES, decode, tail, valid, with_note
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.workspace import LocalWorkspace

_MAX_SAVED_BYTES = 64 << 20
_BATCH_BYTES = 1 << 19


class Capture:
    def __init__(self, workspace: LocalWorkspace) -> None:
        self._workspace = workspace
        self._tail = bytearray()
        self._total = 0
        self._unsaved = bytearray()
        self._path: str | None = None
        self._save_error: OSError | None = None

    async def add(self, chunk: bytes) -> None:
        self._unsaved += chunk[: max(0, _MAX_SAVED_BYTES - self._total)]
        self._total += len(chunk)
        self._tail += chunk
        del self._tail[: -MAX_BYTES - CONTEXT_CHARS]
        if len(self._unsaved) >= _BATCH_BYTES:
            await uninterrupted(asyncio.to_thread(self._save))

    def latest(self) -> str:
        return tail(self._masked())

    async def text(self) -> str:
        whole = self._masked()
        shown = tail(whole)
        if self._total <= MAX_BYTES and shown == whole:
            return shown
        await uninterrupted(asyncio.to_thread(self._save))
        if self._path and not self._save_error:
            self._path = await self._workspace.hand_to_shell(self._path)
        if self._save_error:
            rest = f"The rest could not be saved: {self._save_error.strerror}"
        elif self._total > _MAX_SAVED_BYTES:
            rest = f"The first 64 MiB are in {self._path}"
        else:
            rest = f"All of it is in {self._path}"
        return with_note(shown, valid(f"This is the end of {self._total} bytes of output. {rest}"))

    def _masked(self) -> str:
        return self._workspace.secrets.mask.hide_tail(decode(bytes(self._tail)), MAX_BYTES)

    def _save(self) -> None:
        try:
            if not self._path:
                self._path = str(
                    self._workspace.files.scratch().resolve() / f"output-{os.urandom(4).hex()}.log"
                )
            with open(self._path, "ab", opener=_open_private) as file:
                file.write(self._unsaved)
        except OSError as error:
            # A full disk is no reason to kill the command or to lose the tail.
            self._save_error = error
        self._unsaved.clear()


def _open_private(path: str, flags: int) -> int:
    # The command can reach the scratch folder, and so could swap the file for a link or a FIFO.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
