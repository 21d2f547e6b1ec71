import asyncio
import random
from collections import Counter

from tests.support.model import HANG, call, contents, steps
from tests.support.repo import make_repo


async def limit(rpc, value, **more):
    await rpc.call("settings.set", key="maxConcurrent", value=value, **more)


async def statuses(rpc, agents):
    return [(await rpc.get(agent))["status"] for agent in agents]


async def test_raising_the_limit_starts_queued_agents_in_order(rpc):
    await rpc.call("events.subscribe")
    await limit(rpc, 1)
    agents = await asyncio.gather(*(rpc.spawn(steps(HANG)) for _ in range(5)))
    assert await statuses(rpc, agents) == ["running"] + ["queued"] * 4
    assert (await rpc.get(agents[1]))["reason"] == "capacity"
    await limit(rpc, 4)
    assert await statuses(rpc, agents) == ["running"] * 4 + ["queued"]
    assert [event["id"] for event in rpc.seen("started")] == agents[:4]


async def test_lowering_the_limit_stops_none_and_admits_none_until_there_is_room(rpc):
    agents = [await rpc.spawn(steps(HANG)) for _ in range(5)]
    await limit(rpc, 2)
    for agent in agents[:2]:
        await rpc.call("agents.abort", id=agent)
    assert await statuses(rpc, agents[2:]) == ["running", "running", "queued"]
    await rpc.call("agents.abort", id=agents[2])
    assert await statuses(rpc, agents[3:]) == ["running", "running"]


async def test_a_foreground_agent_starts_at_once_and_holds_no_slot(rpc):
    await limit(rpc, 1)
    await rpc.call("queue.pause")
    behind = await rpc.spawn(steps(HANG))
    front = await rpc.spawn(steps(HANG), foreground=True)
    assert await statuses(rpc, [behind, front]) == ["queued", "running"]
    await rpc.call("queue.resume")
    assert await statuses(rpc, [behind, front]) == ["running", "running"]


async def test_a_queued_agent_says_why_it_waits(rpc):
    await rpc.call("events.subscribe")
    await limit(rpc, 1)
    first, second = [await rpc.spawn(steps(HANG)) for _ in range(2)]
    state = await rpc.call("queue.pause")
    assert state == {"paused": True, "limit": 1, "running": 1, "queued": 1, "pausedBy": ["user"]}
    assert rpc.seen("updated", second)[0]["data"]["reason"] == "paused"
    await rpc.call("agents.abort", id=first)
    assert await statuses(rpc, [second]) == ["queued"]


async def test_the_queue_stays_paused_over_a_restart(daemon, rpc):
    await rpc.call("queue.pause")
    await daemon.stop()
    await daemon.start()
    rpc = await daemon.connect()
    assert (await rpc.get(await rpc.spawn("hi")))["reason"] == "paused"


async def test_a_project_at_its_cap_holds_up_no_other(rpc, repo, root):
    other = make_repo(root / "other", {"a": ""})
    await limit(rpc, 1, cwd=str(repo))
    agents = [await rpc.spawn(steps(HANG), cwd=str(cwd)) for cwd in (repo, repo, other)]
    assert await statuses(rpc, agents) == ["running", "queued", "running"]


async def test_no_slot_leaks_however_two_hundred_agents_end(rpc, root, model):
    await rpc.call("events.subscribe")
    await limit(rpc, 2)
    await rpc.call("queue.pause")
    doomed = root / "doomed"
    doomed.mkdir()
    ways = ["completed", "provider", "stopped", "workspace"] * 50
    random.Random(1).shuffle(ways)
    prompts = {"provider": steps({"status": 400}), "stopped": steps(HANG)}
    agents = await asyncio.gather(
        *(
            rpc.spawn(prompts.get(way, "hi"), cwd=str(doomed if way == "workspace" else rpc.repo))
            for way in ways
        )
    )
    doomed.rmdir()
    await rpc.call("queue.resume")

    async def end(agent, way):
        if way == "stopped":
            await rpc.event("started", agent)
            await rpc.call("agents.abort", id=agent)
        record = await rpc.wait(agent)
        return record["reason"] or record["status"]

    assert [await end(*pair) for pair in zip(agents, ways, strict=True)] == ways
    assert Counter(e["id"] for e in rpc.seen("completed") + rpc.seen("failed")) == Counter(agents)
    running = 0
    for event in rpc.events:
        running += {"started": 1, "completed": -1, "failed": -1}.get(event["event"][10:], 0)
        assert running <= 2
    again = [await rpc.spawn(steps(HANG)) for _ in range(3)]
    assert await statuses(rpc, again) == ["running", "running", "queued"]


async def test_stopping_a_queued_agent_gives_one_final_event_and_no_model_call(rpc, model):
    await rpc.call("events.subscribe")
    await rpc.call("queue.pause")
    agent = await rpc.spawn("never sent")
    stops = await asyncio.gather(*(rpc.call("agents.abort", id=agent) for _ in range(3)))
    assert [(stop["status"], stop["startedAt"]) for stop in stops] == [("stopped", None)] * 3
    await rpc.call("queue.resume")
    await rpc.run("sent")
    names = [event["event"] for event in rpc.events if event["id"] == agent]
    assert names == ["subagents:created", "subagents:failed"]
    assert [contents(request)[-1] for request in model.requests] == ["sent"]


async def test_waiting_on_a_queued_agent_lasts_to_its_end_whoever_else_gives_up(daemon, rpc):
    await rpc.call("queue.pause")
    agent = await rpc.spawn(steps(call("ls")))
    waiting = asyncio.create_task(rpc.wait(agent))
    assert (await rpc.call("agents.wait", id=agent, timeoutMs=1))["status"] == "queued"
    impatient = await daemon.connect()
    gone = asyncio.create_task(impatient.wait(agent))
    await impatient.get(agent)
    gone.cancel()
    impatient.close()
    assert not waiting.done()
    await rpc.call("queue.resume")
    assert (await waiting)["status"] == "completed"


async def test_requests_sent_together_take_effect_in_order_whatever_their_folder(rpc, repo, model):
    await limit(rpc, 1)
    old = (await rpc.run("old"))["id"]
    await rpc.call("events.subscribe")
    folders = [repo.joinpath(*"abcdefgh"[: 8 - n]) for n in range(8)]
    folders[0].mkdir(parents=True)
    await rpc.call("queue.pause")
    _, *agents = await asyncio.gather(
        rpc.call("agents.resume", id=old, prompt="again"),
        *(rpc.spawn("hi", cwd=str(folder), name=folder.name) for folder in folders),
        *(rpc.call("agents.steer", id="a", cwd=str(repo), message=str(n)) for n in range(8)),
    )
    await rpc.call("queue.resume")
    await rpc.wait("a")
    assert [event["id"] for event in rpc.seen("started")] == [old, *agents[:8]]
    assert [m["content"] for m in model.requests[-1]["messages"][2:]] == list("01234567")
