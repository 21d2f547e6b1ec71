"""The commands of the README and the guide, run as written against a model that plays along."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.model import call, steps
from tests.support.repo import git, write_files

ROOT = Path(__file__).parents[2]
PROJECT = {"Makefile": "test:\n\t! grep -r broken src\n", "src/lexer.py": "spaces\n"}


def scripts_in(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)


def write(path, content):
    return call("write", path=path, content=content)


def lexer(content):
    return call("read", path="src/lexer.py"), write("src/lexer.py", content)


@pytest.fixture
def project(repo):
    write_files(repo, PROJECT)
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "a project")


async def test_the_readme(project, shell, repo):
    make, install, use = scripts_in("README.md")
    # To run these would take minutes and a package index, so they are only looked up.
    for target in re.findall(r"^make (\S+)", make, re.M):
        subprocess.run(["make", "-n", target], cwd=ROOT, check=True, capture_output=True)
    assert install.startswith("uv tool install .\n")

    scripts = {"Where is auth handled?": steps({"text": "In auth.py."})}
    done = await shell(use, scripts | {"Add tests for": steps(write("test_parser.py", "pass\n"))})
    assert "In auth.py." in done.out and "+pass" in done.out and "make test" in done.err
    assert git(repo, "show", "HEAD:test_parser.py") == "pass"


async def test_the_guide(project, shell, repo, rpc, env, tmp_path):
    run, undo, fan_out, inbox, answer, review, merge, fix, unmerge, push = scripts_in(
        "docs/guide.md"
    )
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(repo, "remote", "add", "origin", str(tmp_path / "remote.git"))
    git(repo, "push", "-qu", "origin", "main")
    (private := Path(env["HOME"], "tabs.txt")).write_text("tabs are four wide\n")
    await rpc.call("events.subscribe")
    scripts = {
        "Where are dates": steps({"text": "In dates.py."}),
        "Tidy the imports.": steps(*lexer("tidy\n")),
        "accept tabs.": steps(call("read", path=str(private), why="The width."), *lexer("tabs\n")),
        "Put line numbers": steps(call("ask_parent", question="From 0?"), *lexer("lines\n")),
        "Document the parser.": steps(write("parser.md", "parser\n")),
        "Document the printer.": steps(write("printer.md", "printer\n")),
        "accepting spaces too.": steps(*lexer("tabs, spaces\n")),
        "could not land": steps(*lexer("tabs, spaces, lines\n")),
    }

    done = await shell(run, scripts)
    assert "In dates.py." in done.out and "+tidy" in done.out
    await shell(undo, scripts)
    assert git(repo, "status", "-s") == ""

    assert "docs-2" in (await shell(fan_out, scripts)).out
    await rpc.event("approval_requested")
    await rpc.event("question_asked")
    listed = (await shell(inbox, scripts)).out
    assert "The width." in listed and "From 0?" in listed
    await shell(answer, scripts)
    assert "four wide" in (await rpc.tool_results("lexer"))[0]["content"]
    assert (await rpc.tool_results("errors"))[0]["content"] == "Count lines from 1."

    done = await shell(review, scripts)
    assert "+tabs" in done.out and "grep -r broken" in done.out
    assert "errors stayed out" in (await shell(merge, scripts, status=1)).out
    assert (repo / "src/lexer.py").read_text() == "tabs, spaces\n"
    assert (repo / "printer.md").exists()
    assert "make test" in (await shell(fix, scripts)).err

    await shell(unmerge, scripts)
    await shell(push, scripts)
    remote = tmp_path / "remote.git"
    assert git(remote, "show", "main:src/lexer.py") == "tabs, spaces, lines"
    files = git(remote, "ls-tree", "--name-only", "main").split()
    assert "parser.md" in files and "printer.md" not in files
    assert git(repo, "branch", "--list", "subagent/*") == ""
