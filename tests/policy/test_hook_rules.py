import pytest

from subagentd.config.rules.definitions import Hook, Rule
from subagentd.policy.hook_rules import rules_binding
from tests.support.repo import write_files


@pytest.mark.parametrize(
    ("command", "pattern", "tool"),
    [
        ("sh .claude/hooks/a.sh", "./.claude/**", "Edit"),
        ("sh .claude/hooks/a.sh", "*.txt", "Edit"),
        ("sh .claude/hooks/a.sh", "secret", "Read"),
        ("sh ~/.claude/hooks/a.sh", "~/.claude/**", "Edit"),
        ("sh scripts/a.sh", "scripts/**", "Edit"),
        ("sh scripts/a.sh", "secret", "Read"),
        ("sh planted.sh", "secret", "Read"),
        ("make test", "./.claude/**", "Read"),
    ],
)
def test_a_hook_may_read_but_not_change_what_a_rule_hides_of_its_own(root, command, pattern, tool):
    own = [".claude/hooks/a.sh", ".claude/hooks/data/words.txt", "scripts/a.sh", "scripts/secret"]
    write_files(root, dict.fromkeys([".claude/hooks/a.sh", *(f"p/{name}" for name in own)], ""))
    (root / "p/planted.sh").symlink_to("scripts/secret")
    project, source = f"{root}/p", f"{root}/p/.claude/settings.json"
    hook, rule = (
        Hook("PreToolUse", "", command, 1, source),
        Rule("deny", "Read", pattern, source, project),
    )
    [binding] = rules_binding(hook, [rule], project, project, str(root))
    assert (binding.tool, binding.specifier) == (tool, pattern)
