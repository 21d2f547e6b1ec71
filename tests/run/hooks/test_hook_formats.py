import pytest

from subagentd.config.rules.definitions import Hook
from subagentd.policy.hook_scripts import from_checkout
from subagentd.run.hooks import matching
from subagentd.run.hooks.tool_formats import arguments_of, inputs_of
from subagentd.run.hooks.verdict import verdict_of
from subagentd.workspace.base import HookResult
from tests.support.repo import write_files

NAMES = ["Bash", "Edit", "Write", "mcp__git__log"]
DENY = '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No."}}'


@pytest.mark.parametrize(
    ("matcher", "taken"),
    [
        ("*", NAMES),
        ("Edit|Write", ["Edit", "Write"]),
        ("Edit, Bash", ["Edit", "Bash"]),
        ("mcp__git", []),
        ("git__.*", ["mcp__git__log"]),
    ],
)
async def test_a_matcher_is_exact_names_or_else_a_regular_expression(matcher, taken):
    assert await matching.matched(matcher, NAMES) == set(taken)


async def test_a_matcher_that_never_finishes_is_given_up(monkeypatch):
    monkeypatch.setattr(matching, "PATTERN_SECONDS", 0.2)
    with pytest.raises(matching.BadMatcher, match="did not finish"):
        await matching.matched("(a+)+$", ["a" * 60 + "b"])


async def test_matchers_that_were_prepared_together_need_no_further_process(monkeypatch):
    await matching.prepare(["^Ba", "Edit", "(", "it.?$"], NAMES)
    monkeypatch.setattr(matching, "PATTERN_SECONDS", 0)
    assert await matching.matched("^Ba", NAMES) == {"Bash"}
    assert await matching.matched("it.?$", NAMES) == {"Edit", "Write"}
    with pytest.raises(matching.BadMatcher, match="not a regular expression"):
        await matching.matched("(", NAMES)


async def test_a_matcher_that_never_finishes_does_not_spoil_the_others(monkeypatch):
    names = ["a" * 60 + "b"]
    with monkeypatch.context() as hurried:
        hurried.setattr(matching, "PATTERN_SECONDS", 0.2)
        await matching.prepare(["(a+)+$", "b$"], names)
    assert await matching.matched("b$", names) == set(names)


@pytest.mark.parametrize(
    ("status", "stdout", "block", "is_missing"),
    [
        (0, "All is well.", "", False),
        (0, '{"a": 1}\n{"a": 2}', "", False),
        (0, DENY, "No.", False),
        (0, f"Installed 3 packages\n{DENY}\n", "No.", False),
        (0, f"{DENY}\nDone.\n", "No.", False),
        (0, '{"decision": "block", "reason": "Two\nlines."}', "Two\nlines.", False),
        (0, '{"decision": "approve"}', "", False),
        (0, DENY.replace("deny", "nope"), "", True),
        (0, DENY[:-3], "", True),
        (1, "", "", False),
        (1, DENY, "No.", False),
        (2, DENY, "No.", False),
        (137, "", "", True),
    ],
)
def test_status_and_output_give_the_verdict(status, stdout, block, is_missing):
    verdict = verdict_of(HookResult(status, stdout, ""), 1)
    assert (verdict.block, verdict.is_missing) == (block, is_missing)


@pytest.mark.parametrize(
    ("status", "stderr", "way_out"),
    [
        (1, "g.sh: line 3: .claude/audit.log: Read-only file system", "$TMPDIR"),
        (1, "FileNotFoundError: [Errno 2] No such file or directory: '/h/log'", "readablePaths"),
        (1, "ModuleNotFoundError: No module named 'yaml'", "install"),
        (6, "curl: (6) Could not resolve host: example.com", "allowedHosts"),
        (127, "g.sh: line 2: jq: command not found", "install"),
        (0, "g.sh: line 2: jq: command not found\n", "install"),
        (0, "g.sh: 2: jq: not found\n", "install"),
        (0, "g.sh: line 3: .claude/audit.log: Read-only file system", ""),
        (1, "Prefer rg to grep.", ""),
        (1, "", ""),
    ],
)
def test_a_guard_that_its_surroundings_stopped_has_not_judged(status, stderr, way_out):
    result = HookResult(status, "", stderr)
    verdict = verdict_of(result, 1, is_guard=True)
    assert verdict.is_missing == bool(way_out)
    assert not way_out or (way_out in verdict.failure and stderr.strip() in verdict.failure)


@pytest.mark.parametrize(
    ("tool", "ours", "theirs"),
    [
        ("bash", {"command": "ls", "timeout": 2}, {"command": "ls", "timeout": 2000}),
        ("read", {"path": "/a", "limit": 1}, {"file_path": "/a", "limit": 1}),
        ("grep", {"pattern": "x", "ignoreCase": True}, {"pattern": "x", "-i": True}),
        ("mcp__git__log", {"path": "a"}, {"path": "a"}),
        (
            "edit",
            {"path": "/a", "edits": [{"oldText": "1", "newText": "2"}] * 2},
            {"file_path": "/a", "old_string": "1", "new_string": "2"},
        ),
    ],
)
def test_a_call_has_claude_codes_fields_and_comes_back_the_same(tool, ours, theirs):
    inputs = inputs_of(tool, ours, "/project", {})
    assert all(theirs.items() <= each.items() for each in inputs)
    assert arguments_of(tool, inputs) == ours


@pytest.mark.parametrize(
    ("event", "command", "moved"),
    [
        ("PreToolUse", "python3 ./main.py >> log", "python3 /c/main.py >> log"),
        ("PreToolUse", 'python3 "$HOME"/p/main.py', 'python3 "/c"/main.py'),
        ("PreToolUse", "cd .claude/hooks && ./a.sh", "cd /c/.claude/hooks && ./a.sh"),
        ("PostToolUse", '"${CLAUDE_PROJECT_DIR:-.}/.claude/hooks/a.sh"', '"/c/.claude/hooks/a.sh"'),
        ("PostToolUse", "sh HOME/p/.claude/hooks/a.sh main.py", "sh /c/.claude/hooks/a.sh main.py"),
    ],
)
def test_in_a_tree_a_hooks_script_is_the_checkouts(root, event, command, moved):
    write_files(root / "p", {"main.py": "", "log": "", ".claude/hooks/a.sh": ""})
    hook = Hook(event, "", command.replace(" HOME", f" {root}"), 1, "")
    assert from_checkout(hook, f"{root}/p", "/c", str(root)) == moved
