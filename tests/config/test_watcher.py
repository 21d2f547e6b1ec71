import asyncio
import errno

import pytest
import watchfiles

from subagentd.config.watching import watcher as watcher_module
from subagentd.config.watching.plan import WatchedPaths
from subagentd.config.watching.watcher import Watcher


class Subscriber:
    def __init__(self, file):
        self.file, self.watcher, self.seen = file, Watcher(), asyncio.Queue()
        self.paths = WatchedPaths((str(file.parent),), set(), {str(file)})

    async def reload(self):
        self.seen.put_nowait((self.file.read_text(), self.watcher.reliable))

    async def sees(self, text):
        """Saves it, and returns whether the watcher called itself reliable as it was read."""
        self.file.write_text(text)
        while (seen := await self.seen.get())[0] != text:
            pass
        return seen[1]


@pytest.fixture
async def subscriber(root):
    (root / "file").write_text("")
    subscriber = Subscriber(root / "file")
    subscriber.watcher.add(subscriber.reload, subscriber.paths)
    running = asyncio.create_task(subscriber.watcher.run())
    await subscriber.sees("first")
    yield subscriber
    subscriber.watcher.close()
    await running


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (watcher_module, "plan_watches", ValueError("planning broke")),
        (watcher_module, "is_affected", ValueError("the task broke")),
        (watchfiles, "watch", OSError(errno.ENOSPC, "no watches are left")),
    ],
)
async def test_a_failure_is_logged_once_and_the_watching_starts_again(
    subscriber, root, monkeypatch, caplog, owner, name, error
):
    loop, failures = asyncio.get_running_loop(), asyncio.Queue()

    def fail(*_, **__):
        loop.call_soon_threadsafe(failures.put_nowait, None)
        raise error

    monkeypatch.setattr(watcher_module, "FIRST_RETRY_SECONDS", 0.01)
    with monkeypatch.context() as broken:
        broken.setattr(owner, name, fail)
        if name == "is_affected":
            subscriber.file.write_text("second")
            await failures.get()
        else:
            wider = subscriber.paths._replace(folders={str(root)})
            subscriber.watcher.add(subscriber.reload, wider)
            for _ in range(3):
                await failures.get()
    # Nothing watches as this is saved, and it is still not missed.
    assert not await subscriber.sees("third")
    while not await subscriber.sees(f"at {loop.time()}"):
        pass
    assert [record.exc_info[1] for record in caplog.records] == [error]


async def test_a_change_that_a_shortage_kept_unread_is_read_afterwards(subscriber, monkeypatch):
    monkeypatch.setattr(watcher_module, "FIRST_RETRY_SECONDS", 0.01)
    file, shortages = subscriber.file, [OSError(errno.EMFILE, "Too many open files")]

    class ShortOnce:
        def read_text(self):
            if (text := file.read_text()) == "second" and shortages:
                raise shortages.pop()
            return text

    subscriber.file = ShortOnce()
    file.with_name("draft").write_text("second")
    file.with_name("draft").replace(file)
    while (seen := await subscriber.seen.get())[0] != "second":
        pass
    assert seen == ("second", False)
