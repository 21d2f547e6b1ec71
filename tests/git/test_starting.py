import asyncio
import os
import subprocess
import venv

import pytest

from subagentd.workspace.base import WorkspaceError
from subagentd.workspace.trees.editable import python_path
from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, write_files


async def test_isolation_is_refused_without_a_repository_or_a_commit(trees, root):
    (root / "plain").mkdir()
    error = await refused("noIsolation", trees.plan(cwd=root / "plain"))
    assert "needs a git repository" in error.message
    git(root / "plain", "init", "-q")
    assert "Commit first" in (await refused("noIsolation", trees.plan(cwd=root / "plain"))).message


async def test_a_branch_whose_name_cannot_be_stored_is_named_as_the_cause(trees, repo):
    git(repo, "branch", "-m", "caf\udce9")
    assert "invalid UTF-8" in (await refused("noIsolation", trees.plan())).message


@pytest.mark.parametrize("base", ["nope", "--all", "", "^HEAD", "a\0b", "HEAD^{tree}", "@{u}"])
async def test_a_bad_base_is_refused(trees, base):
    assert "The base" in (await refused("invalidParams", trees.plan(base=base))).message


async def test_from_a_subfolder_of_a_linked_worktree_the_agent_gets_that_subfolder(trees, root):
    git(trees.repo, "worktree", "add", "-q", str(root / "linked"))
    head = commit(root / "linked", {"src/a": "1"})
    job = await trees.start(cwd=root / "linked/src")
    assert (job.plan.base, job.plan.cwd) == (head, str(job.root / "src"))
    await job.save({"src/a": "2"})
    assert (await job.merge()).into == "linked"


async def test_a_shallow_clone_gives_a_tree_with_its_history(trees, repo, root):
    commit(repo, {"far/a": "1"})
    git(root, "clone", "-q", "--depth=1", f"file://{repo}", "clone")
    job = await trees.start(cwd=root / "clone", uncommitted=True)
    assert (job.root / "far/a").exists() and job.plan.base == job.plan.head
    commit(job.root, {"far/a": "2"})
    assert len(git(job.root, "log", "--oneline").splitlines()) == 2
    assert (await job.save()).diffstat.files == 1


async def test_uncommitted_work_is_absent_with_a_note_or_included_on_request(trees, repo):
    assert (await trees.plan()).notes == []
    write_files(repo, {"README.md": "staged\n"})
    git(repo, "add", ".")
    write_files(repo, {"README.md": "dirty\n", "new": "1"})
    before = git(repo, "status", "--porcelain")

    plain = await trees.start()
    assert plain.plan.base == git(repo, "rev-parse", "HEAD")
    assert "--include-uncommitted" in plain.notes[0]
    assert (plain.root / "README.md").read_text() == "hello\n"

    job = await trees.plan(uncommitted=True)
    git(repo, "gc", "-q", "--prune=now")
    await job.open()
    assert (job.root / "README.md").read_text() == "dirty\n" and (job.root / "new").exists()
    assert job.notes == [] and (await job.save()).branch is None
    assert git(repo, "status", "--porcelain") == before


async def test_an_agent_spawned_in_anothers_tree_starts_from_its_head(trees, repo):
    outer = await trees.start("outer")
    head = commit(outer.root, {"sub/a": "1"})
    write_files(outer.root, {"dirty": "1"})
    inner = await trees.finish({"b": "2"}, "inner", cwd=outer.root / "sub")
    assert (inner.plan.base, inner.plan.origin, len(inner.notes)) == (head, str(repo), 1)
    assert files_on(repo, "subagent/inner") == ["README.md", "b", "sub/a"]


async def test_a_resume_brings_the_tree_back_with_what_the_user_added(trees, repo):
    job = await trees.finish({"a": "1"})
    git(repo, "switch", "-q", "subagent/fix")
    commit(repo, {"users": "1"})
    git(repo, "switch", "-q", "main")
    await job.open()
    assert (await job.save({"b": "2"})).branch == "subagent/fix"
    assert files_on(repo, "subagent/fix") == ["README.md", "a", "b", "users"]


@pytest.mark.parametrize(
    "action",
    [
        ("switch", "-q", "subagent/fix"),
        ("branch", "-D", "subagent/fix"),
        ("branch", "-f", "subagent/fix", "main"),
    ],
)
async def test_a_branch_that_the_user_took_over_is_left_alone(trees, repo, action):
    job = await trees.finish({"a": "1"})
    commit(repo, {"users": "1"})
    await job.open()
    git(repo, *action)
    before = git(repo, "for-each-ref", "refs/heads/subagent/fix")
    assert (await job.save({"b": "2"})).branch == "subagent/fix-2"
    assert files_on(repo, "subagent/fix-2") == ["README.md", "a", "b"]
    assert git(repo, "for-each-ref", "refs/heads/subagent/fix") == before


async def test_a_resume_after_the_branch_was_deleted_needs_its_commit(trees, repo):
    job = await trees.finish({"a": "1"})
    git(repo, "branch", "-D", "subagent/fix")
    await job.open()
    assert (job.root / "a").exists() and (await job.save()).branch is None
    git(repo, "gc", "-q", "--prune=now")
    with pytest.raises(WorkspaceError, match="no longer in the repository"):
        await job.open()


@pytest.mark.parametrize("commits", [False, True])
async def test_included_files_and_the_setups_are_there_and_stay_out(trees, repo, commits):
    patterns = "\ufeff.env\r\nlocal/\r\n"
    commit(repo, {".gitignore": ".env\nother\n", ".worktreeinclude": patterns, "lock": "1"})
    write_files(repo, {".env": "secret", "local/a b": "1", "other": "1"})
    job = await trees.plan()

    async def setup():
        assert (job.root / ".env").read_text() == "secret"
        write_files(job.root, {"deps/lib": "1", "deps/template": "1", "lock": "by the setup"})

    await job.open(setup)
    assert (job.root / "local/a b").exists() and not (job.root / "other").exists()
    assert (await job.diff()).patch == ""
    if commits:
        commit(job.root, {"deps/mine": "1"})
    await job.save({".gitignore": "", "deps/mine": "1", "deps/template": "filled in"})
    changed = git(repo, "diff", "--name-only", "main", job.record.branch).split()
    assert changed == [".gitignore", "deps/mine", "deps/template"]


@pytest.mark.parametrize("where", ["active", "project"])
@pytest.mark.parametrize("style", ["path", "hook", "renamed"])
async def test_python_imports_the_trees_code_over_an_editable_install(trees, root, style, where):
    repo, package = trees.repo, "src/lib" if style == "renamed" else "src/pkg"
    commit(repo, {f"{package}/__init__.py": "print('main')", ".gitignore": ".venv\n"})
    prefix = root / "venv" if where == "active" else repo / ".venv"
    venv.create(prefix, symlinks=True)
    if where == "active":
        trees.env["PATH"] = str(prefix / "bin")
    site = next(prefix.glob("lib/*/site-packages"))
    hook = (
        f"import sys, importlib.util as u\nMAPPING = { ({'pkg': str(repo / package)})!r}\n"
        "class F:\n def find_spec(n, *_):\n"
        "  if n in MAPPING: return u.spec_from_file_location(n, MAPPING[n] + '/__init__.py')\n"
        "sys.meta_path.append(F)\n"
    )
    line = f"{repo}/src\n" if style == "path" else "import __editable___pkg_finder\n"
    write_files(site, {"pkg.pth": line})
    if style != "path":
        write_files(site, {"__editable___pkg_finder.py": hook})
    job = await trees.start()
    write_files(job.root, {f"{package}/__init__.py": "print('tree')"})

    def imported(env):
        command = [prefix / "bin/python", "-Bc", "import pkg"]
        return subprocess.check_output(command, cwd=job.root, env=env, text=True).strip()

    env = python_path(trees.env, str(job.root), str(job.root), str(repo), [str(repo)])
    assert (imported({}), imported(env)) == ("main", "tree")


@pytest.mark.parametrize("deleted", [None, "README.md", "deep/a"])
async def test_a_reused_tree_is_whole(trees, repo, deleted):
    commit(repo, {"deep/a": "1"})
    first = await trees.start()
    git(first.root, "tag", "left-behind")
    if deleted:
        # With the setup's deletion, the tree still counts as unchanged.
        await first.save()
        first = await trees.plan()
        await first.open(lambda: asyncio.to_thread((first.root / deleted).unlink))
    assert (await first.save()).branch is None
    second = await trees.start()
    assert git(second.root, "status", "--porcelain") == git(second.root, "tag") == ""
    assert (await second.save({"deep/a": "2"})).diffstat.files == 1


@pytest.mark.parametrize("commits", [False, True])
async def test_a_tree_that_held_work_is_reused_without_it(trees, repo, commits):
    files = {"edited": "1", "gone": "2", "a/edited": "3", "b/gone": "4", "c/kept": "5"}
    files |= {f"z/{number}": "" for number in range(1500)}  # so that the clock moves on
    commit(repo, files)
    first = await trees.start()
    written = (first.root / "c/kept").stat().st_mtime_ns
    write_files(first.root, {"edited": "x", "a/edited": "y", "new": "", "d/new": ""})
    (first.root / "gone").unlink()
    (first.root / "b/gone").unlink()
    if commits:
        git(first.root, "add", "-A")
        git(first.root, "commit", "-m", "Work")
    assert (await first.save()).diffstat.files == 6

    second = await trees.start()
    assert (second.root / "c/kept").stat().st_mtime_ns == written
    found = {str(p.relative_to(second.root)): p for p in second.root.rglob("*") if p.is_file()}
    found = {name: path.read_text() for name, path in found.items() if not name.startswith(".git/")}
    assert found == {**files, "README.md": (repo / "README.md").read_text()}
    assert git(second.root, "status", "--porcelain") == ""
    assert (await second.save()).branch is None


async def test_a_reused_tree_shows_nothing_of_its_last_agent(trees, repo):
    files = {f"{folder}/file": folder for folder in ("a", "b", "c", "d", "still/deep")}
    # Checked out last, so that the clock has moved on when the agent starts.
    files |= {f"z/{number}": "" for number in range(1500)}
    commit(repo, {".gitignore": "*.log\n", **files})
    first = await trees.start()
    written = (first.root / "d/file").stat().st_mtime_ns
    mode = (first.root / "a/file").stat().st_mode
    (first.root / "a/file").chmod(0o600)
    os.mkfifo(first.root / "b/pipe")
    write_files(first.root, {"x.log": "", "still/deep/x.log": "", "c/.git/x": "", ".git/x": ""})
    assert (await first.save()).branch is None

    second = await trees.start()
    found = {str(p.relative_to(second.root)) for p in second.root.rglob("*") if not p.is_dir()}
    assert {p for p in found if not p.startswith(".git/")} == {*files, ".gitignore", "README.md"}
    assert ".git/x" not in found and (second.root / "a/file").stat().st_mode == mode
    assert (second.root / "d/file").stat().st_mtime_ns == written
    assert (await second.save({"d/file": "D"})).diffstat.files == 1
    assert branches(repo) == ["main", "subagent/fix"]
