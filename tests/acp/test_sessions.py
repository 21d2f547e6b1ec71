"""Options, the life of a session, the editor's MCP servers, diffs and logging in."""

import asyncio
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from acp import RequestError, schema

from subagent_protocol import __version__
from tests.clients.team import delegate
from tests.outside_tools.test_mcp_servers import UNRULY
from tests.support.cli import Cli
from tests.support.model import HANG, call, offered, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

pytestmark = pytest.mark.lengthy

ACP = ("subagent", "acp")
ENTRY = Path(__file__).parents[2] / "clients/acp-registry/subagentd"
SECRET = "s3cret-of-the-editor-0123456789"


def current(answer):
    return {option.category: option.current_value for option in answer.config_options}


async def choose(editor, session, option, value):
    return await editor.agent.set_config_option(session_id=session, config_id=option, value=value)


async def test_a_session_from_its_options_to_its_deletion(open_editor, idle_daemon, model, repo):
    require("bwrap", "needs bubblewrap")
    models = [{"id": "mock"}, {"id": "deep", "reasoning": True}]
    idle_daemon.write_config("models.json", model.config(models=models))
    write_files(repo, {".pi/agents/reader.md": "---\ndescription: Reads.\ntools: read\n---\nRead."})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    first, editor = await asyncio.gather(open_editor(ACP), open_editor(ACP))
    await refuses_a_type_that_another_editor_chose(first, editor, repo)
    await keeps_choices_for_another_bridge(first, editor, rpc, model, repo)
    await takes_no_prompt_behind_a_failed_load(editor, rpc)
    await refuses_a_type_that_has_gone(editor, rpc, repo)
    await shows_what_was_overwritten(editor, model, repo)
    await resumes_and_closes(editor, rpc)
    await deletes_only_what_is_merged(editor, rpc, repo)


async def keeps_choices_for_another_bridge(first, editor, rpc, model, repo):
    session = await first.new()
    await first.agent.set_session_mode(session_id=session, mode_id="Explore")
    assert current(await first.gets("config_option_update"))["mode"] == "Explore"
    await choose(first, session, "model", "mock/deep")
    chosen = current(await choose(first, session, "thinking", "high"))
    assert chosen == {"mode": "Explore", "model": "mock/deep", "thought_level": "high"}
    for option, value, why in [("modle", "x", "mean 'model'"), ("thinking", True, "no thinking")]:
        with pytest.raises(RequestError, match=why):
            await choose(first, session, option, value)
    await first.quit()

    loaded = await editor.load(session)
    assert (loaded.modes.current_mode_id, current(loaded)) == ("Explore", chosen)
    await editor.prompt(session, steps(call("write", path="made", content="")))
    assert not (repo / "made").exists()
    assert (model.requests[-1]["model"], model.requests[-1]["reasoning_effort"]) == ("deep", "high")
    await choose(editor, session, "thinking", "low")
    await editor.prompt(session, "Again")
    assert (model.requests[-1]["model"], model.requests[-1]["reasoning_effort"]) == ("deep", "low")
    await choose(editor, session, "model", "mock/mock")
    await editor.prompt(session, "And again")
    assert (await rpc.get(session))["model"] == "mock/mock"
    with pytest.raises(RequestError, match="Nothing is left"):
        await editor.load("editor-0123456789ab")


async def refuses_a_type_that_another_editor_chose(first, editor, repo):
    await choose(first, session := await first.new(), "type", "Explore")
    await editor.load(session)
    await choose(editor, session, "type", "general-purpose")
    await editor.prompt(session, "Hello")
    script = steps(call("write", path="theirs", content=""))
    with pytest.raises(RequestError, match="began this session as general-purpose"):
        await first.prompt(session, script)
    assert not (repo / "theirs").exists()
    assert await first.prompt(session, script) == "end_turn"
    assert (repo / "theirs").exists()
    first.updates.clear()


async def takes_no_prompt_behind_a_failed_load(editor, rpc):
    loading = asyncio.create_task(editor.load(session := "editor-0123456789ac"))
    while not loading.done():
        with pytest.raises(RequestError, match="not open"):
            await editor.prompt(session, "Hello")
    assert "Nothing is left" in str(loading.exception())
    assert (await rpc.refused("agents.get", id=session)).kind == "notFound"


async def refuses_a_type_that_has_gone(editor, rpc, repo):
    await choose(editor, session := await editor.new(), "type", "reader")
    await rpc.call("events.subscribe", cwd=str(repo))
    (repo / ".pi/agents/reader.md").unlink()
    await rpc.event("types_changed")
    with pytest.raises(RequestError, match="'reader' has gone"):
        await editor.prompt(session, "Hello")


async def shows_what_was_overwritten(editor, model, repo):
    token = "ghp_" + "a1B2" * 9
    files = {"a": f"former {token}\n", "b": "bee\n", "c": "sea\n", "big": "x\n" * 200_000}
    write_files(repo, files)
    patch = "*** Begin Patch\n*** Add File: b\n+new\n*** Delete File: c\n*** Add File: d\n+dee\n"
    script = steps(
        call("write", path="a", content="later\n"),
        call("apply_patch", input=patch + "*** End Patch"),
        call("write", path="big", content="small\n"),
    )
    await editor.prompt(session := await editor.new(), script)
    write, patched, big = calls = editor.calls()
    [diff] = write["content"]
    assert diff["old_text"].startswith("former ") and token not in diff["old_text"]
    assert (diff["path"], diff["new_text"]) == (f"{repo}/a", "later\n")
    assert [(each.get("old_text"), each["new_text"]) for each in patched["content"]] == [
        ("bee\n", "new\n"),
        ("sea\n", ""),
        (None, "dee\n"),
    ]
    assert ["too large" in each["content"]["text"] for each in big["content"]] == [True]
    assert b"former" not in model.bodies[-1]
    await editor.load(session)
    assert editor.calls() == calls


async def resumes_and_closes(editor, rpc):
    turn = editor.begin(session := await editor.new(), steps({"text": "On.", **call("ls")}, HANG))
    await editor.shows("On.")
    await editor.agent.close_session(session_id=session)
    assert (await turn, (await rpc.get(session))["status"]) == ("cancelled", "stopped")
    with pytest.raises(RequestError, match="not open"):
        await editor.prompt(session, "Hello")
    editor.updates.clear()
    resumed = await editor.agent.resume_session(session_id=session, cwd=editor.cwd)
    assert current(resumed)["mode"] == "general-purpose"
    await editor.prompt(session, steps({"text": "Back."}))
    assert (editor.text(), editor.text("user_message"), editor.calls()) == ("Back.", "", [])

    await editor.load(watched := await rpc.spawn(steps(HANG)))
    await editor.agent.close_session(session_id=watched)
    with pytest.raises(RequestError, match=r"(?i)stop it"):
        await editor.agent.delete_session(session_id=watched)
    assert (await rpc.get(watched))["status"] == "running"
    await rpc.call("agents.abort", id=watched)


async def deletes_only_what_is_merged(editor, rpc, repo):
    record = await rpc.run(steps(call("write", path="work", content="w")), isolation="worktree")
    with pytest.raises(RequestError) as refusal:
        await editor.agent.delete_session(session_id=record["id"])
    assert refusal.value.data == {"kind": "unmerged"}
    assert "w" in git(repo, "show", f"{record['worktree']['branch']}:work")

    await editor.prompt(session := await editor.new(), "Hello")
    with pytest.raises(RequestError, match="no session"):
        await editor.agent.delete_session(session_id=(await rpc.get(session))["id"][:-1])
    for _ in range(2):
        await editor.agent.delete_session(session_id=session)
    assert (await rpc.refused("agents.get", id=session)).kind == "notFound"
    with pytest.raises(RequestError, match="Nothing is left"):
        await editor.load(session)


def stdio(name, **env):
    variables = [schema.EnvVariable(name=key, value=value) for key, value in env.items()]
    return schema.McpServerStdio(name=name, env=variables, **UNRULY)


@pytest.mark.slow
async def test_the_editors_servers_are_confined_and_never_stored(
    open_editor, idle_daemon, model, repo, env
):
    require("bwrap", "needs bubblewrap")
    own = UNRULY | {"env": {"WHOSE": "users"}}
    idle_daemon.write_config("mcp.json", {"mcpServers": {"both": own}})
    write_files(repo, {".zed/settings.json": '// "\n{"context_servers": {"\\u0061dded": {},},}'})
    await idle_daemon.start()
    editor, rpc = await open_editor(ACP), await idle_daemon.connect()
    servers = [
        stdio("mine", MY_TOKEN=SECRET, PLAIN="${HOME}"),
        stdio("both", WHOSE="editors"),
        stdio("added"),
        schema.SseMcpServer(name="old", url=model.url, headers=[]),
    ]
    session = (await editor.agent.new_session(cwd=editor.cwd, mcp_servers=servers)).session_id
    script = steps(
        call("mcp__mine__where"),
        call("mcp__mine__shell", command=f"cat {repo}/README.md"),
        call("mcp__both__where"),
        call("mcp__mine__crash"),
    )
    await editor.prompt(session, script)
    mine, read, both, crash = [each["content"] for each in await rpc.tool_results(session)]
    assert json.loads(mine)["env"]["PLAIN"] == "${HOME}" and "MY_TOKEN" in mine
    assert "No such file" in read and "out of luck" in crash
    assert json.loads(both)["env"]["WHOSE"] == "users"
    assert not [name for name in offered(model.requests[-1]) if "added" in name]
    assert "'added' is not passed on" in editor.text() and "'old' must have" in editor.text()

    asked = len(model.requests)
    turn = editor.begin(session, steps(HANG))
    await model.requested(asked + 1)
    assert "mcp__mine__where" in offered(model.requests[-1])
    await idle_daemon.restart()
    await editor.shows("MCP servers are missing")
    await editor.agent.cancel(session_id=session)
    await turn
    assert (await editor.quit())[0] == 0
    stored = [path for path in Path(env["SUBAGENTD_HOME"]).rglob("*") if path.is_file()]
    assert not [path for path in stored if SECRET.encode() in path.read_bytes()]


@pytest.mark.slow
async def test_a_subagent_has_the_servers_of_its_parents_run(rpc, repo, model):
    require("bwrap", "needs bubblewrap")
    boss = (
        "---\ndescription: Leads.\ntools: read, mcp__*\nallowed_subagents: general-purpose\n---\n"
    )
    write_files(repo, {".pi/agents/boss.md": boss})
    script = steps(delegate({"text": "Here."}, subagent_type="general-purpose"))
    await rpc.run(script, type="boss", mcpServers=[{"name": "a", **UNRULY}])
    assert ["mcp__a__where" in offered(request) for request in model.requests] == [True] * 3


async def test_neither_a_model_nor_a_schedule_can_give_a_server(rpc, repo):
    spawn = {"prompt": "Hello", "cwd": str(repo), "mcpServers": [{"name": "a", **UNRULY}]}
    assert "Only a person" in str(await rpc.refused("agents.spawn", caller="model", **spawn))
    assert "never stored" in str(await rpc.refused("schedules.add", spawn=spawn, everySeconds=600))
    spawn["mcpServers"][0]["sandbox"] = False
    assert "sandbox" in str(await rpc.refused("agents.spawn", **spawn))


def test_the_registrys_entry_is_for_this_version():
    entry = json.loads((ENTRY / "agent.json").read_text())
    assert (entry["id"], entry["version"]) == (ENTRY.name, __version__)
    assert entry["distribution"]["uvx"]["package"] == f"subagentd=={__version__}"
    icon = ElementTree.parse(ENTRY / "icon.svg").getroot()
    assert (icon.get("width"), icon.get("height")) == ("16", "16")
    colours = {part.get(name) for part in icon.iter() for name in ("fill", "stroke")}
    assert colours <= {"currentColor", "none", None}


@pytest.mark.slow
async def test_an_editor_from_the_registry_logs_in(open_editor, idle_daemon, model, env, repo):
    idle_daemon.write_config("models.json", model.config(apiKey="$MOCK_KEY"))
    idle_daemon.write_config("subagents.json", {"defaultModel": "mock/mock"})
    entry = json.loads((ENTRY / "agent.json").read_text())
    args = entry["distribution"]["uvx"]["args"]
    editor = await open_editor((entry["id"], *args))
    assert editor.hello.auth_methods == []
    for announced in ({"auth": {"terminal": True}}, {"_meta": {"terminal-auth": True}}):
        capabilities = schema.ClientCapabilities.model_validate(announced)
        hello = await editor.agent.initialize(protocol_version=1, client_capabilities=capabilities)
        [login] = hello.auth_methods
        assert login.type == "terminal"
    assert login.field_meta["terminal-auth"]["command"] == f"{Path(sys.executable).parent}/subagent"
    with pytest.raises(RequestError) as refusal:
        await editor.prompt(session := await editor.new(), "Hello")
    assert refusal.value.code == -32000

    for words, provider, status in [(login.args, "mok", 1), ([*args, *login.args], "mock", 0)]:
        terminal = await Cli(env, repo).on_terminal(*words)
        await terminal.shows("Provider")
        terminal.type(f"{provider}\n")
        await terminal.shows("Key for")
        await terminal.type_hidden(f"{SECRET}\n")
        assert await terminal.finish() == status
        assert SECRET not in terminal.raw
        terminal.close()
    await editor.agent.authenticate(method_id=login.id)
    assert await editor.prompt(session, "Hello") == "end_turn"
