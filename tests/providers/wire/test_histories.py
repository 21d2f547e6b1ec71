import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subagent_protocol.messages import Image, Text, Thinking, ToolCall, ToolResult
from subagentd.providers.apis import APIS
from subagentd.providers.base import Model
from subagentd.providers.wire.options import LearnedOptions, RequestOptions
from subagentd.providers.wire.tools import ToolEncoder
from tests.bench.mock import chat, messages, responses
from tests.bench.mock.script import signature
from tests.providers.support import result, user
from tests.providers.wire.talks import (
    ALL,
    CHAT,
    IMAGE,
    MESSAGES,
    RESPONSES,
    assistant,
    on_every_api,
    picture,
    tool,
    unmarked,
)
from tests.support.model import call

CHECKS = {CHAT: chat.check, RESPONSES: responses.check, MESSAGES: messages.check}
THOUGHT = {"thinking": "Let me look.", "redacted": True}

IDS = st.sampled_from(["", "a", "b", "x|y" * 40])
WORDS = st.sampled_from(["", " ", "hi", "\ud800\0"])
ITEM = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": signature("mock", "r")}
ECHOES = [None, {"signature": signature("mock", "hm")}, {"item": ITEM}, {"field": "reasoning"}]
BLOCKS = st.one_of(
    st.builds(Text, WORDS),
    st.builds(Thinking, st.just("hm"), st.sampled_from(ECHOES)),
    st.builds(ToolCall, st.just("a"), WORDS, st.dictionaries(WORDS, WORDS), st.none() | WORDS),
)
FOREIGN_CALLS = st.lists(st.builds(ToolCall, IDS, WORDS, st.just({})), max_size=3)
MESSAGES_OF_ANY_KIND = st.one_of(
    st.builds(user, WORDS),
    st.builds(result, IDS, WORDS),
    st.builds(ToolResult, IDS, WORDS, WORDS, st.booleans(), st.just(0), st.just((IMAGE,))),
    st.builds(assistant, st.lists(BLOCKS, max_size=4)),
    st.builds(assistant, FOREIGN_CALLS, st.just("other/model")),
)


@on_every_api
@given(history=st.lists(MESSAGES_OF_ANY_KIND, max_size=8), images=st.booleans())
def test_any_messages_make_a_history_that_a_strict_server_accepts(api, history, images):
    model = Model(provider="mock", id="mock", api=api, base_url="", images=images)
    request = APIS[api].request(model, "", b"", "low", RequestOptions(LearnedOptions()))
    request.body()
    request.adapt("adaptive thinking is not supported")  # a budget has the stricter rules
    for message in history:
        request.add(message)
    CHECKS[api](json.loads(b"".join(request.body())))
    request.adapt("Invalid `signature` in `thinking` block")
    CHECKS[api](json.loads(b"".join(request.body())))


@on_every_api
async def test_each_request_extends_the_last_byte_for_byte(talk, model, api):
    run = talk(api, call("read", path="é") | THOUGHT, {"calls": [call("a"), call("b")]})
    for _ in range(3):
        await run.turn()
    first, second, third = map(unmarked, model.bodies)
    assert second.startswith(first) and third.startswith(second) and first != second != third
    assert len(model.connections) == 1


def test_equal_tools_share_their_bytes_and_changed_ones_do_not():
    encoder = ToolEncoder(APIS[CHAT].request.describe_tools)
    assert encoder.field([tool()]) is encoder.field([tool()])
    assert b"array" in encoder.field([tool("array")])


@on_every_api
async def test_a_restart_sends_the_same_bytes_with_the_thinking(talk, model, api):
    foreign = assistant([ToolCall("odd|id" * 20, "read", {})], "other/model")
    run = talk(api, {}, call("ls") | THOUGHT, thinking="high")
    run.add(foreign)
    await run.turn()
    history = run.history.copy()
    await run.turn()
    await talk(api, history=history, thinking="high").turn()
    assert model.bodies[-1] == model.bodies[-2]
    assert b"Let me look." in model.bodies[-1]
    assert (b"redacted_thinking" in model.bodies[-1]) == (api == MESSAGES)


async def test_a_conversation_moves_through_every_api_and_back(talk, model):
    script = [call("read", path=f"file{n}") | {"thinking": f"idea{n}"} for n in range(6)]
    history = talk(CHAT, *script).history
    for turn, api in enumerate([*ALL, *ALL]):
        run = talk(api, history=history, id=api, thinking="high")
        assert (await run.turn()).calls[0].arguments == {"path": f"file{turn}"}
        history, sent = run.history, model.bodies[-1].decode()
        assert [n for n in range(turn) if f'file{n}\\"}}' in sent or f'file{n}"' in sent] == [
            *range(turn)
        ]
        # The prompt holds each idea once, as part of the script.
        echoed = [n for n in range(6) if sent.count(f"idea{n}") > 1]
        assert echoed == ([turn - 3] if turn >= 3 else [])


@pytest.mark.parametrize(
    ("api", "cut"), [(MESSAGES, "thinking_delta"), (RESPONSES, "reasoning_summary_text")]
)
async def test_thinking_that_was_cut_before_its_signature_is_not_sent(talk, model, api, cut):
    model.script.append({"thinking": "unfinished", "cut": cut})
    run = talk(api)
    run.add(assistant([Thinking("unfinished"), Text("So")]))
    await run.turn()
    await run.turn()
    assert len(run.retries) == 1 and not any(b"unfinished" in body for body in model.bodies)


@pytest.mark.parametrize(
    ("api", "said"),
    [
        (MESSAGES, "messages.1.content.0: Invalid `signature` in `thinking` block."),
        (RESPONSES, "The encrypted content for item rs_1 could not be verified."),
        (CHAT, "'messages.2' : property 'reasoning_content' is unsupported"),
    ],
)
async def test_thinking_that_the_server_no_longer_takes_is_dropped(talk, model, api, said):
    model.script.append(call("ls") | THOUGHT)
    model.objection = lambda request: said if "Let me look" in str(request) else None
    run = talk(api)
    await run.turn()
    assert (await run.turn()).text == "DONE"
    assert (len(model.bodies), run.retries) == (3, [])


@on_every_api
async def test_a_message_between_two_results_waits_for_the_second(talk, model, api):
    calls = assistant([ToolCall(id, "read", {}) for id in "ab"])
    await talk(api, history=[calls, result("a", "one"), user("steer"), result("b", "two")]).turn()
    [sent] = model.bodies
    assert sent.index(b'"one"') < sent.index(b'"two"') < sent.index(b'"steer"')


@on_every_api
@pytest.mark.parametrize("images", [True, False])
async def test_an_image_goes_only_to_a_model_that_takes_it(talk, model, api, images):
    run = talk(api, images=images)
    run.add(assistant([ToolCall(id, "read", {}) for id in "ab"]))
    run.add(picture("a"))
    run.add(result("b", "x" * 3000))
    size = run.conversation.size
    await run.turn()
    [sent] = model.bodies
    assert (IMAGE.data.encode() in sent, b"Image left out" in sent) == (images, not images)
    assert size == pytest.approx(len(sent) + images * (6000 - len(IMAGE.data)), abs=300)


@pytest.mark.parametrize(
    ("api", "fields"), [(MESSAGES, {}), (CHAT, {"provider": "openrouter", "id": "anthropic/c"})]
)
async def test_breakpoints_mark_this_requests_end_and_the_last_ones(talk, model, api, fields):
    run = talk(api, call("ls"), {"calls": [call("ls")] * 30}, **fields)
    for _ in range(3):
        await run.turn()

    def marked(request):
        lists = [m["content"] for m in request["messages"] if m["role"] != "system"]
        blocks = [block for content in lists for block in content or ()]
        return [n for n, block in enumerate(blocks) if "cache_control" in block], len(blocks) - 1

    (first, a), (second, b), (third, c) = map(marked, model.requests)
    assert (first, second, third) == ([a], [a, b], [b, c])
    assert b'"Be brief.","cache_control"' in model.bodies[0]
    assert unmarked(model.bodies[2]).startswith(unmarked(model.bodies[1]))


async def test_responses_keeps_nothing_on_the_server_and_gives_siblings_one_key(talk, model):
    for prompt in ("a", "a", "b"):
        await talk(RESPONSES, history=[user(prompt)]).turn()
    first, again, other = [request["prompt_cache_key"] for request in model.requests]
    assert first == again == other
    sent = model.requests[0]
    assert (sent["store"], sent["include"]) == (False, ["reasoning.encrypted_content"])


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
async def test_anthropic_is_reached_with_or_without_the_version(talk, model, suffix):
    await talk(MESSAGES, base_url=model.url.removesuffix("/v1") + suffix, api_key="k").turn()
    [sent] = model.headers
    assert (sent["x-api-key"], sent["anthropic-version"]) == ("k", "2023-06-01")
    assert "authorization" not in sent


def spoiled(api, request):
    """Each way of breaking a request that has thinking, a call and its result."""
    text = json.dumps(request)
    key = "input" if api == RESPONSES else "messages"
    history = request[key]
    yield request | {key: history[:-1]}
    yield request | {key: [*history[:-2], history[-1]]}
    yield request | {key: [*history, history[-1]]}
    yield request | {key: [*history, *history[-2:]]}
    yield request | {key: [*history[:-1], {"role": "user", "content": "x"}, history[-1]]}
    yield json.loads(text.replace('"@@steps []"', '""'))
    yield json.loads(text.replace("_1_0", "!" * 70))
    yield json.loads(text.replace('"{}"', '"{"').replace('"input": {}', '"input": "{"'))
    if api != CHAT:
        yield request | {"model": "other"}
        yield json.loads(text.replace('"signature"', '"s"').replace('"encrypted_content"', '"e"'))
    if api == MESSAGES:
        yield json.loads(text.replace("Let me look", "Altered"))
        yield request | {"system": request["system"] * 2}


@on_every_api
async def test_the_scripted_server_refuses_what_real_ones_do(talk, model, api):
    model.script.append(call("ls") | THOUGHT)
    run = talk(api)
    await run.turn()
    await run.turn()
    for request in spoiled(api, model.requests[-1]):
        with pytest.raises((ValueError, LookupError)):
            CHECKS[api](request)


@on_every_api
@pytest.mark.parametrize(
    ("refusal", "left"),
    [
        ([{"status": 413}], 2),
        ([{"status": 500, "body": "image: unknown format"}] * 2, 1),
        ([{"status": 400, "body": "invalid argument"}] * 3, 0),
    ],
)
async def test_refused_images_give_way_to_text_the_old_ones_first(talk, model, api, refusal, left):
    run = talk(api, images=True)
    for ids in ("a", "bc"):
        run.add(assistant([ToolCall(id, "read", {}) for id in ids]))
        for id in ids:
            run.add(ToolResult(id, "read", "", False, 0, (Image("image/png", f"iVBOR{id}"),)))
    model.script += refusal
    await run.turn()
    await run.turn()
    assert (len(model.bodies), run.retries) == (len(refusal) + 2, [])
    sent = model.bodies[-1]
    assert [f"iVBOR{id}".encode() in sent for id in "cba"] == [n < left for n in range(3)]
    assert sent.count(b"Image left out") == 3 - left


@on_every_api
async def test_the_size_of_the_text_leaves_out_thinking_and_images(talk, api):
    run = talk(api, call("read") | {"thinking": "hmm " * 2000}, images=True)
    before = run.conversation.text_size
    await run.turn()
    run.add(picture("late"))
    run.add(user("x" * 1000))
    assert run.conversation.text_size - before == pytest.approx(1000, abs=50)
    assert run.conversation.size > before + 14_000
