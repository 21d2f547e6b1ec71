import asyncio
import itertools
import os
import shutil
import subprocess

import pytest

from subagent_protocol.records import Diffstat, Worktree
from tests.git.support import branches, commit, files_on, refused
from tests.support.repo import git, make_repo, write_files


async def test_an_edit_lands_without_an_identity_and_no_configured_program_runs(trees, repo, root):
    trap = root / "trap"
    trap.write_text(f"#!/bin/sh\necho $0 $@ >> {root}/sprung\nexit 1\n")
    trap.chmod(0o755)
    commit(repo, {".gitattributes": "* diff=odd\n"})
    hooks = "pre-commit post-checkout reference-transaction post-merge post-index-change"
    for hook in hooks.split():
        (repo / ".git/hooks" / hook).symlink_to(trap)
    keys = "gpg.program core.fsmonitor diff.external diff.odd.textconv diff.odd.command"
    for key in keys.split():
        git(repo, "config", key, str(trap))
    for key in ("commit.gpgsign", "user.useConfigOnly", "merge.verifySignatures"):
        git(repo, "config", key, "true")
    job = await trees.start()
    for key in ("core.fsmonitor", "uploadpack.packObjectsHook", "filter.own.clean"):
        git(job.root, "config", key, str(trap))

    record = await job.save({"README.md": "edited\n", "d/.gitattributes": "* filter=own\n"})

    assert record == Worktree(None, "subagent/fix", job.plan.base, Diffstat(2, 2, 1))
    assert "+edited" in (await job.diff()).patch
    await job.merge(squash=True)
    await job.remove()
    assert (repo / "README.md").read_text() == "edited\n"
    assert not job.root.exists() and not (root / "sprung").exists()


async def test_commits_carry_the_users_identity_and_respect_their_excludes(trees, repo, root):
    config = '[user]\nname = "A \\"B\\" C"\nemail = a@example.invalid\n'
    write_files(root / "user", {".gitconfig": config, ".config/git/ignore": "*.swp\n"})
    job = await trees.start()
    assert git(job.root, "config", "--local", "user.name") == 'A "B" C'
    await job.save({"a": "1", "a.swp": ""})
    assert git(repo, "log", "-1", "--format=%an", job.record.branch) == 'A "B" C'
    assert files_on(repo, job.record.branch) == ["README.md", "a"]


async def test_a_failed_save_keeps_the_tree_and_a_later_one_lands_it(trees, repo):
    job = await trees.start()
    write_files(repo, {".git/refs/heads/subagent/fix.lock": ""})
    record = await job.save({"a": "1"})
    assert record.path == str(job.root) and record.path in record.error
    await refused("unmerged", job.remove())

    (repo / ".git/refs/heads/subagent/fix.lock").unlink()
    await job.open()
    record = await job.save({"b": "2"})
    assert (record.path, record.error, record.branch) == (None, None, "subagent/fix")
    assert files_on(repo, record.branch) == ["README.md", "a", "b"]


async def test_the_agents_own_commit_lands_as_it_is_and_moves_no_branch_of_the_users(trees, repo):
    job = await trees.start()
    write_files(job.root, {".gitignore": "*.log\n", "kept.log": "1"})
    git(job.root, "add", "-f", "kept.log")
    made = commit(job.root, {"a": "1"})
    git(job.root, "branch", "-f", "main", made)
    git(job.root, "gc", "-q")
    record = await job.save()
    assert git(repo, "rev-parse", record.branch, "main").split() == [made, job.plan.base]
    assert branches(repo) == ["main", "subagent/fix"]
    git(repo, "fsck", "--strict")


async def test_no_changes_leave_no_trace(trees, repo):
    git(repo, "branch", "old")
    commit(repo, {"a": "1"})
    job = await trees.start()
    assert str(job.root) in git(repo, "worktree", "list")
    assert git(job.root, "status", "--porcelain") == ""
    git(job.root, "checkout", "-q", "old")
    assert await job.save() == Worktree(None, None, job.plan.base)
    assert len(git(repo, "for-each-ref").splitlines()) == 2
    assert len(git(repo, "worktree", "list").splitlines()) == 1


async def test_every_kind_of_change_lands(trees, repo):
    commit(repo, {"gone": "1", "to-folder": "2", "to-link/README.md": "3", "to-file/x": "4"})
    job = await trees.start()
    for name in ("gone", "to-folder"):
        (job.root / name).unlink()
    for name in ("to-link", "to-file", ".git"):
        shutil.rmtree(job.root / name)
    (job.root / "to-link").symlink_to(".")
    odd = os.fsdecode(b"-odd\n\xff*")
    await job.save({"README.md": "HELLO\n", "to-folder/y": "", "to-file": "", odd: ""})
    names = git(repo, "ls-tree", "-r", "--name-only", job.record.branch).splitlines()
    assert names == ['"-odd\\n\\377*"', "README.md", "to-file", "to-folder/y", "to-link"]
    assert git(repo, "show", f"{job.record.branch}:README.md") == "HELLO"


async def test_stashes_and_other_branches_get_branches_of_their_own(trees, repo):
    job = await trees.start()
    git(job.root, "switch", "-qc", "idea")
    idea = commit(job.root, {"idea": "1"})
    git(job.root, "switch", "-q", "-")
    for text in ("one", "two"):
        write_files(job.root, {"README.md": text})
        git(job.root, "stash", "-q")
    await job.save({"a": "1"})
    assert git(repo, "rev-parse", "subagent/fix-idea") == idea
    assert git(repo, "show", "subagent/fix-stash-1:README.md") == "one"
    assert git(repo, "show", "subagent/fix-stash-2:README.md") == "two"
    await job.merge()
    assert "fix-idea" in (await refused("unmerged", job.remove())).message
    await job.remove(force=True)
    assert branches(repo) == ["main"]


async def test_a_rebase_under_way_loses_no_commit(trees, repo):
    job = await trees.start(base=git(repo, "rev-parse", "HEAD"))
    git(job.root, "switch", "-q", "main")
    commit(job.root, {"README.md": "theirs\n"})
    git(job.root, "switch", "-q", "-")
    mine = commit(job.root, {"README.md": "mine\n"})
    with pytest.raises(subprocess.CalledProcessError):
        git(job.root, "rebase", "main")
    assert (await job.save()).error is None
    assert git(repo, "rev-parse", "subagent/fix-earlier") == mine


@pytest.mark.parametrize("committed", [False, True])
async def test_a_nested_repository_lands_as_files_and_keeps_its_history(trees, repo, committed):
    job = await trees.start()
    inner = git(make_repo(job.root / "lib", {"a": "1"}), "rev-parse", "HEAD")
    if committed:
        commit(job.root, {})
    git(job.root, "init", "-q", "lib/empty")
    record = await job.save({"lib/b": "2", "lib/empty/c": "3"})
    assert files_on(repo, record.branch) == ["README.md", "lib/a", "lib/b", "lib/empty/c"]
    assert git(repo, "rev-parse", "subagent/fix-lib-main") == inner


async def test_sweeping_saves_a_forgotten_tree_and_leaves_the_others(trees, repo):
    forgotten, running = await trees.start("forgotten"), await trees.start("running")
    write_files(forgotten.root, {"a": "1"})
    write_files(trees.state, {"worktrees/unknown/tree/work": "1"})
    await trees.restart()
    await trees.manager.sweep([running.plan.agent_id], trees.is_stored)
    assert files_on(repo, "subagent/forgotten") == ["README.md", "a"]
    assert not forgotten.root.exists() and running.root.exists()
    assert (trees.state / "worktrees/unknown/tree/work").exists()


async def test_saving_again_from_a_stale_record_gives_the_same_result(trees, repo):
    job = await trees.start()
    stale = job.record
    first = await job.save({"a": "1"})
    await trees.restart()
    job.record = stale
    assert await job.save() == first
    assert branches(repo) == ["main", "subagent/fix"]


async def test_a_half_made_tree_is_not_taken_for_deletions(trees, repo):
    job, started = await trees.plan(), asyncio.Event()

    async def setup():
        (job.root / "README.md").unlink()
        started.set()
        await asyncio.Future()

    opening = asyncio.create_task(job.open(setup))
    await started.wait()
    opening.cancel()
    await asyncio.wait([opening])
    await trees.restart()
    assert await job.save() == Worktree(None, None, job.plan.base)
    assert not job.root.exists()


async def test_a_tree_stays_while_another_agent_works_in_it_whose_work_lands_too(trees, repo):
    job = await trees.start()
    release = trees.manager.hold(str(job.root / "sub"))
    record = await job.save({"a": "1"})
    assert (record.path, record.branch) == (str(job.root), "subagent/fix")
    await refused("wrongState", job.remove(force=True))
    commit(job.root, {"b": "2"})
    write_files(job.root, {"c": "3"})
    release()
    agent_id, record = await trees.saved_later.get()
    assert (agent_id, record.path, record.diffstat.files) == (job.plan.agent_id, None, 3)
    assert branches(repo) == ["main", "subagent/fix"] and not job.root.exists()


async def test_sixteen_at_once_get_a_tree_and_a_branch_each(trees, repo):
    jobs = await asyncio.gather(*(trees.start() for _ in range(16)))
    assert len(git(repo, "worktree", "list").splitlines()) == 17
    records = await asyncio.gather(*(job.save({job.plan.agent_id: ""}) for job in jobs))
    for job, record in zip(jobs, records, strict=True):
        assert files_on(repo, record.branch) == ["README.md", job.plan.agent_id]
    assert len(branches(repo)) == 17


@pytest.mark.parametrize(
    ("existing", "label", "expected"),
    [
        ("subagent/fix", "fix", "subagent/fix-2"),
        ("subagent/fix/deeper", "fix", "subagent/fix-2"),
        ("subagent", "fix", "subagent-fix"),
        ("other", "-a b/../@{c}~.lock", "subagent/a-b---c--lock"),
        ("other", "…", "subagent/a0"),
    ],
)
async def test_a_branch_gets_a_free_and_valid_name(trees, repo, existing, label, expected):
    git(repo, "branch", existing)
    job = await trees.start(label)
    commit(job.root, {"a": "1"})
    assert (await job.save()).branch == expected
    assert git(repo, "rev-parse", existing) == job.plan.base


async def test_a_deleted_branchs_name_is_not_given_to_another_agent(trees, repo):
    first = await trees.finish({"a": "1"})
    git(repo, "branch", "-D", "subagent/fix")
    await trees.finish({"b": "2"})
    assert await first.remove(force=True) == (None, None)
    assert branches(repo) == ["main", "subagent/fix-2"]


async def test_removal_follows_no_link_and_copes_with_locked_folders(trees, root):
    write_files(root, {"outside/precious": "1"})
    (root / "outside").chmod(0o555)
    job = await trees.start()
    write_files(job.root, {"locked/file": "1"})
    (job.root / "locked/link").symlink_to(root / "outside")
    (job.root / "locked").chmod(0o500)
    assert (await job.save()).path is None
    await trees.restart()
    assert (root / "outside/precious").exists()
    assert (root / "outside").stat().st_mode & 0o777 == 0o555
    assert list((trees.state / "worktrees/.spent").iterdir()) == []


@pytest.mark.slow
@pytest.mark.timeout(180)
async def test_a_save_that_is_cut_off_at_any_step_can_be_finished(trees, repo, root, monkeypatch):
    fuse = root / "fuse"
    script = f"""#!/bin/sh
        {shutil.which("git")} "$@"; status=$?
        [ -f {fuse} ] || exit $status
        read left < {fuse}; echo $((left - 1)) > {fuse}
        [ $left -gt 0 ] && exit $status || exit 137"""
    write_files(root, {"bin/git": script})
    (root / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    for step in itertools.count():
        job = await trees.start(str(step))
        commit(job.root, {"a": "1"})
        fuse.write_text(f"{step}\n")
        cut_off = (await job.save({"b": "2"})).error
        fuse.unlink()
        await trees.restart()
        assert (await job.save()).branch == f"subagent/{step}"
        assert files_on(repo, job.record.branch) == ["README.md", "a", "b"]
        assert git(repo, "rev-list", "--count", job.record.branch) == "3"
        if not cut_off:
            break
    assert step > 10 and len(branches(repo)) == step + 2


async def test_a_repository_with_sha256_ids_works(trees, root):
    git(root, "init", "-q", "--object-format=sha256", "long")
    commit(root / "long", {"a": "1"})
    job = await trees.start(cwd=root / "long")
    made = commit(job.root, {"b": "2"})
    assert git(root / "long", "rev-parse", (await job.save()).branch) == made
