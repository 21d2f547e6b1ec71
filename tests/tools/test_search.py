"""grep, find and ls. Each grep test expects the same output with and without rg."""

import asyncio
import os
import sys

import psutil
import pytest

from subagentd.tools.base import ToolError
from subagentd.tools.globs import Glob
from tests.support.needs import require
from tests.support.repo import git, write_files
from tests.workspace.fixtures import cancel

KEPT = [".hidden", "a/deep/x.py", "a/y.ts", "a-b.py", "a.py"]
IGNORED = ["build/x.py", "a/secret.py", "a/deep/made.py", "x.log"]


@pytest.fixture(params=["rg", "worker"])
def grep(request, call, workspace, root):
    if request.param == "worker":
        workspace.env["PATH"] = str(root)
    else:
        require("rg", "needs rg")
    return lambda pattern, **arguments: call("grep", pattern=pattern, **arguments)


@pytest.fixture(params=["repository", "plain"])
def tree(request, folder):
    write_files(folder, dict.fromkeys(KEPT + IGNORED, "needle\n"))
    ignores = {".gitignore": "build/\n*.log\n/a/deep/made.py\n", "a/.gitignore": "secret.py\n"}
    write_files(folder, ignores)
    if request.param == "repository":
        git(folder, "init", "-q")
        # Neither git's own files nor an ignore file above the repository count.
        write_files(folder, {".git/needle.py": "needle\n", "../.gitignore": "*\n"})


def paths(output):
    return [line.split(":")[0] for line in output.splitlines()]


async def test_grep_respects_ignore_files_whatever_the_glob(grep, tree):
    assert await grep("needle") == "\n".join(f"{path}:1:needle" for path in KEPT)
    assert paths(await grep("needle", glob="**")) == KEPT
    assert paths(await grep("needle", glob="*.py")) == ["a/deep/x.py", "a-b.py", "a.py"]
    assert paths(await grep("needle", glob="!*.py")) == [".hidden", "a/y.ts"]
    assert paths(await grep("needle", glob="a/*.{py,ts}")) == ["a/y.ts"]
    assert paths(await grep("needle", path="a")) == ["a/deep/x.py", "a/y.ts"]


async def test_grep_searches_an_ignored_path_when_it_is_named(grep, tree):
    assert await grep("needle", path="x.log") == "x.log:1:needle"
    assert await grep("needle", path="build") == "build/x.py:1:needle"


async def test_grep_options(grep, folder):
    write_files(folder, {"-f": "a.c\nabc\nABC\n--help\n"})
    assert await grep("a.c", literal=True) == "-f:1:a.c"
    assert await grep("^abc$", ignoreCase=True) == "-f:2:abc\n-f:3:ABC"
    assert await grep("--help", path="-f") == "-f:4:--help"
    assert await grep("[[:upper:]]+") == "-f:3:ABC"
    assert await grep("(?<=a)b") == "-f:2:abc"
    assert "No matches" in await grep("absent")
    with pytest.raises(ToolError, match=r"Invalid regex.*literal"):
        await grep("call(")


async def test_grep_context_and_limit(grep, folder):
    write_files(folder, {"f": "a\nhit\nb\nc\nd\nhit\nhit\n"})
    first = "f-1-a\nf:2:hit\nf-3-b\n"
    assert await grep("hit", context=1, limit=3) == f"{first}f-5-d\nf:6:hit\nf:7:hit"
    assert (await grep("hit", context=1, limit=1)).startswith(f"{first}\n[Stopped at 1 ")


async def test_grep_reads_files_as_they_are_really_saved(grep, folder):
    files = {
        "binary": b"hit\n\0",
        "bom": b"\xef\xbb\xbfhit\n",
        "crlf": b"hit\r\n",
        "latin": b"hit\n\xe9\n",
        "new\nline": b"hit",
        "wide": "hit\n".encode("utf-16"),
    }
    write_files(folder, files)
    os.mkfifo(folder / "fifo")
    (folder / "link").symlink_to("bom")
    (folder / "loop").symlink_to(".")
    names = ["bom", "crlf", "latin", "new\\nline", "wide"]
    assert await grep("^hit$") == "\n".join(f"{name}:1:hit" for name in names)
    assert "No matches" in await grep("^$")


async def test_grep_goes_on_after_a_file_that_turns_binary(grep, folder):
    write_files(folder, {"a": b"hit\n" + b"text\n" * 50_000 + b"\0\nhit\n", "b": "hit\n"})
    assert await grep("hit") == "a:1:hit\nb:1:hit"


async def test_grep_output_is_bounded(grep, folder):
    write_files(folder, {"long": "é" * 1_000_000, "many": "hit\n" * 100_000})
    assert await grep("é") == f"long:1:{'é' * 500} [...]"
    assert "many:2000:hit\n\n[The output is cut" in await grep("hit", limit=10**9)


async def test_grep_ignores_the_users_rg_config(grep, workspace, folder, root):
    write_files(root, {"config": "--invert-match\n", "work/f": "hit\nmiss\n"})
    workspace.env["RIPGREP_CONFIG_PATH"] = str(root / "config")
    assert await grep("hit") == "f:1:hit"


async def test_the_loaders_variables_do_not_reach_a_search(grep, workspace, folder):
    write_files(folder, {"f": "hit\n"})
    workspace.env["LD_TRACE_LOADED_OBJECTS"] = "1"  # a program would only list its libraries
    assert await grep("hit") == "f:1:hit"


async def test_a_project_cannot_supply_the_workers_modules(grep, workspace, folder):
    write_files(folder, {"json.py": "raise SystemExit('hit')"})
    workspace.env["PYTHONPATH"] = str(folder)
    assert paths(await grep("hit")) == ["json.py"]


async def test_a_runaway_regex_can_be_stopped(call, folder):
    write_files(folder, {"f": "a" * 100 + "!"})
    await call("grep", pattern="b")
    me = psutil.Process()
    before = me.children(recursive=True)
    task = asyncio.create_task(call("grep", pattern="(?=a)(a+)+$"))
    done, _ = await asyncio.wait([task], timeout=0.3)
    assert not done
    await cancel(task)
    assert me.children(recursive=True) == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
async def test_undecodable_names_are_shown(grep, call, folder):
    write_files(folder, {os.fsdecode(b"caf\xe9"): b"hit \xe9\n"})
    assert await grep("hit") == "caf\ufffd:1:hit \ufffd"
    assert await call("find", pattern="caf*") == await call("ls") == "caf\ufffd"
    write_files(folder, {"d\udce9/f": "other", "d\udce9/f.log": "other", ".gitignore": "*.log"})
    assert await grep("other") == "d\ufffd/f:1:other"


async def test_find_respects_ignore_files(call, tree, folder):
    async def find(pattern, **arguments):
        return (await call("find", pattern=pattern, **arguments)).split("\n")

    assert await find("*.py") == ["a/deep/x.py", "a-b.py", "a.py"]
    assert await find(".*") == [".gitignore", ".hidden", "a/.gitignore"]
    assert await find("*/") == ["a/", "a/deep/"]
    for pattern in ("*.py", "deep/*", "a/**/*.py", f"{folder}/a/deep/*.py"):
        assert await find(pattern, path="a") == ["a/deep/x.py"]
    assert "Showing 1 of 3" in (await find("*.py", limit=1))[-1]


async def test_a_malformed_ignore_rule_spoils_nothing(grep, call, folder):
    write_files(folder, {".gitignore": "[z-a]\n*.log\n", "a/f": "hit", "a/f.log": "hit"})
    for path in (".", "a"):
        assert await grep("hit", path=path) == "a/f:1:hit"
        assert await call("find", pattern="f*", path=path) == "a/f"


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("**/a", "a", True),
        ("./a", "b/a", False),
        ("a/*", "a/b/c", False),
        ("a/**", "a", False),
        ("a/**/c", "a/c", True),
        ("{a,b{c,d}}", "bd", True),
        ("[^a]", "b", True),
        (r"\[id\].ts", "[id].ts", True),
        ("*a" * 100 + "b", "a" * 250, False),
        ("**/a/" * 50 + "b/*", "a/" * 200 + "a", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_globs(pattern, path, matches):
    assert Glob(pattern, []).matches(path) == matches


async def test_ls_sorts_and_marks_folders(call, folder):
    assert "empty" in await call("ls")
    write_files(folder, {"b/f": "", "C": "", ".a": ""})
    (folder / "dangling").symlink_to("absent")
    assert await call("ls") == ".a\nb/\nC\ndangling"
    assert (await call("ls", limit=1)).startswith(".a\n\n[Showing 1 of 4.")


async def test_long_listings_are_bounded(call, folder):
    write_files(folder, {f"{n:0200}": "" for n in range(300)})
    assert "Showing 248 of 300" in await call("ls")
    assert "Showing 248 of 300" in await call("find", pattern="*")


async def test_ignore_files_above_the_working_folder_count(machine, tree, folder):
    workspace = await machine.open(folder / "a", sandboxed=False)
    found = await workspace.call_tool("grep", {"pattern": "needle"})
    assert paths(found) == ["deep/x.py", "y.ts"]


@pytest.mark.parametrize("above", [".gitignore", ".git/info/exclude", "no repository"])
async def test_ignoring_everything_above_the_project_blinds_no_search(machine, folder, root, above):
    write_files(folder, dict.fromkeys(KEPT + IGNORED, "needle\n") | {"a/d\udce9/f": ""})
    write_files(folder, {".gitignore": "build/\n*.log\n/a/deep/made.py\nsecret.py\n"})
    if above != "no repository":
        git(root, "init", "-q")
    write_files(root, {above.replace("no repository", ".gitignore"): "*\n!.bashrc\n"})
    workspace = await machine.open(sandboxed=False)
    for path, expected in ((".", KEPT), ("a", KEPT[1:3]), ("build", IGNORED[:1])):
        found = await workspace.call_tool("grep", {"pattern": "needle", "path": path})
        assert paths(found) == expected
    found = await workspace.call_tool("find", {"pattern": "*.py"})
    assert found.split() == ["a/deep/x.py", "a-b.py", "a.py"]
