"""What one client can cost the daemon."""

import asyncio
import json
import resource
import socket

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subagent_protocol.results import LIMITS
from subagentd.util.nesting import nests_deeper
from tests.rpc.test_wire import MIB, exchange, line, request
from tests.support.model import HANG, steps
from tests.support.needs import require

pytestmark = pytest.mark.lengthy

TRICKY = st.text('[]{}"\\a', max_size=6)


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


def memory(daemon):
    return psutil.Process(daemon.process.pid).memory_info().rss


@given(
    st.recursive(TRICKY, lambda part: st.lists(part) | st.dictionaries(TRICKY, part), max_leaves=12)
)
def test_depth_is_exact_whatever_the_strings_hold(value):
    text = json.dumps([value]).encode()
    assert nests_deeper(text, depth(value))
    assert not nests_deeper(text, depth(value) + 1)


async def test_nesting_is_limited_also_where_any_value_is_taken(rpc):
    value = []
    for _ in range(LIMITS.max_nesting - 3):
        value = [value]
    assert (await rpc.refused("settings.set", key="sandbox", value=value)).kind == "invalidParams"
    assert (await rpc.refused("settings.set", key="sandbox", value=[value])).kind == "limitExceeded"


async def test_each_member_of_a_batch_counts_as_in_flight(daemon, rpc):
    agent = await rpc.spawn(steps(HANG))
    waits = line([request("agents.wait", params={"id": agent})] * LIMITS.max_batch_size)
    batches = LIMITS.max_requests_in_flight // LIMITS.max_batch_size
    reader, writer = await daemon.open()
    writer.write(waits * batches + line(request(id="more")))
    reply = json.loads(await reader.readline())
    assert (reply["id"], reply["error"]["data"]["kind"]) == ("more", "limitExceeded")
    await rpc.call("agents.abort", id=agent)
    for _ in range(batches):
        assert all("result" in reply for reply in json.loads(await reader.readline()))
    writer.write(line(request()))
    assert "result" in json.loads(await reader.readline())
    writer.close()


async def test_subscriptions_are_limited(daemon):
    batch = [request("events.subscribe")] * LIMITS.max_subscriptions
    reader, writer = await daemon.open()
    writer.write(line(batch))
    assert all("result" in reply for reply in json.loads(await reader.readline()))
    writer.write(line(batch[0]))
    assert json.loads(await reader.readline())["error"]["data"]["kind"] == "limitExceeded"
    writer.close()


async def test_a_connection_past_the_limit_is_told_so_and_closed(daemon, rpc):
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    require(usual[1] > 2 * LIMITS.max_connections, "needs a higher limit on open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * LIMITS.max_connections, usual[1]))
    idle = [socket.socket(socket.AF_UNIX) for _ in range(LIMITS.max_connections - 1)]
    try:
        for each in idle:
            each.connect(str(daemon.socket))
        [reply] = await exchange(daemon, line(request()))
        assert (reply["id"], reply["error"]["data"]["kind"]) == (None, "limitExceeded")
    finally:
        for each in idle:
            each.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    while (await rpc.call("daemon.status"))["connections"] > 1:
        pass
    assert "result" in (await exchange(daemon, line(request())))[0]


async def large_transcript(rpc):
    await rpc.call("queue.pause")
    return request("agents.transcript", params={"id": await rpc.spawn("x" * MIB)})


async def test_large_replies_that_are_not_read_wait_their_turn(daemon, rpc):
    ask = await large_transcript(rpc)
    before = memory(daemon)
    reader, writer = await daemon.open()
    writer.transport.pause_reading()
    writer.write(line(ask) * 200)
    for _ in range(200):  # each goes through the thread that the transcripts would
        await rpc.call("daemon.status")
    assert memory(daemon) - before < 40 * MIB
    writer.transport.resume_reading()
    for _ in range(200):
        assert len(await reader.readline()) > MIB
    writer.close()


async def test_a_batchs_reply_is_bounded(daemon, rpc):
    ask = await large_transcript(rpc)
    reader, writer = await asyncio.open_unix_connection(daemon.socket, limit=100 * MIB)
    writer.write(line([ask] * 1000))
    replies = json.loads(await reader.readline())
    assert sum("result" in reply for reply in replies) == LIMITS.max_unread_bytes // MIB
    assert replies[-1]["error"]["data"] == {"kind": "limitExceeded", "applied": False}
    writer.write(line(ask))
    assert "result" in json.loads(await reader.readline())
    writer.close()


async def test_a_subscriber_that_stops_reading_delays_no_one_and_catches_up(daemon, rpc):
    await rpc.run("warm up")
    subscribe = request("events.subscribe", params={"deltas": True})
    reader, writer = await daemon.open()
    # Twenty at once, so that a backlog of deltas would be plain to see.
    writer.write(line([subscribe] * 20))
    await reader.readline()
    writer.transport.pause_reading()
    await rpc.call("events.subscribe", deltas=True)
    before = memory(daemon)

    piece = {"choices": [{"delta": {"content": "x" * 100}}]}
    end = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    stream = f"data: {json.dumps(piece)}\n\n" * 500
    for _ in range(100):
        await rpc.run(steps({"raw": [stream, end, "data: [DONE]\n\n"]}))
    await rpc.event("completed", count=100)
    assert sum(len(event["data"]["text"]) for event in rpc.seen("delta")) == 50_000 * 100
    assert memory(daemon) - before < 40 * MIB  # the deltas of all twenty come to 100 MB

    wanted = [event["seq"] for event in rpc.events if "seq" in event]
    writer.write(
        line([request("events.unsubscribe", params={"subscription": n}) for n in range(2, 21)])
    )
    writer.transport.resume_reading()
    got = []
    while got[-1:] != wanted[-1:]:
        message = json.loads(await reader.readline())
        event = message["params"] if isinstance(message, dict) else {}
        if event.get("subscription") == 1 and "seq" in event:
            got.append(event["seq"])
    assert got == wanted
    writer.close()
