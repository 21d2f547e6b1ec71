import pytest

from tests.support.model import HANG, contents, steps


@pytest.fixture
async def session(rpc, repo):
    started = await rpc.call(
        "session.start",
        cwd=str(repo),
        systemPrompt="You are the parent's editor.",
        messages=[{"role": "user", "content": "We use tabs."}],
    )
    return {"sessionId": started["sessionId"], "cwd": None}


async def in_view(rpc, session):
    return [record["id"] for record in (await rpc.call("agents.list", **session))["agents"]]


async def test_an_agent_starts_from_its_sessions_folder_model_and_prompt(daemon, rpc, repo, model):
    daemon.write_config("models.json", model.config(models=[{"id": "mock"}, {"id": "second"}]))
    await rpc.call("settings.get")
    started = await rpc.call("session.start", cwd=str(repo), model="second", systemPrompt="Parent.")
    record = await rpc.run("hi", cwd=None, **started)
    assert (record["cwd"], record["model"]) == (str(repo), "mock/second")
    assert record["sessionId"] == started["sessionId"]
    assert model.requests[0]["messages"][0]["content"].startswith("Parent.")


async def test_the_conversation_is_inherited_on_request_as_it_was_at_spawn(rpc, session, model):
    async def say(text):
        messages = [{"role": "assistant", "content": text}]
        await rpc.call("session.append", sessionId=session["sessionId"], messages=messages)

    await say("Noted.")
    await rpc.run("plain", **session)
    assert b"tabs" not in model.bodies[-1]
    await rpc.call("queue.pause")
    agent = await rpc.spawn("the task", inheritContext=True, **session)
    await say("Too late.")
    await rpc.call("queue.resume")
    await rpc.wait(agent)
    context, task = contents(model.requests[-1])
    assert context.index("We use tabs.") < context.index("Noted.")
    assert ("Too late." in context, task) == (False, "the task")


async def test_inheriting_needs_a_session(rpc, repo):
    error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), inheritContext=True)
    assert "sessionId" in error.message


async def test_a_switch_clears_ended_agents_from_view_and_deletes_nothing(rpc, session, model):
    ended = (await rpc.run("hi", **session))["id"]
    running = await rpc.spawn(steps(HANG), **session)
    await rpc.run("of no session")
    assert await in_view(rpc, session) == [running, ended]
    await rpc.call("session.switch", sessionId=session["sessionId"])
    assert await in_view(rpc, session) == [running]
    assert (await rpc.get(ended))["result"] == "DONE"
    assert len((await rpc.call("agents.list"))["agents"]) == 3
    await rpc.call("agents.resume", id=ended, prompt="back")
    assert await in_view(rpc, session) == [running, ended]
    await rpc.run("hi", inheritContext=True, **session)
    assert b"tabs" not in model.bodies[-1]


async def test_shutdown_stops_queued_agents_first_and_only_its_own(rpc, session):
    await rpc.call("settings.set", key="maxConcurrent", value=2)
    await rpc.call("events.subscribe", **session)
    agents = [await rpc.spawn(steps(HANG), **session) for _ in range(4)]
    stranger = await rpc.spawn(steps(HANG))
    ended = await rpc.call("session.shutdown", sessionId=session["sessionId"])
    assert ended["stopped"] == agents[2:] + agents[:2]
    assert [event["id"] for event in rpc.seen("started")] == agents[:2]
    assert {event["id"] for event in rpc.seen("failed")} == set(agents)
    assert (await rpc.get(stranger))["status"] == "running"
    assert (await rpc.refused("agents.spawn", prompt="x", **session)).kind == "notFound"


async def test_neither_a_disconnect_nor_a_shutdown_that_leaves_them_stops_agents(
    daemon, rpc, session
):
    agent = await rpc.spawn(steps(HANG), **session)
    rpc.close()
    rpc = await daemon.connect()
    await rpc.call("session.shutdown", sessionId=session["sessionId"], leaveAgents=True)
    assert (await rpc.get(agent))["status"] == "running"


async def test_a_session_outlives_a_restart(daemon, session, model):
    await daemon.stop()
    await daemon.start()
    await (await daemon.connect()).run("hi", inheritContext=True, **session)
    assert b"We use tabs." in model.bodies[-1]
