"""Which command lines need no approval where there is no sandbox."""

import pytest

from subagentd.policy.commands.allowing import is_allowed

ALLOWED = [
    *("npm test:*", "tail *", "git status", "* --version", "A=1 make:*", "uv run:*", "ls | wc -l"),
    *("find:*", "xargs:*", "env:*", "bash:*", "export:*", "printf:*", "sudo apt list:*"),
    *("xargs grep:*", "export B=1"),
]


@pytest.mark.parametrize(
    "line",
    [
        "npm test",
        "npm test -- 'a; $(b)' \"c > d\"",
        "git status && npm test 2>&1 | tail -5\nnode --version;",
        "npm test >/dev/null 2>&1 || npm test 2> /dev/null",
        "CI=1 timeout 30 nice -n 5 npm test",
        "A=1 make all",
        "uv run pytest -q",
        "ls | wc -l",
        "find . -name '*.py' | xargs grep a",
        "sudo apt list a",
        "export B=1; npm test",
    ],
)
def test_a_line_of_allowed_commands_is_allowed(line):
    assert is_allowed(ALLOWED, line)


@pytest.mark.parametrize(
    "line",
    [
        *("", "npm tests", "git status -s", "'npm test' a", "./npm test", "npm 'test a'"),
        *("npm test; rm a", "npm test & rm a", "npm test\nrm a", "npm test | sh", "npm test &"),
        *("npm test $(a)", "npm test `a`", 'npm test "$A"', "npm test <(a)", "npm test *"),
        *("npm test > a", "npm test >/dev/null/../a", "npm test 2>&1a", "npm test < a"),
        *("git status2>&1", "npm test # '\nrm a #'", "(npm test)", "npm test \\\n; rm a"),
        *("PATH=. npm test", "LD_PRELOAD=a node --version", "A=1 PATH=. make", "CI=1"),
        *("export PATH=.; npm test", "printf -v PATH .; npm test", "env PATH=. npm test"),
        *("find . -delete", "find . -exec rm a ';'", "xargs rm", "env rm a", "bash -c 'rm a'"),
        *("tail a | bash", "time -o a npm test", "sudo rm --version", "eval 'rm a;' --version"),
        "nice CI=1 npm test",
    ],
)
def test_nothing_else_may_run_or_be_written(line):
    assert not is_allowed(ALLOWED, line)


def test_a_rule_without_a_pattern_allows_all():
    assert is_allowed([None], "a $(b) > c")
