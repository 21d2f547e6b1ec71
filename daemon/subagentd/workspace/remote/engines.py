"""Making engines, and having each remove what an earlier daemon left.

A file names each engine in use, so that the next daemon knows where to look if this one is killed.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

import msgspec

from subagent_protocol.settings import EngineSettings
from subagentd.policy.protected import entries
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.util.files import write_atomically
from subagentd.util.unicode import encode_json
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.base import ENGINE_USES
from subagentd.workspace.remote.cleanup import Cleanup
from subagentd.workspace.remote.container import Containers
from subagentd.workspace.remote.engine import Engine
from subagentd.workspace.remote.kubernetes import Kubernetes

log = logging.getLogger(__name__)

_KEPT_ENGINES = 16
_SECOND_LOOK_SECONDS = 30
"""A killed daemon's kubectl may still have been making a pod at the first."""
_LONGEST_PAUSE_SECONDS = 3600
_FORGET_SECONDS = 7 * 86_400


class _Use(msgspec.Struct):
    name: str
    settings: EngineSettings
    env: dict[str, str]


class Engines:
    def __init__(self, state: Path) -> None:
        place = f"{os.uname().nodename} {os.getuid()} {state}"
        self._owner = hashlib.sha256(os.fsencode(place)).hexdigest()[:16]
        # Agents that start together share one, and with it what it has learned.
        self._engine = lru_cache(_KEPT_ENGINES)(self._make)
        self._uses = state / ENGINE_USES
        self._noted: dict[Engine, Path] = {}
        self._noting = asyncio.Lock()
        self._sweeps = BackgroundTasks()
        self.cleanup = Cleanup()

    def get(self, name: str, settings: EngineSettings, env: Mapping[str, str]) -> Engine:
        return self._engine(name, msgspec.json.encode(settings), frozenset(env.items()))

    async def note_use(
        self, engine: Engine, name: str, settings: EngineSettings, env: Mapping[str, str]
    ) -> None:
        """Before each start. `env` is stored."""
        path = self._uses / f"{os.urandom(8).hex()}.json"

        def write() -> None:
            self._uses.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(path, encode_json(_Use(name, settings, dict(env))), 0o600)
            self._noted[engine] = path

        async with self._noting:
            try:
                if engine not in self._noted:
                    await uninterrupted(asyncio.to_thread(write))
            except OSError as error:
                log.warning("The next daemon will not look for pods of %s: %s", name, error)

    async def start_sweeps(self) -> None:
        """Before any pod is started."""
        turn = asyncio.Lock()
        for path, use in await asyncio.to_thread(self._earlier_uses):
            self._sweeps.keep_running("Removing old pods", partial(self._sweep, path, use, turn))

    async def close(self) -> None:
        await self._sweeps.finish()
        for engine, path in self._noted.items():
            if not (engine.has_leftovers or self.cleanup.removals):
                await asyncio.to_thread(_forget, path)

    def _earlier_uses(self) -> list[tuple[Path, _Use]]:
        found: list[tuple[Path, _Use]] = []
        for path in map(Path, entries(str(self._uses))):
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
                use = msgspec.json.decode(path.read_bytes(), type=_Use)
                is_recent = time.time() - path.stat().st_mtime < _FORGET_SECONDS
                if is_recent and all(use != other for _, other in found):
                    found.append((path, use))
                    continue
            _forget(path)
        return found

    async def _sweep(self, path: Path, use: _Use, turn: asyncio.Lock) -> None:
        engine = self.get(use.name, use.settings, use.env)

        async def sweep() -> bool:
            async with turn:
                return await engine.sweep()

        pause, is_swept = 2, False
        while not is_swept:
            was_swept = await sweep()
            await asyncio.sleep(_SECOND_LOOK_SECONDS if was_swept else pause)
            is_swept = was_swept and await sweep()
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        await asyncio.to_thread(_forget, path)

    def _make(self, name: str, encoded: bytes, env: frozenset[tuple[str, str]]) -> Engine:
        settings = msgspec.json.decode(encoded, type=EngineSettings)
        kind = Kubernetes if settings.kind == "kubernetes" else Containers
        return kind(name, settings, dict(env), self._owner)


def _forget(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
