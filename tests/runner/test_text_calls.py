import json

import pytest

from subagentd.runner.text_calls import MAX_CHARS, written_call
from subagentd.tools.builtin import builtin_tools
from tests.support.model import HANG, call, steps

TOOLS = {name: tool.parameters for name, tool in builtin_tools().items()}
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
    "qwen2.5-coder": f"<tools>\n{JSON}\n</tools>",
    "tag": "<read>\n<path>a</path>\n</read>",
    "json": JSON,
    "json, indented": json.dumps([json.loads(JSON)], indent=4),
    "json, name last": f'{{"arguments": {ARGS}, "name": "read"}}',
    "json, envelope": f'{{"tool_calls": [{{"id": "c1", "type": "function", "function": {JSON}}}]}}',
}


def is_call(reply):
    return written_call(reply, TOOLS) == "meant"


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_a_call_unless_it_is_quoted(name):
    form = FORMS[name]
    for reply in (
        form,
        f"The file should tell.\n\n{form}\n",
        f"<think>Hm.</think>{form}",
        f"```\n{form}\n```",
        f"I'll check the format of the example:\n```json\n{form}\n```\nThat will tell us.",
        f"{form}\n\nThe file is fine.",
        f"Ich lese die Datei:\n```\n{form}\n```",
    ):
        assert is_call(reply), reply
    ends_in_json = form.rstrip("]").endswith(f"{ARGS}}}") or name.startswith("json")
    one_line = form.replace("\n", "")
    for reply in (
        f"The parser now takes this:\n\n```\n{form}\n```\nAll tests pass.",
        f"Let me show the README:\n````md\n```\n{form}\n```\n````",
        f"```\n{form}\n```\nThat is the syntax. Let me know if you need more.",
        f"A call looks like this:\n\n{form}" + "\n\nThat is all." * ends_in_json,
        f"It failed on `{one_line}` (twice)",
        f"It failed on {one_line} and is mended now.",
        "From the log:\n" + "\n".join(f"> {line}" for line in form.split("\n")),
        json.dumps({"finding": form}),
        f"<think>\n{form}\n</think>\nIt is 4.",
    ):
        assert not is_call(reply), reply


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
    assert is_call(reply) is expected


@pytest.mark.parametrize(
    "form",
    [
        *(form for name, form in FORMS.items() if name.startswith("json")),
        '{"name": "ls", "arguments": {}}',
        '{"tool": "read", "path": "a"}',
        "{'name': 'read_file', 'args': {'file_path': 'a'}}",
        json.dumps({"name": "read", "arguments": ARGS}),
        '{"name": "write", "arguments": {"path": "a", "content": "}\n\\" {"}',
    ],
)
def test_json_that_ends_a_reply_is_a_call_whatever_leads_up_to_it(form):
    for lead in ("I will do it. ", "Voil\u00e0 : ", "For example:\n\n"):
        assert is_call(lead + form)
        assert is_call(f"{lead}\n```json\n{form}\n```")


@pytest.mark.parametrize(
    "reply",
    [
        'Let me sum up:\n```python\nwrite_file(path="a", overwrite=True)\n```\nIt passes.',
        'We will need to call it so:\n```python\nread(path="a")\n```',
        'The API\n\nwrite(path="a", content="x")',
        'read_file(path="x") now raises (it returned None)',
        "read(size=1024)",
        '[write(path="a")]',
        '{"name": "bash", "args": {"a": 1}}',
        f'{{"fixture": {JSON}}}',
        "<tools>\n<name>gcc</name>\n</tools>",
        "<read>\n<title>Emma</title>\n</read>",
        "<read>\n<path>a</path> is the element (see above)",
    ],
)
def test_code_and_data_need_a_whole_call_with_the_tools_own_parameters(reply):
    assert not is_call(reply)


async def test_a_call_as_text_is_warned_of_and_ends_the_run_if_the_next_reply_is_one_too(rpc):
    text = {"text": FORMS["qwen3-coder"]}
    record = await rpc.run(steps(text, call("ls"), text, call("ls")))
    assert (record["status"], len(record["notes"])) == ("completed", 1)
    record = await rpc.run(steps(text, text))
    assert (record["status"], record["reason"], record["turnCount"]) == ("error", "provider", 2)
    assert "as text" in record["error"] and record["error"] in record["notes"]
    assert "not done" in (await rpc.run(steps(text, {"text": "All set."})))["notes"][-1]
    requoted = {"text": f"```json\n{JSON}\n```\nThat is the format."}
    record = await rpc.run(steps({"text": JSON}, requoted))
    assert record["status"] == "completed" and "not done" not in str(record["notes"])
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
