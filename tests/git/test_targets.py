"""Where work can land, and what is refused."""

import shutil
import subprocess

import pytest

from tests.git.support import commit, files_on, refused
from tests.support.repo import git, write_files


async def test_a_detached_head_moves_and_no_branch_does(trees, repo):
    git(repo, "switch", "-q", "--detach")
    merged = await (await trees.finish({"a": "1"})).merge()
    assert (merged.into, merged.commit) == ("HEAD", git(repo, "rev-parse", "HEAD"))
    assert git(repo, "status", "-sb") == "## HEAD (no branch)" and (repo / "a").exists()
    assert files_on(repo, "main") == ["README.md"]


async def test_a_branch_that_is_checked_out_nowhere_moves_alone(trees, repo):
    git(repo, "-c", "core.logAllRefUpdates=false", "branch", "next")
    git(repo, "symbolic-ref", "refs/heads/alias", "refs/heads/next")
    job = await trees.finish({"a": "1"})
    write_files(repo, {"a": "mine"})
    assert (await job.merge(into="alias")).into == "next"
    assert files_on(repo, "next") == ["README.md", "a"] and (repo / "a").read_text() == "mine"
    assert git(repo, "reflog", "--format=%gs", "next") == "subagent merge"
    assert files_on(repo, "HEAD") == ["README.md"]


async def test_a_branch_in_another_worktree_moves_with_its_files(trees, repo, root):
    git(repo, "worktree", "add", "-q", "-b", "next", other := root / "other")
    job = await trees.finish({"a": "1"})
    write_files(other, {"a": "mine"})
    await refused("conflict", job.merge(into="next"))
    (other / "a").unlink()
    await job.merge(into="next")
    assert (other / "a").read_text() == "1" and git(other, "status", "-s") == ""
    assert not (repo / "a").exists()
    shutil.rmtree(other)
    assert "worktree prune" in (await refused("conflict", job.merge(into="next"))).message


async def test_only_a_branch_of_the_persons_can_be_named(trees, repo):
    git(repo, "tag", "v1")
    git(repo, "branch", "topic/one")
    job = await trees.finish({"a": "1"})
    causes = {
        "no branch": ["missing", "v1", "topic", "HEAD", "refs/heads/main"],
        "not a branch's name": ["--all", "main~1", "@{-1}", "main^{}", "ma*", "a b"],
        "an agent's branch": ["subagent/fix"],
    }
    for cause, names in causes.items():
        for name in names:
            assert cause in (await refused("invalidParams", job.merge(into=name))).message


@pytest.mark.parametrize(
    ("command", "word"), [("rebase -x false HEAD~2", "rebased"), ("bisect start @ @~2", "bisected")]
)
async def test_a_branch_that_git_will_come_back_to_stays(trees, repo, command, word):
    tip = [commit(repo, {name: ""}) for name in "xy"][-1]
    job = await trees.finish({"a": "1"})
    subprocess.run(["git", *command.split()], cwd=repo, env={"EMAIL": "a@b"}, capture_output=True)
    assert f"is being {word}" in (await refused("conflict", job.merge(into="main"))).message
    assert "under way" in (await refused("conflict", job.merge())).message
    assert git(repo, "rev-parse", "main") == tip and not (repo / "a").exists()
