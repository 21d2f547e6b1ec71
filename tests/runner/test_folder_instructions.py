"""A folder's instructions come, once, with the first result that touches it."""

import json

import pytest

from subagent_protocol.messages import Instructions, ToolCall, ToolResult
from subagentd.config.instructions.rule_files import ScopedRule
from subagentd.runner.project_folders import ProjectFolders, Unlisted
from subagentd.runner.rule_scopes import RuleScope
from subagentd.runner.shortening import shortened
from subagentd.runner.touched_paths import Touched, touched_by
from tests.support.model import call, steps
from tests.support.repo import git, write_files

READ = call("read", path="pkg/deep/a.py")
SECRET = "hunter2-Zq81x7Lm"


async def given(rpc, agent):
    results = await rpc.tool_results(agent)
    return [[file["path"] for file in result.get("instructions", ())] for result in results]


def times_sent(model, text):
    return json.dumps(model.requests[-1]).count(text)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd pkg && cat a.py ../b/c | wc -l", "pkg pkg/a.py b/c"),
        ("(cd a; ls x); ./b/run 'my dir'/f>out", "a a/x b/run my_dir/f out"),
        ("pytest -q --rootdir=web t/a.py::test_one # docs", "web t/a.py"),
        ("cat <<'END' > a/b\ndocs/x isn't named\nEND\nls /p/c", "a/b c"),
        ("test", ""),
    ],
)
def test_a_command_touches_what_it_plainly_names(command, expected):
    touched = touched_by(ToolCall("1", "bash", {"command": command}), "/p")
    assert [each.path[3:].replace(" ", "_") for each in touched] == expected.split()


@pytest.mark.parametrize(
    ("patterns", "inside", "outside"),
    [
        ("src/**/*.{ts,tsx}", "src/a/b.tsx", "lib/src/b.ts"),
        ("*.py", "a/.b.py", "a.pyc"),
        ("src/api/", "src/api/v1/a.ts", "src/apis/a.ts"),
        ("src/** !**/*.test.ts", "src/a.ts", "src/a.test.ts"),
    ],
)
def test_a_rule_is_for_the_files_that_its_patterns_name(patterns, inside, outside):
    scope = RuleScope(ScopedRule("r.md", "/p", tuple(patterns.split()), False))
    assert scope.holds(f"/p/{inside}")
    assert not scope.holds(f"/p/{outside}") and not scope.holds(f"/q/{inside}")


def test_only_a_new_folder_takes_a_look_at_the_disk(root):
    write_files(root, {"a/b/f": "", "env/pyvenv.cfg": "", "env/lib/f": "", "node_modules/x/f": ""})
    (root / "link").symlink_to("a/b")
    (root / "out").symlink_to("..")
    folders = ProjectFolders(str(root), str(root))

    def way(path, may_block=False):
        path, found = folders.way_to(Touched(f"{root}/{path}", False), may_block=may_block)
        return path and [each.removeprefix(f"{root}/") for each in found]

    assert way("README.md") == [] and way("node_modules/x/f") is None
    with pytest.raises(Unlisted):
        way("a/b/f")
    assert way("a/b/f", True) == way("a/b/g") == way("link/f") == ["a", "a/b"]
    assert way("a/new/f") == ["a"] and way("env/lib/f", True) is way("out/f") is None


def test_a_result_that_is_cut_keeps_its_instructions():
    files = (Instructions("a/AGENTS.md", "x" * 5000),)
    long, short = (ToolResult("1", "read", "y" * size, False, 0, (), files) for size in (9000, 9))
    assert shortened(long, 1000).instructions == files and len(shortened(long, 1000).content) < 1100
    assert shortened(short, 1000) == short


async def test_they_come_once_until_a_compaction_drops_them(daemon, rpc, repo, model):
    files = {"AGENTS.md": "TOP", "pkg/AGENTS.md": "OUTER", "pkg/CLAUDE.md": "@../AGENTS.md"}
    write_files(repo, files | {"pkg/deep/CLAUDE.md": "INNER", "pkg/deep/a.py": "line\n" * 3000})
    together = {"calls": [call("read", path="README.md"), READ, call("ls", path="pkg")]}
    agent = (await rpc.run(steps(together, READ)))["id"]
    both = ["pkg/AGENTS.md", "pkg/deep/CLAUDE.md"]
    assert await given(rpc, agent) == [[], both, [], []]

    async def go_on(method, **params):
        record = await rpc.call(method, id=agent, prompt=steps(READ), **params)
        await rpc.wait(record["id"])
        assert [times_sent(model, text) for text in ("TOP", "OUTER", "INNER")] == [1, 1, 1]
        return (await given(rpc, record["id"]))[-1]

    await daemon.restart()
    rpc = await daemon.connect()
    assert await go_on("agents.resume") == await go_on("agents.fork") == []
    assert await go_on("agents.fork", turn=0) == both
    await rpc.call("agents.compact", id=agent)
    model.script.append({"text": "notes"})
    assert await go_on("agents.resume") == both


async def test_a_child_in_its_parents_tree_gets_them_within_its_window(daemon, rpc, repo, model):
    daemon.write_config("models.json", model.config(models=[{"id": "mock", "contextWindow": 9000}]))
    await rpc.call("settings.get")
    lead = "---\nallowed_subagents: all\n---\nLead."
    write_files(repo, {".pi/agents/lead.md": lead, "pkg/AGENTS.md": "word " * 9000})
    task = {"subagent_type": "general-purpose", "description": "Read", "prompt": steps(READ)}
    await rpc.run(steps(call("subagent", **task)), type="lead", isolation="worktree")
    [child] = [record for record in await rpc.all_agents() if record.get("parentId")]
    [result] = await rpc.tool_results(child["id"])
    assert result["instructions"][0]["text"].endswith("[Cut here. The rest is in pkg/AGENTS.md]")
    assert "is cut, as 6,000 characters" in (await rpc.get(child["id"]))["notes"][-1]


async def test_in_a_tree_they_are_the_checkouts_and_show_only_what_it_may_read(
    rpc, repo, root, model
):
    await rpc.allow_commands()
    scoped = "---\npaths: '**/*.py'\n---\n"
    settings = json.dumps({"permissions": {"deny": ["Read(./private/**)"]}})
    write_files(repo, {"pkg/AGENTS.md": "COMMITTED", ".claude/settings.json": settings})
    write_files(repo, {".claude/rules/py.md": scoped + "PYTHON", "private/a.md": "PRIVATE"})
    write_files(repo, {"pkg/.claude/rules/py.md": scoped + "NESTED", "AGENTS.md": "@private/a.md"})
    git(repo, "add", "-A")
    git(repo, "commit", "-m", "Instructions")
    write_files(repo, {"pkg/CLAUDE.local.md": f"Use {SECRET}. See @../private/a.md"})
    write_files(repo, {".env": f"DB_PASSWORD={SECRET}", "node_modules/x/AGENTS.md": "THEIRS"})
    write_files(root / "home", {".claude/rules/py.md": scoped + "MINE"})
    script = steps(
        call(
            "bash", command="echo CHANGED | tee p*g/AGENTS.md >/dev/null; cat node_modules/x/a.py"
        ),
        call("bash", command="cd pkg && true"),
        call("write", path="a.py", content=""),
        call("write", path="pkg/a.py", content=""),
    )
    record = await rpc.run(script, isolation="worktree")
    assert await given(rpc, record["id"]) == [
        [],
        ["pkg/AGENTS.md", "pkg/CLAUDE.local.md"],
        ["~/.claude/rules/py.md", ".claude/rules/py.md"],
        ["pkg/.claude/rules/py.md"],
    ]
    assert [times_sent(model, text) for text in ("COMMITTED", "Use <hidden:", "MINE")] == [1] * 3
    assert [times_sent(model, text) for text in ("PRIVATE", SECRET, "THEIRS")] == [0] * 3
    assert any("Read(./private/**)" in note for note in record["notes"])
