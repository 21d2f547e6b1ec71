"""Each file here is a store as a crashed daemon of that format left it, and what it had told."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from subagentd.store.schema import MIGRATIONS
from tests.formats.make import PLACEHOLDER, relocate
from tests.support.model import steps
from tests.support.needs import require


def restore(daemon, root, version):
    """Returns the store's path, and what its daemon had told."""
    fixture, store = Path(__file__).with_name(f"{version}.db"), daemon.home / "state/subagentd.db"
    store.parent.mkdir()
    relocate(shutil.copy(fixture, store), PLACEHOLDER, str(root))
    told = fixture.with_suffix(".json").read_text().replace(PLACEHOLDER, str(root))
    return store, json.loads(told)


@pytest.mark.parametrize("version", MIGRATIONS)
async def test_a_store_of_every_format_opens_whole(idle_daemon, root, repo, model, version):
    daemon = idle_daemon
    _, told = restore(daemon, root, version)
    daemon.write_config("subagents.json", {"recoverWithinMinutes": 0})
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("events.subscribe", after=0)

    # Listed first, because a look at an agent would find that this repository lacks its branch.
    listed = {record["id"]: record for record in await rpc.all_agents()}
    for old in told["records"]:
        record, transcript = await rpc.wait(old["id"]), told["transcripts"][old["id"]]
        assert (await rpc.transcript(old["id"]))[: len(transcript)] == transcript
        if old["completedAt"]:
            assert listed[old["id"]] | old == listed[old["id"]]
        else:
            assert (record["status"], record["turnCount"]) == ("interrupted", old["turnCount"])
    assert (await rpc.transcript("queued"))[-1]["content"] == "And this."
    await rpc.event("settings_loaded", count=2)
    assert [event["seq"] for event in rpc.events[: told["seq"]]] == list(range(1, told["seq"] + 1))
    assert (await rpc.call("daemon.status"))["queue"]["paused"]
    tokens = sum(record["usage"]["input"] for record in told["records"])
    assert (await rpc.call("usage.get", days=36_500))["total"]["usage"]["input"] == tokens
    by_agent = await rpc.call("usage.get", by=["agent", "group"], days=36_500)
    assert sum(row["usage"]["input"] for row in by_agent["rows"]) == tokens

    await rpc.call("agents.resume", id="done", prompt=steps({"text": "Anew."}), foreground=True)
    assert (await rpc.wait("done"))["result"] == "Anew."
    await rpc.run("hi", inheritContext=True, foreground=True, **told["session"])
    assert b"We use tabs." in model.bodies[-1]
    [group] = (await rpc.call("groups.list"))["groups"]
    assert (group["maxConcurrent"], group["succeeded"]) == (2, 1)
    assert (await rpc.call("schedules.resume", id="nightly"))["when"]["cron"] == "0 3 * * *"


@pytest.mark.parametrize("version", [1, 2])
async def test_a_store_from_before_the_first_release_is_left_alone(idle_daemon, root, version):
    store, _ = restore(idle_daemon, root, 3)
    with closing(sqlite3.connect(store)) as db:
        db.execute(f"PRAGMA user_version = {version}")
    before = store.read_bytes()
    process, said = await idle_daemon.launch()
    assert (await process.wait(), f"first release (format {version};" in said) == (1, True), said
    assert store.read_bytes() == before


async def test_each_kind_of_open_run_of_format_3_goes_on_to_its_end(idle_daemon, root, model):
    require("bwrap", "one run's check was planned for the sandbox")
    store, told = restore(idle_daemon, root, 3)
    opened = {old["reason"]: old for old in told["records"] if not old["completedAt"]}
    kinds = (None, "paused", "approval", "question", "dependency")
    running, queued, approving, asking, following = (opened[kind]["id"] for kind in kinds)
    # The deadlines have not passed, and the model that hung now answers.
    deadline = opened["question"]["question"]["deadline"]
    relocate(store, f'"deadline":{deadline // 1000}', f'"deadline":{int(time.time()) + 600}')
    answering = r"\"hang\": true", r"\"text\": \"Seen at last.\""
    relocate(store, *answering)
    told = json.loads(json.dumps(told).replace(*answering))
    idle_daemon.write_config("subagents.json", {"recoverWithinMinutes": 10**7})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe", after=told["seq"])

    [approval] = (await rpc.call("approvals.list"))["approvals"]
    assert (approval["agentId"], approval["command"]) == (approving, "true")
    assert (await rpc.get(asking))["question"]["text"] == "Which?"
    await rpc.call("approvals.respond", approvalId=approval["approvalId"], decision="once")
    await rpc.call("agents.answer", id=asking, answer="The blue one.")
    await rpc.call("queue.resume")

    for old in opened.values():
        record, before = await rpc.wait(old["id"]), told["transcripts"][old["id"]]
        assert (record["status"], record["run"]) == ("completed", 1)
        assert (record["turnCount"], record["toolUses"]) == (old["turnCount"] + 1, old["toolUses"])
        assert (await rpc.transcript(old["id"]))[: len(before)] == before
    assert len(model.requests) == len(opened)

    async def heard(agent):
        return [m["content"] for m in await rpc.transcript(agent) if m["role"] == "user"]

    assert (await rpc.get(running))["result"] == "Seen at last."
    assert await heard(queued) == ["Later.", "And this."]
    assert [result["isError"] for result in await rpc.tool_results(approving)] == [False]
    assert [result["content"] for result in await rpc.tool_results(asking)] == ["The blue one."]
    assert sum(text.endswith("Seen at last.") for text in await heard(following)) == 1
    assert (await rpc.get(following))["check"]["passed"]
    group = (await rpc.event("group_done"))["data"]
    assert (group["succeeded"], group["failed"], group["maxConcurrent"]) == (2, 0, 2)
    assert rpc.seen("approval_requested") == rpc.seen("question_asked") == []
