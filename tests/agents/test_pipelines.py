"""`after`, groups, checks, schemas and forks."""

import asyncio
import json
import os

from tests.support.model import HANG, call, steps
from tests.support.repo import git


def says(text):
    return steps({"text": text})


def write(path, content="x"):
    return call("write", path=path, content=content)


async def test_an_agent_waits_without_a_slot_and_starts_with_the_results(daemon, rpc, model):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    early = (await rpc.run(says("first finding"), name="early"))["id"]
    await rpc.call("queue.pause")
    late = await rpc.spawn(says("second finding"))
    joiner = await rpc.spawn("Mend it all.", after=["early", late])
    other = await rpc.spawn("unrelated")
    rpc = await daemon.restart()
    record = await rpc.get(joiner)
    assert (record["reason"], record["after"]) == ("dependency", [early, late])
    await rpc.call("queue.resume")
    await rpc.wait(other), await rpc.wait(joiner)
    [request] = [r for r in model.requests if "Mend it all." in str(r)]
    handed_on = request["messages"][-1]["content"]
    assert handed_on.index("first finding") < handed_on.index("second finding")


async def test_a_failure_ends_all_that_wait_for_it_with_no_model_call(rpc, model, repo):
    slow, doomed = await rpc.spawn(steps(HANG)), await rpc.spawn(steps(HANG))
    second = await rpc.spawn("unsent", after=[slow, doomed])
    third = await rpc.spawn("unsent", after=[second])
    await rpc.call("agents.abort", id=doomed)
    for agent, culprit in [(second, doomed), (third, second)]:
        record = await rpc.wait(agent)
        assert (record["status"], record["reason"]) == ("aborted", "dependency")
        assert culprit in record["error"]
    assert not any(b"unsent" in body for body in model.bodies)
    error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), after=["nobody"])
    assert error.kind == "notFound"


async def test_an_agent_can_start_from_its_predecessors_branch(rpc, repo):
    await rpc.call("queue.pause")
    await rpc.spawn(steps(write("one")), isolation="worktree", name="a")
    second = await rpc.spawn(steps(call("read", path="one"), write("two")), baseFrom="a")
    await rpc.call("queue.resume")
    branch = (await rpc.wait(second))["worktree"]["branch"]
    assert git(repo, "diff", "--name-only", "main", branch).split() == ["one", "two"]


async def test_a_group_has_its_own_limit_and_ends_once(daemon, rpc, repo):
    group = {"group": "g", "cwd": str(repo)}
    await rpc.call("groups.set", maxConcurrent=1, **group)
    await rpc.call("events.subscribe")
    await asyncio.gather(*(rpc.spawn("quick", group="other") for _ in range(30)))
    assert (await rpc.call("groups.wait", group="other"))["succeeded"] == 30
    assert [event["data"]["succeeded"] for event in rpc.seen("group_done")] == [30]

    members = [await rpc.spawn(steps(HANG), group="g") for _ in range(3)]
    outsider = await rpc.spawn(steps(HANG))
    rpc = await daemon.restart()
    statuses = [(await rpc.get(agent))["status"] for agent in (*members, outsider)]
    assert statuses == ["running", "queued", "queued", "running"]
    assert (await rpc.call("groups.wait", timeoutMs=1, **group))["active"] == 3
    first = asyncio.create_task(rpc.call("groups.wait", until="any", **group))
    await rpc.call("agents.abort", id=members[2])
    assert (await first)["lastEnded"] == members[2]
    assert (await rpc.call("groups.abort", **group))["failed"] == 3
    assert (await rpc.event("group_done", count=2))["data"]["group"] == "g"
    assert (await rpc.get(members[1]))["startedAt"] is None
    assert len((await rpc.call("agents.list", **group))["agents"]) == 3


async def test_a_shared_budget_is_passed_by_one_request_each_and_the_queued_never_start(
    daemon, rpc, repo, model
):
    priced = [{"id": "mock", "cost": {"input": 1000, "output": 0}}]
    daemon.write_config("models.json", model.config(models=priced))
    await rpc.call("groups.set", group="g", cwd=str(repo), maxConcurrent=3, maxCostUsd=1)
    await rpc.call("queue.pause")
    endless = "@@script " + json.dumps(
        {"turns": 99, "input_tokens": 100} | call("ls", path="{here}")
    )
    agents = [await rpc.spawn(endless, group="g") for _ in range(5)]
    await rpc.call("queue.resume")
    state = await rpc.call("groups.wait", group="g")
    assert 0.999 < state["costUsd"] < 1.301
    records = [await rpc.get(agent) for agent in agents] + [await rpc.run("late", group="g")]
    assert {record["reason"] for record in records} == {"budget"}
    assert [bool(record["startedAt"]) for record in records] == [True] * 3 + [False] * 3


async def test_a_failed_check_goes_back_to_the_agent_until_it_passes(rpc, repo, model):
    script = steps({"text": "done?"}, write("fixed"), {"text": "done"})
    options = {"isolation": "worktree", "approveAll": True}
    record = await rpc.run(script, check="cat fixed", **options)
    assert (record["status"], record["result"]) == ("completed", "done")
    assert record["check"] == {"command": "cat fixed", "passed": True, "attempts": 2, "output": "x"}
    assert "No such file" in model.requests[1]["messages"][-1]["content"]

    record = await rpc.run("hi", check="false", checkAttempts=2, approveAll=True)
    assert (record["status"], record["reason"], record["turnCount"]) == ("error", "check", 2)
    assert (record["check"]["passed"], record["partial"]) == (False, True)
    error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), check="id", caller="model")
    assert "check" in error.message


async def test_an_answer_is_asked_for_again_until_it_fits_the_schema(rpc, repo):
    schema = {"type": "object", "required": ["n"], "properties": {"s": {"pattern": "^a"}}}
    answers = ["It is seven.", '{"n": 7, "s": "b"}', 'Here:\n```json\n{"n": 7}\n```']
    record = await rpc.run(steps(*({"text": text} for text in answers)), outputSchema=schema)
    assert (record["status"], record["output"], record["turnCount"]) == ("completed", {"n": 7}, 3)

    record = await rpc.run(steps(*[{"text": "Seven."}] * 9), outputSchema={"type": "integer"})
    assert (record["reason"], record["result"], record["turnCount"]) == ("schema", "Seven.", 3)
    assert "output" not in record
    for bad in ({"type": 5}, {"$schema": []}, {"items": {"$ref": "#/nope"}}):
        error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), outputSchema=bad)
        assert "no JSON Schema" in error.message


async def test_a_fork_starts_from_any_finished_turn_and_leaves_its_source_alone(rpc, model):
    source = await rpc.spawn(steps(call("ls"), call("read", path="README.md"), HANG), type="Plan")
    await model.requested(3)
    for turn, length in [(None, 5), (1, 3), (0, 1)]:
        fork = await rpc.call("agents.fork", id=source, prompt=says("forked"), turn=turn)
        record, transcript = await rpc.wait(fork["id"]), await rpc.transcript(fork["id"])
        assert (record["result"], record["type"], record["forkedFrom"]) == (
            "forked",
            "Plan",
            source,
        )
        assert transcript[:-2] == (await rpc.transcript(source))[:length]
    assert (await rpc.get(source))["status"] == "running"
    assert "finished 2" in (await rpc.refused("agents.fork", id=source, prompt="x", turn=3)).message


async def test_a_fork_of_an_isolated_agent_gets_a_copy_of_its_work(rpc, repo):
    source = await rpc.run(steps(write("one")), isolation="worktree")
    fork = await rpc.call("agents.fork", id=source["id"], prompt=steps(write("two")), name="f")
    await rpc.wait(fork["id"])
    for branch, files in [("subagent/f", ["one", "two"]), (source["worktree"]["branch"], ["one"])]:
        assert git(repo, "diff", "--name-only", "main", branch).split() == files


async def test_nothing_of_the_agents_can_change_the_work_after_its_check(rpc, repo):
    os.mkfifo(repo / "go")
    late = call("bash", command="(cat go && touch bad) >/dev/null & exit")
    record = await rpc.run(steps(late), check="exec 3<>go; exec 3>&-; sleep 0.2", approveAll=True)
    assert (record["check"]["passed"], (repo / "bad").exists()) == (True, False)


async def test_a_base_that_has_failed_since_is_not_used_and_cannot_be_removed(rpc):
    await rpc.run(steps(write("good")), isolation="worktree", name="a")
    slow = await rpc.spawn(steps(call("ask_parent", question="Go on?")))
    second = await rpc.spawn("next", baseFrom="a", after=[slow])
    assert second in (await rpc.refused("agents.remove", id="a", force=True)).message
    await rpc.call("agents.resume", id="a", prompt=steps(write("bad"), {"status": 400}))
    await rpc.wait("a")
    await rpc.call("agents.answer", id=slow, answer="Yes.")
    assert (await rpc.wait(second))["reason"] == "dependency"


async def test_a_resumed_member_counts_as_not_ended(rpc):
    agent = (await rpc.run("hi", group="g"))["id"]
    await rpc.call("agents.resume", id=agent, prompt=steps({"sleep_ms": 100, "status": 400}))
    state = await rpc.call("groups.wait", group="g", until="any")
    assert (state["succeeded"], state["failed"]) == (0, 1)


async def test_a_change_to_more_agents_than_one_turn_takes_reaches_each_once(rpc, model):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    agents = await asyncio.gather(*(rpc.spawn(steps(HANG), group="g") for _ in range(450)))
    await model.requested(1)
    await rpc.call("events.subscribe")
    await rpc.call("queue.pause")
    await rpc.event("updated", count=449)
    await rpc.call("queue.resume")
    state = await rpc.call("groups.abort", group="g")
    await rpc.event("group_done")
    assert (state["active"], state["failed"], len(model.requests)) == (0, 450, 1)
    assert sorted(event["id"] for event in rpc.seen("failed")) == sorted(agents)


async def test_a_shutdown_in_the_middle_of_a_large_stop_leaves_no_half(daemon, rpc):
    await rpc.call("queue.pause")
    await asyncio.gather(*(rpc.spawn("hi", group="g") for _ in range(2500)))
    stopping = asyncio.create_task(rpc.call("groups.abort", group="g"))
    await asyncio.sleep(0.02)  # no event tells that it has begun: they follow its commit
    await daemon.stop()
    await asyncio.gather(stopping, return_exceptions=True)
    await daemon.start()
    agents = await (await daemon.connect()).all_agents()
    assert len({agent["status"] for agent in agents}) == 1
