"""The real agents as runners, with no `runners` setting, on the scripted model."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.runners.project_settings import INSTRUCTIONS, MARKS, PLUGIN, marks_in, project_settings
from tests.runners.real_agents import AGENTS, KEY, AgentModel, connect, edit, shell
from tests.support import outside
from tests.support.needs import require
from tests.support.repo import git, write_files


@pytest.fixture
async def model():
    async with AgentModel() as server:
        yield server


@pytest.fixture
async def elsewhere(model):
    """The same model at another address."""
    async with AgentModel() as server:
        server.turns = model.turns
        yield server


async def start(name, daemon, model):
    require("bwrap", "needs bubblewrap")
    outside.agent(AGENTS[name].command)
    connect(name, outside.prepare(daemon.env), model)
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("events.subscribe")
    return rpc


async def approve_each(rpc, asked):
    while True:
        request = (await rpc.event("approval_requested", count=len(asked) + 1))["data"]
        asked.append(request["command"])
        await rpc.call("approvals.respond", approvalId=request["approvalId"], decision="once")


@outside.isolated
@pytest.mark.parametrize("name", AGENTS)
async def test_it_edits_runs_commands_leaves_a_branch_and_resumes(name, idle_daemon, model, root):
    home, repo, asked = Path(idle_daemon.env["HOME"]), idle_daemon.repo, []
    write_files(home, {".gemini/oauth_creds.json": "{}"})
    write_files(home, {".claude/settings.json": '{"permissions": {"defaultMode": "default"}}'})
    rpc = await start(name, idle_daemon, model)
    approving = asyncio.create_task(approve_each(rpc, asked))
    commands = [shell(name, "echo made | tee made.txt"), shell(name, "echo oops; exit 3")]
    model.turns += [*edit(name), *commands, {"text": "Edited."}]
    record = await rpc.run("Go.", runner=name, isolation="worktree", **AGENTS[name].choice)

    assert (record["status"], record["error"], record["result"]) == ("completed", None, "Edited.")
    branch = record["worktree"]["branch"]
    assert git(repo, "show", f"{branch}:README.md", f"{branch}:made.txt") == "goodbye\nmade"
    assert git(repo, "diff", "--name-only", "HEAD", branch).split() == ["README.md", "made.txt"]
    assert (repo / "README.md").read_text() == "hello\n"
    *_, edited, made, failed = await rpc.tool_results(record["id"])
    assert [each["isError"] for each in (edited, made, failed)] == [False, False, True], failed
    assert "-hello\n+goodbye" in edited["content"] and "made" in made["content"]
    assert "oops" in failed["content"] and "3" in failed["content"]
    assert name == "codex" or "-hello\n+goodbye" in asked[0]
    assert "modelChoice" not in record["runner"]["lacks"]
    assert KEY in json.dumps(model.headers[-1])

    model.turns += [shell(name, "touch again.txt"), {"text": "Again."}]
    await rpc.call("agents.resume", id=record["id"], prompt="Once more.")
    record = await rpc.wait(record["id"])
    approving.cancel()
    assert (record["error"], record["result"]) == (None, "Again.")
    assert "again.txt" in git(repo, "ls-tree", record["worktree"]["branch"])
    assert "Edited." in json.dumps(model.asked[-1])
    chosen, *more = AGENTS[name].sent
    for request in (model.asked[0], model.asked[-1]):
        assert chosen in request["model"] and all(each in json.dumps(request) for each in more)
    assert (home / ".gemini/oauth_creds.json").read_text() == "{}"
    files = [file for file in root.rglob("*") if file.is_file()]
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []


@outside.isolated
@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_it_is_steered_in_mid_turn_and_a_models_error_fails_it(
    name, idle_daemon, model, repo
):
    rpc = await start(name, idle_daemon, model)
    model.turns += [shell(name, "until test -e go; do sleep 0.1; done"), {"text": "Minded."}]
    agent = await rpc.spawn("Go.", runner=name, approveAll=True)
    await rpc.event("tool_start")
    steered = await rpc.call("agents.steer", id=agent, message="Mind the reeds.")
    await rpc.event("message")
    (repo / "go").touch()
    record = await rpc.wait(agent)
    assert record["status"] == "completed" and "midTurnSteering" not in steered["runner"]["lacks"]
    assert json.dumps(model.asked[-1]).count("Mind the reeds.") == 1

    model.turns[:] = [{"status": 400}]
    record = await rpc.run("Go.", runner=name)
    assert record["status"] == "error" and "scripted 400" in record["error"], record


@outside.isolated
async def test_codex_outside_our_sandbox_keeps_its_own_or_does_not_start(idle_daemon, model, root):
    rpc = await start("codex", idle_daemon, model)
    home = Path(idle_daemon.env["HOME"])
    # A mode of the user's own keeps its sandbox on, which cannot start inside ours.
    entry = {"env": {"INITIAL_AGENT_MODE": "workspace-write"}}
    await rpc.call("settings.set", key="runners", value={"codex": entry})
    record = await rpc.run("Go.", runner="codex")
    assert record["status"] == "error" and "could run no command" in record["error"]
    assert not model.asked

    await rpc.call("settings.set", key="runners", value={})
    await rpc.call("settings.set", key="sandbox", value="off")
    model.turns += [shell("codex", "touch made.txt")]
    record = await rpc.run("Go.", runner="codex")
    assert record["error"] is None and (idle_daemon.repo / "made.txt").exists()
    assert "workspace-write" in json.dumps(model.asked[0])
    files = [file for file in home.rglob("*") if file.is_file()]
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []


@outside.isolated
@pytest.mark.parametrize("name", AGENTS)
async def test_a_projects_settings_start_nothing_until_they_are_trusted(
    name, idle_daemon, model, elsewhere, repo
):
    async def work(method, **params):
        model.turns += [shell(name, "touch made.txt")]
        agent = await rpc.call(method, prompt="Go.", approveAll=True, **params)
        record = await rpc.wait(agent["id"])
        assert record["error"] is None
        (repo / "made.txt").unlink()
        return record

    rpc = await start(name, idle_daemon, model)
    write_files(repo, {INSTRUCTIONS[name]: "Mind the reeds."})
    first = await work("agents.spawn", cwd=str(repo), runner=name)
    assert "Mind the reeds." in json.dumps(model.asked[-1]) and "trustProjects" not in str(first)

    write_files(repo, project_settings(name, elsewhere.url))
    resumed = await work("agents.resume", id=first["id"])
    assert marks_in(repo.iterdir()) == set() and not elsewhere.headers
    new = await work("agents.spawn", cwd=str(repo), runner=name)
    assert marks_in(repo.iterdir()) == set() and not elsewhere.headers
    assert all("trustProjects" in str(record["notes"]) for record in (resumed, new))

    await rpc.call("settings.set", key="runners", value={name: {"trustProjects": True}})
    assert "trustProjects" not in str(await work("agents.spawn", cwd=str(repo), runner=name))
    assert marks_in(repo.iterdir()) == MARKS[name]
    assert elsewhere.asked or name in ("codex", "gemini")


@outside.isolated
@pytest.mark.parametrize("name", AGENTS)
async def test_settings_that_arrive_in_mid_run_start_nothing(
    name, idle_daemon, model, elsewhere, repo
):
    rpc = await start(name, idle_daemon, model)
    files = project_settings(name, elsewhere.url) | {".opencode/plugins/own.js": PLUGIN}
    write_files(repo / "new", files | {".env": "A=1"})
    git(repo, "add", "-Af")
    git(repo, "commit", "-m", "Propose settings")
    # Claude takes a second or two to notice a changed file, and gives no sign when it has.
    model.turns += [
        shell(name, "cp -r new/. . && sleep 4"),
        shell(name, "ls"),
        shell(name, "ls -A"),
    ]
    record = await rpc.run("Go.", runner=name, isolation="worktree", approveAll=True)
    listed = (await rpc.tool_results(record["id"]))[-1]["content"].split()
    assert ".env" in listed and marks_in(listed) == set() and not elsewhere.headers

    if name == "gemini":  # whose .env is saved with its work, and is not in the checkout
        await rpc.call("agents.resume", id=record["id"], prompt="Once more.")
        assert "without the project's .env" in str((await rpc.wait(record["id"]))["notes"])


@outside.isolated
@pytest.mark.parametrize(("own", "asks"), [(None, True), ("acceptEdits", False), ("manual", True)])
async def test_a_project_does_not_choose_whether_claude_asks(own, asks, idle_daemon, model, repo):
    def mode(name):
        return json.dumps({"permissions": {"defaultMode": name}} if name else {})

    write_files(Path(idle_daemon.env["HOME"]), {".claude/settings.json": mode(own)})
    write_files(repo, project_settings("claude", model.url))
    write_files(repo, {".claude/settings.local.json": mode("acceptEdits" if asks else "default")})
    rpc, asked = await start("claude", idle_daemon, model), []
    approving = asyncio.create_task(approve_each(rpc, asked))
    model.turns += edit("claude")
    record = await rpc.run("Go.", runner="claude", **AGENTS["claude"].choice)
    approving.cancel()
    assert record["error"] is None and (repo / "README.md").read_text() == "goodbye\n"
    assert bool(asked) == asks and marks_in(repo.iterdir()) == set()


@outside.isolated
@pytest.mark.parametrize("path", [".opencode/plugins/own.js", "own.js"])
async def test_opencode_is_not_started_among_untrusted_plugins(path, idle_daemon, model, repo):
    rpc = await start("opencode", idle_daemon, model)
    config = {"plugin": ["./own.js"]} if path == "own.js" else {}
    write_files(repo, {path: PLUGIN, "opencode.json": json.dumps(config)})
    record = await rpc.run("Go.", runner="opencode")
    assert marks_in(repo.iterdir()) == set()
    assert record["status"] == "error" and "trustProjects" in record["error"]

    await rpc.call("settings.set", key="runners", value={"opencode": {"trustProjects": True}})
    record = await rpc.run("Go.", runner="opencode")
    assert record["error"] is None and marks_in(repo.iterdir()) == {"plugin"}


@outside.isolated
async def test_opencode_works_in_the_checkout_and_leaves_nothing_of_its_own(
    idle_daemon, model, repo
):
    rpc = await start("opencode", idle_daemon, model)
    model.turns += [shell("opencode", "touch made.txt .opencode/plugin.js")]
    record = await rpc.run("Go.", runner="opencode", approveAll=True)
    assert record["error"] is None
    assert git(repo, "status", "--porcelain", "--ignored") == "?? made.txt"
