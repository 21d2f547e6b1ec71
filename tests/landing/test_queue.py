"""What lands, what stays out, and who is blamed."""

import asyncio
import json
import os
import signal

import pytest

from subagentd.landing.round import Round
from tests.git.support import branches, commit, files_on, install
from tests.landing.support import CHECK, kinds, merge_all, work, writes
from tests.support.model import HANG, steps
from tests.support.repo import git, write_files


def checks(rpc):
    return [event["data"] for event in rpc.seen("merge_check")]


@pytest.fixture
def gate(root):
    """A check that waits at each run until the test lets it go on."""
    os.mkfifo(fifo := root / "repo/.git/gate")

    class Gate:
        command = f'cat "$SUBAGENTD_CHECKOUT/.git/gate"; {CHECK}'

        async def let_through(self, meanwhile=lambda: None):
            with await asyncio.to_thread(open, fifo, "w"):
                meanwhile()

    return Gate()


async def test_a_green_batch_lands_after_one_check(rpc, repo):
    await asyncio.gather(*(work(rpc, name, {name: ""}, group="g") for name in "abc"))
    await rpc.run("Only talk", group="g", isolation="worktree")
    results = await merge_all(rpc, group="g", check=CHECK)
    assert kinds(results) == {"a": "fastForward", "b": "merge", "c": "merge"}
    assert len(checks(rpc)) == 1 and results["c"]["merged"]["checks"] == [CHECK]
    assert files_on(repo, "main") == ["README.md", "a", "b", "c"]
    assert git(repo, "status", "--porcelain") == "" and len(branches(repo)) == 4
    landing = {"state": "merged", "into": "main", "commit": git(repo, "rev-parse", "main")}
    assert (await rpc.get("c"))["landing"] == landing


async def test_two_green_branches_never_make_a_red_one(rpc, repo):
    commit(repo, {"api": "1"})
    await work(rpc, "a", {"api": "2"}, check=CHECK)
    await work(rpc, "b", {"b.uses": "1"}, check=CHECK)
    before = git(repo, "rev-parse", "subagent/a")
    results = await merge_all(rpc, "a", "b")
    assert kinds(results) == {"a": "fastForward", "b": "checkFailed"}
    out = results["b"]["stayedOut"]
    assert "differ" in out["output"] and "--fix" in out["message"]
    assert git(repo, "rev-parse", "main") == before
    assert (await rpc.get("b"))["landing"]["reason"] == out["message"]


async def test_what_clashes_only_with_rejected_work_still_lands(rpc, repo):
    await work(rpc, "first", {"first": ""})
    await work(rpc, "bad", {"bad.test": "red", "shared": "1"})
    await work(rpc, "good", {"shared": "2"})
    await work(rpc, "late", {"shared": "3"})
    results = await merge_all(rpc, "first", "bad", "good", "late", check=CHECK)
    assert [*kinds(results).values()] == ["fastForward", "checkFailed", "merge", "conflict"]
    assert results["late"]["stayedOut"]["files"] == ["shared"]
    assert (await rpc.get("late"))["landing"]["state"] == "conflict"
    assert (repo / "shared").read_text() == "2" and not (repo / "bad.test").exists()


async def test_a_red_target_blames_no_one_and_work_that_mends_it_lands(rpc, repo):
    for name in "ab":
        await work(rpc, name, {name: ""}, check=CHECK)
    commit(repo, {"mine.test": "red"})
    assert kinds(await merge_all(rpc, "a", "b", fix=True)) == {"a": "redTarget", "b": "redTarget"}
    assert not rpc.seen("resumed")
    await work(rpc, "mend", {"mine.test": "green"}, check=CHECK)
    assert "redTarget" not in kinds(await merge_all(rpc, "a", "mend")).values()
    assert "a" in files_on(repo, "main")


async def test_a_check_that_needs_the_agents_work_does_not_make_the_target_red(rpc, repo):
    await work(rpc, "a", {"new": ""}, check="test -e new && test ! -e breaks")
    commit(repo, {"breaks": ""})
    assert kinds(await merge_all(rpc, "a")) == {"a": "checkFailed"}


async def test_the_check_is_the_options_else_the_agents_else_the_projects(rpc, repo):
    async def checked(name, own=None, **options):
        await work(rpc, name, {name: ""}, check=own)
        return await rpc.call("agents.merge", id=name, **options)

    unchecked = await checked("a")
    assert "checks" not in unchecked and "Nothing was checked" in unchecked["notes"][0]
    await rpc.call("settings.set", key="check", value=": project")
    assert (await checked("b"))["checks"] == [": project"]
    assert (await checked("c", ": own"))["checks"] == [": own"]
    assert (await checked("d", ": own", check=": option"))["checks"] == [": option"]


async def test_a_projects_check_is_not_skipped_for_want_of_trust(rpc, repo):
    await work(rpc, "a", {"a": ""})
    write_files(repo, {".pi/subagents.json": json.dumps({"check": "false"})})
    assert "subagent trust" in (await rpc.refused("agents.merge", id="a")).message


async def test_the_check_has_a_ready_tree_and_leaves_nothing(daemon, rpc, repo):
    commit(repo, {".gitignore": "node_modules\n", "sub/x": ""})
    install(repo / "node_modules")
    check = "test -e x && rm ../node_modules/file-0.js && touch litter"
    await work(rpc, "a", {"a": ""}, cwd=str(repo / "sub"), check=f"test ! -e ../set-up || {check}")
    await rpc.call("settings.set", key="worktreeSetup", value="touch set-up")
    await rpc.call("agents.merge", id="a")
    assert (repo / "node_modules/file-0.js").exists() and git(repo, "status", "-s") == ""
    assert branches(repo) == ["main", "subagent/a"] and "check-" not in git(
        repo, "worktree", "list"
    )
    assert not list((daemon.home / "state").glob("**/check-*"))
    await work(rpc, "b", {"b": ""})
    await rpc.call("settings.set", key="worktreeSetup", value="test ! -e b")
    assert kinds(await merge_all(rpc, "b", check="true")) == {"b": "checkFailed"}


async def test_it_starts_over_when_the_target_moves_during_the_check(rpc, repo, gate):
    commit(repo, {"api": "1"})
    await work(rpc, "a", {"a.uses": "1"})
    merging = asyncio.create_task(merge_all(rpc, "a", check=gate.command))
    await gate.let_through(lambda: commit(repo, {"api": "2"}))
    for count in (2, 3):
        await rpc.event("merge_check", count=count)
        await gate.let_through()
    assert kinds(await merging) == {"a": "checkFailed"} and not (repo / "a.uses").exists()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_the_queue_outlasts_the_daemon(daemon, rpc, repo, gate, how):
    await work(rpc, "a", {"a": ""})
    merging = asyncio.create_task(merge_all(rpc, "a", check=gate.command, squash=True))
    with await asyncio.to_thread(open, repo / ".git/gate", "w"):
        await daemon.stop(how)
    await asyncio.gather(merging, return_exceptions=True)
    await daemon.start()
    rpc = await daemon.connect()
    assert (await rpc.get("a"))["landing"]["state"] == "queued"
    await gate.let_through()
    assert (await rpc.call("merges.wait", id="a"))["landing"]["state"] == "merged"
    assert (
        branches(repo) == ["main", "subagent/a"] and git(repo, "rev-list", "--count", "main") == "2"
    )


@pytest.mark.parametrize("method", ["merges.cancel", "agents.resume"])
async def test_withdrawing_work_ends_its_check_and_the_rest_lands(rpc, repo, method):
    for name in "ab":
        await work(rpc, name, {name: ""})
    merging = asyncio.create_task(merge_all(rpc, "a", "b", check="test ! -e a || sleep 600"))
    await rpc.event("merge_check")
    assert "merge queue" in (await rpc.refused("agents.remove", id="a", force=True)).message
    await rpc.call(method, id="a", **({"prompt": "More"} if "resume" in method else {}))
    assert kinds(await merging) == {"a": "wrongState", "b": "fastForward"}
    assert files_on(repo, "main") == ["README.md", "b"]


async def test_an_edit_of_the_persons_keeps_out_only_the_work_that_touches_it(rpc, repo):
    await work(rpc, "a", {"a": ""})
    await work(rpc, "b", {"README.md": "theirs"})
    write_files(repo, {"README.md": "mine"})
    assert kinds(await merge_all(rpc, "a", "b", fix=True)) == {"a": "fastForward", "b": "conflict"}
    assert (repo / "README.md").read_text() == "mine" and not rpc.seen("resumed")


async def test_a_run_that_did_not_succeed_needs_force_which_skips_no_check(rpc, repo):
    await work(rpc, "a", {"a.test": "red"}, check=CHECK, checkAttempts=1)
    assert "--force" in (await rpc.refused("agents.merge", id="a")).message
    assert (await rpc.refused("agents.merge", id="a", force=True)).kind == "checkFailed"
    await rpc.call("agents.merge", id="a", force=True, check="true")
    assert (repo / "a.test").exists()


async def test_with_merge_a_run_lands_when_it_succeeds_also_after_a_crash(daemon, rpc, repo, model):
    failing = await work(rpc, "no", {"no": ""}, merge=True, check="false", checkAttempts=1)
    assert (await rpc.call("merges.wait", id=failing["id"]))["landing"]["state"] == "unmerged"
    await rpc.call("queue.pause")
    agent = await rpc.spawn(steps(*writes({"a": ""})), merge=True, check=CHECK)
    await daemon.restart()
    rpc = await daemon.connect()
    await rpc.call("queue.resume")
    assert (await rpc.call("merges.wait", id=agent))["landing"]["state"] == "merged"
    assert files_on(repo, "main") == ["README.md", "a"]


async def test_a_model_cannot_ask_for_a_merge_and_a_fork_does_not_inherit_one(rpc, repo):
    asked = {"prompt": "Hi", "cwd": str(repo), "merge": True, "caller": "model"}
    assert "Only a person" in (await rpc.refused("agents.spawn", **asked)).message
    await work(rpc, "a", {"a": ""}, merge=True)
    await rpc.call("merges.wait", id="a")
    fork = await rpc.call("agents.fork", id="a", prompt=steps(HANG))
    assert not rpc.seen("merge_queued", fork["id"]) and "landing" not in fork


async def test_work_that_breaks_a_later_agents_check_stays_out(rpc, repo):
    await work(rpc, "a", {"a.test": "red"}, check="true")
    await work(rpc, "b", {"b": ""}, check=CHECK)
    assert kinds(await merge_all(rpc, "a", "b")) == {"a": "checkFailed", "b": "fastForward"}
    assert files_on(repo, "main") == ["README.md", "b"]


async def test_a_push_of_merged_work_is_checked_too(rpc, repo, root):
    git(root, "clone", "-q", "--bare", str(repo), "remote")
    git(repo, "remote", "add", "origin", str(root / "remote"))
    await work(rpc, "a", {"a.test": "red"})
    await rpc.call("agents.merge", id="a")
    assert kinds(await merge_all(rpc, "a", push=True, check=CHECK)) == {"a": "redTarget"}
    assert files_on(root / "remote", "main") == ["README.md"]


async def test_a_check_that_runs_out_of_time_has_failed(runtime, idle_daemon, repo, monkeypatch):
    monkeypatch.setattr("subagentd.landing.checks.CHECK_SECONDS", 0.05)
    rpc = await idle_daemon.connect()
    await rpc.allow_commands()
    await work(rpc, "a", {"a": ""})
    assert (
        "ran out of time" in (await rpc.refused("agents.merge", id="a", check="sleep 600")).message
    )
    assert files_on(repo, "main") == ["README.md"]


async def test_work_withdrawn_just_after_its_check_stays_out(
    runtime, idle_daemon, repo, monkeypatch
):
    rpc, move = await idle_daemon.connect(), Round._move

    async def withdraw_first(self, steps):
        monkeypatch.setattr(Round, "_move", move)
        await rpc.call("merges.cancel", id="a")
        return await move(self, steps)

    monkeypatch.setattr(Round, "_move", withdraw_first)
    for name in "ab":
        await work(rpc, name, {name: ""})
    await merge_all(rpc, "a", "b")
    assert files_on(repo, "main") == ["README.md", "b"]
