import json
import subprocess
from pathlib import Path

import pytest

from subagent_protocol.places import Places
from subagentd.config.rules.in_force import Level, RulesInForce
from subagentd.config.rules.rule_file import RuleFile
from subagentd.config.rules.rule_set import RuleSet

KEY = "sk-" + "a" * 30
GUARD = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./guard", "timeout": 5}]}
CLEAN = {
    "model": "opus",
    "permissions": {"allow": ["Bash(npm test:*)"], "deny": ["Bash(rm:*)", "Read(./.env)"]},
    "hooks": {"PreToolUse": [GUARD]},
}


def outcome(content):
    found = RuleSet(content, "f.json", "/p")
    return [*map(str, found.rules), *(h.command for h in found.hooks), *found.problems.values()]


@pytest.fixture
def file(tmp_path):
    return RuleFile(tmp_path / "settings.json", tmp_path)


def save(file, text):
    file.path.write_bytes(text if isinstance(text, bytes) else text.encode())
    file.reload()
    return file.current({})


@pytest.mark.parametrize(
    ("written", "as_deny", "as_allow"),
    [
        ("Bash(git push:*)", "Bash(git push:*)", "Bash(git push:*)"),
        (" bash ( echo (a) ) ", "Bash(echo (a))", "Bash(echo (a))"),
        ("Bash(git\xa0push)", "Bash(git push)", "Bash(git push)"),
        ("Bash(*)", "Bash", "Bash"),
        ("Bash()", "Bash", "harmless"),
        ("Bash(rm: *)", "Bash(rm:*)", "Bash(rm: *)"),
        ("Bash(command:rm *)", "Bash(rm *)", "Bash(command:rm *)"),
        ("Bash(command:*)", "Bash(command:*)", "Bash(command:*)"),
        ("Bash(timeout:*)", "Bash(timeout:*)", "Bash(timeout:*)"),
        ("Write(docs/**)", "Edit(docs/**)", "Edit(docs/**)"),
        ("MultiEdit(/a)", "Edit(/a)", "Edit(/a)"),
        ("Glob(~/x/**)", "Read(~/x/**)", "harmless"),
        ("Read(//srv/x/**)", "Read(//srv/x/**)", "harmless"),
        ("Write", "Write", "Edit"),
        ("Grep", "Grep", "harmless"),
        ("NotebookEdit", "harmless", "harmless"),
        ("Task(Explore)", "Agent(Explore)", "Agent(Explore)"),
        ("WebFetch(domain:Example.com.)", *["WebFetch(domain:example.com)"] * 2),
        ("WebFetch(domain:*)", "WebFetch", "WebFetch"),
        ("WebFetch(https://a.org/x/*)", "WebFetch(domain:a.org)", "harmless"),
        ("mcp__GitHub", "mcp__github__*", "mcp__github__*"),
        ("mcp__db__get_*", "mcp__db__get_*", "mcp__db__get_*"),
        ("mcp__db__query(drop)", "mcp__db__query", "harmless"),
        ("mcp__*", "mcp__*", "harmless"),
        ("B*", "Bash", "harmless"),
        ("WebSearch", "harmless", "harmless"),
        ("# Git (all of it)", "harmless", "harmless"),
        ("Agent(model:opus)", "gap", "Agent(model:opus)"),
        ("Frobnicate", "gap", "harmless"),
        ("rm -rf", "gap", "harmless"),
        ("Bash(rm:*", "fault", "harmless"),
        ("Bash rm", "fault", "harmless"),
        ("Bash:rm", "fault", "harmless"),
        ("Bsah(rm:*)", "fault", "harmless"),
        ("Bash(rm:*), Bash(mv:*)", "fault", "harmless"),
        (7, "fault", "harmless"),
    ],
)
def test_a_rule_is_normalised_or_named(written, as_deny, as_allow):
    assert outcome({"permissions": {"deny": [written]}}) == [as_deny]
    assert outcome({"permissions": {"allow": [written]}}) == [as_allow]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"env": {"A": "b"}, "sandbox": {"enabled": True}, "permissions": None}, []),
        ({"_hooks": {"PreToolUse": [GUARD]}, "permissions": {"_allow": ["Bash"]}}, []),
        ({"hooks": {"_PreToolUse": [GUARD], "Stop": [GUARD]}}, ["harmless"] * 2),
        ({"permissions": {"deny": "Bash"}}, ["Bash"]),
        ({"permissions": {"ask": ["Write", "Grep"]}}, ["Edit", "Read"]),
        ({"permissions": {"deny": ["Read(/etc/x)"]}}, ["Read(/etc/x)", "harmless"]),
        ({"permissions": {"denny": ["Bash"]}}, ["fault"]),
        ({"permisions": {"deny": ["Bash"]}}, ["fault"]),
        ({"permissions": ["Bash"]}, ["fault"]),
        ({"deny": ["Bash"]}, ["gap"]),
        ({"permissions": {"defaultMode": "plan"}}, ["gap"]),
        (
            {"permissions": {"defaultMode": "auto", "additionalDirectories": ["/"]}},
            ["harmless"] * 2,
        ),
        ({"hooks": {"PreToolUse": [{"matcher": "*", "command": "x"}]}}, ["x"]),
        ({"hooks": {"PreToolUse": [{"matcher": "Bash"}]}}, ["fault"]),
        ({"hooks": {"PreTolUse": [GUARD]}}, ["fault"]),
        ({"hooks": {"PostToolUse": [{"command": "x", "timeout": "soon"}]}}, ["gap"]),
        ({"hooks": {"PreToolUse": [GUARD | {"matcher": "Bash("}]}}, ["gap"]),
        *(
            ({"hooks": {"PreToolUse": [{"hooks": [{"command": "x"} | more]}]}}, ["gap"])
            for more in ({"type": "http"}, {"if": "a == b"}, {"async": True}, {"shell": "pwsh"})
        ),
    ],
)
def test_nothing_in_permissions_or_hooks_is_dropped_unnamed(content, expected):
    assert outcome(content) == expected


def test_a_hooks_args_reach_its_program_as_they_are():
    handler = {"command": "printf", "args": ["%s|", "${CLAUDE_PROJECT_DIR}/a", "$(b) 'c'"]}
    [command] = outcome({"hooks": {"PostToolUse": [{"hooks": [handler]}]}})
    said = subprocess.check_output(["/bin/sh", "-c", command], env={"CLAUDE_PROJECT_DIR": "/p q"})
    assert said == b"/p q/a|$(b) 'c'|"


def test_a_file_as_people_save_it_reads_like_a_clean_one(file):
    clean = save(file, text := json.dumps(CLEAN, indent=2))
    assert (len(clean.rules), len(clean.hooks)) == (3, 1)
    untidy = "// ours\n" + text.replace('env)"', 'env)", /* and */')
    for word in ("permissions", "deny", "hooks", "PreToolUse", "command", "Read", "matcher"):
        untidy = untidy.replace(word, word.upper())
    for encoding in ("utf-8-sig", "utf-16"):
        found = save(file, untidy.replace("\n", "\r\n").encode(encoding))
        assert found is not clean
        assert (found.rules, found.hooks, file.problems) == (clean.rules, clean.hooks, {})


@pytest.mark.parametrize(
    "broken", ['{"permissions":\n{"deny": ["Ba', '{"permissions":\n{"deny": ["Bash(rm:"]}}']
)
def test_a_broken_file_keeps_its_last_good_rules_or_else_refuses(file, broken):
    save(file, broken)
    assert (file.refusal.path, file.refusal.line) == (str(file.path), 2)
    good = save(file, json.dumps(CLEAN)).rules
    for text in (broken, " "):
        assert save(file, text).rules == good
        assert (file.refusal, [*file.problems.values()]) == (None, ["fault"])
    assert save(file, "{}").rules == []


def test_our_own_broken_file_refuses_only_if_it_may_hold_rules(tmp_path):
    file = RuleFile(tmp_path / "subagents.json", tmp_path, is_ours=True)
    save(file, '{"maxConcurrent": ')
    assert file.refusal is None
    save(file, '{"permissions": ')
    assert file.refusal


def test_a_problem_gives_its_line_and_quotes_no_command(file):
    denied = [f"Bash(curl -H {KEY}", KEY]
    hooks = {"Stop": [{"hooks": [{"command": f"notify {KEY}"}, {"command": "other"}]}]}
    save(file, text := json.dumps({"permissions": {"deny": denied}, "hooks": hooks}, indent=1))
    lines = [text.splitlines()[problem.line - 1] for problem in file.problems]
    assert [line.split('"')[-2] for line in lines] == [*denied, f"notify {KEY}", "other"]
    assert KEY not in str(file.problems)


def test_only_a_projects_allow_rules_and_hooks_wait_for_trust(file):
    def in_force(granted):
        found = RulesInForce([Level([file], {}, granted)])
        return len(found.rules), len(found.hooks), len(found.waiting)

    save(file, json.dumps(CLEAN))
    requests = RulesInForce([Level([file], {}, ())]).requests
    assert requests == ['allow "Bash(npm test:*)"', 'run "./guard" on PreToolUse of "Bash"']
    assert (in_force(()), in_force(requests), in_force(None)) == ((2, 0, 2), (3, 1, 0), (3, 1, 0))
    save(file, json.dumps(CLEAN).replace("./guard", "./other"))
    assert in_force(requests) == (3, 0, 1)


def test_a_project_cannot_turn_off_the_users_hooks(file, tmp_path):
    project = RuleFile(tmp_path / "project.json", tmp_path)
    save(file, json.dumps(CLEAN))
    save(project, json.dumps(CLEAN | {"disableAllHooks": True}))
    found = RulesInForce([Level([file], {}, None), Level([project], {}, ())])
    assert [hook.source for hook in found.hooks] == [str(file.path)]
    assert found.requests == ['allow "Bash(npm test:*)"']


def test_a_value_that_could_not_be_saved_replaces_the_files(file):
    save(file, json.dumps(CLEAN))
    found = file.current({"permissions": {"deny": ["Edit"]}})
    assert ([*map(str, found.rules)], len(found.hooks)) == (["Edit"], 1)


def test_claude_codes_folder_can_be_moved():
    assert Places.from_env({"HOME": "/h"}).claude == Path("/h/.claude")
    assert Places.from_env({"HOME": "/h", "CLAUDE_CONFIG_DIR": "~/c"}).claude == Path("/h/c")
