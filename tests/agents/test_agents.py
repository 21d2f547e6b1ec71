import asyncio
import os

from tests.support.model import HANG, call, steps
from tests.support.repo import make_repo


async def test_an_agent_works_with_real_tools_and_leaves_a_whole_record(rpc, repo):
    await rpc.call("events.subscribe")
    script = steps(call("read", path="README.md") | {"input_tokens": 7}, {"text": "It says hello."})
    record = await rpc.run(script, type="explore", name="scout", description="Look around")
    expected = {"name": "scout", "type": "Explore", "description": "Look around", "run": 1}
    expected |= {"cwd": str(repo), "model": "mock/mock", "status": "completed", "reason": None}
    expected |= {"result": "It says hello.", "error": None, "turnCount": 2, "toolUses": 1}
    assert record | expected == record
    assert record["createdAt"] <= record["startedAt"] <= record["completedAt"]

    messages = await rpc.transcript("scout")
    assert [m["role"] for m in messages] == ["user", "assistant", "toolResult", "assistant"]
    assert messages[2]["content"].strip() == "hello"
    assert record["usage"]["input"] == 7 + messages[3]["usage"]["input"]
    assert record["usage"]["costUsd"] is None
    assert [event["event"].removeprefix("subagents:") for event in rpc.events] == [
        *("created", "started", "tool_start", "tool_end", "turn_end"),
        *("message", "turn_end", "completed"),
    ]
    assert rpc.events[-1]["data"] == record


async def test_a_failure_keeps_earlier_text_and_marks_it_partial(rpc):
    record = await rpc.run(steps(call("ls") | {"text": "So far so good."}, {"status": 400}))
    assert (record["status"], record["reason"]) == ("error", "provider")
    assert "scripted 400" in record["error"]
    assert (record["result"], record["partial"]) == ("So far so good.", True)


async def test_a_stop_in_mid_answer_keeps_the_text_so_far(rpc):
    await rpc.call("events.subscribe", deltas=True)
    agent = await rpc.spawn(steps({"chunks": 9000, "delay_ms": 5}))
    await rpc.event("delta")
    record = await rpc.call("agents.abort", id=agent)
    assert record["result"].startswith("word ")
    assert record["partial"]
    assert (await rpc.transcript(agent))[-1]["stopReason"] == "cut"


async def test_resume_goes_on_with_the_same_history(rpc, model):
    await rpc.call("events.subscribe")
    first = await rpc.run(steps(call("ls"), {"text": "one"}))
    resumed = await rpc.call("agents.resume", id=first["id"], prompt=steps({"text": "two"}))
    assert (resumed["run"], resumed["result"], resumed["completedAt"]) == (2, None, None)
    second = await rpc.wait(first["id"])
    assert (second["result"], second["turnCount"]) == ("two", 3)
    earlier, latest = (request["messages"] for request in model.requests[-2:])
    assert latest[: len(earlier)] == earlier
    assert [len(rpc.seen(name)) for name in ("created", "resumed", "completed")] == [1, 1, 2]


async def test_of_resumes_that_race_one_is_admitted(rpc):
    agent = (await rpc.run("hi"))["id"]
    attempts = (rpc.call("agents.resume", id=agent, prompt=steps(HANG)) for _ in range(5))
    answers = await asyncio.gather(*attempts, return_exceptions=True)
    assert sorted(getattr(a, "kind", "ok") for a in answers) == ["ok"] + ["wrongState"] * 4


async def test_every_call_has_one_result_after_a_stop_in_mid_turn(rpc, repo):
    await rpc.call("settings.set", key="sandbox", value="off")
    os.mkfifo(repo / "begun")
    commands = ["echo 1 >> log", "echo so far; echo > begun; sleep 30", "echo 3 >> log"]
    agent = await rpc.spawn(steps({"calls": [call("bash", command=c) for c in commands]}))
    await asyncio.to_thread((repo / "begun").read_text)
    await rpc.call("agents.abort", id=agent)
    await rpc.call("agents.resume", id=agent, prompt=steps({"text": "fine"}))
    assert (await rpc.wait(agent))["result"] == "fine"
    _, cut, skipped = await rpc.tool_results(agent)
    assert ("so far" in cut["content"], "outcome is unknown" in cut["content"]) == (True, True)
    assert "Not run" in skipped["content"]
    assert (repo / "log").read_text() == "1\n"


async def test_an_agent_is_found_by_name_or_prefix_and_doubt_is_refused(rpc, repo, root):
    other = make_repo(root / "other", {"sub/a": ""})
    here = (await rpc.run("hi", name="twin"))["id"]
    there = (await rpc.run("hi", name="twin", cwd=str(other / "sub")))["id"]
    await rpc.run("hi", name="only there", cwd=str(other))
    assert (await rpc.get(here[:8]))["id"] == here
    assert (await rpc.call("agents.get", id="twin", cwd=str(other)))["id"] == there
    error = await rpc.refused("agents.get", id="twin")
    assert (error.kind, set(error.data["ids"])) == ("ambiguous", {here, there})
    assert (await rpc.refused("agents.abort", id="only there", cwd=str(repo))).kind == "notFound"
    for text in ("%", "_", "' OR 1 --"):
        assert (await rpc.refused("agents.get", id=text)).kind == "notFound"


async def test_a_name_means_its_newest_agent_so_a_script_works_twice(rpc):
    for text in ("old", "new"):
        script = steps(call("write", path="a", content=text), {"text": text})
        first = await rpc.spawn(script, name="fixer", isolation="worktree")
        second = await rpc.run("hi", after=["fixer"])
        assert (second["after"], (await rpc.wait("fixer"))["result"]) == ([first], text)


async def test_lists_are_filtered_and_paged_newest_first(rpc, root):
    done = [(await rpc.run("hi", type=kind))["id"] for kind in ("Plan", "Explore", "Plan")]
    elsewhere = await rpc.spawn(steps(HANG), cwd=str(root))

    async def ids(**filters):
        return [record["id"] for record in (await rpc.call("agents.list", **filters))["agents"]]

    assert await ids(type="plan") == [done[2], done[0]]
    assert await ids(status="running") == await ids(cwd=str(root)) == [elsewhere]
    assert await ids(status=["completed", "error"]) == done[::-1]
    assert await ids(type="plan", status="completed", cwd=str(rpc.repo)) == [done[2], done[0]]
    assert await ids(status="running", cwd=str(rpc.repo)) == []
    page = await rpc.call("agents.list", limit=3)
    assert await ids(cursor=page["cursor"]) == done[:1]
    assert (await rpc.call("agents.list", limit=4))["cursor"] is None


async def test_a_transcript_is_paged(rpc):
    agent = (await rpc.run(steps(call("ls"), call("ls"))))["id"]
    first = await rpc.call("agents.transcript", id=agent, limit=4)
    rest = await rpc.call("agents.transcript", id=agent, cursor=first["cursor"])
    assert (len(first["messages"]), len(rest["messages"]), rest["cursor"]) == (4, 2, None)
    assert first["messages"] + rest["messages"] == await rpc.transcript(agent)


async def test_tools_get_the_callers_environment_but_no_key(idle_daemon, model):
    daemon = idle_daemon
    daemon.write_config("models.json", model.config(apiKey="$ODDLY_NAMED"))
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.allow_commands()
    secrets = {"ODDLY_NAMED": "hush-1", "A_COPY": "hush-1", "OTHER_API_KEY": "hush-2"}
    env = daemon.env | secrets | {"VIRTUAL_ENV": "/some/venv"}
    record = await rpc.run(steps(call("bash", command="env")), env=env)
    [result] = await rpc.tool_results(record["id"])
    assert "VIRTUAL_ENV=/some/venv" in result["content"]
    await daemon.stop()
    stored = b"".join(p.read_bytes() for p in (daemon.home / "state").rglob("*") if p.is_file())
    assert b"/some/venv" in stored
    assert b"hush-" not in stored


async def test_a_short_word_never_reaches_another_projects_agent(rpc, root):
    agent = await rpc.spawn(steps(HANG))
    assert (await rpc.refused("agents.abort", id=agent[:2], cwd=str(root))).kind == "notFound"
    assert (await rpc.call("agents.get", id=agent[:2], cwd=str(rpc.repo)))["id"] == agent
    assert (await rpc.call("agents.get", id=agent[:6], cwd=str(root)))["id"] == agent
