import json

import pytest

from subagentd.runner.text_calls import MAX_CHARS, written_call
from tests.support.model import HANG, call, steps

TOOLS = ("read", "write", "bash", "ls")
ARGS = '{"path": "a"}'
JSON = f'{{"name": "read", "arguments": {ARGS}}}'
XML = "<function=read>\n<parameter=path>\na\n</parameter>\n</function>"
INVOKE = '<{0}invoke name="read">\n<{0}parameter name="path">a</{0}parameter>\n</{0}invoke>'
BAR = "\uff5c"


def deepseek(*tokens):
    return "".join(f"<{BAR}{token}{BAR}>".replace(" ", "\u2581") for token in tokens)


FORMS = {
    "hermes": f"<tool_call>\n{JSON}\n</tool_call>",
    "qwen3-coder": f"<tool_call>\n{XML}\n</tool_call>",
    "qwen3-coder, unopened": f"{XML}\n</tool_call>",
    "llama": f'<|python_tag|>{{"name": "read", "parameters": {ARGS}}}',
    "llama, tag": f"<function=read>{ARGS}</function>",
    "llama, python": '[read(path="a")]',
    "mistral": f"[TOOL_CALLS]read[ARGS]{ARGS}",
    "mistral, list": f"[TOOL_CALLS][{JSON}]",
    "deepseek": deepseek("tool calls begin", "tool call begin") + f"ls{deepseek('tool sep')}{ARGS}",
    "deepseek, dsml": INVOKE.format(f"{BAR}DSML{BAR}"),
    "harmony": f"<|channel|>commentary to=functions.read <|constrain|>json<|message|>{ARGS}",
    "harmony, stripped": f"assistant to=functions.read commentary json\n{ARGS}",
    "glm": "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>a</arg_value>\n</tool_call>",
    "kimi": f"<|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{ARGS}",
    "gemma": '<|tool_call>call:read{path:<|"|>a<|"|>}<tool_call|>',
    "gemini": 'print(default_api.read(path="a"))',
    "invoke": f"<function_calls>\n{INVOKE.format('')}\n</function_calls>",
    "tag": "<read>\n<path>a</path>\n</read>",
    "json": JSON,
    "json, indented": json.dumps([json.loads(JSON)], indent=4),
    "json, name last": f'{{"arguments": {ARGS}, "name": "read"}}',
    "json, envelope": f'{{"tool_calls": [{{"id": "c1", "type": "function", "function": {JSON}}}]}}',
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_is_a_call_unless_it_is_quoted(form):
    for reply in (
        form,
        f"The file should tell.\n\n{form}\n",
        f"<think>Hm.</think>{form}",
        f"```\n{form}\n```",
        f"I'll check the format of the example:\n```json\n{form}\n```\nThat will tell us.",
        f"{form}\n\nThe file is fine.",
    ):
        assert written_call(reply, TOOLS), reply
    one_line = form.replace("\n", "")
    for reply in (
        f"The parser now takes this:\n\n```\n{form}\n```",
        f"Let me show the README:\n````md\n```\n{form}\n```\n````",
        f"```\n{form}\n```\nThat is the syntax. Let me know if you need more.",
        f"A call looks like this:\n\n{form}",
        f"It failed on `{one_line}` (twice)",
        f"It failed on {one_line} and is mended now.",
        "From the log:\n" + "\n".join(f"> {line}" for line in form.split("\n")),
        json.dumps({"finding": form}),
        f"<think>\n{form}\n</think>\nIt is 4.",
    ):
        assert not written_call(reply, TOOLS), reply


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"Reading it.[TOOL_CALLS]read{ARGS}", True),
        ("I'll make it.\n\n<function=create_file>\n<parameter=path> a\n<parameter=text> hi", True),
        (f"Not `<tool_call>{{}}` but this.<tool_call>{JSON}</tool_call>", True),
        ("<tool_call>" + json.dumps({"name": "write", "arguments": "x" * MAX_CHARS}), True),
        ("Qwen puts calls in <tool_call> tags (Mistral uses [TOOL_CALLS])", False),
        ('{"name": "get_weather", "arguments": {"city": "Oslo"}}', False),
        ('{"name": "read", "parameters": {"type": "object"}}', False),
        ('{"name": "read", "version": "1.0"}', False),
        ("<tools>\n<tool>hammer</tool>\n</tools>", False),
    ],
    ids=range(9),
)
def test_calls_that_are_run_in_or_broken_count_and_data_does_not(reply, expected):
    assert written_call(reply, TOOLS) is expected


async def test_a_call_as_text_is_warned_of_and_ends_the_run_if_the_next_reply_is_one_too(rpc):
    text = {"text": FORMS["qwen3-coder"]}
    record = await rpc.run(steps(text, call("ls"), text, call("ls")))
    assert (record["status"], len(record["notes"])) == ("completed", 1)
    record = await rpc.run(steps(text, text))
    assert (record["status"], record["reason"], record["turnCount"]) == ("error", "provider", 2)
    assert "as text" in record["error"] and record["error"] in record["notes"]
    assert "not done" in (await rpc.run(steps(text, {"text": "All set."})))["notes"][-1]
    record = await rpc.run(steps({"text": JSON}), outputSchema={"required": ["name"]})
    assert (record["output"], record.get("notes")) == (json.loads(JSON), None)


async def test_an_answer_with_no_call_is_noted_only_where_work_was_expected(rpc):
    async def noted(*script, **options):
        return "without calling any" in str((await rpc.run(steps(*script), **options)).get("notes"))

    claim = {"text": "I have fixed the parser."}
    assert await noted(claim)
    assert await noted(isolation="worktree")
    assert not await noted({"text": "It is 4."})
    assert not await noted(claim, type="Explore")
    assert not await noted(claim, call("ls"), {"text": "1"}, outputSchema={"type": "integer"})


async def test_the_counts_survive_a_restart(daemon, rpc, model):
    text, hang = {"text": JSON}, HANG | {"times": 1}
    writer = await rpc.spawn(steps(text, text | hang))
    looper = await rpc.spawn(steps(*[call("ls")] * 5, call("ls") | hang, *[call("ls")] * 6))
    await model.requested(8)
    rpc = await daemon.restart()
    assert (await rpc.wait(writer))["status"] == "error"
    assert (await rpc.wait(looper))["reason"] == "loop"
