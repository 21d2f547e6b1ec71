import pytest

from tests.support.model import HANG, call, steps

ASK = call("bash", command="echo ran >> log", needs="unsandboxed", why="Just because.")


@pytest.fixture
async def asking(rpc):
    """An agent that waits for the first of its two approvals."""
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    await rpc.call("events.subscribe")
    agent = await rpc.spawn(steps(ASK, ASK))
    await rpc.event("updated", agent)
    return agent


async def respond(rpc, decision, count=1, **more):
    asked = (await rpc.event("approval_requested", count=count))["data"]
    return await rpc.call(
        "approvals.respond", approvalId=asked["approvalId"], decision=decision, **more
    )


async def test_any_client_can_see_and_answer_an_approval_once(daemon, rpc, asking, repo):
    record = await rpc.get(asking)
    assert (record["status"], record["reason"]) == ("waiting", "approval")
    other = await daemon.connect()
    [approval] = (await other.call("approvals.list", cwd=str(repo)))["approvals"]
    assert (approval["command"], approval["agentId"]) == ("echo ran >> log", asking)
    assert not (repo / "log").exists()
    answer = {"approvalId": approval["approvalId"], "decision": "once"}
    await other.call("approvals.respond", **answer)
    assert (await rpc.refused("approvals.respond", **answer)).kind == "notFound"
    await respond(rpc, "deny", count=2, message="Once is enough.")
    assert (await rpc.wait(asking))["status"] == "completed"
    assert (repo / "log").read_text() == "ran\n"
    assert "Once is enough." in (await rpc.tool_results(asking))[1]["content"]


async def test_a_grant_for_the_agent_covers_its_later_commands_and_runs(rpc, asking, repo):
    await respond(rpc, "agent")
    await rpc.wait(asking)
    await rpc.call("agents.resume", id=asking, prompt=steps(ASK))
    await rpc.wait(asking)
    assert ((repo / "log").read_text(), len(rpc.seen("approval_requested"))) == ("ran\n" * 3, 1)


async def test_with_no_client_it_waits_in_sight_and_is_denied_at_the_deadline(daemon, rpc, repo):
    await rpc.call("settings.set", key="approvalTimeoutSeconds", value=1)
    agent = await rpc.spawn(steps(ASK))
    rpc.close()
    rpc = await daemon.connect()
    await rpc.wait(agent)
    await rpc.call("events.subscribe", after=0, id=agent)
    await rpc.event("completed")
    told = [(event["data"]["status"], "notes" in event["data"]) for event in rpc.seen("updated")]
    assert told == [("waiting", False), ("waiting", True), ("running", True)]
    assert rpc.seen("approval_answered")[0]["data"]["by"] == "deadline"
    assert "No one answered" in (await rpc.tool_results(agent))[0]["content"]
    assert not (repo / "log").exists()


async def test_a_waiting_agent_lends_its_slot_and_gets_it_back_first(rpc, asking):
    borrower, later = await rpc.spawn(steps(HANG)), await rpc.spawn(steps(HANG))
    await respond(rpc, "agent")
    assert (await rpc.event("updated", asking, count=2))["data"]["status"] == "queued"
    await rpc.call("agents.abort", id=borrower)
    assert (await rpc.wait(asking))["status"] == "completed"
    assert (await rpc.event("started", later))["seq"] > rpc.seen("completed", asking)[0]["seq"]


async def test_a_stop_closes_the_approval_and_the_command_never_ran(rpc, asking):
    await rpc.call("agents.abort", id=asking)
    assert rpc.seen("approval_answered")[0]["data"]["by"] == "end"
    assert (await rpc.call("approvals.list"))["approvals"] == []
    assert (await rpc.tool_results(asking))[0]["content"].startswith("Not run")
    assert (await rpc.call("daemon.status"))["queue"]["running"] == 0


async def test_consent_to_everything_lasts_one_run_and_is_a_persons_to_give(rpc, repo):
    await rpc.call("events.subscribe")
    agent = (await rpc.run(steps(ASK), approveAll=True))["id"]
    assert (repo / "log").read_text() == "ran\n"
    for more in ({"approveAll": True}, {"network": True}):
        error = await rpc.refused("agents.resume", id=agent, prompt="x", caller="model", **more)
        assert "Only a person" in error.message
    await rpc.call("agents.resume", id=agent, prompt=steps(ASK))
    await rpc.event("approval_requested")


async def test_without_bubblewrap_each_command_is_asked_about_until_the_user_opts_out(idle_daemon):
    idle_daemon.env["SUBAGENTD_BWRAP"] = "/nonexistent/bwrap"
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    script = steps(call("bash", command="echo plain"))
    await rpc.spawn(script)
    why = (await rpc.event("approval_requested"))["data"]["why"]
    assert ("bubblewrap" in why, "sandbox" in why, "off" in why) == (True, True, True)
    await rpc.call("settings.set", key="sandbox", value="off")
    [result] = await rpc.tool_results((await rpc.run(script))["id"])
    assert result["content"].strip() == "plain"
