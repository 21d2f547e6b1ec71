"""A shortage that passes fails nothing and leaves nothing behind."""

import asyncio
import errno
import os
import resource
import sys

import psutil
import pytest

from subagentd.policy.protected import named_in
from subagentd.util.shortage import is_shortage, outwait_shortage, shortage_named_in
from tests.support.model import call, steps
from tests.support.repo import git, write_files

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit"),
]

WORK = steps(
    call("read", path="README.md"),
    call("grep", pattern="hello"),
    call("write", path="log", content="written\n"),
    call("bash", command="echo ran >> log"),
)
# Nothing announces that a run is held up, so it gets this long to go wrong at each limit.
GRACE_SECONDS = 0.1


def failing(*errors):
    left = list(errors)

    async def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


async def while_short(daemon, limit, *requests):
    """Raises the limit on descriptors by one at a time. Returns the last request's result."""
    usual = daemon.rlimit(resource.RLIMIT_NOFILE)
    daemon.rlimit(resource.RLIMIT_NOFILE, (limit, usual[1]))
    replies = asyncio.gather(*requests)
    while not (await asyncio.wait([replies], timeout=GRACE_SECONDS))[0]:
        daemon.rlimit(resource.RLIMIT_NOFILE, (limit := limit + 1, usual[1]))
    daemon.rlimit(resource.RLIMIT_NOFILE, usual)
    return replies.result()[-1]


async def test_only_a_shortage_is_waited_out_and_only_while_that_is_safe_and_not_for_ever():
    shortage = OSError(errno.EAGAIN, "no more processes")
    assert await outwait_shortage(failing(shortage, OSError(errno.ENFILE, ""))) == "done"
    with pytest.raises(FileNotFoundError):
        await outwait_shortage(failing(FileNotFoundError(errno.ENOENT, "")))
    for bound in ({"unless": lambda: True}, {"seconds": 0}):
        with pytest.raises(BlockingIOError):
            await outwait_shortage(failing(shortage), **bound)


def test_another_programs_complaint_can_name_a_shortage():
    assert is_shortage(shortage_named_in("bwrap: Can't fork: Resource temporarily unavailable"))
    assert not shortage_named_in("fatal: 'a: Too many open files': No such file or directory")


def test_a_folder_that_cannot_be_listed_for_now_is_not_taken_to_protect_nothing(repo):
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            list(named_in(str(repo)))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


@pytest.mark.parametrize(
    ("sandbox", "options"), [("on", {}), ("off", {}), ("on", {"isolation": "worktree"})]
)
async def test_a_run_goes_on_as_descriptors_come_back_one_by_one(
    idle_daemon, model, repo, sandbox, options
):
    idle_daemon.write_config("models.json", model.config(retries=0))
    idle_daemon.write_config("subagents.json", {"sandbox": sandbox})
    await idle_daemon.start()
    rpc, daemon = await idle_daemon.connect(), psutil.Process(idle_daemon.process.pid)
    await rpc.allow_commands()
    await rpc.run(WORK, check="true", isolation="worktree")
    await rpc.run("hi", check="true")  # a project stays watched for its checkpoints
    await rpc.call("queue.pause")
    agent = await rpc.spawn(WORK, check="grep ran log", **options)
    before, children = daemon.num_fds(), daemon.children()

    record = await while_short(daemon, before - 2, rpc.call("queue.resume"), rpc.wait(agent))
    assert (record["status"], record["error"], record["check"]["attempts"]) == (
        "completed",
        None,
        1,
    )
    assert [result for result in await rpc.tool_results(agent) if result["isError"]] == []
    if options:
        assert git(repo, "show", f"{record['worktree']['branch']}:log") == "written\nran"
    else:
        assert (repo / "log").read_text() == "written\nran\n"
        assert sorted(os.listdir(repo)) == [".git", "README.md", "log"]
    # The watcher may be starting again, and its new watches begin before the old ones end.
    async with asyncio.timeout(10):
        while daemon.num_fds() > before:
            await asyncio.sleep(GRACE_SECONDS)
    assert set(daemon.children()) <= set(children)


async def test_a_client_that_connects_during_a_short_one_is_served(daemon, rpc):
    process = psutil.Process(daemon.process.pid)
    usual = process.rlimit(resource.RLIMIT_NOFILE)
    await rpc.call("initialize")
    process.rlimit(
        resource.RLIMIT_NOFILE, (max(map(int, os.listdir(f"/proc/{process.pid}/fd"))), usual[1])
    )
    clients = [await daemon.connect() for _ in range(8)]
    await asyncio.sleep(GRACE_SECONDS)
    process.rlimit(resource.RLIMIT_NOFILE, usual)
    for client in clients:
        assert await client.call("initialize")


async def test_a_projects_files_are_not_taken_to_be_broken(daemon, rpc, repo, model):
    files = {".pi/agents/own.md": "---\nname: own\n---\nBe odd.\n", "AGENTS.md": "Use tabs.\n"}
    write_files(repo, files)
    process = psutil.Process(daemon.process.pid)
    record = await while_short(process, process.num_fds() - 2, rpc.run("hi", type="own"))
    assert record["status"] == "completed"
    assert b"Be odd." in model.bodies[-1] and b"Use tabs." in model.bodies[-1]
