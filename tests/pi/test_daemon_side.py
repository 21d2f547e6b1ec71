"""What the daemon takes from Pi's folder, and from a parent session."""

import json

import pytest

from tests.support.model import call, steps
from tests.support.repo import write_files


@pytest.fixture
def pi_folder(root, env):
    env["PI_CODING_AGENT_DIR"] = str(root / "repo/pi")
    return root / "repo/pi"


async def test_the_folder_gives_types_settings_and_named_models_but_keeps_its_keys(
    pi_folder, idle_daemon, model
):
    theirs = {"maxConcurrent": 7, "graceTurns": 2, "maxSubagentDepth": 3, "sandbox": "off"}
    provider = model.config(apiKey="$UNSET")["providers"]["mock"]
    files = {
        "subagents.json": theirs | {"defaultMaxTurns": "many", "fallbackSubagent": "none"},
        "models.json": {"providers": {"theirs": provider, "login": provider, "run": provider}},
        "auth.json": {
            "theirs": {"type": "api_key", "key": "from-pi"},
            "login": {"type": "oauth", "access": "a-token"},
            "run": {"type": "api_key", "key": "!print-key"},
        },
    }
    write_files(pi_folder, {name: json.dumps(value) for name, value in files.items()})
    write_files(pi_folder, {"agents/scout.md": "---\ndescription: d\n---\nLook around."})
    write_files(pi_folder, {"AGENTS.md": "Use tabs."})
    idle_daemon.write_config("subagents.json", {"graceTurns": 9})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()

    wanted = {"maxConcurrent": 7, "graceTurns": 9, "maxDepth": 3, "sandbox": "on"}
    wanted |= {"defaultMaxTurns": 0, "fallbackSubagent": None}
    assert wanted.items() <= (await rpc.call("settings.get")).items()

    reading = call("read", path="pi/auth.json")
    writing = call("write", path="pi/agents/new.md", content="x")
    record = await rpc.run(steps(reading, writing), model="theirs/mock")
    assert (record["status"], record["model"]) == ("completed", "theirs/mock")
    assert [result["isError"] for result in await rpc.tool_results(record["id"])] == [True, True]
    assert "defaultMaxTurns cannot be" in str(record["notes"])
    assert b"Use tabs." in model.bodies[0]
    assert (await rpc.run("hi", type="scout"))["model"] == "mock/mock"
    for name in ("login/mock", "run/mock"):
        error = await rpc.refused("agents.spawn", prompt="x", cwd=str(rpc.repo), model=name)
        assert "There is no key" in error.message


async def test_a_key_of_pis_goes_to_no_address_but_pis(pi_folder, idle_daemon, env, repo, model):
    address = model.config()["providers"]["mock"]["baseUrl"]
    write_files(pi_folder, {"auth.json": json.dumps({"openai": {"key": "from-pi"}})})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    asked = {"model": "openai/mock", "env": env | {"OPENAI_BASE_URL": address}}
    error = await rpc.refused("agents.spawn", prompt="x", cwd=str(repo), **asked)
    assert "There is no key for openai" in error.message

    entry = {"baseUrl": address, "api": "openai-completions"}
    write_files(pi_folder, {"models.json": json.dumps({"providers": {"openai": entry}})})
    assert (await rpc.run("hi", **asked))["status"] == "completed"


async def test_an_unusable_parent_model_says_how_to_mend_it_and_the_report_has_the_note(
    rpc, repo, model
):
    said = [{"role": "user", "content": "Old words."}]
    session = await rpc.call("session.start", cwd=str(repo), model="mock/mock", messages=said)
    said = [{"role": "user", "content": "New words."}]
    await rpc.call("session.update", **session, cwd=str(repo), model="plan/big", messages=said)
    error = await rpc.refused("agents.spawn", prompt="x", **session)
    assert "parent's model plan/big" in error.message
    assert "subagent config set defaultModel" in error.message

    await rpc.call("settings.set", key="defaultModel", value="mock/mock")
    agent = (await rpc.run(steps({"text": "x" * 5000}), inheritContext=True, **session))["id"]
    assert (b"Old words." in model.bodies[0], b"New words." in model.bodies[0]) == (False, True)
    report = await rpc.call("agents.report", id=agent, maxChars=400)
    assert "plan/big is not available; using mock/mock" in report["text"]
    assert len(report["text"]) < 500
    assert "[agent] xxx" in (await rpc.call("agents.report", id=agent, verbose=True))["text"]


async def test_a_sessions_thinking_level_is_a_default_and_mcp_can_be_left_out(
    idle_daemon, repo, model
):
    idle_daemon.write_config("models.json", model.config(models=[{"id": "m", "reasoning": True}]))
    idle_daemon.write_config("mcp.json", {"mcpServers": {"absent": {"command": "/no/such"}}})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    session = await rpc.call("session.start", cwd=str(repo), thinking="high")
    assert "absent" in str(await rpc.run("hi", **session))
    assert "absent" not in str(await rpc.run("hi", noMcp=True, thinking="low", **session))
    assert [request["reasoning_effort"] for request in model.requests] == ["high", "low"]
