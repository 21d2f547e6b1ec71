"""apply_patch as a custom tool on Responses, and as a function everywhere else."""

import json

import pytest

from subagentd.providers.base import Model
from subagentd.tools.builtin import builtin_tools
from tests.providers.support import user
from tests.providers.wire.talks import RESPONSES, Talk, on_every_api
from tests.support.model import call, patch, steps

PATCH = patch("*** Add File: é", '+"quoted" \\ 😀')
STEP = {"thinking": "hm", "calls": [call("apply_patch", input=PATCH), call("ls")]}
TOOLS = [builtin_tools()[name] for name in ("ls", "apply_patch")]


def patching_talk(client, server, history=None):
    model = Model(provider="mock", id="gpt-5", api=RESPONSES, base_url=server.url)
    talk = Talk(client.open(model, "Be brief.", TOOLS, None))
    for message in history or [user(steps(STEP))]:
        talk.add(message)
    return talk


def kinds(request):
    calls = [item["type"] for item in request["input"] if "call_id" in item]
    return [tool["type"] for tool in request["tools"]], calls


async def test_a_patch_comes_and_goes_back_as_plain_text(client, model):
    talk = patching_talk(client, model)
    assert (await talk.turn()).calls[0].arguments == {"input": PATCH}
    await talk.turn()
    request = model.requests[-1]
    calls = ["custom_tool_call", "function_call", "custom_tool_call_output", "function_call_output"]
    assert kinds(request) == (["function", "custom"], calls)
    assert [item["input"] for item in request["input"] if "input" in item] == [PATCH]


@pytest.mark.parametrize(
    "refusal", ["Invalid value: 'custom'.", "'type' of tool must be 'function'", "tools.1.type: no"]
)
async def test_a_server_that_refuses_gets_a_function_from_then_on(client, model, refusal):
    talk = patching_talk(client, model)
    await talk.turn()
    history = list(talk.history)
    model.objection = lambda request: "custom" in json.dumps(request) and refusal
    await talk.turn()
    await patching_talk(client, model, history).turn()
    _, _, adapted, later = model.requests
    calls = ["function_call"] * 2 + ["function_call_output"] * 2
    assert kinds(adapted) == (["function"] * 2, calls)
    assert (adapted["tools"], adapted["input"]) == (later["tools"], later["input"])


@on_every_api
async def test_another_model_is_sent_it_as_a_functions_call(client, model, talk, api):
    first = patching_talk(client, model)
    await first.turn()
    assert (await talk(api, history=first.history).turn()).text == "DONE"
    sent, arguments = model.bodies[-1].decode(), {"input": PATCH}
    text = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    assert "custom" not in sent
    assert text in sent or json.dumps(text, ensure_ascii=False) in sent
