"""What counts as the agent's work, with its real tools and its own git."""

import venv

import pytest

from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, write_files
from tests.workspace.fixtures import refused as tool_refused
from tests.workspace.fixtures import sh, use

SETTINGS = (".claude/settings.json", ".mcp.json", "deep/.pi/agents/a.md")


def ever_touched(repo, *revisions):
    return set(git(repo, "log", "-m", "--format=", "--name-only", *revisions).split())


@pytest.mark.parametrize("command", ["merge main", "rebase main", "checkout main"])
async def test_git_crosses_commits_that_differ_in_protected_files(trees, repo, enter, command):
    old = commit(repo, dict.fromkeys(SETTINGS, "old"))
    commit(repo, dict.fromkeys([*SETTINGS, ".agents/new.md", "users"], "new"))
    job = await trees.start(base=old)
    workspace = await enter(job)
    await sh(workspace, f"echo 1 >a; git add a; git commit -m a && git {command}")
    assert await sh(workspace, "git status --short; cat .mcp.json") == "new"
    await sh(workspace, "echo 2 >b; echo mine >.mcp.json")
    running = await job.diff()
    await job.save()
    before = commit(repo, {SETTINGS[0]: "newer"})
    patch = (await job.diff()).patch
    await job.merge(squash=True)
    assert running.patch == patch == git(repo, "diff", before, "HEAD") + "\n"
    assert ever_touched(repo, f"{before}..") == ({"b"} if "checkout" in command else {"a", "b"})


async def test_protected_files_reach_no_commit_on_any_branch(trees, repo, enter):
    git(repo, "config", "core.hooksPath", "hooks")
    (repo / ".agents").symlink_to("conf")
    commit(repo, dict.fromkeys([*SETTINGS, "hooks/check", "conf/a.md"], "the user's"))
    job = await trees.start()
    workspace = await enter(job)
    for path in (*SETTINGS, ".pi/new", "hooks/check", "conf/a.md"):
        assert "protected" in await tool_refused(workspace, "write", path=path, content="")
    script = """set -e; mkdir .pi; echo x | tee a .pi/new .mcp.json hooks/check conf/a.md
        git add -A; git commit -m mixed
        git rm -r .claude; git commit -m 'only protected'
        git switch -c side; echo y | tee b .mcp.json; git add -A; git commit -m side; git switch -
        rm -r deep; mkdir .CLAUDE; touch .CLAUDE/x"""
    await sh(workspace, script)
    await job.save()
    assert ever_touched(repo, "--branches", "^main") == {"a", "b"}
    assert git(repo, "log", "--format=%s", "main..subagent/fix-side").split() == ["side", "mixed"]
    git(repo, "fsck", "--strict")


async def test_a_worktree_has_no_placeholders(trees, enter):
    job = await trees.start()
    command = "touch a && git stash -aq && touch b && git clean -fdxq && ls -A"
    assert await sh(await enter(job), command) == ".git\nREADME.md\n"


async def test_commits_that_cancel_out_are_not_merged(trees, repo):
    job = await trees.start()
    commit(job.root, {"a": "only here"})
    (job.root / "a").unlink()
    await job.save()
    await refused("wrongState", job.merge(squash=True))
    await refused("unmerged", job.remove())
    await job.merge()
    await job.remove()
    assert git(repo, "show", "main~:a") == "only here"


async def test_work_in_ignored_places_lands_also_after_a_crash(trees, repo, enter):
    commit(repo, {".gitignore": "build/\n", "a": "1"})
    job = await trees.start()
    workspace = await enter(job)
    script = "mkdir build; git mv a build/; echo 1 | tee build/{forced,edited,junk}"
    await sh(workspace, f"{script}; git add -f build/forced")
    await use(workspace, "edit", path="build/edited", oldText="1", newText="2")
    await tool_refused(workspace, "edit", path="build/junk", oldText="absent", newText="")
    for path in ("build/written", "build/gone", ".git/note"):
        await use(workspace, "write", path=path, content="")
    await sh(workspace, "rm build/gone")
    await trees.restart()
    await trees.manager.sweep([], trees.is_stored)
    saved = [f"build/{name}" for name in ("a", "edited", "forced", "written")]
    assert files_on(repo, "subagent/fix") == [".gitignore", "README.md", *saved]


@pytest.mark.parametrize("add", ["-A", "-Af"])
async def test_no_commit_holds_an_included_file(trees, repo, add):
    commit(repo, {".gitignore": ".env\ndeps/\n*.key\n", ".worktreeinclude": ".env\n"})
    write_files(repo, {".env": "secret"})
    job = await trees.plan()

    async def setup():
        write_files(job.root, {"deps/lib": "1", "made.key": "secret"})

    await job.open(setup)
    write_files(job.root, {".gitignore": "", "deps/mine": "1"})
    git(job.root, "add", add)
    git(job.root, "commit", "-qm", "all")
    assert (".env" in files_on(job.root, "HEAD")) == (add == "-Af")
    git(job.root, "add", "-f", "deps/mine")
    git(job.root, "rm", "-qf", "--ignore-unmatch", ".env", "made.key")
    git(job.root, "commit", "-qm", "less")
    await job.save()
    await job.merge()
    assert ever_touched(repo, f"{job.plan.base}..main") == {".gitignore", "deps/mine"}


async def test_the_setups_change_stays_out_after_git_has_rewritten_it(trees, repo):
    job = await trees.plan()

    async def setup():
        write_files(job.root, {"README.md": "by the setup"})

    await job.open(setup)
    git(job.root, "stash", "-q")
    git(job.root, "stash", "pop", "-q")
    assert (await job.save()).branch is None and branches(repo) == ["main"]


async def test_python_imports_the_trees_code_without_pythonpath(trees, repo, enter):
    modules = ("src/plain.py", "near/relative.py", "lib/hooked.py")
    commit(repo, {**dict.fromkeys(modules, "print('main')"), ".gitignore": ".venv\n"})
    venv.create(repo / ".venv", symlinks=True)
    site = next(repo.glob(".venv/lib/*/site-packages"))
    hook = f"""import sys, importlib.util as u
MAPPING = {{'hooked': '{repo}/lib/hooked'}}
class Finder:
    def find_spec(name, *_):
        if name in MAPPING: return u.spec_from_file_location(name, MAPPING[name] + '.py')
sys.meta_path.append(Finder)"""
    lines = f"{repo}/src\r\n../../../../near\n{site}/inner\nimport __editable___finder\n"
    write_files(site, {"a.pth": lines, "__editable___finder.py": hook, "inner/installed.py": ""})
    job = await trees.start()
    write_files(job.root, dict.fromkeys(modules, "print('tree')"))
    workspace = await enter(job)
    python, code = repo / ".venv/bin/python", "-c 'import plain, relative, hooked, installed'"
    command = f"PYTHONPATH=. {python} {code}; {python} -I {code}"
    assert await sh(workspace, command) == "tree\n" * 6
    await sh(workspace, f"echo >{site}/a.pth")
    assert (site / "a.pth").read_bytes() == lines.encode()
