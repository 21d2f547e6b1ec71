"""Timeouts, shared pauses, limits on requests in flight, and the kinds of error."""

import asyncio
import json
from collections import Counter

import pytest

from subagentd.providers.base import ProviderBusy, ProviderError
from subagentd.providers.failures import http_failure, stream_failure
from tests.providers.support import delta, stream
from tests.providers.test_choosing import described
from tests.support.model import HANG, ScriptedModel, steps


@pytest.mark.parametrize(
    "stall",
    [HANG, {"raw": [delta(content="a")], "delay_ms": 60_000}, None],
    ids=["no headers", "only headers", "in mid-answer"],
)
async def test_a_stalled_server_times_out_and_frees_the_slot(idle_daemon, model, stall):
    complete = model.complete

    async def stall_in_mid_answer(*request):
        if b"@@steps" not in model.bodies[-1]:
            return await complete(*request)
        *_, reader, writer = request
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        writer.write(f"data: {json.dumps(delta(content='half'))}\n\n".encode())
        await reader.read()

    if stall is None:
        model.complete = stall_in_mid_answer
    idle_daemon.write_config("models.json", model.config(idleTimeoutSeconds=0.3, retries=1))
    idle_daemon.write_config("subagents.json", {"maxConcurrent": 1})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    stalled, following = await rpc.spawn(steps(stall or {})), await rpc.spawn("hello")
    record = await rpc.wait(stalled)
    assert (record["status"], record["reason"]) == ("error", "provider")
    assert "sent nothing for 0.3 s (after 2 attempts)" in record["error"]
    assert (await rpc.wait(following))["status"] == "completed"


async def test_keep_alive_comments_count_as_life(chat):
    step = stream(*[": busy\n\n"] * 40, delta(content="late"), delay_ms=50)
    assert (await (await chat(step, idleTimeoutSeconds=1.5, retries=0)).turn()).text == "late"


async def test_a_retry_after_holds_every_agent_of_that_endpoint_only(idle_daemon, model):
    async with ScriptedModel() as other:
        config = model.config()
        config["providers"]["other"] = other.config()["providers"]["mock"]
        idle_daemon.write_config("models.json", config)
        await idle_daemon.start()
        rpc = await idle_daemon.connect()
        await rpc.call("events.subscribe")
        await rpc.spawn(steps({"status": 429, "retry_after": 60}))
        await rpc.event("retrying")
        wait = (await rpc.event("retrying", await rpc.spawn("hello")))["data"]
        assert wait["attempt"] == 0 and "429" in wait["error"] and 0 < wait["delayMs"] <= 75_000
        assert (await rpc.run("hello", model="other/mock"))["status"] == "completed"
        assert len(model.bodies) == 1


async def test_a_pause_outlives_the_request_that_met_it_and_then_ends(chat, model):
    second = await chat({"text": "after"})
    await (
        await chat({"status": 429, "retry_after": "60\r\nretry-after-ms: 300"}, retries=0)
    ).error()
    assert (await second.turn()).text == "after"
    assert model.arrivals[1] - model.arrivals[0] >= 0.3
    assert all(retry.delay_ms <= 375 for retry in second.retries)


async def test_a_sink_may_end_the_wait(chat):
    def refuse(_):
        raise LookupError

    talk = await chat({"status": 500})
    talk.retrying = refuse
    with pytest.raises(LookupError):
        await talk.turn()


async def test_a_providers_limit_bounds_its_requests_in_flight(chat, model):
    talk = await chat({"sleep_ms": 20}, maxConcurrent=2)
    await asyncio.gather(*[talk.conversation.complete(talk) for _ in range(8)])
    assert (len(model.bodies), model.peak) == (8, 2)


KINDS = [
    (400, "prompt is too long: 213462 tokens > 200000 maximum", "overflow"),
    (400, "input length and `max_tokens` exceed context limit: 190000 + 64000", "overflow"),
    (400, "Your input exceeds the context window of this model.", "overflow"),
    (400, {"message": "no", "code": "context_length_exceeded"}, "overflow"),
    (400, "This model's maximum context length is 8192 tokens.", "overflow"),
    (400, "The input token count (1196265) exceeds the maximum number allowed", "overflow"),
    (400, "This model's maximum prompt length is 131072", "overflow"),
    (400, "Please reduce the length of the messages or completion.", "overflow"),
    (400, "too large for model with 32768 maximum context length", "overflow"),
    (400, "the request exceeds the available context size", "overflow"),
    (500, "Context size has been exceeded.", "overflow"),
    (413, "", "oversized"),
    (413, "prompt is too long", "overflow"),
    (400, {"message": "no", "type": "request_too_large"}, "oversized"),
    (429, {"message": "pay", "type": "insufficient_quota"}, "unavailable"),
    (402, "Insufficient Balance", "unavailable"),
    (400, "Your credit balance is too low", "unavailable"),
    (404, {"message": "model: old-1", "type": "not_found_error"}, "unavailable"),
    (400, "The model `old-1` has been decommissioned", "unavailable"),
    (400, "a/b is not a valid model ID", "unavailable"),
    (401, "insufficient credits or a bad key", "rejected"),
    (404, "no route", "rejected"),
    (400, {"message": "bad field", "input": "prompt is too long"}, "rejected"),
    (429, "Too many tokens a minute; reduce the length of the messages", None),
    (429, "You exceeded your current quota. Retry in 9s", None),
    (529, "Overloaded", None),
]


@pytest.mark.parametrize(("status", "error", "kind"), KINDS)
def test_a_servers_words_tell_the_kind_in_a_body_or_a_stream(status, error, kind):
    error = error if isinstance(error, dict) else {"message": error}
    model, body = described("a", "m"), json.dumps({"error": error}).encode()
    for failure in (
        http_failure(model, status, body, None),
        stream_failure({"code": status} | error),
    ):
        assert failure.retry == (kind is None)
        assert failure.to_error(model).kind == (kind or "unavailable")


@pytest.mark.parametrize(
    ("step", "kind", "requests"),
    [
        ({"status": 503}, "unavailable", 3),
        ({"status": 429, "retry_after": 3600}, "unavailable", 1),
        ({"raw": [{"error": {"code": "context_length_exceeded"}}]}, "overflow", 1),
        ({"raw": [{"error": {"type": "invalid_request_error"}}]}, "rejected", 1),
    ],
)
async def test_the_kind_reaches_the_caller(chat, model, step, kind, requests):
    with pytest.raises(ProviderError) as caught:
        await (await chat(step)).turn()
    assert (caught.value.kind, len(model.bodies)) == (kind, requests)


@pytest.mark.parametrize(
    ("said", "window"),
    [
        ("prompt is too long: 213462 tokens > 200000 maximum", 200_000),
        ("This model's maximum context length is 8192 tokens. You requested 9000", 8192),
        ("request (9000 tokens) exceeds the available context size (4096 tokens)", 4096),
        ("input length and `max_tokens` exceed context limit: 190 + 640 > 800", 800),
        ("input token count (99) exceeds the maximum number of tokens allowed (64)", 64),
        ("Your input exceeds the context window of this model.", None),
    ],
)
def test_an_overflow_carries_the_window_that_the_server_states(said, window):
    model = described("a", "m")
    assert http_failure(model, 400, said.encode(), None).to_error(model).window == window


async def test_a_request_that_fails_while_others_are_served_is_not_waited_for_without_end(chat):
    talk, other = await chat({"status": 502}), await chat()
    errors = []
    for _ in range(31):
        await other.conversation.complete(other)
        with pytest.raises(ProviderError) as caught:
            await talk.turn()
        errors.append(type(caught.value))
    assert errors == [ProviderBusy] * 30 + [ProviderError]


async def test_failures_are_counted_over_the_conversations_of_a_run(chat):
    doubtful, errors = Counter(), []
    for _ in range(31):
        await (await chat()).turn()  # another run is served, so the pauses do not grow
        talk = await chat({"status": 504})
        talk.conversation.count_failures_in(doubtful)
        with pytest.raises(ProviderError) as caught:
            await talk.turn()
        errors.append(type(caught.value))
    assert (errors[0], errors[-1]) == (ProviderBusy, ProviderError)
