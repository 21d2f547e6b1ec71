"""The daemon as a process: its end, its log, its descriptors and its metrics."""

import asyncio
import json
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from subagentd.config.watching.watcher import STEP_MS
from subagentd.service.logs import MAX_LOG_BYTES
from subagentd.workspace.local.reaper import Reaper
from tests.support.model import HANG, call, steps
from tests.support.needs import require
from tests.support.processes import is_alive, is_reaper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and prlimit")


def sleepers(folder):
    found = psutil.process_iter(["cmdline", "cwd"])
    return [p for p in found if p.info["cmdline"] == ["sleep", "600"] and p.info["cwd"] == folder]


@pytest.mark.parametrize("sandbox", ["on", "off"])
@pytest.mark.parametrize(
    "command",
    [
        "(sleep 600 &); setsid sleep 600 & sleep 600",
        "trap '' TERM; (env -i sleep 600 &); (env -i sleep 600 &); exec env -i sleep 600",
    ],
)
async def test_no_command_outlives_a_killed_daemon(daemon, rpc, repo, sandbox, command):
    require(sandbox == "off" or "bwrap", "needs bubblewrap")
    await rpc.call("settings.set", key="sandbox", value=sandbox)
    await rpc.spawn(steps(call("bash", command=command)))
    while len(started := sleepers(str(repo))) < 3:
        await rpc.call("daemon.status")
    started += psutil.Process(daemon.process.pid).children()
    await daemon.stop(signal.SIGKILL)
    while any(map(is_alive, started)):
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("is_lock_removed", [False, True])
async def test_the_next_daemon_waits_until_a_killed_ones_commands_have_ended(
    daemon, rpc, repo, is_lock_removed
):
    if is_lock_removed:
        (daemon.home / "state/commands.lock").unlink()
    await rpc.call("settings.set", key="sandbox", value="off")
    await rpc.spawn(steps(call("bash", command="trap '' TERM; sleep 600")))
    while not (started := sleepers(str(repo))):
        await rpc.call("daemon.status")
    await daemon.restart()
    assert not any(map(is_alive, started))


async def test_a_reaper_that_is_stuck_does_not_hold_up_the_next_for_good(root, monkeypatch, caplog):
    monkeypatch.setattr("subagentd.workspace.local.reaper.PATIENCE_SECONDS", 0)
    stuck, following = Reaper(), Reaper()
    stuck.take_over(root / "lock")
    assert not caplog.text
    following.take_over(root / "lock")
    assert "may still be running" in caplog.text
    await stuck.close()
    await following.close()


async def test_sigterm_ends_it_though_a_thread_is_stuck(daemon, rpc, repo):
    # Git, which a thread waits for, blocks on opening this.
    os.mkfifo(pipe := repo / "pipe")
    subprocess.run(["git", "-C", repo, "config", "include.path", pipe], check=True)
    asking = asyncio.create_task(rpc.call("daemon.doctor", cwd=str(repo)))
    process = psutil.Process(daemon.process.pid)
    while not any(child.name() == "git" for child in process.children()):
        await rpc.call("daemon.status")
    try:
        await daemon.stop()
    finally:
        with open(pipe, "r+b", buffering=0):
            pipe.unlink()  # for a git that has yet to open it
    await asyncio.gather(asking, return_exceptions=True)
    assert not daemon.socket.exists()


async def test_sigterm_ends_it_though_the_shutdown_itself_is_stuck(daemon, rpc):
    await rpc.call("settings.set", key="sandbox", value="off")
    await rpc.run(steps(call("bash", command="true")))
    [reaper] = filter(is_reaper, psutil.Process(daemon.process.pid).children())
    reaper.suspend()
    try:
        assert await daemon.stop() == 1
    finally:
        reaper.resume()


async def test_the_descriptor_limit_is_raised_only_so_far(idle_daemon):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        await idle_daemon.start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    idle_daemon.write_config("subagents.json", {"sandbox": "off"})
    rpc = await idle_daemon.connect()
    agent = await rpc.run(steps(call("bash", command="ulimit -Sn; ulimit -Hn")))
    [result] = await rpc.tool_results(agent["id"])
    assert result["content"].split() == [str(min(hard, 65_536)), str(hard)]


async def test_the_log_of_a_daemon_started_on_demand_is_bounded(cli, idle_daemon):
    log = idle_daemon.home / "state/daemon.log"
    log.parent.mkdir()
    log.write_bytes(old := b"old\n" * (MAX_LOG_BYTES // 4 + 1))
    await cli.ok("daemon", "start")
    assert log.with_suffix(".log.1").read_bytes() == old
    [line] = log.read_text().splitlines()
    assert "is listening" in line


async def test_running_out_of_descriptors_is_reported_and_survived(idle_daemon, model, repo):
    daemon = idle_daemon
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("events.subscribe")
    await rpc.call("settings.set", key="sandbox", value="off")
    await rpc.run(steps(call("bash", command="true")))
    tools = [call("read", path="README.md"), call("bash", command="true")]
    await rpc.call("queue.pause")
    agents = [await rpc.spawn(steps({"calls": tools, "sleep_ms": 300})) for _ in range(2)]

    pid = daemon.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    used, before = set(), None
    while used != before:  # the watcher trades descriptors as it takes on the project
        await asyncio.sleep(4 * STEP_MS / 1000)  # it holds both sets for two steps
        used, before = set(map(int, os.listdir(f"/proc/{pid}/fd"))), used
    for _ in range(max(used) + 1 - len(used)):  # fills the gaps
        await (await daemon.connect()).call("initialize")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (max(used) + 1, usual[1]))

    for _ in range(3):
        reader, writer = await daemon.open()
        writer.write(b'{"jsonrpc": "2.0", "id": 1, "method": "initialize"}\n')
        reply = json.loads(await reader.read())
        assert (reply["id"], reply["error"]["data"]["kind"]) == (None, "limitExceeded")
        assert "Too many open files" in reply["error"]["message"]
        writer.close()

    # One agent gets the kept connection to the model, and the other stays in the queue.
    await rpc.call("queue.resume")
    await rpc.event("tool_start", agents[0])
    assert (await rpc.get(agents[1]))["reason"] == "descriptors"
    assert (await rpc.call("daemon.status"))["storedAgents"] == 3

    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    fresh = await daemon.connect()
    assert [(await fresh.wait(agent))["status"] for agent in agents] == ["completed"] * 2
    for agent in agents:
        assert [result["isError"] for result in await fresh.tool_results(agent)] == [False] * 2


async def test_status_gives_counts_and_vitals(daemon, rpc, model):
    await rpc.call("events.subscribe")
    await rpc.run("hi")
    await rpc.spawn(steps(HANG))
    await model.requested(2)
    status = await rpc.call("daemon.status")
    counts = ("storedAgents", "activeAgents", "connections", "subscriptions")
    assert [status[name] for name in counts] == [2, 1, 1, 1]
    process = psutil.Process(daemon.process.pid)
    assert status["memoryBytes"] == pytest.approx(process.memory_info().rss, rel=0.2)
    assert status["openFiles"] == pytest.approx(process.num_fds(), abs=3)
    assert status["storeBytes"] >= (daemon.home / "state/subagentd.db").stat().st_size > 0

    daemon.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(0.4)  # this is the lag
    daemon.process.send_signal(signal.SIGCONT)
    later = await rpc.call("daemon.status")
    assert later["loopLagMs"] > 250
    assert later["uptimeMs"] >= status["uptimeMs"] + 399
