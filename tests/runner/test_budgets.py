import json

import pytest

from tests.support.model import HANG, call, steps
from tests.support.repo import write_files

PRICES = {"input": 1000, "output": 0, "cacheRead": 100}  # a thousand fresh tokens cost $1


def endless(**more):
    return "@@script " + json.dumps(
        {"turns": 999, "text": "so far"} | call("ls", path="{here}") | more
    )


@pytest.fixture
async def priced(daemon, rpc, model):
    models = [{"id": "mock", "cost": PRICES}, {"id": "free"}]
    daemon.write_config("models.json", model.config(models=models))
    await rpc.call("settings.get")


def ending(record):
    return record["status"], record["reason"], record["turnCount"]


async def test_a_token_budget_stops_an_endless_model_and_a_resume_counts_anew(rpc, model):
    record = await rpc.run(endless(input_tokens=3000), maxTokens=10_000)
    assert (ending(record), len(model.requests)) == (("aborted", "budget", 4), 4)
    assert (record["result"], record["partial"]) == ("so far", True)
    assert "maxTokens of 10,000" in record["error"]
    await rpc.call("agents.resume", id=record["id"], prompt=endless(input_tokens=3000))
    assert ending(await rpc.wait(record["id"])) == ("aborted", "budget", 8)
    await rpc.call("agents.resume", id=record["id"], prompt=endless(input_tokens=9), maxTokens=1)
    assert ending(await rpc.wait(record["id"])) == ("aborted", "budget", 9)


async def test_by_default_cost_is_capped_and_tokens_only_where_the_price_is_unknown(rpc, priced):
    assert ending(await rpc.run(endless(input_tokens=4000))) == ("aborted", "budget", 3)
    await rpc.call("settings.set", key="maxDailyCostUsd", value=0)
    huge = steps(*[call("ls") | {"input_tokens": 3_000_000}] * 3)
    assert ending(await rpc.run(huge, maxCostUsd=0)) == ("completed", None, 4)
    assert ending(await rpc.run(huge, model="free")) == ("aborted", "budget", 2)
    await rpc.call("settings.set", key="maxTokens", value=5_000_000)
    assert ending(await rpc.run(huge, maxCostUsd=0)) == ("aborted", "budget", 2)


async def test_cache_reads_do_not_count_as_tokens(rpc):
    cached = call("ls") | {"input_tokens": 50_100, "cached_tokens": 50_000}
    record = await rpc.run(steps(cached, cached), maxTokens=1000)
    assert (record["status"], record["usage"]["cacheRead"]) == ("completed", 100_000)


async def test_a_server_that_reports_no_usage_is_budgeted_by_estimate(rpc):
    record = await rpc.run(endless(input_tokens=0), maxTokens=5000)
    assert (record["reason"], "estimates" in record["notes"][0]) == ("budget", True)


async def test_the_time_limit_cuts_a_request_that_hangs(rpc):
    assert ending(await rpc.run(steps(HANG), maxSeconds=1)) == ("aborted", "timeout", 0)


async def test_the_days_cap_ends_runs_and_pauses_the_queue_until_it_is_raised(
    daemon, rpc, priced, model
):
    await rpc.call("settings.set", key="maxDailyCostUsd", value=2.5)
    record = await rpc.run(endless(input_tokens=1000))
    assert (ending(record), "maxDaily" in record["error"]) == (("aborted", "budget", 3), True)
    await daemon.stop()
    await daemon.start()
    rpc = await daemon.connect()
    assert ending(await rpc.run("hi", foreground=True)) == ("aborted", "budget", 0)
    queued = await rpc.spawn("hi")
    assert (await rpc.call("queue.resume"))["pausedBy"] == ["dailyBudget"]
    assert ((await rpc.get(queued))["reason"], len(model.requests)) == ("paused", 3)
    await rpc.call("settings.set", key="maxDailyCostUsd", value=50)
    assert (await rpc.wait(queued))["status"] == "completed"


async def test_neither_a_model_nor_an_untrusted_project_can_raise_a_budget(rpc, repo, priced):
    for more in ({"maxCostUsd": 11}, {"maxCostUsd": 0}, {"maxTokens": 10**9}):
        error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), caller="model", **more)
        assert "Only a person" in error.message
    (repo / ".pi").mkdir()
    for asked, turns in [(0, 3), (99, 3), (5, 2)]:
        (repo / ".pi/subagents.json").write_text(json.dumps({"maxCostUsd": asked}))
        await rpc.call("settings.get", cwd=str(repo))
        assert (await rpc.run(endless(input_tokens=4000)))["turnCount"] == turns


async def test_a_failing_call_that_is_repeated_gets_a_nudge_and_then_ends_the_run(rpc, model):
    record = await rpc.run(steps(*[call("read", path="missing"), call("ls")] * 50))
    assert ending(record) == ("aborted", "loop", 19)
    assert [b"has now failed" in body for body in model.bodies].index(True) == 7


async def test_calls_that_are_repeated_between_changes_are_no_loop(rpc):
    edits = [call("write", path="a", content=str(n)) for n in range(12)]
    work = [step for edit in edits for step in (call("read", path="missing"), edit, call("ls"))]
    assert (await rpc.run(steps(*work)))["status"] == "completed"


async def test_usage_adds_up_over_retries_compaction_and_resume(rpc, priced, model, root):
    def billed(fresh, cached, output, **step):
        return {
            "input_tokens": fresh + cached,
            "cached_tokens": cached,
            "output_tokens": output,
        } | step

    counts = {"prompt_tokens": 7, "completion_tokens": 1}
    broken = {"raw": [{"choices": [], "usage": counts}, {"error": {"message": "overloaded"}}]}
    model.script += [broken, billed(100, 0, 10, **call("ls")), billed(20, 100, 5, text="one")]
    agent = (await rpc.run("task"))["id"]
    await rpc.call("agents.compact", id=agent)
    model.script += [billed(300, 0, 30, text="notes"), billed(40, 60, 2, text="two")]
    await rpc.call("agents.resume", id=agent, prompt="more")
    record = await rpc.wait(agent)
    expected = {"input": 467, "output": 48, "cacheRead": 160, "cacheWrite": 0}
    assert record["usage"] == expected | {"costUsd": pytest.approx(0.467 + 0.016)}

    await rpc.run("hi", model="free", type="Plan", cwd=str(root))
    await rpc.call("agents.remove", id=agent)
    report = await rpc.call("usage.get", by=["type", "model"])
    free, paid = report["rows"]
    assert (free["key"], free["usage"]["costUsd"]) == ({"type": "Plan", "model": "mock/free"}, None)
    assert (paid["requests"], paid["usage"]) == (5, record["usage"])
    assert (report["total"]["requests"], report["total"]["unpricedRequests"]) == (6, 1)
    assert (await rpc.call("usage.get", cwd=str(root)))["total"]["requests"] == 1


async def test_usage_by_agent_and_group_counts_children_and_outlives_removal(rpc, priced, repo):
    write_files(repo / ".pi/agents", {"boss.md": "---\nallowed_subagents: all\n---\nLead.\n"})
    await rpc.run(steps({"text": "ok", "input_tokens": 5000}), description="Dear")
    child = call("subagent", prompt="hi", description="Child", subagent_type="general-purpose")
    lead = await rpc.run(steps(child, {"text": "ok"}), type="boss", name="lead", group="team")
    records = await rpc.all_agents()
    await rpc.call("agents.remove", id="lead")

    rows = (await rpc.call("usage.get", by=["agent"]))["rows"]
    assert {row["key"]["agent"]: row["usage"] for row in rows} == {
        record["id"]: record["usage"] for record in records
    }
    labels = {row["key"]["agent"]: row.get("label") for row in rows}
    assert (len(rows), rows[0]["label"], labels[lead["id"]]) == (3, "Dear", "lead")
    rows = (await rpc.call("usage.get", by=["group"]))["rows"]
    assert [(row["key"]["group"], row["requests"]) for row in rows] == [("", 1), ("team", 3)]


async def test_two_agents_of_one_type_share_their_whole_prefix(rpc, model):
    for task in ("first task", "other task"):
        await rpc.run(task)
    first, second = model.bodies
    assert first.replace(b"first task", b"other task") == second
