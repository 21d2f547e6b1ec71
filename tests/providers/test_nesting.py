"""What a model writes is bounded in depth, like any input."""

import json

import pytest

from tests.providers.support import stream
from tests.support.model import steps

DEPTHS = [200, 980, 100_000]


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize("depth", [65, *DEPTHS])
async def test_deep_arguments_are_a_tool_error(rpc, depth):
    record = await rpc.run(steps({"tool": "ls", "args": nested(depth)}))
    [result] = await rpc.tool_results(record["id"])
    assert (record["status"], result["isError"]) == ("completed", True)
    assert "nested more than 64 levels" in result["content"]


@pytest.mark.parametrize("depth", [65, *DEPTHS])
async def test_a_deep_structured_answer_does_not_fit(rpc, model, depth):
    await rpc.call("settings.set", key="compactAt", value=0)  # the deepest is past its default
    prompt = steps({"text": nested(depth)}, {"text": nested(64)})
    record = await rpc.run(prompt, outputSchema={"type": "object"})
    assert record["output"] == json.loads(nested(64))
    assert "nested more than 64 levels" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize(
    "event",
    [
        '{"choices":[{"delta":{"reasoning_details":[%s]}}]}',
        '{"choices":[{"delta":{"tool_calls":[{"function":{"name":"ls","arguments":%s}}]}}]}',
        '{"choices":[{"delta":{"tool_calls":[{"function":{"name":"ls"},"extra_content":%s}]}}]}',
        '{"error":%s}',
    ],
)
async def test_a_deep_event_fails_the_request(chat, event, depth):
    talk = await chat(stream(f"data: {event % nested(depth)}\n\n"))
    assert "nested more than 128 levels" in await talk.error()
