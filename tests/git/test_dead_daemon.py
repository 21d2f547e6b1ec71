import asyncio
import os
import shutil
import signal

import psutil
import pytest

from subagentd.git.landing import locks
from tests.git.support import branches, commit, files_on, refused
from tests.git.trap import GIT, SWITCH
from tests.support.model import call, steps
from tests.support.processes import is_alive
from tests.support.repo import git, make_repo, write_files

pytestmark = pytest.mark.slow

WRITE = steps(call("write", path="a", content="text\n"))


@pytest.fixture
async def trapped(daemon, trap):
    daemon.env["PATH"], daemon.from_scratch = trap.path, True
    return await daemon.restart(signal.SIGTERM)


@pytest.mark.parametrize("step", ["read-tree --reset -u", "write-tree"])
async def test_the_git_of_a_checkout_or_save_is_ended(rpc, daemon, trapped, trap, repo, step):
    trap.set(step, f"{trap.tell}; exec sleep 60")
    agent = await trapped.spawn(WRITE, isolation="worktree")
    orphan = await trap.sprung()
    rpc = await daemon.restart()
    assert not is_alive(orphan)
    assert files_on(repo, (await rpc.wait(agent))["worktree"]["branch"]) == ["README.md", "a"]


async def test_a_merge_is_allowed_to_finish(rpc, daemon, trapped, trap, repo):
    agent = (await trapped.run(WRITE, isolation="worktree"))["id"]
    trap.set(SWITCH, f"{trap.tell}; sleep 0.5")
    merging = asyncio.create_task(trapped.call("agents.merge", id=agent, squash=True))
    await trap.sprung()
    rpc = await daemon.restart()
    await asyncio.gather(merging, return_exceptions=True)
    assert files_on(repo, "main") == ["README.md", "a"] and git(repo, "status", "-s") == ""
    assert (await rpc.call("merges.wait", id=agent))["landing"]["state"] == "merged"
    assert git(repo, "rev-list", "--count", "main") == "2"
    await rpc.call("agents.remove", id=agent)


async def test_a_move_needs_no_daemon_to_finish(daemon, trapped, trap, repo):
    agent = (await trapped.run(WRITE, isolation="worktree"))["id"]
    trap.set(SWITCH, trap.pause)
    merging = asyncio.create_task(trapped.call("agents.merge", id=agent))
    switch = await trap.sprung()
    movers = psutil.Process(daemon.process.pid).children(recursive=True)
    movers = [each for each in movers if "update-ref" in each.cmdline()] + [switch]
    assert os.getpgid(daemon.process.pid) not in {os.getpgid(each.pid) for each in movers}
    # With a stopped member, the kernel may hang up on a group that loses its parent.
    while movers[0].status() != psutil.STATUS_STOPPED:
        movers[0].suspend()
        await asyncio.sleep(0.01)
    await daemon.stop(signal.SIGKILL)
    movers[0].resume()
    await trap.release()
    while any(map(is_alive, movers)):
        await asyncio.sleep(0.01)  # they are not our children
    await asyncio.gather(merging, return_exceptions=True)
    assert files_on(repo, "main") == ["README.md", "a"] and git(repo, "status", "-s") == ""


async def test_a_squash_that_outlived_its_daemon_does_not_land_twice(daemon, trapped, trap, repo):
    agent = (await trapped.run(WRITE, isolation="worktree"))["id"]
    trap.set(SWITCH, trap.pause)
    merging = asyncio.create_task(trapped.call("agents.merge", id=agent, squash=True))
    await trap.sprung()
    children = psutil.Process(daemon.process.pid).children()
    mover = next(each for each in children if "update-ref" in each.cmdline())
    await daemon.stop(signal.SIGKILL)
    await trap.release()
    while is_alive(mover):
        await asyncio.sleep(0.01)
    await asyncio.gather(merging, return_exceptions=True)
    commit(repo, {"a": "reworded\n"})
    await daemon.start()
    rpc = await daemon.connect()
    assert (await rpc.call("merges.wait", id=agent))["landing"]["state"] == "merged"
    assert git(repo, "rev-list", "--count", "main") == "3"


async def test_a_merge_killed_with_its_daemon_lands_at_the_next_start(daemon, trapped, trap, repo):
    agent = (await trapped.run(WRITE, isolation="worktree"))["id"]
    damage = f"cd {repo}; printf te > a; touch .git/index.lock"
    trap.set(SWITCH, f"sleep 0.01; {damage}; kill -9 {daemon.process.pid}; kill -9 $$")
    await asyncio.gather(trapped.call("agents.merge", id=agent), return_exceptions=True)
    await daemon.process.wait()
    await daemon.start()
    record = await (await daemon.connect()).call("merges.wait", id=agent)
    assert record["landing"]["state"] == "merged" and (repo / "a").read_text() == "text\n"
    assert git(repo, "status", "-s") == "" and not list(repo.glob(".git/**/*.lock"))


HALF_DONE = "rm README.md; printf ne > new; rm -r folder; echo 1 > folder; touch .git/index.lock"
ALL_BUT_HEAD = f"{GIT} read-tree -mu HEAD subagent/fix"


@pytest.fixture
async def cut_off(trees, trap, repo):
    async def merge_until_killed(damage, alone=False):
        commit(repo, {"folder/x": "1", "other": "1", "untouched": "1"})
        job = await trees.start()
        shutil.rmtree(job.root / "folder")
        await job.save({"README.md": "new\n", "new": "new\n", "folder": "1\n", "other": "2"})
        write_files(repo, {"untouched": "mine"})
        others = "true" if alone else f"touch {trap.dead}"
        trap.set(SWITCH, f"sleep 0.01; cd {repo}; {damage}; {others}; kill -9 $$")
        await refused("git", job.merge())
        trap.dead.unlink(missing_ok=True)
        if damage == ALL_BUT_HEAD:
            write_files(repo, {".git/refs/heads/main.lock": ""})
        return job

    return merge_until_killed


@pytest.mark.parametrize("damage", [HALF_DONE, ALL_BUT_HEAD], ids=["files", "ref"])
@pytest.mark.parametrize("by", ["start", "merge"])
async def test_a_merge_whose_git_was_killed_is_finished(trees, repo, cut_off, damage, by):
    job = await cut_off(damage)
    if by == "start":
        await trees.recover()
        assert git(repo, "status", "-s") == "M untouched"
    await job.merge()
    assert git(repo, "rev-parse", "main") == git(repo, "rev-parse", "subagent/fix")
    assert git(repo, "status", "-s") == "M untouched" and not list(repo.glob(".git/**/*.lock"))


async def test_the_next_merge_takes_it_back_whoever_it_is_for(trees, repo, cut_off):
    await cut_off(HALF_DONE)
    await (await trees.finish({"new": "another's"}, "another")).merge()
    assert git(repo, "status", "-s") == "M untouched" and (repo / "folder/x").exists()


async def test_a_daemon_that_outlives_the_merges_git_takes_it_back_at_once(repo, cut_off):
    await cut_off(HALF_DONE, alone=True)
    assert git(repo, "status", "-s") == "M untouched" and not list(repo.glob(".git/**/*.lock"))


async def test_a_merge_is_taken_back_if_the_user_has_edited_one_of_its_files(trees, repo, cut_off):
    await cut_off(HALF_DONE)
    write_files(repo, {"other": "mine"})
    await trees.recover()
    assert git(repo, "status", "-s").split() == ["M", "other", "M", "untouched"]
    assert (repo / "other").read_text() == "mine"


async def test_a_merge_that_is_taken_back_leaves_sparse_files_out_and_submodules_in_place(
    trees, trap, repo
):
    lib = make_repo(repo / "lib", {"a": "1"})
    git(repo, "submodule", "-q", "add", "./lib", "lib")
    commit(repo, {"far/a": "1"})
    git(repo, "sparse-checkout", "set", "--skip-checks", "lib")
    job = await trees.finish({"far/a": "2", "lib/a": "2", "README.md": "2"})
    trap.set(SWITCH, f"touch {trap.dead}; kill -9 $$")
    await refused("git", job.merge())
    trap.dead.unlink()
    write_files(repo, {"README.md": "mine"})
    await trees.recover()
    assert git(repo, "status", "-s") == "M README.md" and not (repo / "far").exists()
    assert (lib / "a").read_text() == "1"


@pytest.mark.parametrize("lock", [".git/index.lock", ".git/refs/heads/main.lock"])
async def test_a_lock_that_was_there_before_the_merge_is_left_alone(trees, repo, monkeypatch, lock):
    job = await trees.finish({"a": "1"})
    write_files(repo, {lock: ""})
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0)
    assert lock in (await refused("conflict", job.merge())).message
    await trees.recover()
    assert (repo / lock).exists() and not (repo / "a").exists()


async def test_a_dead_daemons_lock_on_the_branch_is_removed(trees, repo):
    job = await (await trees.finish({"a": "1"})).open()
    write_files(repo, {".git/refs/heads/subagent/fix.lock": ""})
    await trees.restart()
    assert (await job.save({"b": "2"})).error is None
    assert branches(repo) == ["main", "subagent/fix"]
