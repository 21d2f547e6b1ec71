"""Clearing, summaries that read the cache, and bound thinking, on the Messages API."""

import json
from itertools import pairwise

import pytest

from tests.formats.make import relocate
from tests.support.daemon import Refused
from tests.support.model import HANG, call

BOUND = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
    "different conversation."
)
NO_CACHE = {"input": 0.01, "output": 0.01}


@pytest.fixture
async def configure(daemon, rpc, model, repo):
    for number in range(30):
        (repo / f"file{number}").write_text(f"text of file {number:02} {'x' * 60}\n" * 200)

    async def configure(**entry):
        models = [{"id": "mock", "contextWindow": 1_000_000, **entry}]
        daemon.write_config("models.json", model.config(api="anthropic-messages", models=models))
        await rpc.call("settings.get")

    return configure


def reads(start, end, **more):
    return [call("read", path=f"file{number}") | more for number in range(start, end)]


def blocks(request):
    listed = [block for message in request["messages"] for block in message["content"]]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in listed]


def marks(request):
    listed = [block for message in request["messages"] for block in message["content"]]
    return {at for at, block in enumerate(listed) if "cache_control" in block}


def results(request):
    return [block["content"] for block in blocks(request) if block["type"] == "tool_result"]


def shared(first, second):
    """How many blocks two requests begin with alike."""
    pairs = enumerate(zip(blocks(first), blocks(second), strict=False))
    return next((at for at, (a, b) in pairs if a != b), len(blocks(first)))


async def test_cleared_results_can_be_had_again_and_stay_cleared_in_every_later_request(
    daemon, rpc, model, repo, configure
):
    await configure(cost=NO_CACHE)
    await rpc.allow_commands()
    (repo / "src").mkdir()
    (repo / "src/AGENTS.md").write_text("Use tabs here.")
    (repo / "src/code").write_text("some code\n" * 100)
    model.script += [call("bash", command="od -N 600 -x /dev/urandom")]
    model.script += [call("read", path="src/code"), *reads(0, 18), HANG]
    agent = await rpc.spawn("the task " * 1000)
    await model.requested(21)

    requests, last = model.requests, model.bodies[-1]
    command, code, *files = results(requests[-1])
    assert "bash od -N 600" in command and "cleared:2]" in command
    assert "some code" not in code and "Use tabs here." in code
    assert all(text.startswith("text of file") for text in files[-10:])
    clearings = [(a, b) for a, b in pairwise(requests) if shared(a, b) < len(blocks(a))]
    assert len(clearings) == 2
    for before, after in clearings:  # an entry ends just before the first call that was changed
        assert (
            shared(before, after) - 3 <= max(marks(before) & marks(after)) < shared(before, after)
        )
    assert max(body.count(b"cache_control") for body in model.bodies) == 4

    await daemon.stop()
    model.script += [call("read", path="cleared:2"), call("read", path="cleared:2", limit=1)]
    model.script += [call("read", path="cleared:1"), *reads(0, 1)]
    model.script += [call("write", path="src/code", content="new")]
    await daemon.start()
    rpc = await daemon.connect()
    record = await rpc.wait(agent)
    assert model.bodies[21] == last
    first, *_, whole, line, none, file, wrote = await rpc.tool_results(agent)
    assert whole["content"] == first["content"]
    assert line["content"] == first["content"].split("\n")[0]
    assert (none["isError"], file["isError"], wrote["isError"]) == (True, False, False)
    [note] = [note for note in record["notes"] if "cleared" in note or "loop" in note]
    assert (record["status"], "cleared" in note) == ("completed", True)

    for turn in (5, 20):
        fork = await rpc.call("agents.fork", id=agent, prompt="go on", turn=turn)
        await rpc.wait(fork["id"])
        assert blocks(model.requests[-1])[:-1] == blocks(requests[turn])


async def test_results_stay_if_the_setting_is_0(rpc, model, configure):
    await configure(cost=NO_CACHE)
    await rpc.call("settings.set", key="compactAt", value=0)
    model.script += reads(0, 16)
    await rpc.run("the task")
    assert b"cleared:" not in model.bodies[-1]
    with pytest.raises(Refused, match="counts tokens"):
        await rpc.call("settings.set", key="compactAt", value=80)


async def test_cleared_results_come_back_when_read_is_taken_away(rpc, model, configure):
    await configure(cost=NO_CACHE)
    model.script += reads(0, 16)
    agent = (await rpc.run("the task"))["id"]
    assert b"cleared:" in model.bodies[-1]
    await rpc.call("settings.set", key="permissions", value={"deny": ["Read"]})
    await rpc.call("agents.resume", id=agent, prompt="more")
    await rpc.wait(agent)
    assert "read" not in [tool["name"] for tool in model.requests[-1]["tools"]]
    assert b"cleared:" not in model.bodies[-1]


async def test_a_resume_goes_by_the_servers_count_and_not_by_bytes(rpc, model, configure):
    await configure(cost=NO_CACHE)
    await rpc.call("settings.set", key="compactAt", value=50_000)
    model.script += [*reads(0, 16, input_tokens=39_000), {"text": "done", "input_tokens": 39_000}]
    agent = (await rpc.run("the task"))["id"]
    ended = model.requests[-1]
    await rpc.call("agents.resume", id=agent, prompt="more")
    await rpc.wait(agent)
    assert len(model.bodies[-1]) > 4 * 60_000
    assert shared(ended, model.requests[-1]) == len(blocks(ended))


async def test_a_warm_cache_is_kept_and_a_cold_one_is_not(daemon, rpc, model, configure):
    models = [{"id": "mock"}, {"id": "other"}]
    daemon.write_config("models.json", model.config(api="anthropic-messages", models=models))
    await rpc.call("settings.get")
    model.script += reads(0, 16)
    agent = (await rpc.run("the task"))["id"]

    async def is_cleared_for(name):
        fork = await rpc.call("agents.fork", id=agent, prompt="more", model=name)
        await rpc.wait(fork["id"])
        return b"cleared:" in model.bodies[-1]

    assert (await is_cleared_for("mock"), await is_cleared_for("other")) == (False, True)
    answered = (await rpc.transcript(agent))[-1]["time"]
    await daemon.stop()
    store = daemon.home / "state/subagentd.db"
    relocate(store, f'"time":{answered}', f'"time":{answered - 600_000}')
    await daemon.start()
    rpc = await daemon.connect()
    assert await is_cleared_for("mock")


async def test_a_summary_is_asked_for_by_adding_to_the_request_and_an_outline_stands_in(
    rpc, model, repo, configure
):
    await configure()
    await rpc.call("settings.set", key="compactAt", value=12_000)
    replies = [{"text": "NOTES"}, {"text": "NOTES", "finish": "content_filter"}, {"status": 400}]
    for reply in replies:
        model.script += [*reads(0, 3), reply]
        record = await rpc.run("the task", thinking="high")
        *_, before, asking, after = model.requests
        assert asking | {"messages": None} == before | {"messages": None}
        assert shared(before, asking) == len(blocks(before))
        assert (record["status"], record["compactionCount"]) == ("completed", 1)
        summary = blocks(after)[1]["text"]
        assert ("NOTES" in summary) == (reply is replies[0]) != ("[call] read" in summary)
        assert "Pause the task" not in json.dumps(after)

    model.script += [*reads(0, 3), call("write", path="no", content=""), {"text": "NOTES"}]
    await rpc.run("the task")
    *_, apart, after = model.requests
    assert "tools" not in apart and "NOTES" in blocks(after)[1]["text"]
    assert not (repo / "no").exists()

    bad_key = {"error": {"message": "API key expired. Please renew the API key."}}
    for reply in ({"status": 401}, {"status": 400, "body": bad_key}):
        model.script += [*reads(0, 3), reply]
        record = await rpc.run("the task")
        assert (record["status"], record["compactionCount"]) == ("error", 0)


async def test_thinking_that_a_change_made_stale_is_refused_once_and_later_thinking_is_kept(
    rpc, model, configure
):
    await configure(cost=NO_CACHE)
    accepted, refused = [], []

    def check_binding(request):
        sent = blocks(request)
        thoughts = [at for at, block in enumerate(sent) if block["type"] == "thinking"]
        if any(sent[:at] not in accepted for at in thoughts):
            refused.append(request)
            return BOUND
        accepted.append(sent)
        return None

    async def resume(*script):
        model.script += script
        await rpc.call("agents.resume", id=agent, prompt="more")
        assert (await rpc.wait(agent))["status"] == "completed"
        return [block["thinking"] for block in accepted[-1] if block["type"] == "thinking"]

    model.objection = check_binding
    model.script += [*reads(0, 14, thinking="old"), {"text": "done", "thinking": "new"}]
    agent = (await rpc.run("the task", thinking="high"))["id"]
    assert (await resume(), len(refused)) == (["new"], 1)
    await rpc.call("agents.compact", id=agent)
    await resume({"text": "notes"}, {"text": "done", "thinking": "newer"})
    assert (await resume(), len(refused)) == (["newer"], 1)
    model.script += [*reads(0, 14, thinking="old"), {"text": "done", "thinking": "new"}]
    agent = (await rpc.run("another task", thinking="high"))["id"]
    # No refused request uses up a step, so one more thought comes after the clearing.
    assert (await resume(), len(refused)) == (["old", "new"], 1)


async def test_bound_thinking_that_a_gateway_refuses_stays_out_after_a_resume(rpc, model):
    wrapped = {"error": {"message": "Provider returned error", "metadata": {"raw": BOUND}}}
    model.script += [call("ls") | {"thinking": "stale"}, {"status": 400, "body": wrapped}]
    model.script += [call("ls", path=".") | {"thinking": "fresh"}]
    agent = (await rpc.run("the task"))["id"]
    assert "earlier thinking" in str((await rpc.get(agent)).get("notes"))
    await rpc.call("agents.resume", id=agent, prompt="more")
    await rpc.wait(agent)
    *_, ended, resumed = model.requests
    assert [b"stale" in body for body in model.bodies] == [False, True, False, False, False]
    assert b"fresh" in model.bodies[-1]
    assert resumed["messages"][:-2] == ended["messages"]
