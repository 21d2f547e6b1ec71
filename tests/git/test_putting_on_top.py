"""Handing an agent the target, and landing what it makes of the conflicts."""

import pytest

from subagentd.git.landing import proposals
from subagentd.git.landing.markers import CONFLICT_LIST
from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, write_files


async def put_on_top(job, target="main"):
    def put(tree):
        onto = git(job.trees.repo, "rev-parse", target)
        return proposals.put_on_top(tree.checkout(), tree.store, tree.state, onto)

    return await job.trees.manager.with_tree(job.plan, job.record, "", put)


@pytest.mark.parametrize("uncommitted", [False, True])
async def test_a_settled_conflict_lands_with_no_marker_in_the_history(trees, repo, uncommitted):
    write_files(repo, {"notes": "private"} if uncommitted else {})
    job = await trees.start(uncommitted=uncommitted)
    write_files(job.root, {"a": "1"})
    git(job.root, "add", "a")
    git(job.root, "commit", "-qm", "First")
    await job.save({"README.md": "agent\n"})
    write_files(repo, {"README.md": "mine\n", "users": "1"})
    git(repo, "add", "README.md", "users")
    git(repo, "commit", "-qm", "Mine")
    assert await put_on_top(job) == ["README.md"]
    await refused("conflict", job.merge())
    assert "<<<<<<<" in ((await job.open()).root / "README.md").read_text()
    assert (await job.save({"README.md": "both\n"})).diffstat.files == 2
    await job.merge()
    history = git(repo, "log", "-m", "-p")
    assert "<<<<<<<" not in history and "private" not in history and "First" in history
    assert files_on(repo, "main") == ["README.md", "a", "users"]
    assert branches(repo) == ["main", "subagent/fix"]
    await job.remove()


async def test_conflicts_that_no_file_can_show_are_listed_and_must_be_settled(trees, repo):
    commit(repo, {"image": b"\0old"})
    job = await trees.finish({"README.md": "agent\n", "image": b"\0agent"})
    git(repo, "rm", "-q", "README.md")
    commit(repo, {"image": b"\0mine"})
    assert await put_on_top(job) == ["README.md", "image", CONFLICT_LIST]
    await refused("conflict", job.merge())
    listing = (await job.open()).root / CONFLICT_LIST
    assert {"README.md", "image"} <= set(listing.read_text().split("\n"))
    listing.unlink()
    await job.save()
    await job.merge()
    assert CONFLICT_LIST not in git(repo, "log", "-m", "--name-only")


async def test_a_branch_that_is_checked_out_is_not_moved(trees, repo):
    job = await trees.finish({"a": "1"})
    commit(repo, {"users": "1"})
    git(repo, "switch", "-q", "subagent/fix")
    assert "checked out" in (await refused("conflict", put_on_top(job))).message


async def test_a_conflict_with_uncommitted_changes_is_the_persons_to_mend(trees, repo):
    write_files(repo, {"notes": "private\n"})
    job = await trees.finish({"notes": "private\nmore\n"}, uncommitted=True)
    assert "commit those first" in (await refused("conflict", put_on_top(job))).message


async def test_a_commit_that_the_work_was_put_on_can_still_be_dropped(trees, repo):
    write_files(repo, {"notes": "private"})
    job = await trees.finish({"a": "1"}, uncommitted=True)
    commit(repo, {"secret": "key"})
    await put_on_top(job)
    git(repo, "reset", "-q", "--hard", "HEAD~")
    await job.merge()
    assert files_on(repo, "main") == ["README.md", "a"]


@pytest.mark.parametrize("order", [1, -1], ids=["mended first", "successor first"])
async def test_work_that_was_put_on_top_lands_once_though_a_successor_has_it(trees, repo, order):
    write_files(repo, {"notes": "private"})
    job = await trees.finish({"a": "1", "bad": ""}, uncommitted=True)
    successor = await trees.finish({"b": "2"}, "next", base=job.record.branch, follows=job)
    await put_on_top(job)
    git(repo, "commit", "-qm", "Mine", "--allow-empty")  # or both would make the same copy
    ((await job.open()).root / "bad").unlink()
    await job.save()
    for each in (job, successor)[::order]:
        await each.merge()
    assert files_on(repo, "main") == ["README.md", "a", "b"]
    assert len(git(repo, "log", "--format=%h", "--full-history", "--no-merges", "a").split()) == 1


async def test_an_uncommitted_file_that_the_agent_moved_is_not_handed_to_it(trees, repo):
    write_files(repo, {"notes": "private\n"})
    job = await trees.start(uncommitted=True)
    (job.root / "notes").rename(job.root / "moved")
    await job.save()
    assert "commit those first" in (await refused("conflict", put_on_top(job))).message


async def test_only_lines_that_the_target_has_in_some_form_are_handed_over(trees, repo):
    git(repo, "branch", "upstream")
    unpushed = commit(repo, {"README.md": "unpushed\n"})
    job = await trees.finish({"README.md": "unpushed\nagent\n"})
    assert unpushed[:12] in (await refused("conflict", put_on_top(job, "upstream"))).message
    write_files(repo, {"README.md": "amended\n"})
    git(repo, "commit", "-qam", "Better", "--amend")
    assert await put_on_top(job) == ["README.md"]


async def test_dropped_work_that_is_merged_again_lands_with_its_fix(trees, repo):
    job = await trees.finish({"a": "1"})
    await job.merge()
    git(repo, "reset", "-q", "--hard", "HEAD~")
    await put_on_top(job)
    await (await job.open()).save({"fix": "1"})
    await job.merge()
    assert files_on(repo, "main") == ["README.md", "a", "fix"]


async def test_a_target_that_was_merged_into_the_work_stays_the_first_parent(trees, repo):
    job = await trees.finish({"a": "1"})
    head = commit(repo, {"users": "1"})
    await put_on_top(job)
    assert (await job.merge()).how == "merge" and git(repo, "rev-parse", "HEAD^") == head
