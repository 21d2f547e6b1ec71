"""What an outside agent reports counts towards the caps."""

import pytest

from tests.support.model import HANG, call, steps


def cost(amount):
    fields = {"used": 5, "size": 50, "cost": {"amount": amount, "currency": "USD"}}
    return {"send": "usage_update", "fields": fields}


async def test_a_reported_cost_counts_once_and_stops_the_run_at_a_cap(rpc):
    tokens = {"usage": {"totalTokens": 60, "inputTokens": 50, "outputTokens": 10}}
    script = steps(cost(0.25), cost(0.5), {"text": "Done.", "report": tokens})
    record = await rpc.run(script, runner="scripted", maxCostUsd=1)
    assert record["status"] == "completed" and "budgets" not in record["runner"]["lacks"]
    assert (record["usage"]["costUsd"], record["usage"]["input"]) == (0.5, 50)

    working = steps(cost(1.25), call("bash", command="true"), cost(1.5), {"text": "More"} | HANG)
    await rpc.call("agents.resume", id=record["id"], prompt=working)
    record = await rpc.wait(record["id"])
    assert (record["status"], record["reason"]) == ("aborted", "budget")
    assert (record["usage"]["costUsd"], record["toolUses"]) == (1.5, 1)

    await rpc.call("settings.set", key="maxDailyCostUsd", value=2)
    record = await rpc.run(steps(cost(0.75), HANG), runner="scripted")
    assert "maxDailyCostUsd of $2, with $2.25" in record["error"]


async def test_tokens_without_a_cost_are_priced_and_stop_the_next_prompt(rpc, outsider):
    count = {"input_tokens": 10**6, "output_tokens": 0}
    report = {"_meta": {"quota": {"token_count": count, "model_usage": [{"model": "gpt-4o"}]}}}
    script = steps({"text": "Done.", "report": report})
    record = await rpc.run(script, runner="scripted", maxCostUsd=1, check="false")
    assert (record["reason"], len(outsider.prompts)) == ("budget", 1)
    assert record["usage"]["costUsd"] == pytest.approx(2.5) and record["usage"]["estimated"]
    assert "tokens but no cost" in str(record.get("notes"))


async def test_a_cap_names_the_flat_rate_under_which_only_tokens_count(rpc, outsider):
    tokens = {"usage": {"totalTokens": 10**6, "inputTokens": 10**6, "outputTokens": 0}}
    script = steps(cost(200), call("bash", command="true"), {"text": "Done.", "report": tokens})
    record = await rpc.run(script, runner="scripted")
    assert record["reason"] == "budget" and "`flatRate`" in record["error"]

    await rpc.call("settings.set", key="maxDailyCostUsd", value=0)
    flat = {"flat": outsider.settings(flatRate=True)}
    await rpc.call("settings.set", key="runners", value=flat)
    record = await rpc.run(script, runner="flat")
    assert record["status"] == "completed" and "`flatRate`" in str(record["notes"])
    assert (record["usage"]["costUsd"], record["usage"]["input"]) == (0, 10**6)
