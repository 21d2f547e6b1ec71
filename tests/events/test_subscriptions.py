import asyncio
import json

from tests.support.model import HANG, call, steps


def text_of(deltas):
    text = ""
    for delta in deltas:
        assert "seq" not in delta
        assert delta["data"]["offset"] in (0, len(text))
        text = text[: delta["data"]["offset"]] + delta["data"]["text"]
    return text


async def test_replay_joins_the_live_stream_with_no_gap_or_repeat(daemon, rpc):
    busy = "@@script " + json.dumps({"turns": 60} | call("ls", path="{here}"))
    agents = [await rpc.spawn(busy) for _ in range(4)]
    joiners = []
    for _ in range(6):
        joiners.append(await daemon.connect())
        await joiners[-1].call("events.subscribe", after=0)
        await rpc.call("agents.wait", id=agents[0], timeoutMs=30)
    for joiner in joiners:
        last = await joiner.event("completed", count=4)
        assert [event["seq"] for event in joiner.events] == list(range(1, last["seq"] + 1))


async def test_seq_rises_across_a_restart(daemon, rpc):
    await rpc.run("hi")
    before = (await rpc.call("agents.list"))["seq"]
    await daemon.stop()
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("events.subscribe", after=before - 1)
    assert (await rpc.event("settings_loaded"))["seq"] == before + 1
    assert rpc.events[0]["event"] == "subagents:completed"
    assert (await rpc.refused("events.subscribe", after=before + 99)).kind == "badCursor"


async def test_filters_choose_the_same_events_live_and_replayed(daemon, rpc, root, repo):
    await rpc.call("queue.pause")
    here, there = await rpc.spawn("hi", name="here"), await rpc.spawn("hi", cwd=str(root))
    start = (await rpc.call("agents.list"))["seq"]
    filters = [
        ({"id": "here"}, {here}, 4),
        ({"cwd": str(repo)}, {here, None}, 5),
        ({"events": ["completed", "subagents:started"]}, {here, there}, 4),
    ]
    live = [await daemon.connect() for _ in filters]
    for client, (params, _, _) in zip(live, filters, strict=True):
        await client.call("events.subscribe", **params)
    await rpc.call("queue.resume")
    for client, (params, ids, count) in zip(live, filters, strict=True):
        await client.wait(here), await client.wait(there)
        assert ({event["id"] for event in client.events}, len(client.events)) == (ids, count)
        replayed = await daemon.connect()
        await replayed.call("events.subscribe", after=start, **params)
        await replayed.event("completed", client.events[-1]["id"])
        assert replayed.events == client.events


async def test_a_misspelt_event_name_is_refused(rpc):
    assert (
        "subagents:completed"
        in (await rpc.refused("events.subscribe", events=["complete"])).message
    )


async def test_deltas_are_opt_in_coalesced_in_order_and_not_stored(daemon, rpc):
    plain = await daemon.connect()
    await plain.call("events.subscribe")
    await rpc.call("events.subscribe", deltas=True)
    agent = (await rpc.run(steps({"chunks": 500})))["id"]
    assert text_of(rpc.seen("delta")) == "word " * 500 == rpc.seen("message")[0]["data"]["text"]
    assert len(rpc.seen("delta")) < 20
    names = [event["event"][10:] for event in rpc.events]
    assert names.index("started") < names.index("delta") < names.index("message")
    late = await daemon.connect()
    await late.call("events.subscribe", after=0, deltas=True)
    for client in (plain, late):
        await client.event("completed", agent)
        assert client.seen("delta") == []


async def test_a_client_that_joins_in_mid_answer_first_gets_the_text_so_far(daemon, rpc):
    await rpc.call("events.subscribe", deltas=True)
    agent = await rpc.spawn(steps({"chunks": 9000, "delay_ms": 3}))
    await rpc.event("delta", count=3)
    so_far = text_of(rpc.seen("delta"))
    late = await daemon.connect()
    await late.call("events.subscribe", id=agent, deltas=True)
    assert (await late.event("delta"))["data"]["text"].startswith(so_far)
    await late.event("delta", count=3)
    record = await late.call("agents.abort", id=agent)
    assert text_of(late.seen("delta")) == record["result"]


async def test_unsubscribing_ends_only_that_subscription(rpc):
    first, second = [(await rpc.call("events.subscribe"))["subscription"] for _ in range(2)]
    await rpc.call("events.unsubscribe", subscription=first)
    await rpc.run("hi")
    assert {event["subscription"] for event in rpc.events} == {second}
    assert (await rpc.refused("events.unsubscribe", subscription=first)).kind == "notFound"


async def test_a_reader_that_stalls_delays_no_one_and_catches_up(daemon, rpc):
    reader, writer = await asyncio.open_unix_connection(daemon.socket, limit=1 << 18)
    writer.write(b'{"jsonrpc": "2.0", "id": 1, "method": "events.subscribe"}\n')
    start = json.loads(await reader.readline())["result"]["seq"]
    agent = await rpc.spawn(steps(HANG))
    for _ in range(60):
        await rpc.call("agents.steer", id=agent, message="x" * 100_000)
    await rpc.call("agents.abort", id=agent)
    end = (await rpc.call("daemon.status"))["seq"]
    for seq in range(start + 1, end + 1):
        assert json.loads(await reader.readline())["params"]["seq"] == seq
    writer.close()
