import re
import subprocess

import pytest

from tests.git.support import commit, files_on, refused
from tests.support.repo import git, write_files


def prune(repo, *branches):
    for branch in branches:
        git(repo, "branch", "-qD", branch)
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


def side_branch(repo):
    git(repo, "switch", "-qc", "side")
    made = commit(repo, {"side": "only there"})
    git(repo, "switch", "-q", "main")
    return made


@pytest.mark.parametrize("when", ["queued", "running", "idle"])
async def test_a_base_outlives_its_branch(trees, repo, when):
    side_branch(repo)
    job = await trees.plan(base="side")
    if when != "queued":
        await job.open()
    prune(repo, "side")
    if when == "idle":
        await job.save()
        prune(repo)
    await trees.restart()
    await job.open()
    commit(job.root, {"a": "1"})
    assert (await job.save({"b": "2"})).error is None
    prune(repo)
    assert files_on(repo, job.record.branch) == ["README.md", "a", "b", "side"]
    assert git(repo, "for-each-ref", "refs/subagent-bases") == ""


async def test_a_base_that_the_agent_left_behind_stays_for_the_diff(trees, repo):
    side_branch(repo)
    job = await trees.start(base="side")
    git(job.root, "reset", "-q", "--hard", "main")
    git(repo, "branch", "-qD", "side")
    await job.save({"a": "1"})
    prune(repo)
    record = (await job.open_for_person()).record
    assert record.diffstat.files == 1  # a merge would not take the base's file away
    assert git(repo, "diff", "--name-only", record.base, record.branch).count("\n") == 1


async def test_a_commit_whose_borrowed_file_was_pruned_is_made_whole(trees, repo):
    side_branch(repo)
    job = await trees.start()
    git(job.root, "checkout", "side", "--", "side")
    made = commit(job.root, {"a": "1"})
    prune(repo, "side")
    record = await job.save()
    assert (record.path, job.notes) == (None, []) and made in git(repo, "rev-list", record.branch)
    git(repo, "fsck", "--strict")


async def test_files_are_saved_when_borrowed_commits_are_gone(trees, repo):
    side_branch(repo)
    job = await trees.start()
    git(job.root, "merge", "side")
    commit(job.root, {"a": "1"})
    prune(repo, "side")
    record = await job.save({"b": "2"})
    assert record.error is None and record.path in job.notes[0]
    await job.merge()
    assert git(repo, "show", "main:side") == "only there"
    assert files_on(repo, "main") == ["README.md", "a", "b", "side"]
    git(repo, "fsck", "--strict")
    await refused("unmerged", job.remove())


async def test_an_opened_tree_outlives_its_deleted_branch(trees, repo):
    job = await (await trees.start()).open_for_person()
    await job.save({"a": "1"})
    prune(repo, "subagent/fix")
    write_files(job.root, {"b": "2"})
    await job.merge()
    assert files_on(repo, "main") == ["README.md", "a", "b"]


@pytest.mark.parametrize("was_running", [False, True])
async def test_the_advice_for_a_moved_repository_works(trees, repo, root, was_running):
    job = await trees.start()
    commit(job.root, {"a": "1"})
    write_files(job.root, {"b": "2"})
    if not was_running:
        await job.save()
    moved = repo.rename(root / "moved")
    prune(moved)
    if was_running:
        message = (await job.save()).error
        assert (await job.open_for_person()).record.path == str(job.root)
    else:
        message = (await refused("git", job.merge())).message
        assert "subagent/fix" in message
    await trees.recover()
    advice = re.search("`(ln .*?)`", message)[1]
    subprocess.run(advice.replace("NEW_PLACE", str(moved)), shell=True, check=True)
    await job.merge()
    assert (moved / "a").exists() and (moved / "b").exists()
    await job.remove()


async def test_the_base_of_an_agent_that_was_never_stored_is_let_go(trees, repo):
    lost, stopped = await trees.plan(), await trees.plan()
    trees.never_stored.add(lost.plan.agent_id)
    await trees.recover()
    pins = git(repo, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/subagent-bases")
    assert pins == stopped.plan.agent_id
