"""Trees that start from uncommitted changes."""

import pytest
from msgspec.structs import replace

from tests.git.support import branches, commit
from tests.support.repo import git, write_files


def state_of(folder):
    commands = (("status", "-s"), ("diff",), ("diff", "--cached"), ("rev-parse", "HEAD"))
    return [git(folder, *command) for command in commands]


@pytest.fixture
def dirty(repo):
    commit(repo, {"both": "1\n", "gone": "", "mine": "", ".gitignore": "*.log\n"})
    write_files(repo, {"both": "2\n", "staged": "", "forced.log": ""})
    git(repo, "add", "-f", "both", "staged", "forced.log")
    write_files(repo, {"both": "3\n", "untracked": "", "README.md": "edited\n"})
    (repo / "gone").unlink()
    return state_of(repo)


async def test_they_lie_as_in_the_checkout_and_are_no_work(trees, repo, dirty):
    job = await trees.plan(uncommitted=True)
    for _ in ("first run", "resume"):
        await job.open()
        assert state_of(job.root) == dirty
        git(job.root, "reset", "-q")
        assert (await job.save()).branch is None


async def test_only_the_agents_part_lands_also_if_it_commits_all(trees, repo, dirty):
    job = await trees.start(uncommitted=True)
    write_files(job.root, {"mine": "work"})
    git(job.root, "commit", "-qam", "all of it")
    assert (await job.save({"loose": ""})).diffstat.files == 2
    await job.open()
    await job.save({"resumed": ""})
    await job.merge()
    assert git(repo, "diff", "--name-only", dirty[3], "HEAD").split() == [
        "loose",
        "mine",
        "resumed",
    ]
    assert state_of(repo)[:3] == dirty[:3] and branches(repo) == ["main", "subagent/fix"]
    assert "all of it" in git(repo, "log", "subagent/fix")


async def test_a_look_at_another_commit_is_no_work(trees, repo):
    commit(repo, {"later": ""})
    write_files(repo, {"README.md": "edited\n"})
    job = await trees.start(uncommitted=True)
    git(job.root, "checkout", "-q", "HEAD~")
    assert (await job.save()).branch is None


async def test_a_child_gets_what_its_parent_has_staged(trees):
    parent = await trees.start()
    write_files(parent.root, {"staged": "new", "untracked": "", "README.md": "edited\n"})
    git(parent.root, "add", "staged")
    child = await trees.start("child", cwd=parent.root, uncommitted=True)
    assert state_of(child.root) == state_of(parent.root)


async def test_a_plan_that_does_not_know_the_index_starts_on_its_snapshot(trees, repo):
    write_files(repo, {"untracked": ""})
    job = await trees.plan(uncommitted=True)
    job.plan = replace(job.plan, staged=None)
    await job.open()
    assert git(job.root, "rev-parse", "HEAD") == job.plan.base
    assert (await job.save({"mine": ""})).diffstat.files == 1
