"""The pod that serves one tree: started when it is needed, replaced when it is lost."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from subagentd.policy.path_rules import PathRules
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.connection import Connection, HelperFailed, PodLost
from subagentd.workspace.remote.engine import Engine, EngineError, Pod, PodRequest
from subagentd.workspace.remote.source import TreeSource
from subagentd.workspace.remote.tree_sync import TreeSync

Wait = Callable[[], contextlib.AbstractAsyncContextManager[Callable[[str], None]]]
"""Around a start. It yields the function that hears why the start has to wait."""

_START_ATTEMPTS = 5


class PodTree:
    def __init__(
        self,
        name: str,
        engine: Engine,
        has_network: bool,
        find_source: Callable[[], TreeSource],
        wait: Wait,
        journals: Path,
    ) -> None:
        """`find_source` blocks."""
        self.name = name
        self.has_network = has_network
        self._engine = engine
        self._find_source = find_source
        self._wait = wait
        self._journals = journals
        self._lock = asyncio.Lock()
        self._held = contextlib.AsyncExitStack()
        self._pod: Pod | None = None
        self._sync: TreeSync | None = None

    @property
    def current(self) -> TreeSync | None:
        """None if there is no pod, or it has been lost."""
        return self._sync if self._sync and self._sync.connection.lost is None else None

    async def ready(
        self,
        request: PodRequest,
        root: str,
        rules: PathRules | None,
        on_new: Callable[[TreeSync, str], Awaitable[None]],
    ) -> TreeSync:
        """`on_new` gets a new pod, and how the last was lost, if any was. Raises EngineError."""
        async with self._lock:
            if sync := self.current:
                return sync
            how = await self.how_lost(self._sync.connection.lost or "") if self._sync else ""
            for _ in range(_START_ATTEMPTS):
                await self.close()
                try:
                    sync = await self._start(request, root, rules)
                    await on_new(sync, how)
                except PodLost as lost:
                    cause = await self.how_lost(str(lost))
                except BaseException:
                    await self.close()
                    raise
                else:
                    self._sync = sync
                    return sync
            await self.close()
            raise EngineError(f"Engine {self.name}: the container was lost as it began: {cause}.")

    async def how_lost(self, seen_here: str) -> str:
        why = await self._pod.why_ended() if self._pod else ""
        return (why or seen_here).rstrip(".")

    async def close(self) -> None:
        """Remove the pod. Never raises."""
        self._pod = self._sync = None
        await uninterrupted(self._held.aclose())

    async def _start(self, request: PodRequest, root: str, rules: PathRules | None) -> TreeSync:
        held = self._held
        async with self._wait() as waiting:
            self._pod = pod = await self._engine.start(request, waiting)
            held.push_async_callback(pod.remove)
            connection = await Connection.open(pod, request.tree)
            held.push_async_callback(connection.close)

        def make_sync() -> TreeSync:
            sync = TreeSync(connection, root, self._find_source(), rules, self._journals)
            held.callback(sync.tracker.close)
            return sync

        try:
            sync = await uninterrupted(asyncio.to_thread(make_sync))
            await sync.send_all()
        except (HelperFailed, EngineError, OSError) as error:
            message = f"Engine {self.name}: the container could not be given the tree: {error}"
            raise EngineError(message) from error
        return sync
