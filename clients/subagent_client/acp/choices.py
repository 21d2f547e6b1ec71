"""What was chosen for a session. Until its first prompt there is no agent to remember that."""

import asyncio
import contextlib
import hashlib
import os
import time
from pathlib import Path

import msgspec
from acp import RequestError

from subagent_client.acp.errors import INTERNAL
from subagent_protocol.places import Places
from subagent_protocol.wire import ThinkingLevel

KEPT_SECONDS = 90 * 86_400


class Choices(msgspec.Struct, frozen=True):
    """None leaves it to the agent's last run, its type or the settings."""

    type: str
    model: str | None = None
    thinking: ThinkingLevel | None = None


class ChoicesFile:
    def __init__(self, session_id: str) -> None:
        name = hashlib.sha256(ascii(session_id).encode()).hexdigest()[:32]
        self._path = _folder() / f"{name}.json"

    async def read(self) -> Choices | None:
        try:
            return msgspec.json.decode(await asyncio.to_thread(self._path.read_bytes), type=Choices)
        except (OSError, ValueError):
            return None

    async def write(self, choices: Choices) -> None:
        try:
            await asyncio.to_thread(self._write, choices)
        except OSError as error:
            raise RequestError(INTERNAL, f"The session's options were not saved: {error}") from None

    async def remove(self) -> None:
        await asyncio.to_thread(self._path.unlink, missing_ok=True)

    def _write(self, choices: Choices) -> None:
        self._path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.parent.mkdir(exist_ok=True)
        staged = self._path.with_suffix(f".{os.getpid()}")
        staged.write_bytes(msgspec.json.encode(choices))
        staged.replace(self._path)


def remove_old_choices() -> None:
    """Blocks."""
    for path in _folder().glob("*"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink()


def _folder() -> Path:
    return Places.from_env().state / "editor-sessions"
