import json
import os

import pytest

from subagentd.providers.base import Model
from subagentd.runner.patch_offer import shown_to
from subagentd.tools.builtin import builtin_tools

WITH_PATH = {
    "read": {},
    "write": {"content": "x"},
    "edit": {"edits": [{"oldText": "a", "newText": "b"}]},
    "grep": {"pattern": "a"},
    "find": {"pattern": "*"},
    "ls": {},
}


def test_the_tools_have_their_known_names_and_small_inline_schemas():
    tools = builtin_tools()
    assert [(name, *tool.parameters["properties"]) for name, tool in tools.items()] == [
        ("read", "path", "offset", "limit", "why"),
        ("bash", "command", "timeout", "needs", "hosts", "readPath", "why"),
        ("edit", "path", "edits"),
        ("write", "path", "content"),
        ("apply_patch", "input"),
        ("grep", "pattern", "path", "glob", "ignoreCase", "literal", "context", "limit", "why"),
        ("find", "pattern", "path", "limit", "why"),
        ("ls", "path", "limit", "why"),
    ]
    assert [name for name in tools if tools[name].traits.parallel] == ["read", "grep", "find", "ls"]
    for name in ("gpt-5", "any other"):
        shown = shown_to(Model(provider="", id=name, api="", base_url=""), tools.values())
        sent = json.dumps([(tool.description, tool.parameters) for tool in shown])
        assert "$ref" not in sent and "title" not in sent
        assert len(sent) < 3000


@pytest.mark.parametrize("tool", WITH_PATH)
async def test_a_bad_path_is_explained(refusal, folder, tool):
    os.mkfifo(folder / "fifo")
    (folder / "loop").symlink_to("loop")
    (folder / "file").touch()
    for path, cause in [
        ("a\0b", "NUL"),
        ("\ud800", "surrogate"),
        (7, "Expected `str`"),
        ("x" * 100_000, "too long"),
        ("loop", "symbolic links"),
        ("file/below", "Not a directory"),
        ("fifo", "fifo"),
    ]:
        assert cause in await refusal(tool, path=path, **WITH_PATH[tool])
    assert (folder / "fifo").is_fifo()


async def test_plain_slips_are_forgiven(call, folder):
    (folder / "f").write_text("a\nb\n")
    assert await call("read", file_path="f", offset="2", limit=None) == "b\n"
    assert await call("bash", command="echo a", timeout="9", description="Prints") == "a\n"
    await call("edit", path="f", oldText="a", newText="c")
    await call("edit", path="f", old_string="c", new_string="d")
    await call("edit", path="f", edits='[{"oldText": "d", "newText": "e"}]')
    await call("edit", path="f", edits={"oldText": "e", "newText": "f"})
    assert (folder / "f").read_text() == "f\nb\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("read", {}, "missing required field `path`"),
        ("read", {"path": "f", "limit": -1}, "$.limit"),
        ("bash", {"command": "true", "cwd": "/"}, "bash takes: command, timeout"),
        ("bash", {"command": "true", "timeout": "nan"}, "$.timeout"),
        ("bash", {"command": "echo a\0b"}, "NUL"),
        ("bash", {"command": "echo \ud800"}, "surrogate"),
        ("write", {"path": "f", "content": "\ud800"}, "surrogate"),
        ("write", {"path": "f", "content": None}, "`content`"),
        ("edit", {"path": "f", "edits": "[{"}, "edit takes"),
        ("edit", {"path": "f", "edits": []}, "$.edits"),
        ("edit", {"path": "f", "oldText": "a"}, "`newText`"),
        ("grep", {"pattern": "a\nb"}, "one line"),
        ("find", {"pattern": "{a,b}" * 30}, "alternatives"),
    ],
)
async def test_bad_arguments_are_named(refusal, folder, tool, arguments, cause):
    assert cause in await refusal(tool, **arguments)
    assert not os.listdir(folder)
