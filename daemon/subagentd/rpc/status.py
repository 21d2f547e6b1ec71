"""The answer to `daemon.status`, and the gauges that only it reads."""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path

from subagent_protocol import __version__
from subagent_protocol.errors import RpcError
from subagent_protocol.places import Places
from subagent_protocol.results import DaemonStatus
from subagentd.agents.manager import AgentManager
from subagentd.rpc.connection import Connection
from subagentd.run.services import RunServices
from subagentd.store.database import Database
from subagentd.util import metrics
from subagentd.util.folder_size import FolderSize


class StatusReporter:
    def __init__(
        self,
        places: Places,
        database: Database,
        services: RunServices,
        agents: AgentManager,
        started: tuple[int, float],
    ) -> None:
        """`started` is by the wall clock, and by the monotonic one."""
        self._places = places
        self._database = database
        self._store = services.store
        self._bus = services.bus
        self._admission = services.admission
        self._agents = agents
        self._started_at, self._up_since = started
        self.lag = metrics.LoopLag(lambda: agents.active > services.admission.queue.waiting)
        self._scratch_size = FolderSize(places.state / "scratch")
        self._checkpoints_size = FolderSize(places.state / "checkpoints")

    async def report(self, socket: Path, connections: Collection[Connection]) -> DaemonStatus:
        # Counted first, so that an end that it reflects is stored, and a list agrees with it.
        active, ending, stored = self._agents.active, self._agents.ending_with_daemon, None
        with contextlib.suppress(RpcError):  # a store at fault is when the status is most wanted
            stored = await self._store.count()
        scratch, checkpoints = await asyncio.gather(
            self._scratch_size.measure(), self._checkpoints_size.measure()
        )
        memory, files, store = await asyncio.to_thread(metrics.measure, self._database.path)
        return DaemonStatus(
            version=__version__,
            pid=os.getpid(),
            started_at=self._started_at,
            socket=str(socket),
            config_dir=str(self._places.config),
            state_dir=str(self._places.state),
            queue=self._admission.state,
            active_agents=active,
            seq=self._bus.published_seq,
            uptime_ms=round(1000 * (time.monotonic() - self._up_since)),
            stored_agents=stored,
            connections=len(connections),
            subscriptions=sum(len(connection.subscriptions) for connection in connections),
            memory_bytes=memory,
            open_files=files,
            loop_lag_ms=self.lag.worst_ms,
            store_bytes=store,
            store_fault=self._database.failure,
            scratch_bytes=scratch,
            checkpoint_bytes=checkpoints,
            ending_with_daemon=ending,
        )

    def close(self) -> None:
        self._scratch_size.close()
        self._checkpoints_size.close()
