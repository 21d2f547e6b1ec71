"""A crash or a person's save that comes between two files of one change."""

import asyncio

import pytest

from tests.checkpoints.conftest import bash
from tests.support.model import call, patch, steps
from tests.support.repo import write_files

# Just before the daemon puts a file in place, it runs the script of that name, once.
HOOK = """
import os, subprocess, sys

def hook(event, args):
    if event == "os.rename":
        script = os.path.join({scripts!r}, os.path.basename(os.fsdecode(args[1])))
        if os.path.isfile(script):
            subprocess.run(["sh", "-c", 'exec < "$0"; rm "$0"; exec sh', script])

sys.addaudithook(hook)
"""


@pytest.fixture
async def daemon(idle_daemon, root, repo):
    write_files(repo, {"a": "mine\n", "z": "mine\n"})
    write_files(root, {"stub/sitecustomize.py": HOOK.format(scripts=str(root / "before"))})
    idle_daemon.env["PYTHONPATH"], idle_daemon.from_scratch = str(root / "stub"), True
    await idle_daemon.start()
    return idle_daemon


def both(repo):
    return [(repo / name).read_text().strip() for name in "az"]


async def after_its_death(daemon):
    await daemon.process.wait()
    daemon.from_scratch = False
    await daemon.start()
    return await daemon.connect()


async def test_a_patch_that_a_crash_cut_short_can_be_undone(daemon, rpc, root, repo):
    write_files(root, {"before/z": f"kill -9 {daemon.process.pid}"})
    parts = (f"*** Update File: {name}\n@@\n-mine\n+theirs" for name in "az")
    agent = await rpc.spawn(steps(call("apply_patch", input=patch(*parts))))
    rpc = await after_its_death(daemon)
    await rpc.wait(agent)
    assert both(repo) == ["theirs", "mine"]
    await rpc.call("agents.undo", id=agent)
    assert both(repo) == ["mine", "mine"]


async def test_an_undo_that_a_crash_cut_short_is_made_anew_whole(daemon, rpc, work, root, repo):
    agent = await work(bash("echo theirs | tee a z"))
    write_files(root, {"before/z": f"kill -9 {daemon.process.pid}"})
    await asyncio.gather(rpc.call("agents.undo", id=agent), return_exceptions=True)
    rpc = await after_its_death(daemon)
    assert both(repo) == ["mine", "theirs"]
    await rpc.call("agents.undo", id=agent)
    assert both(repo) == ["mine", "mine"]
    await rpc.call("agents.undo", id=agent)
    assert both(repo) == ["theirs", "theirs"]


async def test_what_the_person_saves_during_an_undo_stays(rpc, work, root, repo):
    agent = await work(bash("echo theirs | tee a z"))
    write_files(root, {"before/a": f"echo saved > {repo}/z"})
    assert (await rpc.refused("agents.undo", id=agent)).data["files"] == ["z"]
    assert both(repo) == ["theirs", "saved"]
