import shutil

import pytest

from subagentd.git.changed_files import changed_files
from subagentd.policy import protected
from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, make_repo, write_files
from tests.workspace.fixtures import fails, sh

pytestmark = pytest.mark.lengthy

LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """lib is absorbed and holds deep, which has a git folder of its own. The remotes are gone."""
    folder = tmp_path_factory.mktemp("submodules")
    top = make_repo(folder / "top", {"README.md": "hello\n"})
    git(top, *LOCAL, "submodule", "-q", "add", str(make_repo(folder / "lib", {"a": "a\n"})), "lib")
    make_repo(top / "lib/deep", {"d": "d\n"})
    git(top / "lib", "submodule", "-q", "add", "./deep", "deep")
    commit(top / "lib", {})
    commit(top, {})
    shutil.rmtree(folder / "lib")
    return top


@pytest.fixture
def repo(root, template):
    return shutil.copytree(template, root / "repo")


def status(folder):
    return git(folder, "status", "--porcelain", "--ignore-submodules=none")


def head(folder):
    return git(folder, "rev-parse", "HEAD")


async def test_nested_work_is_shown_saved_resumed_merged_and_kept(trees, repo):
    job = await trees.start()
    assert job.notes == [] and status(job.root) == ""
    listing = git(job.root, "submodule", "status", "--recursive").split("\n ")
    assert [line.split()[0] for line in listing] == [head(repo / "lib"), head(repo / "lib/deep")]
    commit(job.root / "lib", {"b": "committed\n"})
    write_files(job.root, {"lib/deep/d": "loose\n"})
    objects = set(repo.rglob("objects/??/*"))
    patch = (await job.diff()).patch
    assert "+++ b/lib/b\n" in patch and "+++ b/lib/deep/d\n" in patch
    texts = {file.path: file.after for file in (await job.diff(changed_files)).files}
    assert texts["lib/deep/d"] == "loose\n" and texts["lib"].startswith("Subproject commit ")
    assert set(repo.rglob("objects/??/*")) == objects

    assert (await job.save()).diffstat.files == 4 and status(repo) == ""
    assert git(repo, "rev-parse", "subagent/fix:lib") == git(
        repo / "lib", "rev-parse", "subagent/fix"
    )
    await job.open()
    assert (job.root / "lib/deep/d").read_text() == "loose\n" and status(job.root) == ""
    await job.save()
    notes = (await job.merge()).notes
    assert (repo / "lib/deep/d").read_text() == "loose\n" and status(repo) == ""
    assert len(notes) == 2 and "lib/deep" in notes[1] and "Push" in notes[1]

    await job.remove()
    for module in (repo / "lib", repo / "lib/deep"):
        merged = head(module)
        git(module, "switch", "-q", "main")
        assert branches(module) == ["main"]
        assert merged in git(module, "rev-list", "--all")


async def test_two_agents_change_one_submodule_and_only_a_true_conflict_is_refused(trees, repo):
    first, second, third = [await trees.finish({f"lib/{n}": t}) for n, t in ("a1", "b2", "a3")]
    await first.merge()
    assert "b/lib/a" not in (await second.diff()).patch
    await second.merge(squash=True)
    assert [(repo / "lib" / name).read_text() for name in "ab"] == ["1", "2"]
    assert "in lib/a." in (await refused("conflict", third.merge())).message
    await second.remove()
    await third.remove(force=True)
    assert status(repo) == "" and branches(repo / "lib")[-2:] == ["main", "subagent/fix"]


async def test_a_merge_is_refused_whole_for_the_persons_changes(trees, repo):
    job = await trees.finish({"lib/deep/new": "1", "lib/a": "1", "top": "1"})
    write_files(repo / "lib/deep/.git", {"info/exclude": "new\n"})
    before = head(repo), head(repo / "lib"), head(repo / "lib/deep")
    for path in ("lib/a", "lib/deep/new", "top"):
        write_files(repo, {path: "mine"})
        assert path.split("/")[-1] in (await refused("conflict", job.merge())).message
        assert (head(repo), head(repo / "lib"), head(repo / "lib/deep")) == before
        assert git(repo / "lib", "branch", "--show-current") == "main"
        assert (repo / path).read_text() == "mine"
        (repo / path).unlink()
        git(repo / "lib", "checkout", "-q", "a")
    commit(repo / "lib", {"mine": "1"})
    assert "not at the commit" in (await refused("conflict", job.merge())).message


async def test_protected_paths_stay_out_and_no_config_of_the_agents_is_obeyed(trees, repo, root):
    job = await trees.start()
    commit(job.root / "lib", {".mcp.json": "{}", "b": "1"})
    commit(job.root, {})
    for key in ("core.fsmonitor", "filter.own.clean"):
        git(job.root / "lib/deep", "config", key, f"touch {root}/ran; false")
    write_files(job.root / "lib", {"deep/.gitattributes": "d filter=own\n", "deep/d": "e\n"})
    write_files(job.root, {"lib/.claude/x": "1"})
    await job.diff()
    await job.save()
    assert not (root / "ran").exists() and "lib/.claude/" in job.notes[0]
    for revision in ("subagent/fix", "subagent/fix~"):
        link = git(repo, "rev-parse", f"{revision}:lib")
        assert files_on(repo / "lib", link) == [".gitmodules", "a", "b", "deep"]


async def test_the_shell_commits_in_a_submodule_and_cannot_configure_it(trees, repo, enter):
    write_files(repo / "lib/deep", {".git/info/exclude": "node_modules\n", "node_modules/x/i": "1"})
    job = await trees.start()
    workspace = await enter(job)
    assert await sh(workspace, "cat lib/deep/node_modules/x/i; git status -s") == "1"
    await sh(workspace, "git -C lib/deep commit --allow-empty -m inside && git status")
    for command in ("git config a.b c", "touch .git/hooks/pre-commit", "mv .git other"):
        await fails(workspace, f"cd lib/deep && {command}")
    await fails(workspace, "rm -r lib")
    assert files_on(repo, (await job.save()).branch) == [".gitmodules", "README.md"]
    assert "lib is no longer a submodule" in (await job.merge()).notes[0]


def test_the_git_folders_of_a_checkouts_nested_submodules_are_protected(repo):
    found = protected.named_by_git(shutil.which("git"), str(repo), str(repo), {})
    assert list(found) == [f"{repo}/lib/.git", f"{repo}/lib/deep/.git"]


async def test_files_in_an_uninitialised_submodule_get_a_branch_of_their_own(trees, repo):
    git(repo, "submodule", "-q", "deinit", "-f", "lib")
    job = await trees.start()
    assert "lib (not initialised" in job.notes[0] and not list((job.root / "lib").iterdir())
    record = await job.save({"lib/stray": "1", "top": "1"})
    assert git(repo, "diff", "--name-only", "main", record.branch) == "top"
    assert git(repo, "show", "subagent/fix-uninitialised:lib/stray") == "1"
    assert "-uninitialised" in job.notes[1]
    await job.merge()
    await refused("unmerged", job.remove())


async def test_notes_name_a_missing_commit_and_edits_that_are_not_included(trees, repo):
    write_files(repo, {"lib/deep/d": "mine"})
    assert "submodules: lib/deep." in (await trees.plan(uncommitted=True)).notes[0]
    git(repo, "update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(repo, "commit", "-qm", "Ahead of the submodule")
    assert "111111111111 is not here" in (await trees.plan()).notes[0]


async def test_a_link_that_a_merge_in_the_tree_moved_is_not_moved_back(trees, repo):
    lead, child = await trees.start("lead"), await trees.finish({"lib/b": "1"}, "child")
    git(lead.root, "merge", "-q", git(repo, "rev-parse", child.record.branch))
    assert "b/lib/b" in (await lead.diff()).patch
    await lead.save({"lib/c": "2"})
    link = git(repo, "rev-parse", "subagent/lead:lib")
    assert {"b", "c"} < set(files_on(repo / "lib", link))
    assert link in git(repo / "lib", "rev-list", "--branches")


async def test_a_linked_worktree_gives_its_own_submodules(trees, repo, root):
    git(repo, "worktree", "add", "-q", str(root / "linked"))
    url = ("-c", f"submodule.lib.url={repo}/lib")
    git(root / "linked", *LOCAL, *url, "submodule", "-q", "update")
    await (await trees.finish({"lib/a": "1"}, cwd=root / "linked")).merge()
    assert (root / "linked/lib/a").read_text() == "1" and status(root / "linked") == ""
    assert branches(repo / "lib") == ["main"]


async def test_a_link_that_the_user_moved_but_did_not_commit_is_no_work(trees, repo):
    commit(repo / "lib", {"users": ""})
    job = await trees.start(uncommitted=True)
    assert status(job.root) == status(repo) == "M lib"
    assert (await job.save()).branch is None
    await (await job.open()).save({"lib/agents": ""})
    patch = (await job.diff()).patch
    assert "b/lib/agents" in patch and "users" not in patch
