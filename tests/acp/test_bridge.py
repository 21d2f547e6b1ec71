"""The SDK is slow to import, so one bridge process serves several checks."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from acp import RequestError, schema

from tests.clients.team import BOSS, delegate
from tests.support.model import HANG, call, contents, steps
from tests.support.needs import require
from tests.support.repo import write_files

pytestmark = pytest.mark.lengthy

PAGE = Path(__file__).parents[2] / "docs/editors.md"
ASK = call("bash", command="echo ran >> log", needs="unsandboxed", why="Just because.")


def documented_commands():
    section = PAGE.read_text().partition("## ACP editors\n")[2].partition("\n## ")[0]
    for language, code in re.findall(r"```(json|lua|elisp)\n(.*?)```", section, re.S):
        if language == "json":
            [server] = json.loads(code)["agent_servers"].values()
            yield server["command"], *server["args"]
        else:
            [words] = re.findall(r"(?:default = \{|acp-make-client)(.*)", code)
            yield tuple(re.findall(r'"(.*?)"', words))


async def test_an_editor_set_up_from_the_docs_works(open_editor, daemon, model, repo):
    require("bwrap", "needs bubblewrap")
    commands = list(documented_commands())
    assert len(commands) == 4
    [command] = set(commands)
    editor, other = await asyncio.gather(open_editor(command, COLOUR="teal"), open_editor(command))
    rpc = await daemon.connect()
    await rpc.call("events.subscribe")
    await rpc.call("queue.pause")  # a person's prompt does not wait for it
    await streams_text_tools_and_diffs(editor, rpc, repo)
    await sends_context_and_refuses_the_rest(editor, rpc, model)
    await offers_types_as_modes(editor, rpc)
    await asks_for_permission(editor, rpc, repo)
    await offers_a_prefix_for_the_project(editor, rpc, repo)
    await names_the_path_that_is_asked_for(editor, daemon)
    await puts_a_question_and_spells_out_controls(editor, rpc)
    await shows_each_note_once_and_only_the_last_count(editor)
    await follows_a_team(editor, rpc, repo)
    await steers_and_cancels(editor, rpc)
    await says_why_a_run_ended(editor, rpc)
    await outlives_the_editor_and_the_daemon(editor, other, daemon, rpc, model, repo)


async def streams_text_tools_and_diffs(editor, rpc, repo):
    session, long = await editor.new(), "a line\n" * 1000
    script = steps(
        {"thinking": "Let me see.", "text": "First.", **call("write", path="a.txt", content=long)},
        {
            "calls": [
                call("edit", file_path="README.md", old_string="hello", new_string=long),
                call("edit", path="a.txt", edits=[{"oldText": "absent", "newText": "b"}]),
                call("read", path="./a.txt", offset=1000),
                call("bash", command="echo $COLOUR"),
            ]
        },
        {"chunks": 5, "text": "end", "delay_ms": 8},
    )
    assert await editor.prompt(session, script) == "end_turn"
    assert editor.text() == "First." + "word " * 5 + "end"
    assert (editor.text("agent_thought"), editor.text("user_message")) == ("Let me see.", "")
    write, edit, missed, read, bash = calls = editor.calls()
    assert [(each["kind"], each["status"]) for each in calls] == [
        ("edit", "completed"),
        ("edit", "completed"),
        ("edit", "failed"),
        ("read", "completed"),
        ("execute", "completed"),
    ]
    assert write["content"][0]["new_text"] == long
    [diff] = edit["content"]
    assert (diff["path"], diff["old_text"], diff["new_text"]) == (
        f"{repo}/README.md",
        "hello",
        long,
    )
    assert "was not found" in missed["content"][0]["content"]["text"]
    assert [(at["path"], at["line"]) for at in read["locations"]] == [(f"{repo}/a.txt", 1000)]
    assert bash["content"][0]["content"]["text"] == "```\nteal\n```"

    said = editor.text()
    await editor.load(session)
    assert (editor.text(), editor.text("user_message"), editor.calls()) == (said, script, calls)
    assert await editor.prompt(session, steps({"text": "Again."})) == "end_turn"
    assert editor.text() == said + "Again."
    record = await rpc.get(session)
    assert (record["run"], record["foreground"], record["cwd"]) == (2, True, str(repo))


async def sends_context_and_refuses_the_rest(editor, rpc, model):
    session = await editor.new()
    image = schema.ImageContentBlock(type="image", data="AAAA", mime_type="image/png")
    with pytest.raises(RequestError, match="no images"):
        await editor.prompt(session, "Look", image)
    with pytest.raises(RequestError, match="empty"):
        await editor.prompt(session, " ")
    assert (await rpc.refused("agents.get", id=session)).kind == "notFound"
    link = schema.ResourceContentBlock(type="resource_link", name="b", uri="file:///a%20b.py")
    unsaved = schema.TextResourceContents(uri="file:///c.md#L2:3", text="```\nunsaved\n")
    embedded = schema.EmbeddedResourceContentBlock(type="resource", resource=unsaved)
    await editor.prompt(session, "Compare", link, embedded)
    assert contents(model.requests[-1])[-1] == (
        "Compare /a b.py /c.md (L2:3)\n\n"
        "/c.md (L2:3), as the editor has it:\n````\n```\nunsaved\n````"
    )
    with pytest.raises(RequestError, match="No agent"):
        await editor.load("nothing")
    with pytest.raises(RequestError, match="not open"):
        await editor.prompt("nothing", "Hello")
    with pytest.raises(RequestError, match="absolute"):
        await editor.agent.new_session(cwd="here", mcp_servers=[])
    with pytest.raises(RequestError, match="cursor"):
        await editor.agent.list_sessions(cursor="x")


async def offers_types_as_modes(editor, rpc):
    opened = await editor.agent.new_session(cwd=editor.cwd, mcp_servers=[])
    session, modes = opened.session_id, opened.modes
    assert modes.current_mode_id == "general-purpose"
    assert {mode.id for mode in modes.available_modes} == {"general-purpose", "Explore", "Plan"}
    with pytest.raises(RequestError, match="Did you mean 'Explore'"):
        await editor.agent.set_session_mode(session_id=session, mode_id="Explor")
    await editor.agent.set_session_mode(session_id=session, mode_id="Explore")
    await editor.prompt(session, "Hello")
    assert (await rpc.get(session))["type"] == "Explore"
    with pytest.raises(RequestError, match="keeps its type"):
        await editor.agent.set_session_mode(session_id=session, mode_id="Plan")
    assert editor.of("current_mode_update")[-1].current_mode_id == "Explore"


async def asks_for_permission(editor, rpc, repo):
    session = await editor.new()
    turn = editor.begin(session, steps(ASK, ASK, ASK, ASK))
    asked, answer = await editor.permissions.get()
    assert asked.tool_call_id == editor.calls()[0]["tool_call_id"]
    shown = asked.content[0].content.text
    assert "outside the sandbox. Reason: Just because.\n    echo ran >> log" in shown
    answer.set_result("reject_once")

    _, overtaken = await editor.permissions.get()
    [approval] = (await rpc.call("approvals.list"))["approvals"]
    await rpc.call("approvals.respond", approvalId=approval["approvalId"], decision="once")
    _, answer = await editor.permissions.get()
    assert overtaken.cancelled()
    assert editor.text().count("Answered elsewhere. Approved.") == 1
    answer.set_result("allow_always")
    assert await turn == "end_turn"
    assert (repo / "log").read_text() == "ran\n" * 3


async def offers_a_prefix_for_the_project(editor, rpc, repo):
    asks = [call("bash", command=f"touch made {name}", needs="unsandboxed") for name in "ab"]
    turn = editor.begin(await editor.new(), steps(*asks))
    _, answer = await editor.permissions.get()
    answer.set_result(
        "Allow for this project: commands that start with `touch made` outside the sandbox"
    )
    assert await turn == "end_turn"
    assert (repo / "b").exists()


async def names_the_path_that_is_asked_for(editor, daemon):
    path = f"{daemon.env['HOME']}/notes"
    Path(path).write_text("private")
    turn = editor.begin(await editor.new(), steps(call("read", path=path, why="Because.")))
    asked, answer = await editor.permissions.get()
    assert (asked.kind, asked.title) == ("read", f"read {path}")
    assert asked.tool_call_id != editor.calls()[0]["tool_call_id"]
    answer.set_result("allow_once")
    assert await turn == "end_turn"


async def shows_each_note_once_and_only_the_last_count(editor):
    refused = [call("write", path=f".git/hooks/{number}", content="") for number in range(12)]
    script = steps(*refused[:11], call("notify_parent", message="Look."), refused[11])
    assert await editor.prompt(await editor.new(), script) == "end_turn"
    assert (editor.text().count("> Denied: "), editor.text().count("Notice: Look.")) == (11, 1)
    assert "Denied: 2 more" in editor.text()


async def puts_a_question_and_spells_out_controls(editor, rpc):
    session, odd, spelled = await editor.new(), "\x1b[2J\u202e", r"\x1b[2J\u202e"
    script = steps(
        {"thinking": odd, "text": odd, **call("write", path="odd", content=odd)},
        call("read", path="odd"),
        call("ask_parent", question="Which?"),
    )
    assert await editor.prompt(session, script) == "end_turn"
    assert "The agent asks: Which?" in editor.text()
    assert await editor.prompt(session, "The left.") == "end_turn"
    assert (await rpc.tool_results(session))[-1]["content"] == "The left."
    write, read, _ = editor.calls()
    assert editor.text().startswith(spelled) and editor.text("agent_thought") == spelled
    assert spelled in read["content"][0]["content"]["text"]
    assert (write["raw_input"]["content"], write["content"][0]["new_text"]) == (spelled, odd)


async def follows_a_team(editor, rpc, repo):
    write_files(repo, BOSS)
    await rpc.call("types.list", cwd=str(repo))
    await rpc.call("queue.resume")
    await editor.agent.set_session_mode(session_id=(session := await editor.new()), mode_id="boss")
    ask = call("bash", command="true", needs="unsandboxed", why="Because.")
    children = [delegate(ask, {"text": "Found it."}, run_in_background=True)] * 2
    turn = editor.begin(session, steps({"calls": children}, {"text": "Waiting."}))
    requests = [await editor.permissions.get() for _ in children]
    await editor.shows("Waiting.")
    for asked, answer in requests:
        assert asked.content[0].content.text.startswith("```\nSubagent ")
        answer.set_result("allow_once")
    assert await turn == "end_turn"
    assert editor.text().count("> Found it.") == 2
    assert "Waiting.\n\n> From a subagent" in editor.text()
    assert [each["status"] for each in editor.calls()] == ["completed"] * 4

    first = await rpc.spawn(steps(HANG), foreground=True)
    await editor.load(second := await rpc.spawn("Hello", after=[first]))
    await editor.shows(f"waits for others to end: {first}")
    assert "queue" not in editor.text()
    await rpc.call("agents.abort", id=second)
    await rpc.call("agents.abort", id=first)
    await editor.shows("The run ended")
    await rpc.call("queue.pause")


async def steers_and_cancels(editor, rpc):
    session = await editor.new()
    first = editor.begin(session, steps(ASK))
    _, answer = await editor.permissions.get()
    second = editor.begin(session, steps({"text": "Turned."}))
    await rpc.event("steered", (await rpc.get(session))["id"])
    answer.set_result("allow_once")
    assert (await first, await second) == ("end_turn", "end_turn")
    assert (editor.text().strip(), (await rpc.get(session))["run"]) == ("Turned.", 1)

    # The cancel is on its way before there is an agent.
    turn = editor.begin(session := await editor.new(), steps(HANG))
    await asyncio.sleep(0)
    await editor.agent.cancel(session_id=session)
    assert (await turn, (await rpc.get(session))["status"]) == ("cancelled", "stopped")
    assert await editor.prompt(session, steps({"text": "Back."})) == "end_turn"


async def says_why_a_run_ended(editor, rpc):
    session = await editor.new()
    assert await editor.prompt(session, steps({"text": "Cut", "finish": "length"})) == "max_tokens"
    assert "cut off at its output limit" in editor.text()
    assert await editor.prompt(session, steps({"finish": "content_filter"})) == "refusal"
    with pytest.raises(RequestError, match="scripted 400"):
        await editor.prompt(session, steps({"status": 400}))
    await rpc.call("settings.set", key="defaultMaxTurns", value=1)
    assert await editor.prompt(await editor.new(), steps(call("ls"))) == "max_turn_requests"
    await rpc.call("settings.set", key="defaultMaxTurns", value=None)


async def outlives_the_editor_and_the_daemon(first, second, daemon, rpc, model, repo):
    session, unused = await first.new(), await first.new()
    slow = {"chunks": 30, "text": "end", "delay_ms": 10}
    turn = first.begin(session, steps({"text": "Asking.", **ASK}, slow))
    _, answer = await first.permissions.get()
    answer.set_result(None)
    await first.agent.list_sessions()
    assert await first.quit() == (0, "")
    with pytest.raises(ConnectionError):
        await turn
    assert (await rpc.get(session))["status"] == "waiting"

    from_cli = (await rpc.run("From the CLI", type="Plan", foreground=True))["id"]
    listed = (await second.agent.list_sessions(cwd=str(repo))).sessions
    assert [each.session_id for each in listed[:2]] == [from_cli, session]
    assert (await second.load(from_cli)).modes.current_mode_id == "Plan"
    assert (second.text("user_message"), second.text()) == ("From the CLI", "DONE")

    await second.load(session)
    assert second.text() == "Asking."
    (await second.permissions.get())[1].set_result("allow_once")
    await second.shows("word ")
    requests = len(model.requests)
    daemon.process.kill()
    await daemon.process.wait()
    await daemon.start()
    await second.shows("end")
    assert second.text() == "Asking." + "word " * 30 + "end"
    assert len(model.requests) == requests + 1  # the cut answer was asked for again

    await second.load(unused)
    turn = second.begin(unused, steps(HANG))
    await model.requested(requests + 2)
    second.process.kill()
    await second.quit()
    with pytest.raises(ConnectionError):
        await turn
    assert (await (await daemon.connect()).get(unused))["status"] == "running"


async def test_saved_prompts_are_the_editors_slash_commands(open_editor, daemon, repo, model):
    editor = await open_editor(("subagent", "acp"))
    write_files(repo, {".pi/prompts/look.md": "---\nargument-hint: PATH\n---\nLook at $1."})
    session = await editor.new()
    [command] = (await editor.gets("available_commands_update")).available_commands
    assert (command.name, command.input.root.hint) == ("look", "PATH")
    assert await editor.prompt(session, "/look a.py") == "end_turn"
    assert b"Look at a.py." in model.bodies[0]
