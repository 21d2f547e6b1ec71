"""Making engines, and having each remove what an earlier daemon left."""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import msgspec

from subagent_protocol.settings import EngineSettings
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.workspace.remote.container import Containers
from subagentd.workspace.remote.engine import Engine
from subagentd.workspace.remote.kubernetes import Kubernetes

_KEPT_ENGINES = 16


class Engines:
    def __init__(self, state: Path) -> None:
        place = f"{os.uname().nodename} {os.getuid()} {state}"
        self._owner = hashlib.sha256(os.fsencode(place)).hexdigest()[:16]
        # Agents that start together share one, and with it what it has learned.
        self._engine = lru_cache(_KEPT_ENGINES)(self._make)
        self._swept: set[bytes] = set()
        self._sweeps = BackgroundTasks()

    def get(self, name: str, settings: EngineSettings, env: Mapping[str, str]) -> Engine:
        return self._engine(name, msgspec.json.encode(settings), frozenset(env.items()))

    def sweep_once(self, engine: Engine, settings: EngineSettings) -> None:
        if (key := msgspec.json.encode(settings)) not in self._swept:
            self._swept.add(key)
            self._sweeps.keep_running("Removing old pods", engine.sweep)

    async def close(self) -> None:
        await self._sweeps.finish()

    def _make(self, name: str, encoded: bytes, env: frozenset[tuple[str, str]]) -> Engine:
        settings = msgspec.json.decode(encoded, type=EngineSettings)
        kind = Kubernetes if settings.kind == "kubernetes" else Containers
        return kind(name, settings, dict(env), self._owner)
