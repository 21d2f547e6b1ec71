import asyncio
import json
import os
import random

from tests.support.daemon import Refused
from tests.support.model import HANG, call, contents, steps


async def test_steering_is_buffered_while_queued(rpc, model):
    await rpc.call("queue.pause")
    agent = await rpc.spawn("task")
    for message in ("one", "two"):
        await rpc.call("agents.steer", id=agent, message=message)
    await rpc.call("queue.resume")
    await rpc.wait(agent)
    [request] = model.requests
    assert contents(request) == ["task", "one", "two"]


async def test_steering_lands_after_the_current_call_and_skips_the_rest(rpc, repo, model):
    await rpc.allow_commands()
    await rpc.call("events.subscribe")
    os.mkfifo(repo / "gate")
    calls = [call("bash", command="cat gate"), call("write", path="late", content="x")]
    agent = await rpc.spawn(steps({"calls": calls}))
    await rpc.event("tool_start")
    await rpc.call("agents.steer", id=agent, message="write nothing")
    await asyncio.to_thread((repo / "gate").write_text, "opened")
    await rpc.wait(agent)
    first, second, steering = model.requests[-1]["messages"][-3:]
    assert "opened" in first["content"]
    assert "Not run" in second["content"]
    assert steering == {"role": "user", "content": "write nothing"}
    assert not (repo / "late").exists()


async def test_every_client_sees_the_same_steering_event(daemon, rpc):
    other = await daemon.connect()
    agent = await rpc.spawn(steps(HANG))
    for client in (rpc, other):
        await client.call("events.subscribe", events=["steered"])
    for client in (rpc, other):
        await client.call("agents.steer", id=agent, message="left")
    for client in (rpc, other):
        await client.event("steered", count=2)
    assert rpc.events == other.events
    assert [event["data"] for event in rpc.events] == [{"message": "left"}] * 2


async def test_steering_around_the_last_token_is_delivered_once_or_refused(rpc, model):
    await rpc.call("settings.set", key="maxConcurrent", value=10)
    await rpc.call("events.subscribe", deltas=True)
    dice = random.Random(5)

    async def attempt(number, pause):
        agent = await rpc.spawn(steps({"chunks": 4, "delay_ms": 4}))
        if pause is not None:
            await rpc.event("delta", agent)
            await asyncio.sleep(pause)
        if number == 99:
            await rpc.wait(agent)
        text = f"steer-{number}."
        try:
            await rpc.call("agents.steer", id=agent, message=text)
            expected = 1
        except Refused as error:
            assert error.kind == "wrongState"
            expected = 0
        await rpc.call("queue.resume")
        assert (await rpc.wait(agent))["status"] == "completed"
        assert json.dumps(await rpc.transcript(agent)).count(text) == expected
        assert sum(body.count(text.encode()) for body in model.bodies) == expected
        return expected

    await rpc.call("queue.pause")
    assert await attempt("while queued", None) == 1
    delivered = await asyncio.gather(*(attempt(n, dice.uniform(0, 0.04)) for n in range(100)))
    assert 0 in delivered


async def test_steering_that_a_stop_overtakes_is_kept_for_the_resume(rpc, model):
    agent = await rpc.spawn(steps(HANG))
    await model.requested(1)
    await rpc.call("agents.steer", id=agent, message="remember me")
    record = await rpc.call("agents.abort", id=agent)
    assert "steering" in record["notes"][0]
    await rpc.call("agents.resume", id=agent, prompt=steps())
    await rpc.wait(agent)
    assert model.bodies[-1].count(b"remember me") == 1
