"""What is particular to an outside agent."""

import json

import pytest

from tests.clients.test_attachments import SHOT
from tests.support.cli import Cli
from tests.support.model import HANG, call, steps
from tests.support.processes import is_alive, is_reaper, started_for_runs
from tests.support.repo import write_files

pytestmark = pytest.mark.lengthy

KEY = "a-key-of-the-callers"
ASKING = call("bash", command="touch asked", needs="it")


async def test_both_sides_speak_acp_as_the_official_types_have_it(rpc, outsider, root):
    from acp import schema

    usage = {"send": "usage_update", "fields": {"used": 5, "size": 50}}
    plan = {"send": "plan", "fields": {"entries": []}}
    script = steps(usage, plan, {"thinking": "Hm."} | ASKING, {"text": "Half \ud83d."})
    # In a repository its `touch` would be news, which a resume's prompt would begin with.
    (folder := root / "plain").mkdir()
    record = await rpc.run(script, runner="scripted", approveAll=True, cwd=str(folder))
    assert (record["result"], record["contextTokens"], record["contextWindow"]) == (
        "Half \ufffd.",
        5,
        50,
    )
    await rpc.call(
        "agents.resume", id=record["id"], prompt=" /clear " + steps({"text": "So"} | HANG)
    )
    await rpc.event("delta", count=3)
    assert (await rpc.call("agents.abort", id=record["id"]))["result"] == "So"  # not the replay
    assert outsider.prompts[1].startswith("Next:\n /clear")

    types = {
        "initialize": (schema.InitializeRequest, schema.InitializeResponse),
        "session/new": (schema.NewSessionRequest, schema.NewSessionResponse),
        "session/load": (schema.LoadSessionRequest, schema.LoadSessionResponse),
        "session/prompt": (schema.PromptRequest, schema.PromptResponse),
        "session/cancel": (schema.CancelNotification, None),
        "session/update": (schema.SessionNotification, None),
        "session/request_permission": (
            schema.RequestPermissionRequest,
            schema.RequestPermissionResponse,
        ),
    }
    replies = {}
    for _, message in outsider.log:
        if "method" in message:
            kind, replies[message.get("id")] = types[message["method"]]
            kind.model_validate(message["params"])
        else:
            replies[message["id"]].model_validate(message["result"])
    assert all(outsider.got(method) for method in types)


async def test_it_gets_its_state_and_named_secrets_and_needs_no_model(configured, outsider):
    home = outsider.state.parent
    write_files(home, {".codex/auth.json": "its-login", ".claude.json": "anothers-login"})
    configured.write_config("models.json", {})
    await configured.start()
    rpc = await configured.connect()
    probe = "cat ~/.codex/auth.json ~/.claude.json; echo $AGENT_API_KEY ${#AGENT_API_KEY}; ls ~"
    env = configured.env | {"AGENT_API_KEY": KEY}
    script = steps(call("bash", command=probe))
    record = await rpc.run(
        script, runner="scripted", type="Explore", env=env, check="! " + probe[:22]
    )

    assert (record["status"], record["model"]) == ("completed", "acp/scripted")
    assert record["usage"]["costUsd"] is None and "budgets" in record["runner"]["lacks"]
    [result] = await rpc.tool_results(record["id"])
    assert result["content"].startswith(f"its-login<hidden> {len(KEY)}")
    assert "anothers" not in result["content"] and "absent" not in result["content"]
    assert not any(KEY.encode() in file.read_bytes() for file in configured.home.glob("*.db*"))


async def test_a_broken_runner_ends_its_run_and_says_why(rpc):
    chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "x"}}
    bad = {"jsonrpc": "2.0", "method": "session/update", "params": {"update": chunk}}
    status = {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}
    broken = {"send": "session_info_update", "fields": status}
    cases = {
        "exited with status 1": ("scripted", {"exit": "out of cheese"}),
        "not ACP": ("scripted", {"emit": "Segmentation fault\n"}),
        "sessionId": ("scripted", {"emit": json.dumps(bad) + "\n"}),
        "flooded": ("scripted", {"emit": "x" * 4096, "times": 10_000}),
        "failed: Overloaded": ("scripted", broken, {"text": "Overloaded"}),
        "max_tokens": ("scripted", {"stop": "max_tokens"}),
        "without an answer": ("scripted", {}, {}),
        "Authentication required": ("logged-out",),
        "startSeconds": ("mute",),
        "no-such-agent was not found": ("missing",),
        "would expose": ("greedy",),
    }
    agents = [
        await rpc.spawn(steps(*script), runner=runner, foreground=True)
        for runner, *script in cases.values()
    ]
    records = [await rpc.wait(agent) for agent in agents]
    for cause, record in zip(cases, records, strict=True):
        assert (record["status"], record["reason"]) == ("error", "runner")
        assert cause in record["error"]
    assert records[0]["error"].endswith("out of cheese")
    assert all("scripted agent is up" in record["error"] for record in records[:8])


async def test_its_stderr_is_shown_though_it_comes_after_the_fault(rpc):
    error = (await rpc.run("Go.", runner="tardy"))["error"]
    assert "Authentication required" in error and error.endswith("scripted agent is up")


async def test_what_it_cannot_do_is_refused(rpc, configured, repo):
    types = {
        "no-shell": "tools: read, edit",
        "brief": "max_turns: 3",
        "offline": "network: false",
        "outside": "runner: scripted",
        "lead": "allowed_subagents: outside",
    }
    write_files(configured.home, {f"agents/{n}.md": f"---\n{t}\n---\n" for n, t in types.items()})
    write_files(repo, {".pi/subagents.json": '{"runners": {"theirs": {"command": "true"}}}'})
    for cause, options in {
        "fallbackModels, maxTurns": {"fallbackModels": ["mock"], "maxTurns": 2},
        "kept off": {"network": False},
        "Only a person": {"caller": "model"},
        "withholds bash": {"type": "no-shell"},
        "limits turns": {"type": "brief"},
        "forbids the network": {"type": "offline"},
        "no runner 'theirs'": {"runner": "theirs"},
    }.items():
        request = {"prompt": "Go.", "cwd": str(repo), "runner": "online"} | options
        assert cause in (await rpc.refused("agents.spawn", **request)).message
    for level, value in (
        (str(repo), {"command": "a"}),
        (None, {"command": "a", "env": {"KEY": "b"}}),
    ):
        await rpc.refused("settings.set", key="runners", value={"a": value}, cwd=level)

    delegate = call("subagent", subagent_type="outside", prompt="Go.", description="Go")
    [result] = await rpc.tool_results((await rpc.run(steps(delegate), type="lead"))["id"])
    assert "cannot be an agent's child" in result["content"]


async def test_steering_and_checks_reach_one_that_loads_no_session(rpc, outsider, env, repo):
    check = "test -e checked || ! touch checked"
    agent = await rpc.spawn(steps(ASKING), runner="forgetful", check=check)
    asked = (await rpc.event("approval_requested"))["data"]
    said = await Cli(env, repo).ok("steer", agent, "Mind the reeds.")
    assert "once it has answered" in said.err
    assert "cannot be steered in mid-turn" in (await rpc.get(agent))["notes"][-1]
    assert "compacted" in (await rpc.refused("agents.compact", id=agent)).message
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="deny")

    record = await rpc.wait(agent)
    _, steering, feedback = outsider.prompts
    assert (record["status"], steering) == ("completed", "Mind the reeds.")
    assert "failed with status 1" in feedback
    assert "resume" in record["runner"]["lacks"]
    assert "be resumed" in (await rpc.refused("agents.resume", id=agent, prompt="Go.")).message
    assert "compacted" in (await rpc.refused("agents.compact", id=agent)).message
    assert "be forked" in (await rpc.refused("agents.fork", id=agent, prompt="Go.")).message


async def test_without_bubblewrap_it_needs_approval_and_a_crash_still_ends_it(configured, outsider):
    configured.env["SUBAGENTD_BWRAP"] = "/nowhere/bwrap"
    await configured.start()
    rpc = await configured.connect()
    await rpc.call("events.subscribe", deltas=True)
    reader = await rpc.run("Look.", runner="forgetful", type="Explore", approveAll=True)
    assert "read-only" in reader["error"]
    agent = await rpc.spawn(steps(call("bash", command="sleep 987")), runner="forgetful")
    asked = (await rpc.event("approval_requested"))["data"]
    assert asked["permission"] == "unsandboxed" and not (outsider.state / "frames/log").exists()
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="once")
    await rpc.event("tool_start")
    # The reaper ends the others, and is itself still leaving when the next daemon goes on.
    started = [each for each in started_for_runs(configured) if not is_reaper(each)]

    record = await (await configured.restart()).wait(agent)
    assert (record["status"], record["reason"]) == ("interrupted", "runner")
    assert len(outsider.prompts) == 1
    assert started and not any(map(is_alive, started))


async def test_a_restart_withdraws_its_request_and_waits_for_its_secret(rpc, configured, outsider):
    env = configured.env | {"AGENT_API_KEY": KEY}
    agent = await rpc.spawn(steps(ASKING), runner="scripted", env=env)
    await rpc.event("approval_requested")
    rpc = await configured.restart()
    assert (await rpc.event("approval_answered"))["data"]["by"] == "end"
    await rpc.call("auth.offer", env=env)

    assert (await rpc.wait(agent))["status"] == "completed"
    assert len(outsider.got("session/load")) == 1
    assert "restart" in outsider.prompts[1] and "@@steps" not in outsider.prompts[1]
    assert not (configured.repo / "asked").exists()


async def test_always_holds_after_a_restart_and_a_resume(rpc, configured, repo):
    agent = await rpc.spawn(steps(ASKING), runner="online")
    asked = (await rpc.event("approval_requested"))["data"]
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="agent")
    await rpc.wait(agent)
    (repo / "asked").unlink()
    rpc = await configured.restart()
    await rpc.call("settings.set", key="approvalTimeoutSeconds", value=1)
    await rpc.call("agents.resume", id=agent, prompt=steps(ASKING))
    await rpc.wait(agent)
    assert (repo / "asked").exists()
    assert [result["content"] for result in await rpc.tool_results(agent)] == ["", ""]


async def test_a_key_in_its_settings_is_refused_and_not_repeated(idle_daemon):
    key = "sk-0123456789abcdefghij"
    places = [{"env": {"A_KEY": key}}, {"args": [f"--with={key}"]}, {"secrets": [key]}]
    wrong = [{"a": place | {"command": "a"}} for place in places]
    idle_daemon.write_config("subagents.json", {"runners": wrong[0]})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    [note] = (await rpc.run("Hello."))["notes"]
    assert "A_KEY looks secret" in note and "sk-" not in note
    for value in (*wrong, json.dumps(wrong[0])[:-1]):
        assert "sk-" not in (await rpc.refused("settings.set", key="runners", value=value)).message


async def test_a_resume_repeats_a_prompt_that_was_never_taken_up(rpc, configured, outsider):
    write_files(configured.home, {"agents/heron.md": "---\nrunner: online\n---\nYou are a heron."})
    dies = steps({"exit": "Log in first."})
    agent = (await rpc.run(f"Find the pond. {dies}", type="heron"))["id"]
    for prompt in (f"Try again. {steps()}", f"Count the fish. {dies}", steps(), "Rest."):
        await rpc.call("agents.resume", id=agent, prompt=prompt)
        await rpc.wait(agent)
    _, again, _, later, last = outsider.prompts
    assert all(words in again for words in ("a heron", "Find the pond.", "Try again."))
    assert len(outsider.got("session/new")) == 2  # an agent need not keep an empty session
    assert "Count the fish." in later and "pond" not in later
    assert last == "Rest."


async def test_a_secret_is_hidden_when_streamed_in_pieces_or_escaped(rpc, configured):
    key = 'a "quoted" key'
    halves = [half for text in (key, json.dumps(key)[1:-1]) for half in (text[:5], text[5:])]
    pieces = [{"content": {"type": "text", "text": half}} for half in halves]
    said = [{"send": "agent_message_chunk", "fields": piece} for piece in pieces]
    script = steps(call("bash", command="echo $AGENT_API_KEY"), *said, {"text": ". a"})
    record = await rpc.run(script, runner="scripted", env=configured.env | {"AGENT_API_KEY": key})
    [result] = await rpc.tool_results(record["id"])
    assert (result["content"].strip(), record["result"]) == ("<hidden>", "<hidden><hidden>. a")
    assert "".join(event["data"]["text"] for event in rpc.seen("delta")) == "<hidden><hidden>. a"


async def test_its_reports_are_masked_and_only_the_check_gets_pass_env(rpc, configured, repo):
    write_files(repo, {".env": "DB_PASSWORD=pond-secret-1\n"})
    await rpc.call("settings.set", key="passEnv", value=["NPM_TOKEN"])
    token = "ghp_q7Zr2Lm9Xw4Tb8Kc1Vn6Hs3Jd5Fg0PyAeUiO"
    texts = ("pond-se", "cret-1 gh", token[2:20], token[20:])
    pieces = [{"content": {"type": "text", "text": text}} for text in texts]
    said = [{"send": "agent_message_chunk", "fields": piece} for piece in pieces]
    look = call("bash", command=f"cat .env; echo [$NPM_TOKEN] # {token}")
    env = configured.env | {"NPM_TOKEN": "abc"}
    script = steps(look, *said, {"text": "."})
    record = await rpc.run(script, runner="scripted", env=env, check='[ "$NPM_TOKEN" ]')
    reported = json.dumps((await rpc.transcript(record["id"]))[1:])
    assert record["status"] == "completed" and record["result"].count("<hidden:") == 2
    assert "DB_PASSWORD=<hidden:" in reported and "\\n[]" in reported
    assert "pond-se" not in reported and "ghp_" not in reported


async def test_a_note_names_the_types_tools_that_it_will_not_have(rpc, configured):
    kind = "---\nrunner: online\ntools: all, WebFetch, mcp__db\n---\n"
    write_files(configured.home, {"agents/wide.md": kind})
    assert "type's web_fetch, MCP tools." in (await rpc.run("Go.", type="wide"))["notes"][0]
    assert "MCP" not in str((await rpc.run("Go.", runner="online"))["notes"])


@pytest.mark.parametrize("depth", [100, 980, 100_000])
async def test_a_deeply_nested_call_ends_the_run_with_its_cause(rpc, depth):
    call = '"sessionUpdate":"tool_call","toolCallId":"1","rawInput":' + "[" * depth + "]" * depth
    frame = '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{%s}}}\n'
    record = await rpc.run(steps({"emit": frame % call}), runner="scripted")
    assert (record["status"], record["reason"]) == ("error", "runner")
    assert "nested more than 64 levels" in record["error"]


async def test_it_is_told_its_situation_but_not_of_our_tools(rpc, outsider, repo):
    await rpc.run("the task", runner="online", check="true")
    [prompt] = outsider.prompts
    assert str(repo) in prompt and "Network: open." in prompt and "`why`" not in prompt
    assert prompt.endswith("must pass:\ntrue\n\n# Your task\n\nthe task")


async def test_an_image_goes_once_to_a_runner_that_takes_it_and_fails_any_other(rpc, outsider):
    refused = await rpc.run("Look.", runner="online", attach=SHOT)
    assert "takes no images" in refused["error"] and not outsider.got("session/prompt")
    await rpc.run("Look.", runner="scripted", attach=SHOT, check="false", checkAttempts=2)
    first, second = (params["prompt"][1:] for params in outsider.got("session/prompt"))
    assert first == [{"type": "image", "mimeType": "image/png", "data": SHOT[0]["data"]}]
    assert second == []
