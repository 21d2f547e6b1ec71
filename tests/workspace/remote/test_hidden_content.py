"""No version of a file that stays at home reaches a pod through git."""

import subprocess

import pytest

from subagentd.git import hidden_content
from subagentd.workspace.remote.connection import PodLost
from tests.git.conftest import trees  # noqa: F401
from tests.support.repo import git, write_files
from tests.workspace.remote.ends import connect, contents, denying  # noqa: F401
from tests.workspace.remote.test_history import commit, large  # noqa: F401

# ruff: noqa: F811

RULES = "Read(*.pem)", "Read(/vault/**)"


def commit_files(folder, files):
    write_files(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "change")


def assert_nothing_leaked(ends):
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.run(command, cwd=ends.pod, capture_output=True, check=True).stdout
    assert b"SECRET" not in objects
    assert "SECRET" not in str(contents(ends.pod))


@pytest.mark.parametrize("is_large", [False, True], ids=["whole", "shallow"])
async def test_git_works_without_any_version_of_a_denied_file(
    connect, trees, repo, request, is_large
):
    if is_large:
        request.getfixturevalue("large")
    commit_files(repo, {"a [1].pem": "SECRET 1", "gone.pem": "SECRET 2", "old-name": "SECRET 3"})
    git(repo, "rm", "-q", "gone.pem", "old-name")
    twins = {"example": "shared", "example.pem": "shared"}
    commit_files(repo, {"a [1].pem": "SECRET 4", "vault/deep/key": "SECRET 3", **twins})
    git(repo, "gc", "-q")
    job = await trees.start()
    ends = await connect(job, rules=denying(job.root, *RULES))
    assert_nothing_leaked(ends)
    pod = ends.pod
    assert git(pod, "status", "--porcelain") == ""
    assert "kept out of the container" in git(pod, "log", "-p", "--stat")
    write_files(pod, {"example": "edited"})
    assert "-shared" in git(pod, "diff")
    git(pod, "stash", "-u")
    git(pod, "switch", "-qc", "older", "HEAD~")
    assert git(pod, "status", "--porcelain") == ""
    commit_files(pod, {"work": "work"})
    git(pod, "rebase", "subagent/fix")
    git(pod, "switch", "-q", "subagent/fix")
    git(pod, "merge", "older")
    git(pod, "stash", "pop")
    git(pod, "commit", "-qam", "edit")
    git(pod, "gc", "-q")
    assert await ends.pull() == {}
    git(ends.home, "read-tree", "HEAD")  # an index that knows of nothing hidden
    await ends.sync.push()
    assert git(pod, "status", "--porcelain") == ""
    saved = (await job.save()).branch
    assert git(repo, "diff", "--name-only", "main", saved).split() == ["example", "work"]
    git(repo, "fsck", "--no-dangling")


async def test_uncommitted_denied_files_stay_at_home(connect, trees, repo):
    commit_files(repo, {"edited.pem": "SECRET 1"})
    write_files(repo, {"staged.pem": "SECRET 2"})
    git(repo, "add", ".")
    write_files(repo, {"edited.pem": "SECRET 3", "staged.pem": "SECRET 4", "new.pem": "SECRET 5"})
    job = await trees.start(uncommitted=True)
    ends = await connect(job, rules=denying(job.root, *RULES))
    assert_nothing_leaked(ends)
    write_files(ends.pod, {"work": "work"})
    git(ends.pod, "stash", "-u")
    git(ends.pod, "stash", "pop")
    commit_files(ends.pod, {})
    assert (await ends.pull()).keys() <= {"staged.pem"}  # git may write out its stand-in
    assert git(repo, "diff", "--name-only", job.plan.base, (await job.save()).branch) == "work"


@pytest.mark.parametrize("is_packed", [False, True], ids=["loose", "packed"])
async def test_denied_content_in_the_trees_own_git_folder_stays_at_home(connect, trees, is_packed):
    job = await trees.start()
    commit_files(job.root, {"a.pem": "SECRET 1", "work": "committed"})
    for text in ("SECRET that nothing names any more", "SECRET 2"):
        write_files(job.root, {"a.pem": text, "work": "staged"})
        git(job.root, "add", ".")
    if is_packed:
        git(job.root, "repack", "-adlq", "--keep-unreachable")
    ends = await connect(job, rules=denying(job.root, *RULES))
    await ends.sync.push()
    assert_nothing_leaked(ends)
    assert [git(ends.pod, "show", each) for each in ("@:work", ":work")] == ["committed", "staged"]
    commit(ends.pod, "more")
    git(ends.pod, "gc", "-q")
    assert await ends.pull(thorough=True) == {}
    git(job.root, "fsck", "--no-dangling")


async def test_what_a_person_stages_at_home_does_not_reach_a_running_pod(connect, trees):
    job = await trees.start()
    ends = await connect(job, rules=denying(job.root, *RULES))
    commit(ends.pod, "work")
    await ends.pull()
    git(job.root, "add", "--renormalize", ".")  # it touches objects that the pod has
    assert await ends.sync.push() == {}
    write_files(job.root, {"a.pem": "SECRET"})
    git(job.root, "add", ".")
    with pytest.raises(PodLost):
        await ends.sync.push()
    assert_nothing_leaked(ends)


async def test_a_sparse_checkout_with_denied_files_stays_sparse(connect, trees, repo):
    commit_files(repo, {"in/a": "a", "in/a.pem": "SECRET", "out/b": "b"})
    git(repo, "sparse-checkout", "set", "in")
    job = await trees.start()
    ends = await connect(job, rules=denying(job.root, *RULES))
    git(ends.pod, "switch", "-qd", "HEAD~")
    git(ends.pod, "switch", "-q", "-")
    assert sorted(contents(ends.pod)) == ["README.md", "in", "in/a"]


async def test_an_included_file_does_not_travel_in_a_snapshot(connect, trees, repo):
    commit_files(repo, {".worktreeinclude": "*.local\n", "tracked.local": "tracked"})
    write_files(repo, {"not-ignored.local": "SECRET", "new": "new"})
    ends = await connect(await trees.start(uncommitted=True))
    assert_nothing_leaked(ends)
    assert {"tracked.local", "new"} <= contents(ends.pod).keys()


async def test_without_a_read_rule_the_history_is_not_searched(connect, trees, monkeypatch):
    monkeypatch.delattr(hidden_content, "find")
    job = await trees.start(uncommitted=True)
    ends = await connect(job, rules=denying(job.root, "Edit(*.md)"))
    assert contents(ends.pod) == contents(ends.home)
