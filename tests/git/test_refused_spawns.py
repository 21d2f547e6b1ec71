import asyncio
import os
import threading

import pytest

from subagentd.git import branches
from tests.git.support import refused
from tests.support.repo import git, write_files


def contents(trees):
    """All in the repository's git folder and the state folder, except loose objects."""
    git_dir = trees.repo / ".git"
    loose = {*git_dir.glob("objects/??"), *git_dir.glob("objects/??/*")}
    paths = {*git_dir.rglob("*"), *trees.state.rglob("*")} - loose
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize("uncommitted", [False, True])
@pytest.mark.parametrize("reflogs", ["true", "always"])
async def test_an_abandoned_plan_leaves_nothing(trees, repo, uncommitted, reflogs):
    git(repo, "config", "core.logAllRefUpdates", reflogs)
    write_files(repo, {"new": "1"})
    before = contents(trees)
    job = await trees.plan(uncommitted=uncommitted)
    assert contents(trees) != before
    await trees.manager.abandon(job.plan)
    assert contents(trees) == before


async def test_an_abandoned_plan_in_an_agents_tree_leaves_nothing(trees):
    parent = await trees.start()
    write_files(parent.root, {"new": "1"})
    git(parent.root, "add", "-A")
    git(parent.root, "commit", "-qm", "more")
    before = contents(trees)
    child = await trees.plan(cwd=parent.root)
    assert contents(trees) != before
    await trees.manager.abandon(child.plan)
    assert contents(trees) == before


async def test_abandoning_keeps_the_bases_of_others_and_works_after_a_shutdown(trees, repo):
    write_files(repo, {"new": "1"})
    kept, dropped = await trees.plan(uncommitted=True), await trees.plan(uncommitted=True)
    await trees.manager.close()
    await trees.manager.abandon(dropped.plan)
    pins = git(repo, "for-each-ref", "--format=%(refname)", "refs/subagent-bases")
    assert pins.split() == [branches.pin_ref(kept.plan.agent_id)]


async def test_abandoning_only_logs_that_the_repository_has_gone(trees, repo, caplog):
    job = await trees.plan()
    (repo / ".git").rename(repo / "moved")
    await trees.manager.abandon(job.plan)
    assert "Could not delete" in caplog.text


@pytest.mark.parametrize(
    ("kind", "files", "base"),
    [
        ("invalidParams", {}, "missing"),
        ("invalidParams", {}, "HEAD~"),
        ("git", {".gitattributes": "new filter=broken"}, None),
        # Found only in the snapshot's commit, since no changed file has the filter.
        ("noIsolation", {".gitattributes": "old filter=broken"}, None),
    ],
)
async def test_a_refused_plan_leaves_nothing(trees, repo, kind, files, base):
    write_files(repo, {"old": "1"})
    os.utime(repo / "old", (1, 1))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "more")
    git(repo, "config", "filter.broken.clean", "false")
    write_files(repo, {"new": "1", **files})
    before = contents(trees)
    await refused(kind, trees.plan(base=base, uncommitted=True))
    assert contents(trees) == before


async def test_a_plan_cancelled_as_it_writes_its_ref_leaves_nothing(trees, repo, monkeypatch):
    loop, pin_base, cancelled = asyncio.get_running_loop(), branches.pin_base, threading.Event()

    def pin_and_cancel(plan):
        pin_base(plan)
        loop.call_soon_threadsafe(lambda: (planning.cancel(), cancelled.set()))
        cancelled.wait()

    monkeypatch.setattr(branches, "pin_base", pin_and_cancel)
    write_files(repo, {"new": "1"})
    before = contents(trees)
    planning = asyncio.create_task(trees.plan(uncommitted=True))
    with pytest.raises(asyncio.CancelledError):
        await planning
    assert contents(trees) == before
