"""An agent that passes a limit is told which, and it and all others can go on."""

import asyncio
import os
from functools import partial
from pathlib import Path

import pytest

from subagentd.config.settings.resource_limits import ResourceLimits
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import write_files
from tests.workspace.fixtures import HOG, SWARM, children, fails, python, sh, sleepers, until

FILL = "head -c 12M /dev/zero >"
PASSED = [
    pytest.param(HOG, "40 MB of memory (maxMemoryMb)", id="memory"),
    pytest.param(SWARM, "20 processes and threads (maxProcesses)", id="processes"),
    pytest.param(f"{FILL} $TMPDIR/big; sleep 60", "8 MB of scratch space (maxScratchMb)", id="tmp"),
]
SMALL = ResourceLimits(memory_mb=40, processes=20, scratch_mb=8)


@pytest.fixture(params=["sandbox", "off"])
async def open_limited(request, machine):
    if request.param == "sandbox":
        await machine.require_sandbox()
    return partial(machine.open, sandboxed=request.param == "sandbox", limits=SMALL)


@pytest.mark.parametrize(("command", "limit"), PASSED)
async def test_a_passed_limit_is_named_and_spares_other_agents(open_limited, command, limit):
    workspace, other = await open_limited(), await open_limited()
    await sh(other, "sleep 600 & echo $! >pid")
    error = await fails(workspace, f"echo begun; ({command}) | cat; true")
    assert "begun" in error and limit in error
    assert await sh(workspace, "echo on") == "on\n"
    assert await sh(other, "cut -d' ' -f3 /proc/$(<pid)/stat") == "S\n"


@pytest.mark.parametrize(("command", "limit"), PASSED)
async def test_a_detached_job_is_killed_and_the_next_command_says_why(
    open_limited, folder, command, limit
):
    workspace = await open_limited()
    write_files(folder, {"job": f"read _ <go; {command}"})
    await sh(workspace, "mkfifo go; setsid sh job >/dev/null 2>&1 &")
    await asyncio.to_thread((folder / "go").write_text, "\n")
    await until(lambda: not sleepers(folder))
    error = await fails(workspace, "echo ran")
    assert "ran" in error and limit in error
    await sh(workspace, "true")


async def test_threads_count_as_processes(open_limited):
    code = "import threading as t, time\nfor _ in range(30): t.Timer(60, print).start()"
    assert "maxProcesses" in await fails(await open_limited(), python(code))


async def test_memory_is_summed_over_processes(open_limited):
    hold = python("import time; held = b'x' * (15 << 20); time.sleep(60)")
    assert "maxMemoryMb" in await fails(await open_limited(), f"{hold} | {hold} | {hold}")


async def test_reserved_memory_does_not_count_and_shared_pages_count_once(open_limited):
    code = (
        "import mmap, os, time; reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE); "
        "held = b'x' * (15 << 20); os.fork(); os.fork(); time.sleep(0.4)"
    )
    await sh(await open_limited(), python(code))


async def test_zero_is_no_limit(open_limited):
    await sh(await open_limited(limits=ResourceLimits(0, 0, 0)), f"{FILL} $TMPDIR/big; sleep 0.2")


async def test_over_its_scratch_limit_an_agent_can_tidy_up_but_not_add(open_limited):
    workspace = await open_limited()
    assert "maxScratchMb" in await fails(workspace, f"{FILL} $TMPDIR/a")
    assert await sh(workspace, "sleep 0.1; cd $TMPDIR; ls a") == "a\n"
    assert "maxScratchMb" in await fails(workspace, f"{FILL} $TMPDIR/b")
    await sh(workspace, "sleep 0.1; rm $TMPDIR/[ab]")
    assert "maxScratchMb" in await fails(workspace, f"{FILL} $TMPDIR/c")


@pytest.mark.parametrize("place", ["/dev/shm", "/dev", "~/.cache", "~/.npm"])
async def test_files_in_memory_count_as_scratch_and_are_freed(sandboxed, place):
    write_files(sandboxed.home, {".cache/old": "", ".cargo/old": ""})
    workspace = await sandboxed.open(limits=SMALL)
    await sh(workspace, f"head -c 5M /dev/zero >{place}/big; sleep 0.1")
    assert "maxScratchMb" in await fails(workspace, "head -c 5M /dev/zero >/tmp/big; sleep 60")
    await sh(workspace, f"test ! -e {place}/big")


async def test_files_in_memory_count_as_memory(sandboxed):
    workspace = await sandboxed.open(limits=ResourceLimits(memory_mb=10))
    assert "maxMemoryMb" in await fails(workspace, f"{FILL} /dev/shm/big")
    await sh(workspace, "sleep 0.1")


async def test_a_check_that_passes_a_limit_fails_whatever_its_status(open_limited):
    status, output = await (await open_limited()).run_command(f"{FILL} $TMPDIR/big", seconds=30)
    assert status and "maxScratchMb" in output


async def test_commands_yield_the_cpu_and_die_first(open_limited, folder):
    await sh(await open_limited(), "sleep 600 &")
    await until(lambda: sleepers(folder))
    (job,) = sleepers(folder)
    assert job.nice() == min(19, os.nice(0) + 10)
    await until(lambda: Path(f"/proc/{job.pid}/oom_score_adj").read_text() == "1000\n")
    if (group := Path(f"/proc/{job.pid}/autogroup")).exists():
        await until(lambda: group.read_text().endswith("nice 10\n"))


async def test_a_sandboxed_command_is_born_with_low_priority_and_the_launcher_is_not(sandboxed):
    said = await sh(await sandboxed.open(), "nice; cat /proc/self/oom_score_adj")
    assert said.split() == [str(min(19, os.nice(0) + 10)), "1000"]
    (launcher,) = children("subagentd-launcher")
    scores = {Path(f"/proc/{pid}/oom_score_adj").read_text() for pid in (launcher.pid, "self")}
    assert len(scores) == 1


async def test_nothing_is_watched_once_the_last_job_has_ended(open_limited, machine, folder):
    workspace = await open_limited()
    await sh(workspace, "mkfifo go; cat go &")
    assert machine.workspaces._watch.accounts
    await asyncio.to_thread((folder / "go").write_text, "")
    await until(lambda: not machine.workspaces._watch.accounts)


async def test_a_project_can_lower_a_limit_but_not_raise_one(idle_daemon, repo):
    require("bwrap", "needs bubblewrap")
    idle_daemon.write_config("subagents.json", {"maxProcesses": 20})
    write_files(repo, {".pi/subagents.json": '{"maxMemoryMb": 40, "maxProcesses": 0}'})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    record = await rpc.run(steps(call("bash", command=HOG), call("bash", command=SWARM)))
    memory, processes = await rpc.tool_results(record["id"])
    assert "40 MB" in memory["content"] and "20 processes" in processes["content"]
    assert record["status"] == "completed"
    report = await rpc.call("daemon.doctor", cwd=str(repo))
    (said,) = (each["message"] for each in report["findings"] if "scratch" in each["message"])
    assert "40 MB of memory, 20 processes" in said and "with no cgroup, since" in said
