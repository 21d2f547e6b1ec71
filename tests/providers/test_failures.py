import asyncio
import socket
import subprocess
import sys

import pytest

from subagentd.providers.retry import RetryPolicy
from tests.providers.support import DONE, delta, fragment, stream
from tests.support.model import HANG, call

KEY = "sk-test-0123456789"
PARTIAL = fragment('{"command": "rm', "bash", id="1")


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 408},
        {"status": 429},
        {"status": 503},
        {"cut": True},
        {"raw": []},
        {"raw": [PARTIAL]},
        {"raw": [PARTIAL, DONE]},
        {"raw": [PARTIAL, 'data: {"choi']},
        {"raw": [PARTIAL, {"error": {"message": "overloaded", "code": 502}}, DONE]},
        {"raw": [PARTIAL, [{"error": {"message": "overloaded"}}], DONE]},
        stream(PARTIAL, finish="error"),
    ],
)
async def test_a_passing_fault_is_retried_and_leaves_no_partial_call(chat, fault):
    talk = await chat(call("ls") | fault | {"times": 2})
    assert [c.name for c in (await talk.turn()).calls] == ["ls"]
    assert [retry.attempt for retry in talk.retries] == [1, 2]


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_kept_connection_that_the_server_closes_costs_no_wait(chat, model, retries):
    answer, used = model.complete, set()

    async def once_a_connection(*request):
        writer = request[-1]
        if writer in used:
            return writer.close()
        used.add(writer)
        return await answer(*request)

    model.complete = once_a_connection
    talk = await chat(call("ls"), retries=retries)
    await talk.turn()
    assert ((await talk.turn()).text, talk.retries, len(used)) == ("DONE", [], 2)


@pytest.mark.parametrize("retries", [0, 1, 2])
async def test_a_server_that_hangs_up_gets_one_request_and_its_retries(chat, model, retries):
    requests = []

    async def hang_up(*request):
        requests.append(request[-1].close())

    model.complete = hang_up
    assert "dropped the connection" in await (await chat(retries=retries)).error()
    assert len(requests) == 1 + retries


async def test_retries_are_bounded(chat, model):
    error = await (await chat({"status": 500})).error()
    assert error == "mock answered HTTP 500: scripted 500 (after 3 attempts)"
    assert len(model.bodies) == 3


async def test_retry_after_sets_the_delay(chat, model):
    talk = await chat({"status": 429, "retry_after": 0.04, "times": 1})
    await talk.turn()
    assert model.arrivals[1] - model.arrivals[0] >= 0.04
    assert talk.retries[0].delay_ms <= 50  # only what is left of the wait by then


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ({"status": 400, "body": [{"error": {"message": "bad turn"}}]}, "400: bad turn"),
        ({"status": 404, "body": {"error": "no model"}}, "404: no model"),
        ({"status": 422, "body": {"detail": "odd \ud800\x1b"}}, "422: odd \ufffd"),
        ({"status": 413, "body": "<html><h1>Too\nlarge</h1></html>"}, "413: Too large"),
        ({"status": 400, "body": "x" * 100_000}, "x…"),
        ({"status": 200, "body": {"error": "wrong path"}}, "no event stream: wrong path"),
        ({"status": 429, "body": {"code": "insufficient_quota", "message": "pay"}}, "429: pay"),
        ({"status": 429, "retry_after": 3600}, "wait of 3600 s"),
        ({"status": 429, "retry_after": "Fri, 01 Jan 2100 00:00:00 GMT"}, "asks for a wait"),
        ({"raw": [delta(content="a"), {"error": {"code": 400, "message": "long"}}]}, ": long"),
        ({"status": 307, "retry_after": "0\r\nLocation: /v1/chat/completions"}, "redirect"),
        ({"status": 401}, "subagent auth set mock"),
    ],
)
async def test_a_lasting_fault_fails_at_once_and_readably(chat, model, step, said):
    assert said in await (await chat(step)).error()
    assert len(model.bodies) == 1


async def test_a_refused_key_is_named_by_its_source_and_never_shown(chat):
    step = {"status": 401, "body": {"error": {"message": f"bad key {KEY}"}}}
    talk = await chat(step, apiKey="$MINE", env={"MINE": KEY})
    assert await talk.error() == "mock answered HTTP 401 to the key from $MINE: bad key <hidden>"


async def test_a_retry_notice_hides_a_secret_header(chat):
    step = {"status": 500, "body": f"saw {KEY}", "times": 1}
    talk = await chat(step, headers={"Authorization": f"Token {KEY}"})
    await talk.turn()
    assert talk.retries[0].error.endswith("saw <hidden>")


async def test_an_absent_server_is_named(chat):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        error = await (await chat(baseUrl=f"http://{address}/v1")).error()
    assert f"cannot be reached at {address}" in error


@pytest.mark.parametrize("retry_policy", [RetryPolicy(local_idle=0.05, first_delay=0, retries=1)])
@pytest.mark.parametrize("step", [HANG, {"delay_ms": 60_000}])
async def test_a_silent_server_times_out(chat, step):
    assert "sent nothing for 0.05 s (after 2 attempts)" in await (await chat(step)).error()


@pytest.mark.parametrize("retry_policy", [RetryPolicy(local_idle=1.5, idle=0, retries=0)])
async def test_a_slow_answer_outlasts_the_idle_limit(chat):
    assert (await (await chat({"chunks": 60, "delay_ms": 30})).turn()).text == "word " * 60


async def test_more_than_a_hundred_requests_run_at_once_and_can_be_cancelled(chat, model):
    talk = await chat(HANG)
    tasks = [asyncio.create_task(talk.turn()) for _ in range(110)]
    await model.requested(110)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)


def test_aiohttp_is_not_loaded_with_the_catalog():
    code = "import sys, subagentd.providers.catalog; print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
