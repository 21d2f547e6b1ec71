"""Compaction, falling back, and a server that drops input."""

import pytest

from tests.support.model import HANG, call, contents, steps

READ = call("read", path="big")
OVERFLOW = {
    "status": 400,
    "body": {
        "error": {"code": "context_length_exceeded", "message": "maximum context length exceeded"}
    },
}
NO_QUOTA = {"status": 429, "body": {"error": {"code": "insufficient_quota", "message": "no quota"}}}


@pytest.fixture
async def configure(daemon, rpc, model, repo):
    (repo / "big").write_text("a line of text\n" * 400)
    await rpc.call("events.subscribe")

    async def models(*entries, **provider):
        daemon.write_config("models.json", model.config(models=entries, **provider))
        await rpc.call("settings.get")

    return models


async def test_near_the_window_old_turns_give_way_to_notes_and_the_transcript_stays_whole(
    daemon, rpc, model, configure
):
    await configure({"id": "mock", "contextWindow": 8000})
    model.script += [call("read", path="big", limit=500 + n) for n in range(4)]
    model.script += [{"text": "MY NOTES"}, {"text": "the answer"}]
    record = await rpc.run("the task")
    compacted = (await rpc.event("compacted"))["data"]
    assert (compacted["reason"], compacted["compactionCount"]) == ("threshold", 1)
    assert record["contextTokens"] < 6400 < compacted["tokensBefore"]
    assert (record["compactionCount"], record["turnCount"]) == (1, 5)
    *_, summarising, last = model.requests
    assert "tools" not in summarising
    task, notes, _, kept = contents(last)
    assert (task, notes.endswith("MY NOTES"), "a line" in kept) == ("the task", True, True)

    await daemon.stop()
    await daemon.start()
    rpc = await daemon.connect()
    assert (await rpc.get(record["id"]))["result"] == "the answer"
    assert len(await rpc.tool_results(record["id"])) == 4
    await rpc.call("agents.resume", id=record["id"], prompt="more")
    await rpc.wait(record["id"])
    assert contents(model.requests[-1]) == [*contents(last), "the answer", "more"]


async def test_an_overflow_is_met_by_compacting_harder_each_time(rpc, model, configure):
    model.script += [READ, call("ls"), call("ls"), OVERFLOW, {"text": "N1"}]
    model.script += [OVERFLOW, {"text": "N2"}]
    record = await rpc.run("the task")
    assert (record["status"], record["compactionCount"]) == ("completed", 2)
    assert {event["data"]["reason"] for event in rpc.seen("compacted")} == {"overflow"}
    assert "N1" in contents(model.requests[-2])[0]
    task, notes, _, unanswered = contents(model.requests[-1])
    assert (task, notes[-2:], "README" in unanswered) == ("the task", "N2", True)


async def test_a_task_that_alone_overflows_is_an_error_that_says_so(rpc, model):
    record = await rpc.run(steps(OVERFLOW))
    assert (record["reason"], "too long" in record["error"]) == ("provider", True)
    assert len(model.requests) == 1


async def test_steering_during_a_requested_compaction_is_delivered_once(rpc, model, configure):
    slow = {"sleep_ms": 400}
    model.script += [call("ls"), call("ls") | slow, {"text": "notes"} | slow]
    agent = await rpc.spawn("the task")
    await model.requested(2)
    await rpc.call("agents.compact", id=agent)
    await model.requested(3)
    await rpc.call("agents.steer", id=agent, message="turn left")
    assert (await rpc.wait(agent))["status"] == "completed"
    assert rpc.seen("compacted")[0]["data"]["reason"] == "requested"
    assert [body.count(b"turn left") for body in model.bodies] == [0, 0, 0, 1]


async def test_a_result_too_long_for_the_window_is_shown_in_part_not_summarised(
    rpc, model, repo, configure
):
    await configure({"id": "mock", "contextWindow": 16_384})
    (repo / "big").write_text("".join(f"line {n} {'x' * 48}\n" for n in range(850)))
    record = await rpc.run(steps(READ, call("ls")))
    assert (record["compactionCount"], len(model.bodies)) == (0, 3)
    shown = contents(model.requests[1])[-1]
    assert ["line 400 " in shown, "line 600 " in shown, "line 849 " in shown] == [True, False, True]
    assert "offset and limit" in shown and shown in contents(model.requests[2])
    assert "line 600 " in (await rpc.tool_results(record["id"]))[0]["content"]


async def test_a_long_history_moves_to_a_small_model_with_its_prompts_and_no_refused_notes(
    rpc, model, configure
):
    await configure({"id": "mock"}, {"id": "small"})

    async def resume(prompt, **more):
        await rpc.call("agents.resume", id=agent, prompt=prompt, **more)
        return await rpc.wait(agent)

    agent = (await rpc.run("TASK A"))["id"]
    model.script += [{"calls": [READ] * 8, "text": "long thoughts " * 2000}] * 4
    await resume("TASK B")
    model.objection = lambda request: "prompt is too long" if len(str(request)) > 20_000 else None
    model.script += [{"text": "I CANNOT", "finish": "content_filter"}] * 5
    before = len(model.bodies)
    record = await resume("Continue.", model="small")
    sizes = [len(body) for body in model.bodies][before:]
    assert sizes[:4] == sorted(sizes[:4], reverse=True) and sizes[2] > 20_000
    assert (record["compactionCount"], "outline" in record["notes"][-1]) == (1, True)
    task, summary, *_, last = contents(model.requests[-1])
    assert (task, last) == ("TASK A", "Continue.")
    assert ["TASK B" in summary, "[result]" in summary, "CANNOT" in summary] == [True, True, False]


async def test_when_quota_runs_out_the_same_history_goes_on_with_the_fallback(
    rpc, model, configure
):
    await configure({"id": "mock"}, {"id": "spare"})
    await rpc.call("settings.set", key="fallbackModels", value=["gone/model", "mock/spare"])
    model.script += [call("ls"), call("ls"), NO_QUOTA, {"text": "rescued"}]
    record = await rpc.run("the task")
    assert (record["result"], record["model"]) == ("rescued", "mock/spare")
    change = rpc.seen("model_changed")[0]["data"]
    assert (change["previous"], change["model"]) == ("mock/mock", "mock/spare")
    assert [request["model"] for request in model.requests] == ["mock"] * 3 + ["spare"]
    assert model.requests[2]["messages"] == model.requests[3]["messages"]


async def test_a_bad_request_does_not_fall_back_and_a_callers_fallback_must_exist(
    rpc, repo, configure
):
    await configure({"id": "mock"}, {"id": "spare"})
    record = await rpc.run(steps({"status": 400}), fallbackModels=["spare"])
    assert (record["status"], record["model"]) == ("error", "mock/mock")
    error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), fallbackModels=["zzz"])
    assert error.kind == "unknownModel"


async def test_a_provider_at_its_limit_holds_up_no_other(daemon, rpc, model):
    entry = model.config()["providers"]["mock"]
    providers = {"local": entry | {"maxConcurrent": 1}, "cloud": entry | {"maxConcurrent": 4}}
    daemon.write_config("models.json", {"providers": providers})
    await rpc.call("settings.set", key="maxConcurrent", value=5)
    names = ["local/mock"] * 5 + ["cloud/mock"] * 4
    agents = [await rpc.spawn(steps(HANG), model=name) for name in names]
    running = [(await rpc.get(agent))["status"] == "running" for agent in agents]
    assert running == [True] + [False] * 4 + [True] * 4


async def test_a_server_that_silently_drops_input_is_reported_once(rpc):
    dropping = call("ls") | {"input_tokens": 4096}
    record = await rpc.run("word " * 10_000 + steps(dropping, dropping))
    [note] = record["notes"]
    assert "OLLAMA_CONTEXT_LENGTH" in note
    assert "notes" not in await rpc.run("word " * 10_000)
