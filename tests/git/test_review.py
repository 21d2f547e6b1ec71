import shutil

import pytest

from subagent_protocol.records import Diffstat
from subagentd.git.review import MAX_PATCH_BYTES
from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, make_repo, write_files


def state_of(repo):
    files = {p: p.read_bytes() for p in repo.iterdir() if p.is_file()}
    return files, git(repo, "status", "--porcelain=2", "--branch")


async def test_a_diff_shows_work_in_progress_and_disturbs_nothing(trees, repo):
    job = await trees.start()
    commit(job.root, {"a": "committed\n"})
    write_files(job.root, {"b": b"caf\xe9\n"})
    running = await job.diff()
    assert "+committed" in running.patch and running.diffstat == Diffstat(2, 2, 0)
    assert git(job.root, "status", "--porcelain") == "?? b" and branches(repo) == ["main"]
    await job.save()
    assert (await job.diff()).patch == running.patch


async def test_a_diff_writes_nothing_into_the_users_git_folder(trees, repo):
    def listing():
        return {p: p.is_file() and p.read_bytes() for p in (repo / ".git").rglob("*")}

    write_files(repo, {"uncommitted": "1"})
    ended, running = await trees.finish({"a": "1"}, uncommitted=True), await trees.start()
    commit(running.root, {"b": "committed\n", ".pi/withheld": "1"})
    make_repo(running.root / "nested", {"c": "nested\n"})
    write_files(running.root, {"d": "loose\n"})
    commit(repo, {"users": "1"})
    before = listing()
    assert (await ended.diff()).diffstat.files == 1
    assert (await running.diff()).diffstat.files == 3
    assert listing() == before


async def test_a_huge_diff_is_cut_and_says_so(trees):
    diff = await (await trees.finish({"a": "a line of text\n" * 300_000})).diff()
    assert diff.truncated and len(diff.patch) <= MAX_PATCH_BYTES
    assert diff.diffstat.insertions == 300_000


@pytest.mark.parametrize(("how", "parents"), [("fastForward", 1), ("merge", 2), ("squash", 1)])
async def test_merged_work_can_be_removed_and_other_edits_stay(trees, repo, how, parents):
    job = await trees.finish({"a": "1"})
    tip = git(repo, "rev-parse", "subagent/fix")
    if how != "fastForward":
        commit(repo, {"users": "1"})
    write_files(repo, {"README.md": "mine\n"})
    await refused("unmerged", job.remove())

    merged = await job.merge(squash=how == "squash")

    assert (merged.into, merged.how, merged.commit) == ("main", how, git(repo, "rev-parse", "@"))
    assert len(git(repo, "log", "-1", "--format=%p").split()) == parents
    assert git(repo, "status", "--porcelain") == "M README.md"
    assert (await job.merge(squash=how == "squash")).how == "alreadyMerged"
    commit(repo, {"a": "changed again"})
    assert await job.remove() == ("subagent/fix", tip)
    assert branches(repo) == ["main"]


@pytest.mark.parametrize("obstacle", ["conflict", "edited", "deleted", "untracked", "ignored"])
async def test_a_merge_that_cannot_be_made_changes_nothing(trees, repo, obstacle):
    job = await trees.finish({"README.md": "agent\n", "new": "agent\n", "harmless": ""})
    name = "new" if obstacle in ("untracked", "ignored") else "README.md"
    write_files(repo, {name: "mine\n", ".git/info/exclude": "new" * (obstacle == "ignored")})
    if obstacle == "conflict":
        commit(repo, {})
    if obstacle == "deleted":
        (repo / name).unlink()
    before = state_of(repo)
    error = await refused("conflict", job.merge())
    assert error.details["files"] == [name] and name in error.message
    assert state_of(repo) == before


async def test_a_configured_merge_driver_is_not_run(trees, repo, root):
    commit(repo, {".gitattributes": "* merge=odd\n", "a": "1\n2\n3\n4\n5\n"})
    git(repo, "config", "merge.odd.driver", f"touch {root}/sprung")
    job = await trees.finish({"a": "one\n2\n3\n4\n5\n"})
    commit(repo, {"a": "1\n2\n3\n4\nfive\n"})
    await refused("conflict", job.merge())
    assert not (root / "sprung").exists()


async def test_a_merge_leaves_out_the_uncommitted_changes_that_the_agent_started_from(trees, repo):
    write_files(repo, {"README.md": "draft\n", "notes": "private"})
    apart = await trees.finish({"a": "1"}, uncommitted=True)
    on_top = await trees.finish({"README.md": "draft, finished\n"}, uncommitted=True)
    assert (await apart.merge()).how == "squash"
    assert files_on(repo, "main") == ["README.md", "a"]
    assert git(repo, "status", "--porcelain").split() == ["M", "README.md", "??", "notes"]
    await refused("conflict", on_top.merge())
    commit(repo, {})
    await on_top.merge()
    assert (repo / "README.md").read_text() == "draft, finished\n"
    await apart.remove(), await on_top.remove()
    assert len(git(repo, "for-each-ref").splitlines()) == 1


async def test_after_a_squash_and_a_resume_only_the_new_work_is_merged(trees, repo):
    job = await trees.finish({"a": "first\n"})
    await job.merge(squash=True)
    await job.open()
    await job.save({"a": "second\n"})
    await refused("unmerged", job.remove())
    await job.merge(squash=True)
    assert (repo / "a").read_text() == "second\n"


async def test_a_squash_by_hand_counts_as_merged_and_one_that_was_undone_does_not(trees, repo):
    job = await trees.finish({"a": "1"})
    await job.merge(squash=True)
    git(repo, "reset", "-q", "--hard", "HEAD~")
    await refused("unmerged", job.remove())
    commit(repo, {"a": "1"})
    assert (await job.remove())[0] == "subagent/fix"


async def test_a_branch_that_is_checked_out_is_never_deleted(trees, repo):
    job = await trees.finish({"a": "1"})
    git(repo, "switch", "-q", "subagent/fix")
    await refused("wrongState", job.remove(force=True))


async def test_work_outlives_its_repository(trees, repo):
    job = await trees.start()
    shutil.rmtree(repo)
    assert (await job.save({"a": "1"})).error and (job.root / "a").exists()
    await refused("unmerged", job.remove())
    assert await job.remove(force=True) == (None, None) and not job.root.exists()
