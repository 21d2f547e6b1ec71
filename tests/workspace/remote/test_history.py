"""What git can do in a pod."""

import pytest

from subagentd.git import pod_source
from tests.git.conftest import trees  # noqa: F401
from tests.support.repo import git, write_files
from tests.workspace.remote.ends import connect, contents  # noqa: F401

# ruff: noqa: F811


def commit(folder, *names):
    for name in names:
        write_files(folder, {name: name})
        git(folder, "add", name)
        git(folder, "commit", "-qm", name)


def log(ends):
    """It also checks that the pod's repository is sound, and has no change."""
    git(ends.pod, "fsck", "--no-dangling")
    assert git(ends.pod, "status", "--porcelain") == ""
    return git(ends.pod, "log", "--format=%s").split("\n")


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(pod_source, "SMALL_REPOSITORY_KIB", 0)
    monkeypatch.setattr(pod_source, "SHALLOW_COMMITS", 2)


async def test_a_small_history_goes_whole_with_its_tags_but_no_other_branch(connect, repo):
    git(repo, "tag", "-am", "One", "v1")
    git(repo, "switch", "-qc", "other")
    commit(repo, "private")
    git(repo, "tag", "-am", "Other", "v2")
    git(repo, "switch", "-q", "main")
    commit(repo, "second")
    ends = await connect()
    assert log(ends) == ["second", "first"]
    assert git(ends.pod, "describe") == git(repo, "describe")
    held = git(ends.pod, "cat-file", "--batch-all-objects", "--batch-check")
    assert not any(
        git(repo, "rev-parse", each) in held for each in ("other", "v2", "other:private")
    )
    assert "other" not in git(ends.pod, "branch")


async def test_a_large_history_goes_shallow_even_if_commits_are_replaced(connect, repo, large):
    commit(repo, "a", "b", "c")
    git(repo, "replace", "--graft", "HEAD")
    assert log(await connect()) == ["c", "b"]


async def test_a_shallow_history_has_both_sides_of_a_merge(connect, repo, large):
    git(repo, "switch", "-qc", "side")
    commit(repo, "side")
    git(repo, "switch", "-q", "main")
    commit(repo, "a")
    git(repo, "merge", "-qm", "merge", "side")
    assert sorted(log(await connect())) == ["a", "merge", "side"]


@pytest.mark.parametrize("options", [("-am", "One"), ()], ids=["annotated", "lightweight"])
async def test_a_shallow_history_reaches_the_last_tag(connect, repo, large, monkeypatch, options):
    commit(repo, "a")
    git(repo, "tag", *options, "v1")
    commit(repo, "b", "c", "d")
    ends = await connect()
    assert log(ends) == ["d", "c", "b", "a"]
    assert git(ends.pod, "describe", "--tags") == git(repo, "describe", "--tags")
    monkeypatch.setattr(pod_source, "COMMITS_TO_TAG", 2)
    assert log(await connect()) == ["d", "c"]


@pytest.mark.parametrize(
    "option, wanted", [("--depth=2", ["b", "a"]), ("--filter=blob:none", ["b", "a", "first"])]
)
async def test_a_clone_that_lacks_objects_can_be_sent(connect, trees, repo, root, option, wanted):
    git(repo, "rm", "-q", "README.md")
    commit(repo, "a", "b")
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(root, "clone", "-q", option, f"file://{repo}", "clone")
    ends = await connect(await trees.start(cwd=root / "clone"))
    assert git(ends.pod, "log", "--format=%s").split() == wanted
    commit(ends.pod, "work")
    assert await ends.pull() == {}
    assert git(repo.with_name("clone"), "show", f"{(await ends.job.save()).branch}:work") == "work"


async def test_a_repository_with_sha256_works(connect, trees, root):
    git(root, "init", "-q", "--object-format=sha256", "new")
    commit(root / "new", "a")
    ends = await connect(await trees.start(cwd=root / "new"))
    write_files(ends.pod, {".gitignore": "*.log\n", "x.log": "forced"})
    git(ends.pod, "add", "-f", ".")
    commit(ends.pod, "work")
    assert (log(ends), await ends.pull()) == (["work", "a"], {})
    assert contents(ends.home) == contents(ends.pod)


async def test_a_sparse_checkout_stays_sparse(connect, repo):
    commit(repo, "in/a", "out/b")
    git(repo, "sparse-checkout", "set", "in")
    ends = await connect()
    assert log(ends)[0] == "out/b"
    assert sorted(contents(ends.pod)) == ["README.md", "in", "in/a"]
    commit(ends.pod, "in/work")
    await ends.pull()
    saved = git(repo, "ls-tree", "-r", "--name-only", (await ends.job.save()).branch)
    assert saved.split() == ["README.md", "in/a", "in/work", "out/b"]


async def test_uncommitted_changes_are_there_as_they_are_at_home(connect, trees, repo, large):
    write_files(repo, {"README.md": "edited", "staged": "staged", "new": "new"})
    git(repo, "add", "staged")
    ends = await connect(await trees.start(uncommitted=True))
    assert contents(ends.pod) == contents(repo)
    git(ends.pod, "fsck", "--no-dangling")
    for command in (["status", "--porcelain"], ["log", "--format=%H"], ["diff", "HEAD"]):
        assert git(ends.pod, *command) == git(ends.home, *command)


async def test_a_new_pod_has_the_agents_commits_its_stash_and_its_index(connect, repo, large):
    commit(repo, "a", "b")
    first = await connect()
    commit(first.pod, "one")
    git(first.pod, "gc", "-q")
    commit(first.pod, "two")
    write_files(first.pod, {"one": "stashed"})
    git(first.pod, "stash", "-q")
    write_files(first.pod, {"staged": "staged"})
    git(first.pod, "add", "staged")
    assert await first.pull() == {}
    second = await connect(first.job)
    git(second.pod, "commit", "-qm", "three")
    assert log(second) == ["three", "two", "one", "b", "a"]
    assert git(second.pod, "show", "stash:one") == "stashed"
    await second.pull()
    branch = (await first.job.save()).branch
    assert git(repo, "log", "--format=%s", branch).split() == [*log(second), "first"]
    git(repo, "fsck", "--no-dangling")
