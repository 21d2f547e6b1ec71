import pytest

from subagentd.tools.sandbox_hints import suspect_lines

REPORT = "touch: cannot touch '/x': Read-only file system"


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("grep -rh 'Read-only file system' tests | head -3; false", REPORT),
        ("grep -rn system tests; make", f"tests/log:3:{REPORT}"),
        ("grep -r system tests; make", f"tests/log:{REPORT}"),
        ("git diff && make", f"+{REPORT}"),
        ("pytest", '>       assert "Read-only file system" in output'),
    ],
)
def test_a_failed_command_that_only_quotes_an_error_is_not_suspect(command, line):
    assert suspect_lines(command, line, failed=True) == []


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("grep -q a b && touch /x", REPORT),
        ("cat a | tee /x", "tee: /x: Read-only file system"),
        ("cat a > /x", "sh: 1: cannot create /x: Read-only file system"),
        ("sed -i s/a/b/ /x", "sed: couldn't open temporary file /sed1: Read-only file system"),
        ("go build", "main.go:5:2: dial tcp: lookup a.test"),
    ],
)
def test_a_programs_own_error_is_suspect(command, line):
    assert suspect_lines(command, line, failed=True) == [line]
