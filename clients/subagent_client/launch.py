"""Starting the daemon apart from the caller and its terminal, which it usually outlives."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping

from subagent_client.errors import DaemonUnavailable
from subagent_protocol.environment import without_secrets
from subagent_protocol.places import Places

END_SECONDS = 6


def make_state_folder(places: Places) -> None:
    # Under SUBAGENTD_HOME the parent holds the socket and the saved keys.
    places.state.parent.mkdir(0o700, parents=True, exist_ok=True)
    places.state.mkdir(0o700, exist_ok=True)


@contextlib.asynccontextmanager
async def temporary_daemon() -> AsyncIterator[int]:
    """Gives an `owner_fd`. A daemon launched with it ends after this block, or this process.

    The block waits for that end, unless the daemon stays on for other clients or their work.
    """
    ours, daemons = socket.socketpair()
    with ours:
        try:
            with daemons:
                yield daemons.fileno()
        finally:
            ours.setblocking(False)
            with contextlib.suppress(OSError):  # also a TimeoutError
                ours.shutdown(socket.SHUT_WR)
                await asyncio.wait_for(asyncio.get_running_loop().sock_recv(ours, 1), END_SECONDS)


async def launch(places: Places, env: Mapping[str, str], owner_fd: int | None = None) -> bool:
    """True once the new daemon listens, or False if it found that another one holds the lock."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        try:
            owner = {} if owner_fd is None else {"--owner-fd": owner_fd}
            _detach(places, env, {"--ready-fd": writing} | owner)
        finally:
            os.close(writing)
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), pipe
        )
        try:
            said = (await reader.read()).decode(errors="replace").strip()
        finally:
            transport.close()
    if said not in ("ready", "running"):
        raise DaemonUnavailable(f"The daemon could not start. {said or f'See {places.log}.'}")
    return said == "ready"


def _detach(places: Places, env: Mapping[str, str], descriptors: dict[str, int]) -> None:
    make_state_folder(places)
    options = [word for option, fd in descriptors.items() for word in (option, str(fd))]
    daemon_env = without_secrets(env)
    if env.get("SUBAGENTD_HOME"):
        daemon_env["SUBAGENTD_HOME"] = str(places.config)
    with open(places.log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "subagentd", *options],
            cwd="/",
            env=daemon_env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[*descriptors.values()],
            start_new_session=True,
        )
    # Reaps it, should this process live longer. asyncio would kill it when the loop closes.
    threading.Thread(target=process.wait, daemon=True).start()
