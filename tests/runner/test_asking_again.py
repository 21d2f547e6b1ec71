"""Runs that meet a policy block, a rejected or cut call, a full window, or the wrong API."""

import pytest

from tests.support.model import call, contents

WRITE = call("write", path="made", content="x")
CUT = {"tool": "write", "args": '{"path":"made","content":"de', "finish": "length"}
BUSY = {"status": 429, "retry_after": 600}


def error(status, message, code=None):
    return {"status": status, "body": {"error": {"message": message, "code": code}}}


BLOCK = error(403, "Not this.", "content_policy_violation")
REJECTED = error(400, "path is missing", "tool_use_failed")
USE_RESPONSES = error(400, "Use /v1/responses or set reasoning_effort to 'none'.")
NO_ROUTE = error(404, "Cannot POST")


@pytest.fixture
def run(daemon, rpc, model):
    """Plays a script. Returns the record, and the requests that were made."""
    ids = ("mock", "spare", "gpt-5-codex", "gpt-5-pro", "a", "b", "c")
    config = model.config(models=[{"id": name} for name in ids])
    del config["providers"]["mock"]["api"]
    daemon.write_config("models.json", config)

    async def play(*script, **options):
        before = len(model.requests)
        model.script += script
        record = await rpc.run("the task", **options)
        assert not model.script
        return record, model.requests[before:]

    return play


async def test_a_block_is_final_even_while_another_model_is_awaited(run, rpc):
    await rpc.call("settings.set", key="fallbackModels", value=["mock/spare", "mock/a"])
    for script in [BLOCK], [BUSY, BLOCK]:
        record, requests = await run(*script)
        assert (record["status"], len(requests)) == ("error", len(script))
        assert record["error"] == "mock blocked the request under its policy: Not this."
    record, requests = await run(WRITE | {"finish": "content_filter"})
    assert (record["status"], record["toolUses"], len(requests)) == ("error", 0, 1)
    assert record["error"].endswith("by the provider (content_filter).")


async def test_a_rejected_call_is_explained_and_asked_for_three_more_times(run, rpc):
    record, requests = await run(REJECTED, {"text": "done"})
    assert (record["result"], "path is missing" in contents(requests[1])[-1]) == ("done", True)
    record, requests = await run(*[REJECTED] * 4)
    assert (record["status"], len(requests)) == ("error", 4)
    assert record["usage"]["input"] > 0
    await rpc.call("settings.set", key="fallbackModels", value=["mock/spare"])
    record, _ = await run(*[REJECTED] * 5)
    assert (record["status"], record["model"]) == ("completed", "mock/spare")


async def test_a_cut_call_is_asked_for_in_smaller_pieces_three_times_in_a_row(run, repo):
    record, requests = await run(*[CUT] * 4)
    assert (record["status"], len(requests), record["toolUses"]) == ("error", 4, 0)
    assert "output limit" in record["error"] and not (repo / "made").exists()

    beside = {"calls": [call("ls"), CUT], "finish": "length"}
    record, requests = await run(CUT, {"text": "", "finish": "length"}, CUT, beside, CUT, WRITE)
    assert (record["status"], record["toolUses"]) == ("completed", 2)
    assert "cut off" in str(record.get("notes"))
    told = ["smaller" in contents(request)[-1] for request in requests]
    assert told == [False, True, True, True, True, True, False]


async def test_a_window_that_fills_in_mid_answer_is_compacted(run, repo):
    (repo / "big").write_text("a line of text\n" * 2000)
    full = {"text": "The ans", "finish": "model_context_window_exceeded"}
    record, requests = await run(call("read", path="big"), full, {"text": "NOTES"}, {"text": "all"})
    assert (record["status"], record["result"], record["compactionCount"]) == (
        "completed",
        "all",
        1,
    )
    sent = "".join(contents(requests[-1]))
    assert "NOTES" in sent and "context window" in sent and "a line" not in sent


def apis(requests):
    return ["responses" if "input" in request else "chat" for request in requests]


async def test_responses_is_used_where_it_must_be_and_chat_where_there_is_no_other(run, rpc, model):
    record, requests = await run(call("ls"), USE_RESPONSES, model="mock/a", thinking="high")
    assert apis(requests) == ["chat", "chat", "responses"]
    assert (record["status"], requests[-1]["reasoning"]["effort"]) == ("completed", "high")
    await rpc.call("agents.resume", id=record["id"], prompt="more")
    await rpc.wait(record["id"])
    assert apis(model.requests[3:]) == ["responses"]
    assert apis((await run(NO_ROUTE, model="mock/a"))[1]) == ["responses"]

    assert apis((await run(model="mock/gpt-5-codex"))[1]) == ["responses"]
    assert apis((await run(NO_ROUTE, model="mock/gpt-5-pro"))[1]) == ["responses", "chat"]
    assert apis((await run(model="mock/gpt-5-pro"))[1]) == ["chat"]

    relayed = (USE_RESPONSES, NO_ROUTE, USE_RESPONSES)
    record, requests = await run(*relayed, model="mock/b", thinking="high")
    assert (record["status"], "reasoning_effort" in requests[-1]) == ("completed", False)
    record, _ = await run(*relayed, model="mock/c")
    assert "Use /v1/responses" in record["error"] and "Cannot POST" in record["error"]
