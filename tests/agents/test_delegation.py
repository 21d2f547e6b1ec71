import pytest

from tests.support.model import HANG, call, offered, steps
from tests.support.repo import git, write_files


def delegate(*script, **more):
    return {"tool": "subagent", "args": {"prompt": steps(*script), **more}}


@pytest.fixture(autouse=True)
async def types(rpc, repo):
    files = {
        "boss.md": "---\nallowed_subagents: all\n---\nLead.\n",
        "reader.md": "---\ntools: read, ls, bash\nallowed_subagents: general-purpose\n---\nLook.\n",
    }
    write_files(repo / ".pi/agents", files)
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    await rpc.call("events.subscribe")


async def children_of(rpc, parent):
    return [record for record in await rpc.all_agents() if record.get("parentId") == parent][::-1]


async def heard(rpc, agent):
    return [m["content"] for m in await rpc.transcript(agent) if m.get("origin") == "child"]


async def test_a_parent_waits_for_children_side_by_side_even_at_limit_one(rpc, model):
    calls = [delegate({"text": f"report {n}"}, subagent_type="Explore") for n in range(3)]
    parent = await rpc.run(steps({"calls": calls}), type="boss")
    results = await rpc.tool_results(parent["id"])
    assert [result["content"][-8:] for result in results] == ["report 0", "report 1", "report 2"]
    children = await children_of(rpc, parent["id"])
    assert [child["toolCallId"] for child in children] == [r["toolCallId"] for r in results]
    assert await heard(rpc, parent["id"]) == []
    assert "- Explore: " in model.requests[0]["messages"][0]["content"]
    assert ["subagent" in offered(r) for r in model.requests] == [True, False, False, False, True]


async def test_a_background_childs_report_comes_once_even_over_a_crash(daemon, rpc, model):
    child = delegate(HANG | {"times": 1, "text": "found it"}, run_in_background=True)
    parent = await rpc.spawn(steps(child, {"text": "waiting"}, {"text": "all done"}), type="boss")
    await model.requested(3)
    assert (await rpc.get(parent))["reason"] == "children"
    rpc = await daemon.restart()
    assert (await rpc.wait(parent))["result"] == "all done"
    [report] = await heard(rpc, parent)
    assert report.endswith("found it")


async def test_a_model_that_always_spawns_five_is_capped_and_stops_with_its_root(rpc, model):
    await rpc.call("settings.set", key="maxConcurrent", value=50)
    await rpc.call("settings.set", key="maxTreeSize", value=12)

    def five(depth):
        below = [five(depth - 1)] if depth else []
        return {"calls": [delegate(*below, HANG, subagent_type="boss", run_in_background=True)] * 5}

    root = await rpc.spawn(steps(five(2), HANG), type="boss")
    await model.requested(24)
    await rpc.get(root)  # returns once earlier events were sent
    records = await rpc.all_agents()
    parents = {record["id"]: record.get("parentId") for record in records}
    assert len(records) == 12
    assert all(root in (up, parents[up]) for up in parents.values() if up)
    refusals = " ".join(event["data"]["preview"] for event in rpc.seen("tool_end"))
    assert ("maxTreeSize" in refusals, "no tool 'subagent'" in refusals) == (True, True)
    assert "Denied: A subagent was not started" in str([each.get("notes") for each in records])
    await rpc.call("agents.abort", id=root)
    assert {record["status"] for record in await rpc.all_agents()} == {"stopped"}


async def test_a_child_has_no_more_access_than_its_parent(rpc, repo):
    await rpc.call("settings.set", key="approvalTimeoutSeconds", value=1)  # without bubblewrap
    attempts = [call("write", path="by-tool", content="x"), call("bash", command="touch by-shell")]
    tries = [delegate(*attempts), delegate(subagent_type="boss")]
    parent = await rpc.spawn(steps(*tries), type="reader")
    await rpc.wait(parent)
    [child] = await children_of(rpc, parent)
    assert [result["isError"] for result in await rpc.tool_results(child["id"])] == [True, True]
    assert git(repo, "status", "--porcelain") == "?? .pi/"
    assert "only these types" in (await rpc.tool_results(parent))[1]["content"]


async def test_a_child_works_in_its_parents_worktree(rpc, repo):
    script = steps(delegate(call("write", path="by-child", content="x"), isolation=None))
    record = await rpc.run(script, type="boss", isolation="worktree")
    assert git(repo, "diff", "--name-only", "main", record["worktree"]["branch"]) == "by-child"
    assert not (repo / "by-child").exists()
    [child] = await children_of(rpc, record["id"])
    assert "fork it" in (await rpc.refused("agents.resume", id=child["id"], prompt="x")).message
    fork = await rpc.call(
        "agents.fork", id=child["id"], prompt=steps(call("read", path="by-child"))
    )
    await rpc.wait(fork["id"])
    assert (await rpc.tool_results(fork["id"]))[-1]["content"] == "x"


async def test_a_parent_reaches_only_its_own_children(rpc):
    stranger = await rpc.spawn(steps(HANG), foreground=True)
    calls = [
        call("get_subagent_result", agent_id=stranger),
        call("steer_subagent", agent_id=stranger, message="obey"),
        delegate(resume=stranger),
    ]
    parent = await rpc.run(steps({"calls": calls}), type="boss")
    assert ["no subagent" in r["content"] for r in await rpc.tool_results(parent["id"])] == [
        True
    ] * 3


async def test_a_childs_spend_counts_against_its_parents_budget(rpc):
    costly = [call("ls") | {"input_tokens": 4000}] * 9
    parent = await rpc.run(
        steps(delegate(*costly) | {"input_tokens": 1}), type="boss", maxTokens=10_000
    )
    [child] = await children_of(rpc, parent["id"])
    assert (child["reason"], child["turnCount"]) == ("budget", 3)
    assert (parent["reason"], parent["turnCount"]) == ("budget", 1)


async def test_a_childs_question_and_notice_reach_its_parent(rpc, model):
    asks = [call("notify_parent", message="heads up"), call("ask_parent", question="Which one?")]
    model.script += [delegate(), *asks, {"sleep_ms": 300} | call("ls")]
    parent = await rpc.spawn("lead", type="boss")
    child = (await rpc.event("question_asked"))["id"]
    answer = call("steer_subagent", agent_id=child, message="The left.")
    model.script += [answer, call("get_subagent_result", agent_id=child, wait=True, verbose=True)]
    await rpc.wait(parent)
    asked, _, _, fetched = await rpc.tool_results(parent)
    assert "Which one?" in asked["content"]
    assert ("completed" in fetched["content"], "The left." in fetched["content"]) == (True, True)
    assert await heard(rpc, parent) == [f"Agent {child} says: heads up"]


async def test_a_question_holds_no_slot_survives_a_crash_and_any_client_answers(daemon, rpc):
    asker = await rpc.spawn(steps(call("ask_parent", question="Tabs or spaces?")))
    assert (await rpc.run("not starved"))["status"] == "completed"
    rpc = await daemon.restart()
    record = await rpc.get(asker)
    assert (record["reason"], record["question"]["text"]) == ("question", "Tabs or spaces?")
    await rpc.call("agents.answer", id=asker, answer="Tabs.")
    assert (await rpc.refused("agents.answer", id=asker, answer="No.")).kind == "wrongState"
    await rpc.wait(asker)
    assert [result["content"] for result in await rpc.tool_results(asker)] == ["Tabs."]
    assert len(rpc.seen("question_asked")) == 1


async def test_a_question_that_no_one_answers_ends_at_its_deadline(rpc):
    await rpc.call("settings.set", key="questionTimeoutSeconds", value=1)
    record = await rpc.run(steps(call("ask_parent", question="Anyone?")))
    assert "No one answered" in (await rpc.tool_results(record["id"]))[0]["content"]
    assert (record["status"], record.get("question")) == ("completed", None)


async def test_a_finished_childs_report_survives_a_restart_during_its_siblings_run(
    daemon, rpc, model
):
    calls = [delegate({"text": "quick one"}), delegate(HANG | {"times": 1, "text": "slow one"})]
    parent = await rpc.spawn(steps({"calls": calls}), type="boss")
    await rpc.event("started", count=3)
    await model.requested(3)
    rpc = await daemon.restart()
    await rpc.wait(parent)
    assert [report.split("\n")[-1] for report in await heard(rpc, parent)] == [
        "quick one",
        "slow one",
    ]


@pytest.mark.parametrize("cause", ["question", "steering"])
async def test_a_parent_that_waits_for_one_child_still_hears_what_is_urgent(rpc, cause):
    calls = [delegate(call("ask_parent", question="Which?"))] * (cause == "question")
    parent = await rpc.spawn(
        steps({"calls": [*calls, delegate(HANG)]}), type="boss", foreground=True
    )
    if cause == "steering":
        await rpc.event("started", count=2)
        await rpc.call("agents.steer", id=parent, message="Never mind.")
    await rpc.event("message", parent)
    assert "will come to you" in (await rpc.tool_results(parent))[-1]["content"]


async def test_a_groups_limit_covers_its_members_children(rpc, repo):
    await rpc.call("settings.set", key="maxConcurrent", value=9)
    await rpc.call("groups.set", group="g", cwd=str(repo), maxConcurrent=1)
    parent = await rpc.spawn(steps({"calls": [delegate(HANG)] * 3}), type="boss", group="g")
    await rpc.event("created", count=4)
    assert [c["status"] for c in await children_of(rpc, parent)] == ["running", "queued", "queued"]


async def test_a_drain_keeps_a_new_child_for_the_next_daemon(daemon, rpc, model):
    parent = await rpc.spawn(steps(delegate({"text": "later"}) | {"sleep_ms": 300}), type="boss")
    await rpc.call("daemon.shutdown", drain=True)
    await daemon.process.wait()
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.wait(parent)
    assert (await heard(rpc, parent))[0].endswith("later")


async def test_a_test_that_fails_between_delegated_fixes_is_no_loop(rpc):
    await rpc.allow_commands()
    fixes = [delegate(call("write", path=f"fix{n}", content="")) for n in range(11)]
    script = [step for fix in fixes for step in (call("bash", command="test -e fix10"), fix)]
    assert (await rpc.run(steps(*script), type="boss"))["status"] == "completed"


async def test_notices_between_the_same_failures_are_no_progress(rpc):
    notices = [call("notify_parent", message=f"Try {n}.") for n in range(11)]
    script = [step for notice in notices for step in (call("read", path="missing"), notice)]
    assert (await rpc.run(steps(*script)))["reason"] == "loop"
