"""Runs that wait for a provider which is limited, overloaded or out of reach."""

import contextlib
import json
import signal
import sqlite3

import pytest

from tests.support.model import HANG, ScriptedModel, call, contents, steps

NO_QUOTA = {"status": 429, "body": {"error": {"code": "insufficient_quota", "message": "no quota"}}}


def limit(seconds):
    return {"status": 429, "retry_after": seconds}


@pytest.fixture
async def rpc(idle_daemon, model):
    """With one retry, a run is parked after two refusals, however short their waits."""
    models = [{"id": name} for name in ("mock", "spare", "third")]
    idle_daemon.write_config("models.json", model.config(models=models, retries=1))
    idle_daemon.write_config("subagents.json", {"maxConcurrent": 1})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    return rpc


async def parked(rpc, agent, reason="rateLimit"):
    count = 1
    while (record := (await rpc.event("updated", agent, count))["data"])["reason"] != reason:
        count += 1
    return record


async def test_parked_runs_hold_no_slot_send_nothing_and_outlast_restarts(idle_daemon, rpc, model):
    await rpc.call("settings.set", key="recoverWithinMinutes", value=0.00001)
    agents = [await rpc.spawn(prompt) for prompt in (steps(limit(300)), "second", "third")]
    first, *_ = [await parked(rpc, agent) for agent in agents]
    retry = first["retry"]
    assert "429" in retry["cause"] and 290_000 < retry["at"] - retry["since"] < 301_000
    assert (await rpc.run("hi", model="spare"))["status"] == "completed"
    dependent = await rpc.spawn("later", after=[agents[0]])

    for how in (signal.SIGKILL, signal.SIGTERM):
        rpc = await idle_daemon.restart(how)
        record = await rpc.get(agents[0])
        assert (record["status"], record["retry"]) == ("waiting", retry)
    await rpc.call("events.subscribe")
    await parked(rpc, await rpc.spawn("newcomer"))
    assert (len(model.bodies), (await rpc.get(dependent))["reason"]) == (2, "dependency")
    stopped = await rpc.call("agents.abort", id=agents[0])
    assert (stopped["status"], stopped.get("retry")) == ("stopped", None)


async def test_a_restart_keeps_the_pause_and_not_the_guess_at_the_line(idle_daemon, rpc):
    agent = await rpc.spawn(steps(limit(1) | {"times": 2}))
    await parked(rpc, agent)
    await idle_daemon.stop()
    with contextlib.closing(sqlite3.connect(idle_daemon.home / "state/subagentd.db")) as db, db:
        record = json.loads(db.execute("SELECT record FROM agents").fetchone()[0])
        record["retry"]["at"] += 3_600_000
        db.execute("UPDATE agents SET record = ?", (json.dumps(record).encode(),))
    await idle_daemon.start()
    assert (await (await idle_daemon.connect()).wait(agent))["status"] == "completed"


async def test_a_parked_run_goes_on_with_its_steering_and_says_that_it_waited(rpc, model):
    model.script += [limit(0.01), limit(0.6)]
    await parked(rpc, agent := await rpc.spawn("the task"))
    await rpc.call("agents.steer", id=agent, message="and this")
    record = await rpc.wait(agent)
    assert (record["status"], record.get("retry")) == ("completed", None)
    assert contents(model.requests[-1])[-1] == "and this"
    [note] = record["notes"]
    assert "waited" in note and "429" in note

    model.script += [call("ls") | {"text": "long thoughts " * 2000}, call("ls")]
    model.script += [{"status": 413}, limit(0.01), limit(0.01), {"text": "MY NOTES"}]
    record = await rpc.run("a summary waits too")
    assert (record["status"], record["compactionCount"]) == ("completed", 1)
    assert "MY NOTES" in contents(model.requests[-1])[1]


async def test_fallbacks_come_first_and_the_run_returns_to_one_that_was_only_busy(rpc, model):
    soon = [limit(0.01), limit(0.01)]
    for script, asked in (
        ([*soon, NO_QUOTA, {"status": 401}], ["mock", "mock", "spare", "third", "mock"]),
        ([limit(300), *soon, limit(300)], ["mock", "spare", "spare", "third", "spare"]),
    ):
        model.script += script
        record = await rpc.run("the task", fallbackModels=["spare", "third"])
        assert (record["status"], record["model"]) == ("completed", f"mock/{asked[-1]}")
        assert [request["model"] for request in model.requests[-5:]] == asked


async def test_a_wait_has_its_limits(rpc):
    record = await rpc.run(steps(limit(86_400)))
    assert "a wait of 24.0 hours: maxWaitHours is 12" in record["error"]
    await rpc.call("settings.set", key="maxWaitHours", value=0.00002)
    record = await rpc.run(steps(limit(0.01)), model="spare")
    assert (record["status"], record["reason"]) == ("error", "provider")
    assert "429" in record["error"] and "maxWaitHours" in record["error"]


@pytest.mark.slow
async def test_only_an_address_that_has_answered_is_waited_for(idle_daemon, rpc):
    async with ScriptedModel() as known, ScriptedModel() as unknown:
        servers = {"known": known, "unknown": unknown}
        providers = {n: s.config(retries=1)["providers"]["mock"] for n, s in servers.items()}
        idle_daemon.write_config("models.json", {"providers": providers})
        assert (await rpc.run("hi", model="known/mock"))["status"] == "completed"
    rpc = await idle_daemon.restart()
    await rpc.call("events.subscribe")
    assert "cannot be reached" in (await rpc.run("hi", model="unknown/mock"))["error"]
    agent = await rpc.spawn("hi", model="known/mock", maxSeconds=3)
    assert "cannot be reached" in (await parked(rpc, agent))["retry"]["cause"]
    assert (await rpc.wait(agent))["reason"] == "timeout"


async def test_a_restart_before_a_fallback_answers_returns_to_the_busy_model(
    idle_daemon, rpc, model
):
    model.script += [limit(300), HANG]
    agent = await rpc.spawn("hi", fallbackModels=["spare"])
    await model.requested(2)
    record = await (await idle_daemon.restart()).wait(agent)
    assert [request["model"] for request in model.requests] == ["mock", "spare", "mock"]
    assert (record["status"], record["model"]) == ("completed", "mock/mock")


async def test_a_workflow_waits_on_with_its_parked_agent(idle_daemon, rpc, model):
    await rpc.call("settings.set", key="recoverWithinMinutes", value=0.00001)
    (folder := idle_daemon.home / "workflows").mkdir(exist_ok=True)
    (folder / "w.yaml").write_text(json.dumps({"steps": {"a": {"prompt": steps(limit(300))}}}))
    run = await rpc.call("workflows.run", name="w", cwd=str(rpc.repo))
    agent = (await rpc.event("created"))["data"]
    await parked(rpc, agent["id"])
    rpc = await idle_daemon.restart()
    [step] = (await rpc.call("workflows.get", id=run["id"]))["steps"]
    assert step["status"] == "running"


@pytest.mark.slow
async def test_a_parked_run_and_its_parent_wait_for_a_lost_key(idle_daemon, rpc, model):
    idle_daemon.write_config("models.json", model.config(apiKey="$THE_KEY"))
    (folder := idle_daemon.home / "agents").mkdir(exist_ok=True)
    (folder / "lead.md").write_text("---\nname: lead\nallowed_subagents: all\n---\nLead.\n")
    env = idle_daemon.env | {"THE_KEY": "first-key"}
    child = call("subagent", subagent_type="general-purpose", prompt="hi", description="child")
    model.script += [HANG, child, limit(4)]
    running = await rpc.spawn("hi", env=env, foreground=True)
    await model.requested(1)
    parent = await rpc.spawn("hi", env=env, type="lead")
    agent = (await rpc.event("created", count=3))["data"]["id"]
    await parked(rpc, agent)
    rpc = await idle_daemon.restart()
    await rpc.call("events.subscribe")
    for each in (agent, parent):
        record = await parked(rpc, each, "noKey")
        assert record["status"] == "waiting" and "auth set" in record["notes"][-1]
    assert (await rpc.wait(running))["reason"] == "noKey"
    await rpc.call("auth.offer", env={"THE_KEY": "offered-key"})
    for each in (agent, parent):
        record = await rpc.wait(each)
        assert record["status"] == "completed" and "auth set" not in str(record["notes"])
