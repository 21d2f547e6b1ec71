"""Many MCP tools, behind a search."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from subagent_protocol.messages import AssistantMessage, ToolCall
from subagent_protocol.records import Usage
from subagentd.tools.base import READS, ToolError
from subagentd.tools.mcp.catalog import names_by_server
from subagentd.tools.mcp.ranking import ranked
from subagentd.tools.mcp.tool_search import ToolOffer
from tests.outside_tools.test_mcp_servers import UNRULY
from tests.run.hooks.test_hooks_in_a_run import hook
from tests.run.test_grants import respond
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import write_files


def tool(name, description="", always_load=False):
    async def run(arguments, context):
        if arguments.get("dryRun") == "maybe":
            raise ToolError("Expected a boolean.")
        return "ran"

    schema = {"type": "object", "properties": {"dryRun": {"type": "boolean"}}}
    fields = {"parameters": schema, "traits": READS, "always_load": always_load, "run": run}
    return SimpleNamespace(name=f"mcp__{name}", description=description, **fields)


def reply(name, /, **arguments):
    return AssistantMessage([ToolCall("1", name, arguments)], "m", "toolUse", Usage(), 0)


MANY = [tool(f"shop__item_{n}") for n in range(101)]
PAIR = ["search_tools", "call_tool"]


def test_the_search_is_offered_past_a_count_or_a_size():
    def listed(tools):
        return [each.name for each in ToolOffer([], tools).listed]

    assert len(listed(MANY[:100])) == 100
    assert listed(MANY) == listed([tool(f"a__{n}", "x" * 1000) for n in range(12)]) == PAIR
    assert listed([*MANY, tool("db__query", always_load=True)]) == ["mcp__db__query", *PAIR]


def test_names_keep_to_a_bound_and_a_small_server_stays_whole():
    text = names_by_server([*(f"mcp__big__tool_{n}" for n in range(5000)), "mcp__db__query"], 500)
    assert len(text) < 600 and text.endswith("more)\nmcp__db__: query")


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("merge PRs", "git__mergePullRequest"),
        ("new issue", "git__create_issue"),
        ('"pictures" AND (NEAR', "web__shot"),
    ],
)
def test_words_find_the_tool(query, best):
    names = ("git__create_issue_comment", "git__create_issue", "git__mergePullRequest", "a__merge")
    tools = [*MANY, *map(tool, names), tool("web__shot", "Takes a picture.")]
    assert ranked(tools, query)[0].name == f"mcp__{best}"


@pytest.mark.parametrize("inner", [{"a": "1\n"}, '{"a": "1\\n"}', '{"a": "1\n"}'])
def test_a_call_is_stored_as_the_real_one_and_sent_back_in_one_form(inner):
    offer = ToolOffer([], MANY)
    stored = offer.unwrapped(reply("call_tool", name="item_1", arguments=inner))
    assert stored == reply("mcp__shop__item_1", a="1\n")
    sent = reply("call_tool", name="mcp__shop__item_1", arguments='{"a":"1\\n"}')
    assert offer.wrapped(stored) == sent


@pytest.mark.parametrize("given", [{"arguments": "{"}, {"arguments": "[]"}, {"dryRun": True}])
async def test_unclear_arguments_run_nothing_and_return_the_schema(given):
    offer = ToolOffer([], MANY)
    [made] = offer.unwrapped(reply("call_tool", name="mcp__shop__item_1", **given)).calls
    with pytest.raises(ToolError, match='"boolean"'):
        await offer.by_name[made.name].run(made.arguments, None)


async def test_a_slip_runs_only_once_the_model_has_read_the_schema():
    offer = ToolOffer([], MANY)
    item = offer.by_name["mcp__shop__item_1"]
    for arguments in ({"dry_run": True}, {"dry_run": True}, {"dryRun": "maybe"}):
        with pytest.raises(ToolError, match='"boolean"'):
            await item.run(arguments, None)
    offer.unwrapped(reply(item.name))
    assert await item.run({"dry_run": True}, None) == "ran"


@pytest.mark.slow
@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
async def test_guards_see_the_real_tool_and_requests_only_grow_across_a_restart(
    idle_daemon, model, repo, api
):
    require("bwrap", "needs bubblewrap")
    idle_daemon.write_config("models.json", model.config(api=api))
    idle_daemon.write_config("mcp.json", {"mcpServers": {"u": UNRULY | {"env": {"ITEMS": 120}}}})
    settings = {
        "hooks": {"PreToolUse": [hook("cat > seen", "mcp__u__get_item_7")]},
        "permissions": {"deny": ["mcp__u__crash"], "ask": ["mcp__u__where"]},
    }
    write_files(Path(idle_daemon.env["HOME"]), {".claude/settings.json": json.dumps(settings)})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    script = steps(
        call("search_tools", query="read item 7"),
        call("call_tool", name="mcp__u__get_item_7", arguments='{"id": "x"}'),
        call("mcp__u__get_item_8", id="y"),
        call("call_tool", name="mcp__u__get_item_9", arguments="{}"),
        call("call_tool", name="mcp__u__crash", arguments="{}"),
        call("call_tool", name="mcp__u__where", arguments='{"a": 1}'),
    )
    agent = await rpc.spawn(script)
    approval = (await rpc.event("approval_requested", agent))["data"]
    assert approval["command"] == 'mcp__u__where {"a": 1}'
    started = rpc.seen("tool_start")[1]["data"]
    assert (started["tool"], started["arguments"]) == ("mcp__u__get_item_7", {"id": "x"})
    assert json.loads((repo / "seen").read_text())["tool_input"] == {"id": "x"}

    rpc = await idle_daemon.restart()
    await respond(rpc, approval, "once")
    assert "mcp__u__crash" in str((await rpc.wait(agent))["notes"])
    results = await rpc.tool_results(agent)
    assert [each["isError"] for each in results] == [False, False, False, True, True, False]
    assert results[0]["content"].startswith("mcp__u__get_item_7\n")
    assert '"required":["id"]' in results[3]["content"]
    first, *_, before, after = model.requests
    assert first["tools"] == after["tools"] and "crash" not in str(first["tools"])
    old, new = (_unmarked(each.get("messages") or each["input"]) for each in (before, after))
    assert new[: len(old)] == old


@pytest.mark.slow
async def test_a_schema_can_be_had_again_after_a_compaction(idle_daemon, model):
    require("bwrap", "needs bubblewrap")
    idle_daemon.write_config("mcp.json", {"mcpServers": {"u": UNRULY | {"env": {"ITEMS": 120}}}})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    search = call("search_tools", query="get_item_7")
    use = call("call_tool", name="mcp__u__get_item_7", arguments='{"id": "x"}')
    model.script += [search, use | {"sleep_ms": 400}, {"text": "notes"}, search, use]
    agent = await rpc.spawn("the task")
    await model.requested(2)
    await rpc.call("agents.compact", id=agent)
    assert (await rpc.wait(agent))["compactionCount"] == 1
    found, _, again, used = await rpc.tool_results(agent)
    assert (again["content"], used["isError"]) == (found["content"], False)
    first, *_, last = model.requests
    sent = [c["function"]["name"] for m in last["messages"] for c in m.get("tool_calls", ())]
    assert first["tools"] == last["tools"] and set(sent) == set(PAIR)


def _unmarked(messages):
    def without_marks(fields):
        return {k: v for k, v in fields.items() if "cache" not in k}

    return json.loads(json.dumps(messages), object_hook=without_marks)
