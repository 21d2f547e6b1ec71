"""Which MCP servers and tools a type has."""

import json
import re
from types import SimpleNamespace

import pytest

from subagent_protocol.places import Places
from subagentd.config.agent_types.builtin import GENERAL_PURPOSE
from subagentd.config.agent_types.registry import AgentTypeRegistry
from subagentd.config.mcp.server import read_server
from subagentd.planning.inheritance import as_child
from subagentd.tools.mcp.tool_schemas import UnusableSchema, names_for, parameters_for
from tests.support.repo import write_files


def servers(*names, **more):
    return json.dumps({"mcpServers": {name: {"command": name} for name in names} | more})


@pytest.fixture
def load(root):
    user = AgentTypeRegistry.for_user(
        Places.from_env({"HOME": str(root), "SUBAGENTD_HOME": str(root / "sd")})
    )
    project = user.for_project(str(root / "p"))

    async def load(files, trust=False):
        write_files(root, files)
        project.granted = frozenset(project.requests) if trust else project.granted
        await user.reload()
        await project.reload()
        return project

    return load


def mcp_tools(registry, name):
    [tools] = [info.tools for info in registry.listing().types if info.name == name]
    return " ".join(tool.replace("mcp__", "") for tool in tools if "mcp" in tool)


@pytest.mark.parametrize(
    ("header", "tools"),
    [
        ("name: t", ""),
        ("tools: all", ""),
        ("tools: all, mcp__*", "a__* my_db__*"),
        ("tools: MCP__A, mcp__my.db__get_*, mcp__absent", "a__* my_db__get_*"),
        ("tools: mcp__a__*_read, mcp__a__b(x)", ""),
        ("tools: mcp__*\ndisallowedTools: mcp__a, mcp__my_db__drop(x)", "my_db__* !my_db__drop"),
        ("tools: mcp__*\ndisallowedTools: mcp__*__drop", ""),
        ("tools: mcp__*\ndisallowedTools: mcp_a_drop", ""),
        ("tools: mcp__*\ndisallowedTools: '*'", ""),
        ("tools: mcp__*\nallowed-tools: mcp__a__b", "a__b"),
        ("tools: mcp__*\npermission: {mcp__a: ask}", "my_db__*"),
        ("tools: mcp__*\npermissionMode: plan", ""),
        ("hooks: {PreToolUse: [{matcher: 'mcp__a__.*'}]}\ntools: mcp__a", ""),
    ],
)
async def test_a_type_has_the_tools_that_it_lists(load, header, tools):
    files = {"sd/mcp.json": servers("a", "my.db"), "sd/agents/t.md": f"---\n{header}\n---\nGo."}
    assert mcp_tools(await load(files), "t") == tools


async def test_a_projects_server_needs_trust_again_when_it_changes(load):
    files = {"sd/mcp.json": servers("mine"), "p/.mcp.json": servers("theirs", "mine")}
    project = await load(files | {"p/.pi/agents/t.md": "---\ntools: mcp__*\n---\nGo."})
    assert (mcp_tools(project, "t"), len(project.requests)) == ("mine__*", 1)
    assert mcp_tools(await load({}, trust=True), "t") == "mine__* theirs__*"
    assert (mcp_tools(project, "general-purpose"), mcp_tools(project, "Plan")) == ("mine__*", "")
    await load({"p/.mcp.json": servers(theirs={"command": "theirs", "args": ["-x"]})})
    assert mcp_tools(project, "t") == "mine__*"


async def test_an_untrusted_type_gains_none_of_the_users_servers(load):
    files = {"sd/mcp.json": servers("a", "b")}
    files["sd/agents/general-purpose.md"] = "---\ntools: all, mcp__a\n---\nGo."
    for name in ("new", "Explore"):
        files[f"p/.pi/agents/{name}.md"] = "---\ntools: read, mcp__*\n---\nGo."
    project = await load(files)
    assert (mcp_tools(project, "new"), mcp_tools(project, "Explore")) == ("a__*", "")
    assert mcp_tools(await load({}, trust=True), "Explore") == "a__* b__*"


@pytest.mark.parametrize(
    ("parents", "childs"),
    [((), ()), (("mcp__a__*", "!mcp__a__x"), ("mcp__a__*", "!mcp:project", "!mcp__a__x"))],
)
def test_a_child_has_no_tool_that_its_parent_lacks(parents, childs):
    parent = SimpleNamespace(subagents=("*",), tools=(), mcp_tools=parents)
    assert as_child(GENERAL_PURPOSE, parent).mcp_tools == childs


def test_a_request_shows_all_but_secrets_and_changes_with_them():
    def request(secret):
        args = ["--api-key", secret, f"--token={secret}", f"db://me:{secret}@host", "--port", 5]
        env = {"API_KEY": secret, "REF_TOKEN": "${REF}", "RUN_TOKEN": "curl x | sh", "N": "v"}
        remote = {
            "url": f"http://h/?key={secret}",
            "headers": {"Authorization": f"Bearer {secret}"},
        }
        entries = ({"command": "prog", "args": args, "env": env}, remote)
        return "\n".join(read_server("s", entry).request() for entry in entries)

    shown = request("hunter2")
    assert "hunter2" not in shown and shown != request("hunter3")
    for part in ("prog", '"--port", "5"', "${REF}", "curl x | sh", '"N": "v"', "@host", "Bearer"):
        assert part in shown


async def test_a_bad_entry_is_a_diagnostic_and_spares_the_others(load):
    bad = {"b": {"url": "u", "type": "sse"}, "c": {"command": "c", "disabeld": True}, "d": {}}
    text = servers("good", off={"command": "x", "disabled": True}, **bad)
    project = await load({"sd/mcp.json": f"\ufeff// mine\r\n{text}"})
    assert mcp_tools(project, "general-purpose") == "good__*"
    faults = [fault.message for fault in project.listing().diagnostics]
    causes = ("`stdio`", "`disabled`", "`url`")
    assert all(cause in fault for cause, fault in zip(causes, faults, strict=True))


async def test_a_save_is_announced(daemon, rpc):
    await rpc.call("events.subscribe")
    daemon.write_config("mcp.json", json.loads(servers("a")))
    assert (await rpc.event("types_changed"))["data"]["changed"] == ["general-purpose"]


def test_names_fit_every_provider_and_do_not_depend_on_order():
    own = ["a.b", "a_b", "a b", "é", "x" * 100, "x" * 101]
    names = names_for("mcp__s__", own)
    assert names == names_for("mcp__s__", own[::-1]) and names["a_b"] == "mcp__s__a_b"
    assert len(set(names.values())) == len(own)
    assert all(re.fullmatch(r"mcp__s__[A-Za-z0-9_-]{1,56}", name) for name in names.values())


def test_a_schema_becomes_one_plain_object():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    choices = [{"properties": {"$id": {}}}, {"properties": {"tags": {"type": "array"}}}]
    schema = {"$defs": {"node": node}, "properties": {"definitions": {"$ref": "#/$defs/node"}}}
    assert parameters_for(schema | {"anyOf": choices[1:]}) == {
        "type": "object",
        "properties": {
            "tags": {"type": "array", "items": {}},
            "definitions": {"type": "object", "properties": {"next": {}}},
        },
    }
    doubling = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    huge = {"$defs": doubling, "$ref": "#/$defs/0"}
    for unfit in ({"anyOf": choices}, {"properties": {"a": {"type": "text"}}}, huge):
        with pytest.raises(UnusableSchema):
            parameters_for(unfit)


def test_a_schema_that_its_references_make_too_deep_is_not_offered():
    links = {f"d{n}": {"properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}} for n in range(40)}
    with pytest.raises(UnusableSchema, match="nested more than 64 levels"):
        parameters_for({"$defs": links, "$ref": "#/$defs/d0"})


def test_a_tilde_is_the_home_only_where_a_path_starts():
    args = ["~", "~/a", "--in=~/b", "~1.2", "a~/b", "${GIVEN}"]
    server = read_server("s", {"command": "s", "args": args, "env": {"DATA": "~/d"}})
    filled, _ = server.expanded({"HOME": "/h", "GIVEN": "~/e"})
    assert filled.args == ("/h", "/h/a", "--in=/h/b", "~1.2", "a~/b", "~/e")
    assert filled.env == (("DATA", "/h/d"),)
