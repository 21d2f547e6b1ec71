"""The daemon's own life."""

import asyncio
import contextlib
import time

import click

from subagent_client import describe
from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.errors import ConnectionLost, DaemonUnavailable, NotRunning
from subagent_client.launch import make_state_folder
from subagent_client.printable import one_line
from subagent_client.transport import START_SECONDS, running_socket
from subagent_protocol import methods
from subagent_protocol.errors import RpcError
from subagent_protocol.places import Places
from subagent_protocol.records import Status
from subagent_protocol.results import DaemonStatus
from subagent_protocol.wire import Params, now

AGENTS_NAMED = 10
STOP_ATTEMPTS = 3
RELEASE_SECONDS = 1.0


class LazyGroup(click.Group):
    """Imports `install` only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, "install"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "install":
            return super().get_command(ctx, cmd_name)
        from subagent_client.cli.commands.install import install

        return install


@click.group(cls=LazyGroup)
def daemon() -> None:
    """Start, stop or inspect the daemon."""


@daemon.command()
def start() -> None:
    """Start the daemon, unless it is running."""
    _start()


@with_client("always", lasting=True)
async def _start(client: Client) -> None:
    state = await client.call(methods.DAEMON_STATUS, Params())
    output.note(f"The daemon is running (pid {state.pid}).")


@daemon.command()
def restart() -> None:
    """Start the daemon anew, as after an upgrade. Its agents go on."""
    # Left by a drain, it would tell the clients that they are not to reconnect.
    Places.from_env().stopped_marker.unlink(missing_ok=True)
    with contextlib.suppress(NotRunning):
        asyncio.run(_shut_down(drain=False))
    _start()


@daemon.command()
@click.option("--drain", is_flag=True, help="Take no new work, and let running agents end first.")
def stop(drain: bool) -> None:
    """Stop the daemon, until new work or `daemon start`.

    Unfinished runs go on at the next start.
    """
    places = Places.from_env()
    make_state_folder(places)
    # First, so that no read starts a new daemon while this one ends.
    places.stopped_marker.touch()
    try:
        left = asyncio.run(_shut_down(drain=drain))
    except NotRunning:
        output.note("The daemon was not running.")
    else:
        later = f" {describe.count(left, 'run')} will go on at the next start." if left else ""
        output.note(f"The daemon has stopped.{later}")


async def _shut_down(*, drain: bool) -> int:
    """Returns the number of runs that are left for the next start.

    A closed connection proves nothing: the socket may not have been that of the store's daemon.
    """
    places, asked, left = Places.from_env(), None, 0
    for attempt in range(STOP_ATTEMPTS):
        try:
            async with Client(start="never") as client:
                if state := await _status(client):
                    if asked not in (None, state.started_at):
                        return left  # new work has already started the next one
                    asked = state.started_at
                    left = state.active_agents - len(state.ending_with_daemon)
                if drain and state:
                    left = await _drain(client, state)
                else:
                    await client.shutdown(drain=drain)
        except NotRunning:
            # It is also what a lost connection becomes, once the daemon is marked as stopped.
            if not (attempt or asked or running_socket(places)):
                raise
        if await _is_released(places):
            return left
    raise DaemonUnavailable(
        f"The daemon that holds {places.state} is still running, and was not reached at"
        f" {running_socket(places)}. End it with SIGTERM; `fuser {places.store_lock}` gives its"
        " pid. Its agents go on at the next start."
    )


async def _status(client: Client) -> DaemonStatus | None:
    """A daemon of another release, or one that is already leaving, is stopped all the same."""
    try:
        async with asyncio.timeout(START_SECONDS):
            return await client.call(methods.DAEMON_STATUS, Params())
    except (RpcError, ConnectionLost):
        return None
    except TimeoutError:
        raise DaemonUnavailable(
            f"The daemon did not answer in {START_SECONDS} s, and has not been stopped."
            " Run `subagent doctor`."
        ) from None


async def _is_released(places: Places) -> bool:
    deadline = time.monotonic() + RELEASE_SECONDS
    while running_socket(places):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True


async def _drain(client: Client, state: DaemonStatus) -> int:
    busy = await client.list(status=[Status.RUNNING])
    leaving = asyncio.create_task(client.shutdown(drain=True))
    try:
        await asyncio.sleep(0)  # the request is out before it is spoken of
        if busy:
            output.note(f"Waiting for {describe.count(len(busy), 'running agent')} to end:")
        for agent in busy[:AGENTS_NAMED]:
            output.note(one_line(f"  {agent.id} {agent.description}"))
        await leaving
    except asyncio.CancelledError:
        output.note("The daemon goes on draining. To stop it now: subagent daemon stop")
        raise
    ending = {*state.ending_with_daemon, *(agent.id for agent in busy)}
    return max(state.active_agents - len(ending), 0)


@daemon.command()
@json_option
@with_client("never")
async def status(client: Client, as_json: bool) -> None:
    """Describe the daemon. The status is 3 if there is none."""
    state = await client.call(methods.DAEMON_STATUS, Params())
    if as_json:
        output.json_line(state)
        return
    lag = state.loop_lag_ms
    output.fields(
        {
            "version": state.version,
            "pid": state.pid,
            "uptime": describe.duration(now() - state.started_at),
            "active agents": state.active_agents,
            "queue": describe.queue(state.queue),
            "stored agents": state.stored_agents,
            "connections": state.connections,
            "subscriptions": state.subscriptions,
            "memory": state.memory_bytes and describe.size(state.memory_bytes),
            "open files": state.open_files,
            "loop lag": None if lag is None else f"{lag:.1f} ms at worst in the last minute",
            "store": state.store_bytes and describe.size(state.store_bytes),
            "store fault": state.store_fault,
            "scratch files": describe.size(state.scratch_bytes) if state.scratch_bytes else None,
            "checkpoints": describe.size(state.checkpoint_bytes)
            if state.checkpoint_bytes
            else None,
            "socket": state.socket,
            "config": state.config_dir,
            "state": state.state_dir,
        }
    )
