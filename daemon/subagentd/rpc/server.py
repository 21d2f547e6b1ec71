"""The socket server: owns the connections and the requests in flight.

It accepts connections itself. The loop's server would unlink a socket that systemd owns, and
would drop clients without a word when descriptors run out.
"""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.results import LIMITS
from subagentd.rpc.connection import Connection, RequestContext
from subagentd.rpc.dispatch import Dispatcher
from subagentd.rpc.refusal import refuse
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.util.shortage import outwait_shortage

log = logging.getLogger(__name__)

CLOSE_SECONDS = 0.5
ACCEPTS_PER_TURN = 64
RETRY_SECONDS = 0.1
SHORTAGE_SECONDS = 2.0


class RpcServer:
    def __init__(
        self, dispatcher: Dispatcher[RequestContext], on_activity: Callable[[], None]
    ) -> None:
        self.dispatcher = dispatcher
        self.on_activity = on_activity
        self.connections: set[Connection] = set()
        self.requests: set[asyncio.Task[None]] = set()
        self.refusal: RpcError | None = None
        self._loop = asyncio.get_running_loop()
        self._accepting = BackgroundTasks(first_delay=RETRY_SECONDS)
        # Given up when there is no other descriptor, to tell a client so.
        self._spare: int | None = None
        self._last_refusal: str | None = None
        self._listeners: list[socket.socket] = []
        self._wake = asyncio.Event()

    async def start(self, listener: socket.socket) -> None:
        self.listen_on(listener)
        self._keep_spare()
        self._accepting.keep_running("Accepting connections", self._accept)

    def listen_on(self, listener: socket.socket) -> None:
        """The one before it is closed, once the clients that wait there have been accepted."""
        if listener not in self._listeners:
            listener.setblocking(False)
            self._listeners.append(listener)
            if len(self._listeners) > 1:
                self._wake.set()

    def refuse_more(self) -> None:
        self.refusal = RpcError(ErrorKind.shuttingDown, "The daemon is shutting down.")
        self._accepting.stop_loops()

    async def finish_requests(self) -> None:
        await self._accepting.finish()
        if self.requests:
            _, late = await asyncio.wait(self.requests, timeout=CLOSE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def close(self) -> None:
        self._free_spare()
        for connection in self.connections:
            connection.close()
        if closing := [connection.closed for connection in self.connections]:
            await asyncio.wait(closing, timeout=CLOSE_SECONDS)
        for connection in list(self.connections):
            connection.abort()

    async def _accept(self) -> None:
        while True:
            listener = self._listeners[0]
            if not (is_replaced := len(self._listeners) > 1):
                self._loop.add_reader(listener.fileno(), self._wake.set)
                try:
                    await self._wake.wait()
                finally:
                    self._loop.remove_reader(listener.fileno())
            self._wake.clear()
            if why := await self._admit(listener):
                await self._refuse_next(listener, why)
            if is_replaced:
                self._listeners.pop(0).close()

    async def _admit(self, listener: socket.socket) -> str | None:
        """Serve some of the waiting clients, or say why none can be."""
        if (room := LIMITS.max_connections - len(self.connections)) <= 0:
            return f"The daemon has {LIMITS.max_connections} connections, its limit. Close some."
        peers: list[socket.socket] = []

        async def accept() -> None:
            with contextlib.suppress(BlockingIOError, ConnectionError):
                while len(peers) < min(room, ACCEPTS_PER_TURN):
                    peers.append(listener.accept()[0])

        try:
            # Once a shortage has proved to last, clients are told of it at once.
            await outwait_shortage(
                accept, seconds=SHORTAGE_SECONDS, unless=lambda: bool(peers or self._last_refusal)
            )
        except OSError as error:
            if not peers:
                return (
                    f"The daemon cannot take a connection: {error.strerror}. Close some clients, "
                    "run fewer agents at once, or raise the hard limit on open files."
                )
        self._last_refusal = None
        connect = self._loop.connect_accepted_socket
        serving = [connect(lambda: Connection(self), peer) for peer in peers]
        await asyncio.gather(*serving, return_exceptions=True)  # a client may have left already
        return None

    async def _refuse_next(self, listener: socket.socket, why: str) -> None:
        if why != self._last_refusal:
            self._last_refusal = why
            log.warning("%s", why)
        self._free_spare()
        try:
            peer, _ = listener.accept()
        except OSError:
            await asyncio.sleep(RETRY_SECONDS)  # nothing announces a free descriptor
        else:
            await asyncio.to_thread(refuse, peer, listener, RpcError(ErrorKind.limitExceeded, why))
        self._keep_spare()

    def _keep_spare(self) -> None:
        with contextlib.suppress(OSError):
            self._spare = os.open(os.devnull, os.O_RDONLY)

    def _free_spare(self) -> None:
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None
