"""What the scripted model does. A script yields tool calls, is sent their real output, and
returns an answer made from it.
"""

import re
import shlex
from collections.abc import Callable, Generator
from typing import Any, Literal, NamedTuple

from subagent_client.demo.project import TEST_COMMAND

Script = Generator[tuple[str, dict[str, Any]], str, str]

RECEIPT = "shop/receipt.py"
RECEIPT_TEST = """\
import unittest

from shop.receipt import {name}


class ReceiptTest(unittest.TestCase):
    def test_shows_dollars(self):
        self.assertEqual({name}([(250, 2)]), "Total: $5.00")
"""


class Job(NamedTuple):
    name: str
    type: str
    prompt: str
    script: Callable[[], Script]
    isolation: Literal["worktree"] | None = None
    mend: Callable[[str], Script] | None = None
    """What it does when it is resumed with this prompt."""


class UnexpectedOutput(Exception):
    """A tool's output was not what a working tool would give."""


def _find(pattern: str, output: str) -> list[Any]:
    if found := re.findall(pattern, output, re.MULTILINE):
        return found
    raise UnexpectedOutput(f"The script looked for {pattern!r} in: {output}")


def _matches(grep_output: str) -> list[tuple[str, str, str]]:
    return _find(r"^([^:\n]+):(\d+):\s*(.*)", grep_output)


def fix_the_test() -> Script:
    # No command before the limit rises: one that waits for approval gives its slot away.
    test_file = _find(r"\S+\.py$", (yield "find", {"pattern": "test_*.py"}))[0]
    _find(r"def test_", (yield "read", {"path": test_file}))
    tests = "bash", {"command": shlex.join(TEST_COMMAND)}
    got, wanted = _find(r"AssertionError: (\S+) != (\S+)", (yield tests))[0]
    path, _, _ = _matches((yield "grep", {"pattern": "def discounted"}))[0]
    wrong = _find(r"\w+ \* percent", (yield "read", {"path": path}))[0]
    yield "edit", {"path": path, "edits": [{"oldText": wrong, "newText": f"{wrong} / 100"}]}
    passed = _find(r"Ran (\d+) tests.*\s+OK$", (yield tests))[0]
    return (
        f"The total was {got}, not {wanted}: {path} took a percentage for a fraction.\n"
        f"It now divides by 100, and all {passed} tests pass."
    )


def trace_discounts() -> Script:
    uses = _matches((yield "grep", {"pattern": r"discounted\("}))
    return "\n".join(
        f"{'Defined' if text.startswith('def ') else 'Applied'} at {path}:{line}."
        for path, line, text in uses
    )


def collect_todos() -> Script:
    files = _find(r"\S+\.py$", (yield "find", {"pattern": "*.py"}))
    todos = _matches((yield "grep", {"pattern": "TODO"}))
    lines = [f"- {text.removeprefix('# TODO: ')} ({path}:{line})" for path, line, text in todos]
    return "\n".join([f"{len(todos)} TODOs in {len(files)} Python files:", *lines])


def plan_tax() -> Script:
    modules = _find(r"^[a-z]\w+\.py", (yield "ls", {"path": "shop"}))
    path = f"shop/{modules[0]}"
    function = _find(r"^def (\w+)", (yield "read", {"path": path}))[0]
    uses = _matches((yield "grep", {"pattern": f"import {function}"}))
    return (
        f"1. Give {function}() in {path} a tax rate, applied after the discount.\n"
        f"2. Pass it from {' and '.join(sorted({path for path, _, _ in uses}))}."
    )


def rename_receipt() -> Script:
    name = _find(r"^def (\w+)", (yield "read", {"path": RECEIPT}))[0]
    edit = {"oldText": f"def {name}(", "newText": f"def format_{name}("}
    yield "edit", {"path": RECEIPT, "edits": [edit]}
    return f"Rename {name}() to format_{name}()"


def _write_receipt_test() -> Script:
    name: str = _find(r"^def (\w+)", (yield "read", {"path": RECEIPT}))[0]
    yield "write", {"path": "test_receipt.py", "content": RECEIPT_TEST.format(name=name)}
    return name


def cover_receipt() -> Script:
    return f"Test {(yield from _write_receipt_test())}()"


def follow_the_rename(failure: str) -> Script:
    gone = _find(r"cannot import name '(\w+)'", failure)[0]
    return f"{gone}() is now {(yield from _write_receipt_test())}(), so the test calls that."


JOBS = (
    Job(
        "fixer",
        "general-purpose",
        "A test fails. Find out why, and fix it.",
        fix_the_test,
        "worktree",
    ),
    Job("scout", "Explore", "Where are discounts handled?", trace_discounts),
    Job("todos", "Explore", "What is left to do in this code?", collect_todos),
    Job("planner", "Plan", "Plan how to add sales tax.", plan_tax),
)

# Each passes the tests alone, and git finds no conflict between them.
CLASHING_JOBS = (
    Job("renamer", "general-purpose", "Give receipt() a clearer name.", rename_receipt, "worktree"),
    Job(
        "tester",
        "general-purpose",
        "Test the receipt.",
        cover_receipt,
        "worktree",
        follow_the_rename,
    ),
)
