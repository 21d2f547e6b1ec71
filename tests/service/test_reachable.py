"""The daemon's socket and lock files are removed or replaced under it."""

import asyncio
import fcntl
import select
import shutil
import signal
import socket

import pytest

from subagent_client import Client, transport
from subagent_client.cli.commands import daemon as commands
from subagent_client.errors import DaemonUnavailable
from subagent_protocol import methods
from subagent_protocol.errors import ErrorKind
from subagent_protocol.places import Places
from subagent_protocol.wire import Params


async def appears(path):
    while not path.exists():
        await asyncio.sleep(0.01)


async def status(daemon):
    async with Client(env=daemon.env) as client:
        return await client.call(methods.DAEMON_STATUS, Params())


async def test_what_is_removed_is_made_again_and_no_second_daemon_starts(daemon):
    files = [daemon.socket, daemon.home / "daemon.sock.lock", daemon.home / "state/store.lock"]
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for file in files:
            file.unlink()
        second, said = await daemon.launch()
        if said == "ready":
            second.kill()
        await second.wait()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert said == "running"
    assert (await status(daemon)).pid == daemon.process.pid
    assert all(file.exists() for file in files)
    assert daemon.socket.stat().st_mode & 0o777 == 0o600


async def test_the_sockets_folder_is_made_again_each_time_with_no_client_asking(idle_daemon, root):
    del idle_daemon.env["SUBAGENTD_HOME"]
    idle_daemon.env["XDG_RUNTIME_DIR"] = str(root / "run")
    idle_daemon.socket = root / "run/subagentd/daemon.sock"
    await idle_daemon.start()
    for _ in range(3):
        shutil.rmtree(idle_daemon.socket.parent)
        await appears(idle_daemon.socket)
    assert (await status(idle_daemon)).pid == idle_daemon.process.pid


async def test_stop_ends_the_daemon_beside_which_systemds_socket_was_started(daemon, cli):
    with socket.socket(socket.AF_UNIX) as units:
        await status(daemon)
        daemon.socket.unlink()
        units.bind(str(daemon.socket))
        units.listen()
        assert (await status(daemon)).socket == str(daemon.home / "state/moved.sock")
        await cli.ok("daemon", "stop")
        assert await daemon.process.wait() == 0
        assert not select.select([units], [], [], 0)[0]  # which would have started a daemon
    assert not (daemon.home / "state/moved.sock").exists()


async def test_it_goes_back_when_its_place_is_free(daemon):
    (other := daemon.home / "other").write_text("mine")
    other.rename(daemon.socket)
    assert (await status(daemon)).socket != str(daemon.socket)
    assert daemon.socket.read_text() == "mine"
    daemon.socket.unlink()
    # The socket's file appears a moment before the daemon names it to clients.
    while transport.running_socket(Places.from_env(daemon.env)) != daemon.socket:
        await asyncio.sleep(0.01)
    assert (await status(daemon)).socket == str(daemon.socket)


async def test_stop_fails_while_the_store_is_still_held(idle_daemon, monkeypatch):
    monkeypatch.setenv("SUBAGENTD_HOME", str(idle_daemon.home))
    monkeypatch.setattr(commands, "RELEASE_SECONDS", 0)
    (idle_daemon.home / "state").mkdir()

    async def turn_away(reader, writer):
        writer.write(b'{"id": null, "error": {"code": %d, "message": "No."}}\n' % code)
        await reader.readline()
        writer.close()

    code = ErrorKind.shuttingDown
    async with await asyncio.start_unix_server(turn_away, idle_daemon.socket):
        with open(idle_daemon.home / "state/store.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with pytest.raises(DaemonUnavailable, match="is still running"):
                await asyncio.to_thread(commands.stop.callback, drain=False)


async def test_a_client_says_what_to_do_about_a_daemon_that_stays_out_of_reach(daemon, monkeypatch):
    monkeypatch.setattr(transport, "SOCKETLESS_SECONDS", 0)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        daemon.socket.unlink()
        with pytest.raises(DaemonUnavailable, match="End it with SIGTERM"):
            await status(daemon)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
