"""A pod's life under the real daemon: stops, kills, pauses, quotas and a cluster that goes away."""

import asyncio
import signal

import psutil
import pytest

from tests.support.cluster import SECONDS
from tests.support.containers import container_engine, podman  # noqa: F401
from tests.support.holds import Holds
from tests.support.model import HANG, call, steps
from tests.support.processes import open_streams, started_for_runs
from tests.support.repo import git

NOWHERE = "https://127.0.0.1:1"
"""In the cluster's own network."""


def on_cluster(test):
    return pytest.mark.slow(pytest.mark.timeout(SECONDS)(test))


def bash(command):
    return call("bash", command=command)


async def start(daemon, engine, **settings):
    daemon.write_config("subagents.json", {"engines": {"pods": engine}, **settings})
    await daemon.start()
    return await daemon.connect()


async def waits_for(rpc, agent, words):
    while words not in ((record := await rpc.get(agent)).get("engineWait") or ""):
        assert not record.get("completedAt"), record
        await asyncio.sleep(0.1)
    assert (record["status"], record["reason"]) == ("waiting", "engine")


def set_quota(namespace, pods):
    namespace.kubectl("create", "quota", "quota", f"--hard=pods={pods}")
    namespace.kubectl("wait", "quota/quota", "--for=jsonpath={.status.used}")


async def test_a_daemon_that_uses_no_engine_loads_none_of_their_code(idle_daemon, root):
    idle_daemon.from_scratch, idle_daemon.wrapper = True, ("env", "PYTHONPROFILEIMPORTTIME=1")
    with (root / "imports").open("w") as idle_daemon.stderr:
        await idle_daemon.start()
    rpc = await idle_daemon.connect()
    record = await rpc.run(steps(call("write", path="a", content="a")), isolation="worktree")
    await rpc.call("agents.merge", id=record["id"])
    await idle_daemon.stop()
    logs = (root / "imports", *idle_daemon.home.rglob("daemon.log"))
    imports = "".join(path.read_text() for path in logs)
    assert "subagentd.workspace.factory" in imports
    assert "subagentd.workspace.remote" not in imports


@on_cluster
@pytest.mark.parametrize("stage", ["waiting", "starting", "setup", "command"])
async def test_a_stop_or_a_shutdown_at_any_stage_leaves_nothing(idle_daemon, namespace, stage):
    holds = Holds()
    if stage == "waiting":
        set_quota(namespace, 0)
    setup = holds.command("setup") if stage == "setup" else "true"
    rpc = await start(idle_daemon, namespace.settings, worktreeSetup=setup)

    async def spawn():
        prompt = steps(bash(f"echo work >made; {holds.command('command')}"))
        agent = await rpc.spawn(prompt, engine="pods")
        if stage == "waiting":
            await waits_for(rpc, agent, "the namespace is full")
        elif stage == "starting":
            while not await asyncio.to_thread(namespace.get, "jobs"):
                pass
        else:
            await holds.reached(stage)
        return agent

    streams = []
    for _ in range(2):
        await rpc.call("agents.abort", id=(agent := await spawn()))
        record = await rpc.wait(agent)
        assert record["status"] == "stopped"
        assert not namespace.get("jobs") and not started_for_runs(idle_daemon)
        if stage == "command":
            assert git(idle_daemon.repo, "show", f"{record['worktree']['branch']}:made") == "work"
        await asyncio.to_thread(namespace.wait_until_empty)
        streams.append(len(open_streams(idle_daemon.process.pid)))
    assert streams[1] <= streams[0]

    await spawn()
    below = started_for_runs(idle_daemon)
    assert await idle_daemon.stop() == 0
    assert not namespace.get("jobs") and not psutil.wait_procs(below, timeout=5)[1]
    assert not [*idle_daemon.home.glob("state/engines/*")]
    namespace.wait_until_empty()


@on_cluster
async def test_a_run_that_is_out_of_time_gives_up_its_pod(idle_daemon, namespace):
    rpc = await start(idle_daemon, namespace.settings)
    record = await rpc.run(steps(bash("sleep 600")), engine="pods", maxSeconds=5)
    assert record["status"] != "completed"
    assert not namespace.get("jobs") and not started_for_runs(idle_daemon)
    namespace.wait_until_empty()


@on_cluster
async def test_a_killed_daemons_pods_go_though_the_next_runs_no_agent(idle_daemon, namespace):
    holds = Holds()
    set_quota(namespace, 1)
    rpc = await start(idle_daemon, namespace.settings)
    await rpc.spawn(steps(bash(holds.command("command"))), engine="pods")
    held = await holds.reached("command")
    namespace.kubectl("patch", "quota", "quota", '--patch={"spec": {"hard": {"pods": 0}}}')
    await waits_for(rpc, await rpc.spawn("Hello", engine="pods"), "the namespace is full")

    await idle_daemon.stop(signal.SIGKILL)
    namespace.kubectl("wait", "--for=delete", "--timeout=60s", f"pod/{held.pod}")
    assert namespace.get("jobs")
    idle_daemon.write_config("subagents.json", {"recoverWithinMinutes": 0})
    await idle_daemon.start()
    await asyncio.to_thread(namespace.wait_until_empty)


@on_cluster
async def test_room_for_one_pod_and_one_agent_is_enough_to_land_all(idle_daemon, namespace, repo):
    holds = Holds()
    set_quota(namespace, 1)
    rpc = await start(idle_daemon, namespace.settings, maxConcurrent=2, check="test -e /.subagentd")

    def spawn(name, then="true"):
        return rpc.spawn(steps(bash(f"touch {name}; {then}")), engine="pods", merge=True)

    first = await spawn("a", holds.command("command"))
    held = await holds.reached("command")
    second = await spawn("b")
    await waits_for(rpc, second, "exceeded quota")
    assert (await rpc.run("The wait holds no slot."))["status"] == "completed"
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    held.release()
    for agent in (first, second):
        assert (await rpc.call("merges.wait", id=agent))["landing"]["state"] == "merged"
    assert (repo / "a").exists() and (repo / "b").exists()
    await asyncio.to_thread(namespace.wait_until_empty)


@on_cluster
async def test_a_pod_that_is_lost_while_the_cluster_is_away_is_waited_for(idle_daemon, namespace):
    holds, program = Holds(), namespace.write_program("flaky")
    rpc = await start(idle_daemon, namespace.settings | {"program": program})
    prompt = steps(bash("echo kept >a"), bash(holds.command("command")), bash("cat a"))
    agent = await rpc.spawn(prompt, engine="pods")
    await holds.reached("command")
    namespace.write_program("flaky", server=NOWHERE)
    for process in started_for_runs(idle_daemon):
        process.kill()
    await waits_for(rpc, agent, "the cluster is out of reach")
    namespace.write_program("flaky")

    assert (await rpc.wait(agent))["status"] == "completed"
    _, lost, last = await rpc.tool_results(agent)
    assert "outcome is unknown" in str(lost["content"])
    assert "kept" in str(last["content"]) and "a new one was made" in str(last["content"])
    await asyncio.to_thread(namespace.wait_until_empty)


@on_cluster
async def test_a_paused_daemon_goes_on_with_the_pod_it_had_or_a_new_one(idle_daemon, namespace):
    holds = Holds()
    rpc = await start(idle_daemon, namespace.settings)
    prompt = steps(bash(f"{holds.command('a')}; touch a"), bash(holds.command("b")), bash("ls a"))
    agent = await rpc.spawn(prompt, engine="pods")
    for name in "ab":
        held = await holds.reached(name)
        idle_daemon.process.send_signal(signal.SIGSTOP)
        try:
            if name == "a":
                held.release()
            else:
                namespace.kubectl("delete", "pod", held.pod)
            await held.ended()
        finally:
            idle_daemon.process.send_signal(signal.SIGCONT)
    assert (await rpc.wait(agent))["status"] == "completed"
    assert [each["isError"] for each in await rpc.tool_results(agent)] == [False, True, False]


@on_cluster
async def test_a_stop_gives_up_a_pod_that_has_gone_silent(idle_daemon, namespace, model):
    rpc = await start(idle_daemon, namespace.settings)
    agent = await rpc.spawn(steps(HANG), engine="pods")
    await model.requested(1)
    for process in started_for_runs(idle_daemon):
        process.suspend()
    await rpc.call("agents.abort", id=agent)
    assert (await rpc.call("agents.wait", id=agent, timeoutMs=90_000))["status"] == "stopped"
    assert not namespace.get("jobs") and not started_for_runs(idle_daemon)


@on_cluster
async def test_a_shutdown_waits_neither_for_a_silent_pod_nor_for_the_cluster(
    idle_daemon, namespace, root
):
    holds, program, away = Holds(), root / "kubectl", root / "away"
    hang = f"while [ -e {away} ]; do sleep 0.1; failed=1; done"
    program.write_text(f'#!/bin/sh\n{hang}\n[ -z "$failed" ] && exec {namespace.program} "$@"\n')
    program.chmod(0o755)
    engine = namespace.settings | {"program": str(program)}
    rpc = await start(idle_daemon, engine, recoverWithinMinutes=0)
    await rpc.spawn(steps(bash(holds.command("command"))), engine="pods")
    await holds.reached("command")
    for process in started_for_runs(idle_daemon):
        process.suspend()
    set_quota(namespace, 0)
    await waits_for(rpc, await rpc.spawn("Hello", engine="pods"), "the namespace is full")
    away.touch()

    assert await idle_daemon.stop() == 0
    away.unlink()
    assert namespace.get("jobs")
    await idle_daemon.start()
    await asyncio.to_thread(namespace.wait_until_empty)


@on_cluster
async def test_a_long_queue_does_not_ask_a_full_cluster_for_a_pod_each(idle_daemon, namespace):
    set_quota(namespace, 0)
    rpc = await start(idle_daemon, namespace.settings, maxConcurrent=2)
    agents = [await rpc.spawn("Hello", engine="pods") for _ in range(4)]
    for agent in agents[:2]:
        await waits_for(rpc, agent, "the namespace is full")
    assert (await rpc.run("A local agent goes ahead."))["status"] == "completed"
    assert [(await rpc.get(agent))["status"] for agent in agents[2:]] == ["queued"] * 2

    await rpc.call("agents.abort", id=agents[0])
    await waits_for(rpc, agents[2], "the namespace is full")
    namespace.kubectl("delete", "quota", "quota")
    assert [(await rpc.wait(agent))["status"] for agent in agents[1:]] == ["completed"] * 3


@on_cluster
async def test_an_image_that_is_missing_is_the_runs_error(idle_daemon, namespace):
    rpc = await start(idle_daemon, namespace.settings | {"image": "localhost/missing:1"})
    record = await rpc.run("Hello", engine="pods")
    assert record["status"] == "error"
    assert record["error"].startswith("Engine pods: the image localhost/missing:1 cannot be pulled")
    assert not namespace.get("jobs")


# The image has no pkill. This one also matches a name or, with -f, a command line.
PKILL = """pkill() {
  for each in /proc/[0-9]*; do
    if [ "${each#/proc/}" != $$ ] && grep -qsa -e "$3" "$each/$2"; then
      kill "-$1" "${each#/proc/}" 2>/dev/null
    fi
  done
}
"""


@on_cluster
@pytest.mark.parametrize("kind", ["container_engine", "namespace"])
async def test_killing_processes_by_name_spares_the_pod(idle_daemon, request, kind):
    engine = request.getfixturevalue(kind)
    rpc = await start(idle_daemon, getattr(engine, "settings", engine))
    kills = 'for s in TERM INT HUP KILL; do pkill $s comm python; for w in python sleep "$PWD"; do'
    script = f"{PKILL}{kills} pkill $s cmdline $w; done; done; wait $job; echo ended $?"
    job = "python3 -c 'import os; os.mkdir(\"/tmp/up\"); os.read(os.pipe()[0], 1)' & job=$!"
    command = f"{job}; until [ -d /tmp/up ]; do :; done; {script}; sleep 2"
    record = await rpc.run(steps(bash(command), bash("ls -d /tmp/up")), engine="pods")
    first, second = await rpc.tool_results(record["id"])
    assert "ended 143" in str(first["content"])
    assert not first["isError"] and not second["isError"]


@on_cluster
async def test_a_deleted_pod_ends_without_its_grace_period(idle_daemon, namespace, model):
    template = {"spec": {"terminationGracePeriodSeconds": 3600}}
    rpc = await start(idle_daemon, namespace.settings | {"podTemplate": template})
    await rpc.spawn(steps(HANG), engine="pods")
    await model.requested(1)
    namespace.kubectl("delete", "pods", "--all", "--timeout=60s")
