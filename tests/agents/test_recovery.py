import asyncio
import contextlib
import os
import signal
import sqlite3

import pytest

from tests.support.model import HANG, call, contents, offered, steps
from tests.support.needs import require
from tests.support.repo import git

BOTH_WAYS = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])


@BOTH_WAYS
async def test_runs_go_on_in_order_with_their_steering_and_end_once(daemon, rpc, model, how):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    first = await rpc.spawn(steps(call("ls"), HANG | {"times": 1, "text": "went on"}))
    queued = [await rpc.spawn(f"task {n}") for n in range(5)]
    await model.requested(2)
    await rpc.call("agents.steer", id=first, message="steered while running")
    await rpc.call("agents.steer", id=queued[0], message="steered while queued")
    rpc = await daemon.restart(how)
    newcomer = await rpc.spawn("last")
    await rpc.event("completed", newcomer)
    order = [first, *queued, newcomer]
    for name in ("started", "completed"):
        assert [event["id"] for event in rpc.seen(name)] == order
    record = await rpc.get(first)
    assert (record["result"], record["run"], record["turnCount"]) == ("went on", 1, 2)
    assert [model.bodies[n].count(b"steered while") for n in range(1, 5)] == [0, 1, 1, 0]


@BOTH_WAYS
async def test_a_call_in_flight_is_never_run_again_and_later_ones_run_once(daemon, rpc, repo, how):
    await rpc.call("settings.set", key="sandbox", value="off")
    os.mkfifo(repo / "begun")
    commands = ["echo 1 >> log", "echo 2 >> log; echo > begun; sleep 30", "echo 3 >> log"]
    agent = await rpc.spawn(steps({"calls": [call("bash", command=c) for c in commands]}))
    await asyncio.to_thread((repo / "begun").read_text)
    rpc = await daemon.restart(how)
    assert (await rpc.wait(agent))["status"] == "completed"
    results = await rpc.tool_results(agent)
    assert ["outcome is unknown" in result["content"] for result in results] == [False, True, False]
    assert (repo / "log").read_text() == "1\n2\n3\n"
    assert len(rpc.seen("tool_start")) == len(rpc.seen("tool_end")) == 3


@BOTH_WAYS
@pytest.mark.parametrize("answered_before", [False, True])
async def test_an_approval_survives_and_so_does_its_answer(daemon, rpc, repo, how, answered_before):
    await rpc.call("events.subscribe")
    agent = await rpc.spawn(steps(call("bash", command="echo ran >> log", needs="unsandboxed")))
    approval = (await rpc.event("approval_requested"))["data"]
    await rpc.call("queue.pause")
    answer = {"approvalId": approval["approvalId"], "decision": "once"}
    if answered_before:
        await rpc.call("approvals.respond", **answer)
    rpc = await daemon.restart(how)
    if not answered_before:
        assert (await rpc.call("approvals.list"))["approvals"] == [approval]
        assert (await rpc.get(agent))["status"] == "waiting"
        await rpc.call("approvals.respond", **answer)
    await rpc.call("queue.resume")
    assert (await rpc.wait(agent))["toolUses"] == 1
    assert ((repo / "log").read_text(), len(rpc.seen("approval_requested"))) == ("ran\n", 1)


@BOTH_WAYS
async def test_a_worktrees_changes_survive(daemon, rpc, repo, model, how):
    write = [call("write", path=name, content="x") for name in ("before", "after")]
    agent = await rpc.spawn(steps(write[0], write[1] | HANG | {"times": 1}), isolation="worktree")
    await model.requested(2)
    rpc = await daemon.restart(how)
    branch = (await rpc.wait(agent))["worktree"]["branch"]
    assert git(repo, "diff", "--name-only", "main", branch).split() == ["after", "before"]


async def test_a_recovered_run_that_is_stopped_in_the_queue_keeps_its_work(
    daemon, rpc, repo, model
):
    script = steps(call("write", path="kept", content="x") | {"text": "half"}, HANG)
    agent = await rpc.spawn(script, isolation="worktree")
    await model.requested(2)
    await rpc.call("queue.pause")
    rpc = await daemon.restart()
    assert (await rpc.get(agent))["reason"] == "paused"
    record = await rpc.call("agents.abort", id=agent)
    assert (record["result"], record["worktree"]["diffstat"]["files"]) == ("half", 1)


async def test_after_too_long_away_runs_are_interrupted_and_can_be_resumed(daemon, rpc, model):
    await rpc.call("settings.set", key="recoverWithinMinutes", value=0.00001)
    running = await rpc.spawn(steps(call("ls") | {"text": "half"}, HANG))
    await model.requested(2)
    await rpc.call("queue.pause")
    queued = await rpc.spawn("first")
    await rpc.call("agents.steer", id=queued, message="second")
    rpc = await daemon.restart()
    record = await rpc.wait(running)
    assert (record["status"], record["reason"], record["result"]) == (
        "interrupted",
        "stale",
        "half",
    )
    assert ((await rpc.wait(queued))["reason"], len(model.requests)) == ("stale", 2)
    await rpc.call("agents.resume", id=queued, prompt="third", foreground=True)
    await rpc.wait(queued)
    assert contents(model.requests[-1]) == ["first", "second", "third"]


async def test_three_crashes_in_a_row_end_a_run_but_a_clean_stop_starts_the_count_anew(
    daemon, rpc, model
):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    agent, behind = await rpc.spawn(steps(HANG)), await rpc.spawn("hi")
    ways = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGKILL]
    for count, how in enumerate(ways, 1):
        await model.requested(count)
        assert (await rpc.get(agent))["status"] == "running"
        rpc = await daemon.restart(how)
    assert (await rpc.wait(agent))["reason"] == "crashLoop"
    assert (await rpc.wait(behind))["status"] == "completed"


@pytest.mark.parametrize("source", ["offered", "saved", "gone"])
async def test_a_key_that_was_only_in_memory_must_come_again(daemon, rpc, model, source):
    daemon.write_config("models.json", model.config(apiKey="$THE_KEY"))
    env = daemon.env | {"THE_KEY": "first-key"}
    agent = await rpc.spawn(steps(HANG | {"times": 1}), env=env)
    assert (await rpc.get(agent))["keyVariable"] == "THE_KEY"
    await model.requested(1)
    if source == "saved":
        await rpc.call("auth.set", provider="mock", key="saved-key")
    rpc = await daemon.restart()
    if source == "offered":
        await rpc.call("auth.offer", env={"THE_KEY": "offered-key"})
    record = await rpc.wait(agent)
    if source == "gone":
        assert (record["status"], record["reason"]) == ("interrupted", "noKey")
    else:
        assert record["status"] == "completed"
        assert model.headers[-1]["authorization"] == f"Bearer {source}-key"


async def test_a_resume_after_a_restart_queues_and_keeps_its_model_and_tools(daemon, rpc, model):
    daemon.write_config("models.json", model.config(models=[{"id": "mock"}, {"id": "own"}]))
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    agent = (await rpc.run("hi", type="Explore", model="own"))["id"]
    rpc = await daemon.restart(signal.SIGTERM)
    blocker = await rpc.spawn(steps(HANG))
    assert (await rpc.call("agents.resume", id=agent, prompt="more"))["reason"] == "capacity"
    await rpc.call("agents.abort", id=blocker)
    await rpc.wait(agent)
    assert (model.requests[-1]["model"], len(offered(model.requests[-1]))) == ("own", 5)


async def test_a_repeated_spawn_gives_the_first_agent_even_after_a_crash(daemon, rpc, repo):
    others = [await daemon.connect() for _ in range(3)]
    ids = await asyncio.gather(*(client.spawn("hi", idempotencyKey="k") for client in others))
    rpc = await daemon.restart()
    assert {*ids, await rpc.spawn("hi", idempotencyKey="k")} == {ids[0]}
    error = await rpc.refused("agents.spawn", prompt="else", cwd=str(repo), idempotencyKey="k")
    assert ids[0] in error.message
    assert len((await rpc.call("agents.list"))["agents"]) == 1


async def test_a_drain_finishes_running_agents_and_leaves_queued_ones(daemon, rpc, repo):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    running, queued = await rpc.spawn(steps({"sleep_ms": 500})), await rpc.spawn("hi")
    await rpc.call("daemon.shutdown", drain=True)
    assert (await rpc.refused("agents.spawn", prompt="x", cwd=str(repo))).kind == "shuttingDown"
    assert (await rpc.refused("agents.wait", id=queued)).kind == "shuttingDown"
    assert await daemon.process.wait() == 0
    await daemon.start()
    rpc = await daemon.connect()
    first, second = await rpc.get(running), await rpc.wait(queued)
    assert (
        first["completedAt"] < (await rpc.call("daemon.status"))["startedAt"] < second["startedAt"]
    )


@pytest.mark.parametrize("decision", ["once", "deny"])
async def test_an_answer_holds_even_if_the_command_no_longer_needs_one(idle_daemon, repo, decision):
    require("bwrap", "needs bubblewrap")
    daemon = idle_daemon
    daemon.env["SUBAGENTD_BWRAP"] = "/nonexistent"
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("events.subscribe")
    os.mkfifo(repo / "begun")
    agent = await rpc.spawn(steps(call("bash", command="echo x >> log; echo > begun; sleep 30")))
    approval = (await rpc.event("approval_requested"))["data"]["approvalId"]
    del daemon.env["SUBAGENTD_BWRAP"]
    rpc = await daemon.restart()
    await rpc.call("approvals.respond", approvalId=approval, decision=decision)
    if decision == "once":
        await asyncio.to_thread((repo / "begun").read_text)
        rpc = await daemon.restart()
    await rpc.wait(agent)
    assert [path.read_text() for path in repo.glob("log")] == ["x\n"] * (decision == "once")


async def test_a_run_whose_messages_cannot_be_read_ends_and_frees_its_slot(daemon, rpc, model):
    agent = await rpc.spawn(steps(HANG))
    await model.requested(1)
    await daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.home / "state/subagentd.db")) as db, db:
        db.execute("UPDATE messages SET body = 'junk'")
    await daemon.start()
    rpc = await daemon.connect()
    assert (await rpc.wait(agent))["reason"] == "internal"
    assert (await rpc.call("daemon.status"))["queue"]["running"] == 0
