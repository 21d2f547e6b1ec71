import os
import threading

from subagentd.util import folder_size
from subagentd.util.folder_size import FolderSize
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import write_files

SIZE = 1 << 16


async def test_the_status_counts_scratch_files_and_checkpoints_apart(daemon, rpc):
    require("bwrap", "needs bubblewrap")

    async def status_once(**wanted):
        while not (await rpc.call("daemon.status")).items() >= wanted.items():
            pass

    agent = (await rpc.run(steps(call("write", path="/tmp/a/b", content="x" * SIZE))))["id"]
    write_files(daemon.home, {"state/checkpoints/a.db": "x" * 2 * SIZE})
    await status_once(scratchBytes=SIZE, checkpointBytes=2 * SIZE)
    await rpc.call("agents.remove", id=agent)
    await status_once(scratchBytes=0, checkpointBytes=2 * SIZE)


async def test_links_and_holes_add_nothing(root, monkeypatch):
    monkeypatch.setattr(folder_size, "WAIT_SECONDS", 30)
    write_files(root, {"in/a": "x" * SIZE, "in/sparse": "", "out/b": "x" * SIZE})
    os.link(root / "in/a", root / "in/again")
    os.symlink("../out", root / "in/link")
    os.truncate(root / "in/sparse", 1 << 30)
    assert await FolderSize(root / "in").measure() == SIZE


async def test_a_slow_count_is_neither_waited_for_nor_started_twice(root, monkeypatch):
    may_go_on, scans, scandir = threading.Event(), [], os.scandir

    def slow(path):
        scans.append(path)
        may_go_on.wait()
        return scandir(path)

    write_files(root, {"a": "x" * SIZE})
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", slow)
        size = FolderSize(root)
        sizes = [await size.measure() for _ in range(3)]
        may_go_on.set()
    assert (sizes, len(scans) <= 1) == ([0] * 3, True)
