from typing import get_args

import pytest

from subagent_client import describe
from subagent_client.approval_choices import choices
from subagent_protocol.approvals import Approval, Permission


@pytest.mark.parametrize(
    ("permission", "command", "host", "question", "title"),
    [
        ("network", "make", None, "Run it?", "bash make (network)"),
        ("network", "http://a.test", "a.test", "Fetch it?", "web_fetch http://a.test (network)"),
        ("runner", "edit a.py", None, "Allow it?", "edit a.py (runner)"),
    ],
)
def test_only_a_command_is_worded_as_one(permission, command, host, question, title):
    asked = Approval("a-1", "a", permission, command, "why", 0, host)
    assert describe.approval_question(asked) == question
    assert describe.approval_title(asked) == title


def test_each_permission_of_the_shell_has_words_of_its_own():
    kinds = get_args(Permission)
    asked = [Approval("a-1", "a", kind, "make", "", 0) for kind in kinds]
    assert len(set(map(describe.approval, asked))) == len(kinds)
    assert "Reason" not in describe.approval(asked[0])


def test_a_host_or_a_path_is_named_whole_on_one_line_and_has_no_broad_choice():
    path = Approval("a-1", "a", "path", "ls", "Why.", 0, path="/h/a\n\x1b[2J" + "b" * 300)
    name = "/h/a\\n\\x1b[2J" + "b" * 300
    assert describe.approval(path).startswith(f"asks to read {name} and all below it")
    host = Approval("a-1", "a", "host", "pip install a", "Why.", 0, "a.test")
    wording = "asks to let this reach a.test. Reason: Why.\n    pip install a"
    assert describe.approval(host) == wording
    for asked, covered in [(path, f"reading {name} and all below it"), (host, "reaching a.test")]:
        labels = [choice.label for choice in choices(asked).values()]
        assert labels == ["once", f"for this agent: {covered}", f"for this project: {covered}"]


def test_a_call_that_a_rule_asks_about_can_only_be_approved_once():
    asked = Approval("a-1", "a", "rule", "bash git push", "A rule asks.", 0)
    assert describe.approval(asked).endswith("each time. Reason: A rule asks.\n    bash git push")
    assert describe.approval_title(asked) == "bash git push (rule)"
    assert list(choices(asked)) == ["once"]
