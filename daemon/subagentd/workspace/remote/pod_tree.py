"""The pod that serves one tree: started when it is needed, replaced when it is lost."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from subagentd.policy.path_rules import PathRules
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.cleanup import Cleanup
from subagentd.workspace.remote.connection import Connection, HelperFailed, PodLost
from subagentd.workspace.remote.engine import Engine, EngineError, Pod, PodRequest
from subagentd.workspace.remote.source import TreeSource
from subagentd.workspace.remote.tree_sync import TreeSync

Wait = Callable[[], contextlib.AbstractAsyncContextManager[Callable[[str], None]]]
"""Around a start. It yields the function that hears why the start has to wait."""

_START_ATTEMPTS = 5
_PAUSE_SECONDS = 0.5


class PodTree:
    def __init__(
        self,
        name: str,
        engine: Engine,
        has_network: bool,
        find_source: Callable[[], TreeSource],
        wait: Wait,
        journals: Path,
        before_start: Callable[[], Awaitable[None]] | None = None,
        cleanup: Cleanup | None = None,
    ) -> None:
        """`find_source` blocks."""
        self.name = name
        self.has_network = has_network
        self.follows_another = False
        """The model's earlier calls went to a pod that has gone since."""
        self._engine = engine
        self._find_source = find_source
        self._wait = wait
        self._journals = journals
        self._before_start = before_start
        self._cleanup = cleanup or Cleanup()
        self._untold_loss = ""
        self._ending: str | None = None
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
            if self._sync:
                self._untold_loss = await self.how_lost(self._sync.connection.lost or "")
            for attempt in range(_START_ATTEMPTS):
                await self._remove()
                await asyncio.sleep(attempt * _PAUSE_SECONDS)
                try:
                    sync = await self._start(request, root, rules)
                    how, self._untold_loss = self._untold_loss, ""
                    await on_new(sync, how)
                except (PodLost, HelperFailed) as error:
                    cause = await self.how_lost(str(error))
                except BaseException:
                    await self._remove()
                    raise
                else:
                    self._sync = sync
                    return sync
            await self._remove()
            raise EngineError(f"Engine {self.name}: the container was lost as it began: {cause}.")

    async def how_lost(self, seen_here: str) -> str:
        """The engine may take seconds to say, so it is asked once, and not about a new pod."""
        why = self._ending
        if why is None and (pod := self._pod) and not self.current:
            why = await pod.why_ended()
            if pod is self._pod:
                self._ending = why
        return (why or seen_here).rstrip(".")

    async def close(self) -> None:
        """Remove the pod. Never raises."""
        self._untold_loss = ""
        await self._remove()

    async def _remove(self) -> None:
        self._pod = self._sync = self._ending = None
        await uninterrupted(self._held.aclose())

    async def _start_pod(self, request: PodRequest, waiting: Callable[[str], None]) -> Pod:
        async def undo() -> None:
            [pod] = await asyncio.gather(starting, return_exceptions=True)
            if not isinstance(pod, BaseException):
                await pod.remove()

        starting = asyncio.create_task(self._engine.start(request, waiting))
        try:
            await asyncio.wait([starting])
        except asyncio.CancelledError:
            starting.cancel()
            await self._cleanup.see_to(undo())
            raise
        return starting.result()

    async def _start(self, request: PodRequest, root: str, rules: PathRules | None) -> TreeSync:
        held = self._held
        if self._before_start:
            await self._before_start()
        async with self._wait() as waiting:
            self._pod = pod = await self._start_pod(request, waiting)
            held.push_async_callback(lambda: self._cleanup.see_to(pod.remove()))
            connection = await Connection.open(pod, request.tree)
            held.push_async_callback(connection.close)
            self._cleanup.connections.add(connection)

        def make_sync() -> TreeSync:
            sync = TreeSync(connection, root, self._find_source(), rules, self._journals)
            held.push_async_callback(sync.close)
            return sync

        try:
            sync = await uninterrupted(asyncio.to_thread(make_sync))
            await connection.or_lose(sync.send_all())
        except (HelperFailed, EngineError, OSError) as error:
            message = f"Engine {self.name}: the container could not be given the tree: {error}"
            raise EngineError(message) from error
        return sync
