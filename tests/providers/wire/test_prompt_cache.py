import asyncio

import pytest
from msgspec.structs import replace

from subagentd.config.models import Prices
from subagentd.providers.base import Model
from subagentd.providers.client import ModelClient
from tests.providers.support import delta, stream, user
from tests.providers.wire.talks import CHAT, MESSAGES, RESPONSES, Talk, on_every_api, tool
from tests.support.model import HANG, call, steps

SHARED = "A rule of this project. " * 300
PRICES = Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
GPT = {"id": "gpt-5.6-sol"}


def sibling(client, server, api, *script, role="ROLE", shared=SHARED, **fields):
    usual = {"provider": "mock", "id": "mock", "api": api, "base_url": server.url}
    talk = Talk(client.open(Model(**usual | fields), [shared, "SKILLS", role], [tool()], None))
    talk.add(user(steps(*script)))
    return talk


def marked(value, field="cache_control"):
    """What each block with a breakpoint is, in order."""
    if isinstance(value, list):
        return [found for item in value for found in marked(item, field)]
    if not isinstance(value, dict):
        return []
    name = value.get("name") or value.get("text", "result")[:6]
    return [name] * (field in value) + marked([*value.values()], field)


async def test_four_breakpoints_go_first_to_the_history_then_to_what_is_shared(client, model):
    run = sibling(client, model, MESSAGES, call("ls"), call("ls"), call("ls"))
    run.conversation.mark()  # the task
    for _ in range(3):
        await run.turn()
    assert [*map(marked, model.requests)] == [
        ["A rule", "SKILLS", "ROLE", "@@step"],
        ["A rule", "ROLE", "@@step", "result"],
        ["ROLE", "@@step", "result", "result"],
    ]


@pytest.mark.parametrize(
    ("api", "fields", "field", "count"),
    [
        (CHAT, {"id": "us.anthropic.claude-sonnet-5"}, "cache_control", 4),
        (CHAT, {"provider": "openrouter", "id": "openai/gpt-6"}, "cache_control", 3),
        (RESPONSES, GPT, "prompt_cache_breakpoint", 3),
    ],
)
async def test_breakpoints_are_withdrawn_if_refused(client, model, api, fields, field, count):
    model.objection = lambda request: marked(request, field) and f"Unsupported: '{field}'"
    for _ in range(2):
        await sibling(client, model, api, **fields).turn()
    assert [len(marked(request, field)) for request in model.requests] == [count, 0, 0]
    assert all(SHARED.encode() in body for body in model.bodies)


@pytest.mark.parametrize("name", ["mock", "gpt-5.5", "gpt-35-turbo", "gpt-oss-120b"])
async def test_other_models_and_unknown_servers_get_no_new_fields(client, model, name):
    await sibling(client, model, RESPONSES, id=name).turn()
    await sibling(client, model, CHAT, id="gpt-6").turn()
    assert model.requests[0]["instructions"] == f"{SHARED}SKILLSROLE"
    assert b"cache" not in model.bodies[1]
    assert not [name for name in model.headers[1] if name.startswith("x-")]


@pytest.mark.parametrize(
    ("provider", "name"),
    [("mistral", "prompt_cache_key"), ("xai", "x-grok-conv-id"), ("openrouter", "x-session-id")],
)
async def test_agents_that_share_a_prefix_are_routed_together(client, model, provider, name):
    for differs in ({}, {"role": "OTHER"}, {"shared": "Another project."}):
        await sibling(client, model, CHAT, provider=provider, **differs).turn()
    one, two, other = [(r | h)[name] for r, h in zip(model.requests, model.headers, strict=True)]
    assert one == two != other


@on_every_api
async def test_one_writes_a_cold_prefix_and_the_others_follow(client, model, api):
    def start(*script, **fields):
        return asyncio.create_task(sibling(client, model, api, *script, **fields).turn())

    first = start(HANG, prices=PRICES)
    await model.requested(1)
    # It never ends, so the others cannot be waiting for more than its beginning.
    second = start({"chunks": 100_000, "delay_ms": 5}, role="SECOND", prices=PRICES)
    others = [start(HANG, role=role, prices=PRICES) for role in "AB"]
    await start(shared="Another project. " * 300, prices=PRICES)
    await start(prices=replace(PRICES, cache_read=None))
    assert len(model.bodies) == 3

    first.cancel()
    await model.requested(6)
    assert b"SECOND" in model.bodies[3]
    await asyncio.wait_for(start(prices=PRICES), 5)  # now it is warm, though others are silent
    for task in (second, *others):
        task.cancel()
    await asyncio.wait([first, second, *others])


async def test_a_silent_writer_holds_the_others_only_for_a_while(retry_policy, model):
    client = ModelClient(replace(retry_policy, cache_write=0.01))
    first = asyncio.create_task(sibling(client, model, MESSAGES, HANG).turn())
    await model.requested(1)
    assert (await sibling(client, model, MESSAGES).turn()).text == "DONE"
    first.cancel()
    await asyncio.wait([first])
    await client.close()


async def test_no_one_waits_at_an_unpriced_server_that_showed_no_cache(client, model):
    await sibling(client, model, MESSAGES, shared="Another project. " * 300).turn()
    first = asyncio.create_task(sibling(client, model, MESSAGES, HANG).turn())
    await model.requested(2)
    await asyncio.wait_for(sibling(client, model, MESSAGES).turn(), 5)
    first.cancel()
    await asyncio.wait([first])


SHORT_AND_LONG = {
    MESSAGES: [
        {
            "type": "message_start",
            "message": {
                "usage": {
                    "cache_creation_input_tokens": 3000,
                    "cache_creation": {"ephemeral_1h_input_tokens": 1000},
                }
            },
        },
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"x": 0}},
    ],
    RESPONSES: [
        {
            "type": "response.completed",
            "response": {
                "usage": {
                    "input_tokens": 3000,
                    "input_tokens_details": {
                        "cache_write_tokens": 3000,
                        "cache_write_tokens_details": {"ttl_12h_tokens": 1000},
                    },
                }
            },
        }
    ],
}


@pytest.mark.parametrize("api", SHORT_AND_LONG)
async def test_a_write_that_lasts_for_hours_costs_twice_the_input_rate(talk, api):
    reply = await talk(api, {"raw": SHORT_AND_LONG[api]}, prices=PRICES).turn()
    assert reply.usage.cost_usd == pytest.approx((2000 * 3.75 + 1000 * 6) / 1e6)


@pytest.mark.parametrize("signed", [{}, {"signature": "c2ln"}])
async def test_mistrals_thinking_goes_back_as_one_chunk_until_refused(talk, model, signed):
    def thought(text, **fields):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **fields}

    said = {"type": "text", "text": "hi"}
    answer = stream(delta(content=[thought("h")]), delta(content=[thought("m", **signed), said]))
    run = talk(CHAT, answer, provider="mistral")
    await run.turn()
    model.objection = lambda request: "'thinking', " in str(request) and "ThinkChunk: forbidden"
    await run.turn()
    sent = [request["messages"][2]["content"] for request in model.requests[1:]]
    assert sent == [[thought("hm", **signed), said], "hi"]


@pytest.mark.parametrize(
    ("level", "sent"),
    [("off", {"thinking": {"type": "disabled"}}), ("low", {"reasoning_effort": "low"}), (None, {})],
)
async def test_deepseeks_thinking_is_turned_off_its_own_way(talk, model, level, sent):
    await talk(CHAT, provider="deepseek", thinking=level).turn()
    request = model.requests[0]
    assert {k: v for k, v in request.items() if k in ("thinking", "reasoning_effort")} == sent
