"""The state folder is a small tmpfs, in a mount namespace of the test's own."""

import asyncio
import contextlib
import itertools
import os
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from subagentd.store.reserve import FILES
from tests.support.daemon import Refused
from tests.support.model import HANG, call, steps
from tests.support.needs import require

pytestmark = pytest.mark.lengthy

MOUNT = 'mount -t tmpfs -o size=32m,nr_inodes=500,mode=700 none "$0" && echo && exec cat'


@pytest.fixture
async def state(idle_daemon):
    """The folder, as this process reaches it."""
    require("nsenter", "needs util-linux")
    folder = idle_daemon.home / "state"
    folder.mkdir()
    holder = await asyncio.create_subprocess_exec(
        "unshare", "-Urm", "sh", "-c", MOUNT, folder, stdin=PIPE, stdout=PIPE
    )
    require(bool(await holder.stdout.readline()), "needs user namespaces")
    idle_daemon.wrapper = ("nsenter", f"-t{holder.pid}", "-U", "-m", "--preserve-credentials")
    idle_daemon.from_scratch = True
    await idle_daemon.start()
    yield Path(f"/proc/{holder.pid}/root{folder}")
    await holder.communicate(b"")


def fill(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "filler", "ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(1 << 16))


async def fill_until_refused(rpc, folder):
    """The WAL may have room left in it, which the first changes use up."""
    for paused in itertools.cycle(["queue.pause", "queue.resume"]):
        fill(folder)
        try:
            await rpc.call(paused)
        except Refused as error:
            assert error.kind == "storage"
            with contextlib.suppress(Refused):
                await rpc.call("queue.resume")
            return


async def assert_works_again(rpc, state):
    assert (await rpc.run("hi"))["status"] == "completed"
    assert "storeFault" not in await rpc.call("daemon.status")
    await rpc.call("daemon.gc")  # it takes its turn after the refill
    assert len(os.listdir(state / "reserve")) == FILES


async def test_one_agent_after_another_is_stopped_and_removed(idle_daemon, state, model):
    rpc = await idle_daemon.connect()
    names = ["a", "b", "hog"]
    hog = [await rpc.spawn(steps(HANG), name=name) for name in names][-1]
    await model.requested(3)
    for name in names:
        await fill_until_refused(rpc, state / "scratch" / hog)
        assert (await rpc.call("agents.abort", id=name))["status"] == "stopped"
    for name in names:
        await rpc.call("agents.remove", id=name)
    assert await rpc.all_agents() == []
    await assert_works_again(rpc, state)


@pytest.mark.parametrize("place", ["scratch", "tree"])
async def test_files_are_freed_first_so_that_no_reserve_is_needed(idle_daemon, state, model, place):
    rpc = await idle_daemon.connect()
    hog = await rpc.spawn(steps(call("write", path="a", content="x"), HANG), isolation="worktree")
    await model.requested(2)
    shutil.rmtree(state / "reserve")
    tree = (await rpc.get(hog))["worktree"]["path"].partition("/state/")[2]
    await fill_until_refused(rpc, state / (tree if place == "tree" else f"scratch/{hog}"))
    assert (await rpc.refused("agents.abort", id=hog)).data["applied"]
    await rpc.call("agents.remove", id=hog, force=True)
    assert (await rpc.run("hi"))["status"] == "completed"


async def test_gc_frees_scratch_files_with_no_reserve_left(idle_daemon, state):
    rpc = await idle_daemon.connect()
    hog = (await rpc.run("hi"))["id"]
    await rpc.call("daemon.status")
    shutil.rmtree(state / "reserve")
    await fill_until_refused(rpc, state / "scratch" / hog)
    assert (await rpc.call("daemon.gc", days=0))["agents"] == 1
    assert (await rpc.run("hi"))["status"] == "completed"


async def test_gc_shrinks_a_store_that_has_filled_the_disk(idle_daemon, state):
    rpc = await idle_daemon.connect()
    for _ in range(12):
        await rpc.run("x" * (1 << 20), maxTokens=0)
    await fill_until_refused(rpc, state / "other")
    done = await rpc.call("daemon.gc", days=0)
    assert (done["agents"], done["freedBytes"] > 12 << 20) == (12, True)
    await assert_works_again(rpc, state)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_the_daemon_starts_on_a_disk_without_blocks_or_inodes(idle_daemon, state, model, how):
    rpc = await idle_daemon.connect()
    hog = await rpc.spawn(steps(HANG))
    await model.requested(1)
    await idle_daemon.stop(how)
    fill(scratch := state / "scratch" / hog)
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (scratch / str(number)).touch()
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("agents.abort", id=hog)
    await rpc.call("agents.remove", id=hog)
    await assert_works_again(rpc, state)
