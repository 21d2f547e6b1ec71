"""What a type decides, and what its caller does."""

import pytest

from tests.support.repo import write_files


@pytest.fixture
def define(repo):
    return lambda fields: write_files(repo, {".pi/agents/t.md": f"---\n{fields}\n---\nMine.\n"})


async def test_the_caller_wins_and_the_file_fills_the_gaps(rpc, define, model):
    define("max_turns: 7\nthinking: high\nrun_in_background: false")
    record = await rpc.run("hi", type="t", thinking="low")
    assert (record["maxTurns"], record["background"]) == (7, False)
    assert model.requests[0]["reasoning_effort"] == "low"


async def test_a_lock_binds_a_model_which_is_told_so_but_not_a_person(rpc, define):
    define("max_turns: 7\nlocked: max_turns")
    record = await rpc.run("hi", type="t", maxTurns=50, caller="model")
    assert (record["maxTurns"], "locks maxTurns" in record["notes"][0]) == (7, True)
    assert (await rpc.run("hi", type="t", maxTurns=50))["maxTurns"] == 50


async def test_only_a_person_can_skip_the_queue(rpc, define, repo):
    define("background: false")
    await rpc.call("queue.pause")
    assert (await rpc.get(await rpc.spawn("hi", type="t")))["status"] == "queued"
    spawn = {"prompt": "hi", "cwd": str(repo), "foreground": True, "caller": "model"}
    assert (await rpc.refused("agents.spawn", **spawn)).kind == "invalidParams"


async def test_a_types_missing_model_gives_way_to_the_default_with_a_note(rpc, define, repo):
    define("model: opus")
    record = await rpc.run("hi", type="t")
    assert (record["model"], "opus is not available" in record["notes"][0]) == ("mock/mock", True)
    error = await rpc.refused("agents.spawn", prompt="hi", cwd=str(repo), type="t", model="opus")
    assert error.kind == "unknownModel"


async def test_a_typo_is_refused_unless_a_fallback_was_chosen(rpc, repo, model):
    write_files(repo, {".claude/agents/reviewer.md": "---\ntools: Read\n---\nReview.\n"})
    error = await rpc.refused("agents.spawn", prompt="hi", cwd=str(repo), type="reveiwer")
    assert ("reviewer" in error.message, model.requests) == (True, [])
    await rpc.call("settings.set", key="fallbackSubagent", value="explore")
    record = await rpc.run("hi", type="reveiwer")
    assert (record["type"], "reveiwer" in record["notes"][0]) == ("Explore", True)


async def test_the_projects_instructions_reach_the_model_as_they_are_now(rpc, repo, model):
    for rule in ("Use tabs.", "Use spaces."):
        (repo / "AGENTS.md").write_text(rule)
        await rpc.run("hi")
        assert rule in model.requests[-1]["messages"][0]["content"]


async def test_a_lock_holds_over_a_resume(rpc, define):
    define("max_turns: 7\nlocked: true")
    agent = (await rpc.run("hi", type="t"))["id"]
    record = await rpc.call("agents.resume", id=agent, prompt="x", maxTurns=0, caller="model")
    assert (record["maxTurns"], "locks maxTurns" in record["notes"][0]) == (7, True)


async def test_an_untrusted_project_cannot_stretch_the_users_turn_limits(daemon, rpc, repo, define):
    write_files(daemon.home, {"agents/t.md": "---\nmax_turns: 2\n---\nMine.\n"})
    await rpc.call("settings.set", key="defaultMaxTurns", value=3)
    write_files(repo, {".pi/subagents.json": '{"defaultMaxTurns": 0, "graceTurns": 99}'})
    define("max_turns: 0")
    assert [(await rpc.run("hi", type=name))["maxTurns"] for name in ("t", "Plan")] == [2, 3]
    assert (await rpc.call("settings.get", cwd=str(repo)))["graceTurns"] == 5


@pytest.mark.parametrize(
    ("fields", "tools"),
    [
        ("tools: Read, Grep; never Bash", None),
        ("sandbox_mode: read-only", ["read", "bash", "grep", "find", "ls"]),
        ("tools: Bash, LS\ndisallowedTools: Read(.env, .key)", ["ls"]),
        ('tools: Grep, LS\npermission: {read: {"*.env": deny}}', ["ls"]),
    ],
)
async def test_a_restriction_in_other_words_fails_closed(rpc, repo, define, fields, tools):
    define(fields)
    listed = (await rpc.call("types.list", cwd=str(repo)))["types"]
    assert {kind["name"]: kind["tools"] for kind in listed}.get("t") == tools


async def test_a_model_cannot_raise_the_users_turn_limit(rpc):
    await rpc.call("settings.set", key="defaultMaxTurns", value=9)
    runs = [await rpc.run("hi", maxTurns=asked, caller="model") for asked in (0, 50, 3)]
    assert [record["maxTurns"] for record in runs] == [9, 9, 3]
