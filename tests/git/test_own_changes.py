"""Only an agent's own changes land, and each of them once."""

import pytest
from msgspec.structs import replace

from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, write_files


def ever_on_main(repo):
    return set(git(repo, "log", "-m", "--format=", "--name-only").split()) - {"README.md"}


def subjects(repo):
    return git(repo, "log", "--format=%s").split("\n")[:-1]


async def follow(trees, job, files):
    return await trees.finish(files, "next", base=job.record.branch, follows=job)


@pytest.mark.parametrize("way", ["base", "merge", "rebase", "copied"])
async def test_a_dropped_commit_stays_dropped_and_the_agents_commits_stay_apart(trees, repo, way):
    is_base = way in ("base", "copied")
    if is_base:
        commit(repo, {"secret": "key"})
    job = await trees.start()
    commit(job.root, {"a": "1"}, "First")
    commit(job.root, {"b": "2"}, "Second")
    await job.save()
    if not is_base:
        commit(repo, {"secret": "key"})
        git((await job.open()).root, way, "main")
        assert (await job.save()).diffstat.files == 2
    git(repo, "reset", "-q", "--hard", "HEAD~")
    if way == "copied":
        commit(repo, {"README.md": "new"})
        git((await job.open()).root, "rebase", "main")
        await job.save()
    assert (await job.diff()).diffstat.files == 2
    await job.merge()
    assert ever_on_main(repo) == {"a", "b"} and subjects(repo)[:2] == ["Second", "First"]
    await job.remove()
    assert branches(repo) == ["main"] and not any(trees.state.glob("worktrees/.landings/*"))


async def test_the_commits_of_another_branch_stay_there(trees, repo):
    git(repo, "switch", "-qc", "feature")
    commit(repo, {"feature": "1"})
    git(repo, "switch", "-q", "main")
    await (await trees.finish({"a": "1"}, base="feature")).merge()
    assert ever_on_main(repo) == {"a"}


async def test_work_under_a_commit_of_the_persons_is_not_left_out(trees, repo):
    job = await trees.finish({"a": "1"})
    git(repo, "switch", "-qc", "review", "subagent/fix")
    commit(repo, {"touched-up": "1"})
    git(repo, "switch", "-q", "main")
    git((await job.open()).root, "merge", "review")
    await job.save({"b": "2"})
    await job.merge()
    assert ever_on_main(repo) == {"a", "b"}


@pytest.mark.parametrize("how", ["fastForward", "merge"])
async def test_the_persons_commits_above_landed_work_reach_no_other_target(trees, repo, how):
    git(repo, "branch", "release")
    job = await trees.finish({"a": "1"})
    if how == "merge":
        commit(repo, {"beside": "private"})
    await job.merge()
    for name in ("diary", "later"):
        commit(repo, {name: "private"})
        git((await job.open()).root, "merge", "main")
        await job.save({"a": name})
    await job.merge(into="release")
    assert git(repo, "log", "--format=", "--name-only", "release").split() == [*"aaa", "README.md"]
    assert git(repo, "show", "release:a") == "later"


@pytest.mark.parametrize("way", ["successors", "named", "child", "amend", "commits"])
async def test_uncommitted_files_reach_neither_the_result_nor_the_history(trees, repo, way):
    write_files(repo, {"notes": "private"})
    job = await trees.start(uncommitted=True)
    if way in ("child", "commits"):
        commit(job.root, {"a": "1"})
    if way == "child":
        last = await trees.finish({"b": "2"}, "child", cwd=job.root)
    elif way == "commits":
        await (last := job).save({"b": "2"})
    else:
        await job.save({"a": "1"})
    if way == "successors":
        last = await follow(trees, await follow(trees, job, {"b": "1"}), {"b": "2"})
    elif way == "named":
        last = await trees.finish({"b": "2"}, "next", base="subagent/fix")
    elif way == "amend":
        git((await job.open()).root, "reset", "-q", "--soft", "main")
        commit(job.root, {"b": "2"})
        await (last := job).save()
    assert "notes" not in (await last.diff()).patch
    merged = await last.merge()
    assert ever_on_main(repo) == {"a", "b"} and git(repo, "status", "-s") == "?? notes"
    assert ("squashed" in str(merged.notes)) == (way not in ("successors", "named"))


@pytest.mark.parametrize("since", ["reverted", "edited"])
async def test_a_squashed_predecessor_does_not_land_twice(trees, repo, since):
    first = await trees.finish({"a": "1"})
    second = await follow(trees, first, {"b": "2"})
    await first.merge(squash=True)
    await first.remove()
    git(repo, "revert", "HEAD") if since == "reverted" else commit(repo, {"a": "mine"})
    before = git(repo, "rev-parse", "HEAD")
    await second.merge()
    assert git(repo, "log", "--format=", "--name-only", f"{before}..") == "b"


@pytest.mark.parametrize("since", ["amended", "dropped"])
async def test_landed_work_that_the_person_rewrote_stays_out_of_later_work(trees, repo, since):
    first = await trees.finish({"a": "1", "junk": ""})
    second = await follow(trees, first, {"b": "2"})
    await first.merge(squash=since == "dropped")
    if since == "amended":
        await first.remove()
        git(repo, "rm", "-q", "junk")
        git(repo, "commit", "-q", "--amend", "--no-edit")
    else:
        git(repo, "reset", "-q", "--hard", "HEAD~")
    assert "left out: it landed before" in str((await second.merge()).notes)
    assert ever_on_main(repo) == ({"a", "b"} if since == "amended" else {"b"})
    if since == "dropped":
        assert "back in full" in str((await first.merge()).notes)
        assert ever_on_main(repo) == {"a", "b", "junk"}


async def test_a_note_names_the_other_agents_work_that_comes_along(trees, repo):
    await trees.finish({"a": "1"})
    second = await trees.finish({"b": "2"}, "next", base="subagent/fix")
    assert "along the work of subagent/fix," in str((await second.merge()).notes)
    await (await second.open()).save({"b": "3"})
    assert (await second.merge()).notes == []


async def test_a_predecessor_has_landed_with_its_squashed_successor(trees, repo):
    first = await trees.finish({"a": "1"})
    await (await follow(trees, first, {"a": "2"})).merge(squash=True)
    assert (await first.merge()).how == "alreadyMerged"
    assert (
        git(repo, "log", "-1", "--format=%b")
        == "With the work of subagent/fix:\n- The agent's work"
    )


async def test_a_child_that_landed_alone_does_not_take_its_parents_work_for_landed(trees, repo):
    parent = await trees.start()
    write_files(parent.root, {"a": "1"})
    child = await trees.finish({"b": "2"}, "child", cwd=parent.root, uncommitted=True)
    await child.merge()
    assert ever_on_main(repo) == {"b"}
    git(parent.root, "reset", "-q", "--hard", git(repo, "rev-parse", "subagent/child"))
    await parent.save()
    await parent.merge()
    assert files_on(repo, "main") == ["README.md", "a", "b"]


async def test_a_squash_that_is_noted_in_the_trees_state_still_counts(trees, repo):
    job = await trees.finish({"a": "1"})
    merged = git(repo, "rev-parse", "subagent/fix"), commit(repo, {"a": "1"})
    commit(repo, {"a": "mine"})

    def store(tree):
        tree.store.write(replace(tree.state, plan=replace(job.plan, lineage=None), merged=merged))

    await trees.manager.with_tree(job.plan, job.record, "", store)
    assert (await job.merge()).how == "alreadyMerged"


async def test_an_amended_branch_is_moved_and_its_old_tip_is_in_the_reflog(trees, repo):
    git(repo, "config", "core.logAllRefUpdates", "false")
    job = await trees.finish({"a": "1"})
    old = git(repo, "rev-parse", "subagent/fix")
    git((await job.open()).root, "commit", "--amend", "-qm", "Better")
    await job.save()
    assert branches(repo) == ["main", "subagent/fix"]
    assert git(repo, "rev-parse", "subagent/fix@{1}") == old


async def test_only_conflict_markers_that_the_work_adds_need_force(trees, repo):
    marked = "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n"
    commit(repo, {"old": marked, "moved": marked + "more\n"})
    job = await trees.start()
    git(job.root, "mv", "moved", "there")
    await job.save({"old": marked + "c\n", "doc": "Heading\n=======\nHeading\n<<<<<<<\n"})
    await job.merge()
    job = await trees.finish({"half": "b\n>>>>>>> main\n"})
    assert (await refused("conflict", job.merge())).details["files"] == ["half"]
    await job.merge(force=True)
