"""The official SDKs as the reference: their types for our requests, their readers for streams."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

import pytest
from typing_extensions import is_typeddict

from subagent_protocol.messages import Thinking
from subagent_protocol.records import Usage
from tests.providers.wire.talks import CHAT, MESSAGES, RESPONSES, on_every_api, picture
from tests.providers.wire.test_freeform import patching_talk
from tests.providers.wire.test_prompt_cache import PRICES, marked, sibling
from tests.support.model import call, steps

pytestmark = pytest.mark.slow

BILL = {"input_tokens": 100, "cached_tokens": 60, "output_tokens": 9}
RICH = {"thinking": "hm é", "chunks": 2, "text": "😀", "calls": [call("a", n=[1]), call("b")]}


def parameters_of(api):
    """Imported here, since collecting the tests would otherwise take seconds longer."""
    if api == MESSAGES:
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as shape
    elif api == RESPONSES:
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as shape,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as shape,
        )
    return shape


@cache
def fields_of(shape):
    return get_type_hints(shape, include_extras=True)


def fits(value, shape):
    """Stricter than pydantic, which passes unknown keys and reads an Iterable only on demand."""
    origin, arguments = get_origin(shape), get_args(shape)
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, argument) for argument in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if not is_typeddict(shape):
        return shape is object or type(value) is (origin or shape)
    fields = fields_of(shape)
    required = {name for name, field in fields.items() if get_origin(field) is Required}
    return (
        isinstance(value, dict)
        and required <= value.keys() <= fields.keys()
        and all(fits(item, fields[name]) for name, item in value.items())
    )


@on_every_api
async def test_our_requests_fit_the_parameter_types(talk, model, api):
    # OpenAI's own Chat Completions sends no thinking, and so has no field to take it back.
    step = RICH | {"redacted": True} | ({"thinking": ""} if api == CHAT else {})
    for level in (None, "off", "minimal", "max", "low"):
        if level == "low":
            model.objection = lambda request: "adaptive" in str(request) and "not adaptive"
        run = talk(api, step, thinking=level, images=True, max_tokens=9000)
        message = await run.conversation.complete(run)
        run.add(message)
        run.add(picture(message.calls[0].id))
        await run.turn()
    for request in model.requests:
        assert fits(request, parameters_of(api))
    for good, bad in [('"role"', '"x": 1, "role"'), ('"user"', '"person"'), ('"model"', '"m"')]:
        assert not fits(json.loads(json.dumps(request).replace(good, bad)), parameters_of(api))


@on_every_api
async def test_breakpoints_keys_and_refreshes_fit_them_too(client, model, api):
    run = sibling(client, model, api, id="gpt-6", prices=PRICES, provider="azure")
    await run.turn()
    await run.conversation.refresh_cache(run, Usage())
    assert len(model.requests) == 2
    for request in model.requests:
        assert marked(request) or marked(request, "prompt_cache_breakpoint")
        assert fits(request, parameters_of(api))


async def read_messages(url, history):
    from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient

    direct = DefaultAsyncHttpxClient(trust_env=False)
    async with (
        AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="x", http_client=direct) as sdk,
        sdk.messages.stream(model="mock", max_tokens=99, messages=history) as stream,
    ):
        message = await stream.get_final_message()
    blocks, usage = message.content, message.usage
    return (
        [(b.thinking, b.signature) for b in blocks if b.type == "thinking"],
        "".join(b.text for b in blocks if b.type == "text"),
        [(b.id, b.name, b.input) for b in blocks if b.type == "tool_use"],
        Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens),
    )


def openai_at(url):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    direct = DefaultAsyncHttpxClient(trust_env=False)
    return AsyncOpenAI(base_url=url, api_key="x", http_client=direct)


async def read_responses(url, history):
    async with openai_at(url) as sdk, sdk.responses.stream(model="mock", input=history) as stream:
        response = await stream.get_final_response()
    items, usage = response.output, response.usage
    cached = usage.input_tokens_details.cached_tokens
    return (
        [(i.summary[0].text, i.encrypted_content) for i in items if i.type == "reasoning"],
        response.output_text,
        [(i.call_id, i.name, json.loads(i.arguments)) for i in items if i.type == "function_call"],
        Usage(usage.input_tokens - cached, usage.output_tokens, cached),
    )


async def read_chat(url, history):
    async with (
        openai_at(url) as sdk,
        sdk.chat.completions.stream(model="mock", messages=history) as stream,
    ):
        completion = await stream.get_final_completion()
    message, usage = completion.choices[0].message, completion.usage
    cached, thinking = usage.prompt_tokens_details.cached_tokens, message.model_extra
    calls = message.tool_calls or ()
    return (
        [(thinking["reasoning_content"], None)] if thinking else [],
        message.content,
        [(c.id, c.function.name, json.loads(c.function.arguments)) for c in calls],
        Usage(usage.prompt_tokens - cached, usage.completion_tokens, cached),
    )


@on_every_api
@pytest.mark.parametrize("step", [RICH, {"text": "hi"}, call("ls")], ids=["rich", "text", "call"])
async def test_we_read_a_stream_as_the_sdk_does(talk, model, api, step):
    read = {CHAT: read_chat, RESPONSES: read_responses, MESSAGES: read_messages}[api]
    theirs = await read(model.url, [{"role": "user", "content": steps(step | BILL)}])
    model.serial = 0  # the same ids again
    ours = await talk(api, step | BILL).turn()
    thinking = [
        (b.text, b.echo.get("signature") or b.echo.get("item", {}).get("encrypted_content"))
        for b in ours.content
        if isinstance(b, Thinking)
    ]
    calls = [(c.id, c.name, c.arguments) for c in ours.calls]
    assert (thinking, ours.text, calls, ours.usage) == theirs


async def test_a_custom_tool_and_its_calls_agree_with_the_sdk(client, model):
    run = patching_talk(client, model)
    ours = (await run.turn()).calls[0]
    await run.turn()
    assert all(fits(request, parameters_of(RESPONSES)) for request in model.requests)
    asked = {name: model.requests[0][name] for name in ("model", "input", "tools")}
    async with openai_at(model.url) as sdk, sdk.responses.stream(**asked) as stream:
        output = (await stream.get_final_response()).output
    [theirs] = [item for item in output if item.type == "custom_tool_call"]
    assert (ours.name, ours.arguments) == (theirs.name, {"input": theirs.input})
