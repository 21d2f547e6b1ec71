import json

import pytest
from msgspec.structs import replace

from subagent_protocol.errors import RpcError
from subagent_protocol.settings import RunnerSettings
from subagentd.admission.budget import Caps
from subagentd.config.agent_types.agent_file import is_field, read_type
from subagentd.config.agent_types.definition import ALL_TOOLS
from subagentd.config.agent_types.hook_trust import with_trusted_hooks
from subagentd.config.agent_types.markdown import to_markdown
from subagentd.config.formats.frontmatter import parse
from subagentd.config.rules.in_force import RulesInForce
from subagentd.config.rules.rule_set import RuleSet
from subagentd.planning.rules import with_rules
from subagentd.policy.access import Access
from subagentd.run.spec import AgentSpec, RunnerPlan
from tests.support.cli import Cli
from tests.support.model import call, offered, steps
from tests.support.repo import write_files

KEY = "sk-" + "a" * 30
GUARDED = """---
disallowedTools: Bash(rm:*), Read(/x/**), Task(Plan)
hooks:
  PreToolUse:
    - matcher: Bash
      hooks: [{type: command, command: ./guard}]
  Stop:
    - hooks: [{type: command, command: ./done, timeout: 9}]
---
Work.
"""
SPEC = AgentSpec(
    **dict.fromkeys(("thinking", "fallback_models", "provider_limit", "tree", "worktree_setup")),
    **dict.fromkeys(("max_turns", "grace_turns", "approval_seconds"), 0),
    system_prompt="",
    tools=ALL_TOOLS,
    mcp_tools=("mcp__*",),
    locked=[],
    caps=Caps(),
    asked_caps={},
    env={},
    access=Access(can_write=True),
    project="/p",
)


def type_from(text, path="t.md"):
    kind, diagnostics = read_type(parse(text.encode(), path, is_field), path, "t", "user")
    assert diagnostics == []
    return kind


def planned(spec=SPEC, kind=None, parent=None, hooks=None, **permissions):
    found = RuleSet({"permissions": permissions, "hooks": hooks}, "s.json", "/p")
    in_force = RulesInForce([])
    in_force.rules, in_force.hooks, in_force.problems = found.rules, found.hooks, found.problems
    return with_rules(spec, in_force, kind, parent)


def rules_of(spec):
    return {f"{rule.effect} {rule}" for rule in spec.access.rules or ()}


def commands_of(spec):
    return [hook.command for hook in spec.hooks or ()]


@pytest.mark.parametrize(
    ("rule", "left", "mcp"),
    [
        ("Bash(rm:*)", "read bash edit write grep find ls", ("mcp__*",)),
        ("Edit", "read bash grep find ls", ("mcp__*",)),
        ("Write", "read bash edit grep find ls", ("mcp__*",)),
        ("Read", "bash edit write", ("mcp__*",)),
        ("mcp__db", "read bash edit write grep find ls", ("mcp__*", "!mcp__db__*")),
        ("*", "", ()),
    ],
)
def test_a_bare_deny_takes_the_tool_out_of_the_offer(rule, left, mcp):
    spec, _ = planned(deny=[rule], ask=["Bash"])
    assert (" ".join(spec.offered_tools), spec.offered_mcp_tools) == (left, mcp)
    assert planned(spec)[0] == SPEC


def test_a_types_patterns_and_hooks_reach_its_run_and_its_ejected_file():
    kind = type_from(GUARDED)
    spec, notes = planned(kind=kind)
    assert rules_of(spec) == {"deny Bash(rm:*)", "deny Read(/x/**)", "deny Agent(Plan)"}
    assert {rule.anchor for rule in spec.access.rules} == {"/p"}
    assert [(h.event, h.seconds) for h in spec.hooks] == [("PreToolUse", 600), ("SubagentStop", 9)]
    assert (kind.tools, notes) == (ALL_TOOLS, [])
    assert type_from(to_markdown(kind)) == kind


def test_an_untrusted_guard_takes_its_tools_away_also_on_a_resume():
    trusted = type_from(GUARDED)
    kind, requests = with_trusted_hooks(trusted, None, ())
    assert "bash" not in kind.tools
    assert with_trusted_hooks(trusted, None, requests)[0] == trusted
    spec, [note] = planned(planned(kind=trusted)[0], kind)
    assert ("bash" in spec.tools, commands_of(spec), len(rules_of(spec))) == (False, [], 3)
    assert "subagent trust" in note


def test_a_projects_type_keeps_the_rules_of_the_users_until_trusted():
    users, projects = type_from(GUARDED), type_from("---\nmax_turns: 3\n---\nWork.", "p.md")
    kind, requests = with_trusted_hooks(projects, users, ())
    assert (kind.rules, kind.hooks) == (users.rules, users.hooks)
    assert with_trusted_hooks(projects, users, requests)[0] == projects


def test_a_child_is_bound_like_its_parent_and_allowed_no_more():
    parent, _ = planned(kind=type_from(GUARDED), allow=["Bash(a)"], ask=["Bash(b)"])
    child, _ = planned(parent=parent, allow=["Bash(a)", "Bash(new)"])
    assert (rules_of(child), commands_of(child)) == (rules_of(parent), ["./guard"])
    alone, _ = planned(child, type_from("---\nmax_turns: 3\n---\nWork.", "child.md"))
    assert ("deny Bash(rm:*)" in rules_of(alone), commands_of(alone)) == (True, ["./guard"])


def test_notes_leave_out_what_is_harmless_and_stay_few():
    assert planned(deny=["WebSearch", "Skill(x)"], allow=["Frob"])[1] == []
    notes = planned(deny=[f"Frob{n}" for n in range(9)])[1]
    assert (len(notes), "Frob0" in notes[0], "6 more" in notes[3]) == (4, True, True)


def on_runner(sandboxed=True, **settings):
    runner = RunnerPlan("r", RunnerSettings("r", **settings))
    return replace(SPEC, runner=runner, access=replace(SPEC.access, sandboxed=sandboxed))


@pytest.mark.parametrize(
    ("settings", "content"),
    [
        ({}, {"deny": [f"Bash(echo {KEY})"]}),
        ({}, {"deny": ["Edit"]}),
        ({}, {"ask": ["Edit(a)"]}),
        ({}, {"hooks": {"PreToolUse": [{"command": KEY}]}}),
        ({"network": True}, {"deny": ["WebFetch(domain:a.org)"]}),
        ({"sandboxed": False}, {"deny": ["Read(a)"]}),
    ],
)
def test_a_runner_is_refused_a_guard_that_cannot_bind_it_unless_waived(settings, content):
    with pytest.raises(RpcError, match=r"in s\.json.*waiveRules") as refused:
        planned(on_runner(**settings), **content)
    [note] = planned(on_runner(**settings, waive_rules=True), **content)[1]
    assert "s.json" in note
    assert KEY not in note + str(refused.value)


def test_a_runner_starts_with_rules_that_bind_it_or_guard_nothing():
    assert planned(on_runner(), deny=["Read(a)", "Edit(b)"])[1] == []
    [note] = planned(on_runner(), deny=["WebFetch", "mcp__db"], allow=["Bash(a)"])[1]
    assert note == "The runner r runs without the WebFetch rules, MCP rules, Bash rules in s.json."
    with pytest.raises(RpcError, match="its type's Bash rules"):
        planned(on_runner(waive_rules=True), type_from(GUARDED))


def settings_file(**permissions):
    return json.dumps({"env": {"API_KEY": KEY}, "permissions": permissions})


async def test_each_run_takes_the_rules_of_all_levels_as_just_saved(rpc, root, repo, model):
    def missing():
        return set(ALL_TOOLS) - set(offered(model.requests[-1]))

    write_files(repo, {".claude/settings.json": '{\n"permissions": {"deny": ["Ba'})
    refused = await rpc.refused("agents.spawn", prompt="hi", cwd=str(repo))
    assert ".claude/settings.json:2" in str(refused)
    write_files(repo, {".claude/settings.json": settings_file(deny=["Bash"])})
    write_files(repo, {".claude/settings.local.json": settings_file(deny=["Glob"])})
    write_files(root / "home", {".claude/settings.json": settings_file(deny=["Grep"])})
    await rpc.call("settings.set", key="permissions", value={"deny": ["LS"]})
    await rpc.call("settings.set", key="permissions", value={"deny": ["Write"]}, cwd=str(repo))
    await rpc.refused("settings.set", key="permissions", value={"deny": ["Bash(rm"]})
    settings = await rpc.call("settings.get", cwd=str(repo))
    assert settings["permissions"] == {"deny": ["LS", "Write"]}
    agent = (await rpc.run("hi"))["id"]
    assert missing() == {"bash", "find", "grep", "ls", "write"}

    write_files(repo, {".claude/settings.json": "{}", ".claude/settings.local.json": "{"})
    await rpc.call("agents.resume", id=agent, prompt="again")
    [note] = (await rpc.wait(agent))["notes"]
    assert missing() == {"find", "grep", "ls", "write"}
    assert "settings.local.json:1" in note


async def test_what_waits_for_trust_is_noted_listed_and_kept_out_of_events(rpc, env, repo):
    async def waiting():
        entries = (await rpc.call("rules.list", cwd=str(repo)))["entries"]
        return [entry["text"] for entry in entries if not entry["trusted"]]

    await rpc.call("events.subscribe")
    allow = f"Bash(login {KEY})"
    local = settings_file(allow=[allow], deny=["WebSearch"])
    write_files(repo, {".claude/settings.local.json": local, ".pi/agents/t.md": GUARDED})
    await rpc.call("settings.set", key="permissions", value={"allow": ["Bash(a)"]}, cwd=str(repo))
    record = await rpc.run("hi")
    assert record["notes"] == [
        "Until `subagent trust`, this run goes without the project's 1 allow rule."
    ]
    await rpc.event("completed")
    assert KEY not in str([record, rpc.events, await rpc.call("settings.get", cwd=str(repo))])
    assert await waiting() == [allow, "./guard", "./done"]
    assert "WebSearch" in str((await rpc.call("types.list", cwd=str(repo)))["diagnostics"])
    trust = await rpc.call("trust.get", cwd=str(repo))
    await rpc.call("trust.set", cwd=str(repo), requests=trust["trusted"] + trust["untrusted"])
    assert await waiting() == []
    shown = (await Cli(env, repo)("rules")).out.splitlines()
    [row] = [line for line in shown if "./guard" in line]
    assert row.split() == [
        *"PreToolUse Bash t in force".split(),
        f"{repo}/.pi/agents/t.md",
        "./guard",
    ]


async def test_a_subfolders_file_restricts_agents_that_start_there(rpc, repo):
    hooks = {"SubagentStart": [{"hooks": [{"command": "touch ran"}]}]}
    settings = {"permissions": {"deny": ["Read(/a)"]}, "hooks": hooks}
    write_files(repo, {"pkg/.claude/settings.json": json.dumps(settings), "pkg/a": "text"})
    script = steps(call("read", path=f"{repo}/pkg/a"))
    above, inside = [await rpc.run(script, cwd=str(cwd)) for cwd in (repo, repo / "pkg")]
    errors = [(await rpc.tool_results(each["id"]))[0].get("isError") for each in (above, inside)]
    assert list(map(bool, errors)) == [False, True] and not (repo / "pkg/ran").exists()
    assert "only in the project's top folder" in inside["notes"][0]
