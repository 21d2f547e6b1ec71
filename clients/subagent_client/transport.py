"""How a client gets a byte stream to the daemon."""

import asyncio
import contextlib
import fcntl
import os
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from subagent_client.errors import DaemonUnavailable, NotRunning
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.places import Places

Start = Literal["always", "unless-stopped", "never"]

REMOTE = "SUBAGENTD_REMOTE"
REMOTE_CWD = "SUBAGENTD_REMOTE_CWD"
START_SECONDS = 30
GRACE_SECONDS = 2.0
# A daemon has its lock without its socket only as it starts or ends, or until it listens again.
SOCKETLESS_SECONDS = 5.0
MOVE_SECONDS = 1.0
MOST_STARTS_A_MINUTE = 5


class Link(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    started: bool = False
    """Making it may have started the daemon."""


class Transport(Protocol):
    async def open(self, *, again: bool) -> Link:
        """Make one more connection, `again` in place of a lost one, or raise DaemonUnavailable."""


def remote_folder(env: Mapping[str, str]) -> str | None:
    folder = env.get(REMOTE) and env.get(REMOTE_CWD)
    if folder and not os.path.isabs(folder):
        raise RpcError(ErrorKind.badFolder, f"The remote folder {quote(folder)} is not absolute.")
    return folder or None


def running_socket(places: Places) -> Path | None:
    """The socket of the daemon that holds the store, even one told to stop. Asking starts none.

    It differs from `places.socket` if that daemon was started with another XDG_RUNTIME_DIR.
    """
    with contextlib.suppress(FileNotFoundError), open(places.store_lock, "rb") as lock:
        if _is_locked(lock.fileno()):
            return Path(os.fsdecode(lock.read()) or places.socket)
    # The file may have been removed, and the daemon is about to make it again.
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(places.state, os.O_RDONLY))
        if _is_locked(folder):
            return places.socket
    return None


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


class LocalSocket:
    """The daemon of the store that `env` names. `start` says when a missing one is started.

    A daemon that went away has `grace` seconds to be brought back by whoever looks after it.
    `owner_fd` comes from `temporary_daemon`.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        start: Start,
        grace: float = GRACE_SECONDS,
        owner_fd: int | None = None,
    ) -> None:
        self._owner_fd = owner_fd
        self._env = env
        self._places = Places.from_env(env)
        self._socket = self._places.socket
        self._start = start
        self._grace = grace
        self._starts: deque[float] = deque(maxlen=MOST_STARTS_A_MINUTE)
        self._opening = asyncio.Lock()

    async def open(self, *, again: bool) -> Link:
        wait_until = time.monotonic() + (self._grace if again else 0)
        try:
            async with self._opening, asyncio.timeout(START_SECONDS):
                link = await self._reach(again, wait_until)
        except TimeoutError:
            raise DaemonUnavailable(
                f"No daemon answered at {self._socket} within {START_SECONDS} s."
                f" See {self._places.log}."
            ) from None
        except OSError as error:
            message = f"Cannot reach the daemon at {self._socket}: {error}"
            raise DaemonUnavailable(message) from error
        if self._start == "always":
            # Only the first connection is new work: a later one must not undo a stop.
            self._start = "unless-stopped"
        return link

    async def _reach(self, again: bool, wait_until: float) -> Link:
        started, delay = self._start == "always", 0.01
        began = last_healthy = time.monotonic()
        while True:
            running = running_socket(self._places)
            self._socket = running or self._places.socket
            # Asked first, because under socket activation to connect is to start the daemon.
            if self._stopped() and (again or not running):
                raise NotRunning(
                    "The daemon was stopped. An unfinished agent goes on at the next start:"
                    " `subagent daemon start`."
                )
            is_moving = running and time.monotonic() - began < MOVE_SECONDS and self._is_replaced()
            if not is_moving and (link := await self._connect()):
                return link._replace(started=started)
            if not running:
                last_healthy = time.monotonic()
            elif time.monotonic() - last_healthy > SOCKETLESS_SECONDS:
                raise DaemonUnavailable(
                    f"A daemon is running, but its socket {running} is gone. End it with SIGTERM;"
                    f" `fuser {self._places.store_lock}` gives its pid. Its agents go on at the"
                    " next start."
                )
            if not running and time.monotonic() >= wait_until and not self._stopped():
                started = True
                # Another instance may hold the lock while it starts or ends, so one may not do.
                await self._launch()
            else:
                await asyncio.sleep(delay)
                delay = min(2 * delay, 0.2)

    def _is_replaced(self) -> bool:
        """A daemon names its socket after making it. A newer one is another's, as systemd's is."""
        try:
            return self._socket.stat().st_mtime_ns > self._places.store_lock.stat().st_mtime_ns
        except FileNotFoundError:
            return True

    def _stopped(self) -> bool:
        return self._start != "always" and self._places.stopped_marker.exists()

    async def _connect(self) -> Link | None:
        path = self._socket
        try:
            self._require_own(path.stat().st_uid)
            reader, writer = await asyncio.open_unix_connection(path)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        if sys.platform == "linux":
            # The file can be swapped after it was looked at; the peer cannot.
            peer = writer.get_extra_info("socket")
            _, uid, _ = struct.unpack(
                "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            try:
                self._require_own(uid)
            except DaemonUnavailable:
                writer.close()
                raise
        return Link(reader, writer)

    def _require_own(self, uid: int) -> None:
        if uid != os.geteuid():
            raise DaemonUnavailable(
                f"{self._socket} belongs to another user (uid {uid}), so nothing was sent"
                " to it. Set SUBAGENTD_HOME to a folder of your own."
            )

    async def _launch(self) -> None:
        if self._start == "never":
            raise NotRunning("The daemon is not running. Start it with `subagent daemon start`.")
        if len(self._starts) == MOST_STARTS_A_MINUTE and time.monotonic() - self._starts[0] < 60:
            raise DaemonUnavailable(
                f"The daemon was started {MOST_STARTS_A_MINUTE} times in a minute, and ended each"
                f" time. See {self._places.log}."
            )

        from subagent_client.launch import launch

        try:
            if await launch(self._places, self._env, self._owner_fd):
                self._starts.append(time.monotonic())
        except DaemonUnavailable:
            # Else a client that names another socket was quicker, and its daemon will do.
            if running_socket(self._places) in (None, self._places.socket):
                raise
