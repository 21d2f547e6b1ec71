import asyncio
import sys

import pytest

from subagentd.checkpoints.manager import Checkpoints


@pytest.mark.skipif(sys.platform != "linux", reason="Without inotify, every scan is made.")
async def test_a_scan_that_waits_for_another_is_made_only_if_it_is_still_needed(repo, tmp_path):
    checkpoints = Checkpoints(tmp_path / "state", lambda _: ())
    folder = checkpoints.acquire(str(repo), {})
    due = []

    def scan_after(work):
        return asyncio.gather(folder.run(work), folder.run_if_news(folder.scan, lambda: bool(due)))

    try:
        assert await scan_after(folder.scan) == [None, False]
        assert await scan_after((repo / "new").touch) == [None, True]
        assert await scan_after(lambda: due.append(True)) == [None, True]
    finally:
        checkpoints.release(folder)
        await checkpoints.close()
