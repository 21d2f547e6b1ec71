"""The scripts of docs/teams.md, run by a shell against a model that plays along."""

import re
from pathlib import Path

import pytest

from tests.support.model import call, steps
from tests.support.repo import git, write_files

pytestmark = pytest.mark.lengthy

RECIPES = Path(__file__).parents[2] / "docs/teams.md"
SCRIPTS = re.findall(r"```sh\n(.*?)```", RECIPES.read_text(), re.S)
REVIEW, MANY, BEST_OF_THREE, WORKFLOW, NIGHTLY = SCRIPTS


def fix(content):
    return steps(call("write", path="answer", content=content))


@pytest.fixture(autouse=True)
def failing_test(repo):
    write_files(repo, {"Makefile": "test:\n\tgrep -q right answer\n"})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "a failing test")


async def test_review_in_parallel_then_fix(shell, repo, rpc):
    scripts = {"for security.": steps({"text": "A hole."}), "Mend what": fix("right")}
    await shell(REVIEW, scripts)
    assert (repo / "answer").read_text() == "right"
    assert len((await rpc.get("fixer"))["after"]) == 3
    assert "A hole." in (await rpc.transcript("fixer"))[1]["content"]


async def test_best_of_three(shell, repo, rpc):
    scripts = {"simplest way": fix("wrong"), "fastest way": fix("right, fast")}
    scripts |= {"safest way": fix("right, safe"), "Compare these": steps({"text": '"try-3"'})}
    await shell(BEST_OF_THREE, scripts)
    assert (repo / "answer").read_text() == "right, safe"
    judge, *_ = await rpc.all_agents()
    assert (len(judge["after"]), (await rpc.get("try-1"))["reason"]) == (2, "check")


async def test_many_small_changes(shell, repo):
    parts = ("parser", "lexer", "printer")
    right = call("write", path="answer", content="right")
    await shell(MANY, {f"the {p}.": steps(right, call("write", path=p, content=p)) for p in parts})
    assert set(parts) < set(git(repo, "ls-files").split())


async def test_a_workflow(shell, repo):
    [workflow] = re.findall(r"```yaml\n(.*?)```", RECIPES.read_text(), re.S)
    write_files(repo, {".pi/workflows/bugs.yaml": workflow})
    scripts = {"bugs in src/parser.": steps({"text": '["a typo"]'}), "Fix a typo.": fix("right")}
    await shell(WORKFLOW.replace("subagent trust", "subagent trust --yes"), scripts)
    assert git(repo, "show", "HEAD:answer") == "right"


async def test_a_nightly_job(shell, repo, rpc):
    await rpc.call("events.subscribe")
    done = await shell(NIGHTLY, {"Find one flaky": fix("right")})
    assert re.search(r"nightly +0 3 \* \* \* +\S+ 03:00:00", done.out)
    await shell(NIGHTLY.replace('--cron "0 3 * * *"', "--at +1s"), {"Find one flaky": fix("right")})
    record = (await rpc.event("completed"))["data"]
    assert record["check"]["passed"]
    assert git(repo, "show", f"{record['worktree']['branch']}:answer") == "right"
