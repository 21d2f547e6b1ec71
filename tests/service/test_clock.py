"""A daemon that is paused, and a wall clock that jumps."""

import asyncio
import signal
import subprocess
import time

import pytest

from subagentd.util.event_loop import EventLoop
from subagentd.util.timed_process import communicate
from tests.support.model import call, steps

# Not libfaketime, which breaks Python's time.sleep when it leaves the monotonic clock alone.
MOVED_CLOCK = """
import pathlib, time
real, days = time.time_ns, pathlib.Path(__file__).with_name("days")
time.time_ns = lambda: real() + int(days.read_text()) * 86_400 * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_timeout_that_came_due_in_a_pause_lets_the_answer_be_read_first(is_answered):
    async def wait():
        loop = asyncio.get_running_loop()
        answer = asyncio.Event()
        try:
            async with asyncio.timeout(0.05):
                if is_answered:
                    loop.call_later(0.06, answer.set)
                loop.call_soon(time.sleep, 0.1)  # this is the pause
                return await answer.wait()
        except TimeoutError:
            return False

    with asyncio.Runner(loop_factory=EventLoop) as runner:
        assert runner.run(wait()) == is_answered


def test_a_thread_times_out_only_a_process_that_still_runs():
    with subprocess.Popen(["echo", "hi"], stdout=subprocess.PIPE) as ended:
        ended.wait()
        assert communicate(ended, 0)[0] == b"hi\n"
    with subprocess.Popen(["sleep", "600"]) as running, pytest.raises(subprocess.TimeoutExpired):
        communicate(running, 0)


@pytest.mark.slow
async def test_a_command_that_ended_while_the_daemon_was_paused_keeps_its_result(daemon, rpc, repo):
    await rpc.allow_commands()
    command = call("bash", command="touch began; sleep 0.5; echo fine", timeout=3)
    agent = await rpc.spawn(steps(command), maxSeconds=4)
    while not (repo / "began").exists():
        await rpc.call("daemon.status")
    daemon.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(4.5)  # this is the pause
    daemon.process.send_signal(signal.SIGCONT)
    assert (await rpc.wait(agent))["status"] == "completed"
    assert [result["content"].strip() for result in await rpc.tool_results(agent)] == ["fine"]


@pytest.mark.slow
async def test_schedules_and_approvals_follow_a_clock_that_jumps(idle_daemon, root, repo):
    def set_clock(days):
        (root / "next").write_text(str(days))
        (root / "next").rename(root / "days")

    set_clock(0)
    (root / "sitecustomize.py").write_text(MOVED_CLOCK)
    idle_daemon.from_scratch, idle_daemon.wrapper = True, ("env", f"PYTHONPATH={root}")
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    asking = await rpc.spawn(steps(call("bash", command="true", needs="unsandboxed", why="So.")))
    while (await rpc.get(asking))["status"] != "waiting":
        await asyncio.sleep(0.01)
    in_an_hour = round(1000 * time.time()) + 3_600_000
    for when in ({"cron": "@daily"}, {"everySeconds": 3600}, {"at": in_an_hour}):
        await rpc.call("schedules.add", spawn={"prompt": "hi", "cwd": str(repo)}, **when)

    set_clock(400)
    await rpc.event("schedule_due", count=3)
    await rpc.wait(asking)
    assert "No one answered" in (await rpc.tool_results(asking))[0]["content"]

    set_clock(0)
    schedules = None
    while not schedules or any((s["nextAt"] or 0) > in_an_hour + 86_400_000 for s in schedules):
        await asyncio.sleep(0.1)
        schedules = (await rpc.call("schedules.list"))["schedules"]
    assert len(await rpc.all_agents()) == 4
