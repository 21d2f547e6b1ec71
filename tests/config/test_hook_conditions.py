import pytest

from subagentd.config.rules.definitions import Hook
from subagentd.config.rules.hook_conditions import conditions_of
from subagentd.config.rules.hook_entries import as_written, read_hooks


def read(matcher, condition=None, event="PreToolUse"):
    group = {"matcher": matcher, "hooks": [{"command": "x", "if": condition}]}
    [found] = read_hooks({event: [group]}, "settings.json")
    return found


@pytest.mark.parametrize(
    ("matcher", "condition", "parts"),
    [
        ("Bash(git commit*)", None, ["Bash(git commit*)"]),
        ("bash(rm:*) | Edit(*.ts),Read", None, ["Bash(rm:*)", "Edit(*.ts)", "Read"]),
        ("Bash(curl * | sh)", None, ["Bash(curl * | sh)"]),
        ("Bash(.*)", None, ["Bash"]),
        ("Bash|Web Fetch", None, []),
        ("Bash(Output)?", None, []),
        ("Web(Fetch|Search)", None, []),
        ("^(?:Edit|Write)$", None, []),
        (None, "Bash(git *)", ["Bash(git *)"]),
        ("Bash|Read", "Bash(git *)|Edit(a)", ["Bash(git *)"]),
        ("Write", "Edit(*.ts)", ["Write(*.ts)"]),
    ],
)
def test_a_matcher_or_an_if_can_have_the_syntax_of_rules(matcher, condition, parts):
    hook = read(matcher, condition)
    assert [*map(str, conditions_of(hook.matcher))] == parts
    assert [*read_hooks(as_written([hook]), "settings.json")] == [hook]


@pytest.mark.parametrize(
    "written",
    [
        ("Bash(git commit.*)",),
        ("Bash(git commit|git push)",),
        ("^Bash(git commit*)$",),
        ("Bash:git commit",),
        ("Bash git commit",),
        ('tool == "Bash"',),
        ("Grep(*.ts)",),
        ("Read", "Bash(git *)"),
        ("B.*", "Bash(git *)"),
        ("Bash", ["Bash(git *)"]),
        ("", "Bash(git *)", "SubagentStop"),
    ],
)
def test_a_hook_that_would_never_run_is_named(written):
    assert not isinstance(read(*written), Hook)
