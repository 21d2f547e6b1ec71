"""The record's `landing` outside the merge queue, and its overlaps."""

import sqlite3
from contextlib import closing

import pytest

from subagentd.store import overlaps, schema
from tests.git.support import commit
from tests.landing.support import kinds, merge_all, work, writes
from tests.support.model import steps
from tests.support.repo import git

pytestmark = pytest.mark.lengthy

DONE = {"text": "Done"}


async def state(rpc, name):
    return (await rpc.get(name)).get("landing", {}).get("state")


async def overlapping(rpc, name):
    landing = (await rpc.get(name))["landing"]
    return {other["name"]: other["files"] for other in landing.get("overlaps", [])}


async def resume(rpc, name):
    await rpc.call("agents.resume", id=name, prompt="Go on")
    return await rpc.wait(name)


async def test_it_follows_the_work_through_a_merge_a_conflict_and_an_undo(rpc, repo):
    turns = (*writes({"f": "1"}), DONE, DONE, *writes({"g": "1"}), DONE, DONE, *writes({"h": "1"}))
    await rpc.run(steps(*turns), isolation="worktree", name="a")
    assert (await rpc.event("completed"))["data"]["landing"] == {"state": "unmerged"}
    await merge_all(rpc, "a", squash=True)
    assert (await resume(rpc, "a"))["landing"]["state"] == "merged"
    assert (await resume(rpc, "a"))["landing"] == {"state": "unmerged"}
    commit(repo, {"g": "mine"})
    assert kinds(await merge_all(rpc, "a")) == {"a": "conflict"}
    assert (await resume(rpc, "a"))["landing"]["state"] == "conflict"
    assert (await resume(rpc, "a"))["landing"] == {"state": "unmerged", "into": "main"}
    assert "landing" not in await work(rpc, "idle", {})
    await work(rpc, "undone", {"u": "1"})
    await rpc.call("agents.undo", id="undone")
    assert await state(rpc, "undone") is None


async def test_it_sees_what_the_person_did_by_hand(rpc, repo):
    names = ("merged", "squashed", "deleted", "dropped", "followed", "reset")
    for name in names:
        await work(rpc, name, {name: "1"})
    await work(rpc, "successor", {"next": "1"}, baseFrom="followed")
    git(repo, "merge", "--no-edit", "subagent/merged", "subagent/deleted")
    git(repo, "merge", "--squash", "subagent/squashed")
    git(repo, "commit", "-m", "Squash")
    git(repo, "branch", "-D", "subagent/deleted", "subagent/dropped")
    await merge_all(rpc, "reset", squash=True)
    assert await state(rpc, "reset") == "merged"
    git(repo, "reset", "--hard", "HEAD~")
    states = [await state(rpc, name) for name in names]
    assert states == ["merged", "merged", "merged", None, "unmerged", "unmerged"]


async def test_overlaps_are_on_both_sides_until_one_is_merged_or_removed(daemon, rpc, repo):
    await work(rpc, "a", {"f": "a", "g": "a", "h": "a", "own": "a"})
    for name, path in zip("bcd", "fgh", strict=True):
        await work(rpc, name, {path: name})
    rpc = await daemon.restart()
    assert await overlapping(rpc, "a") == {"b": ["f"], "c": ["g"], "d": ["h"]}
    assert await overlapping(rpc, "b") == {"a": ["f"]}
    assert all(record["landing"]["overlaps"] for record in await rpc.all_agents())
    await merge_all(rpc, "b")
    await rpc.call("agents.remove", id="c", force=True)
    git(repo, "merge", "--no-edit", "subagent/d")
    assert await overlapping(rpc, "a") == await overlapping(rpc, "b") == {}


async def test_a_record_that_has_no_landing_gets_it_when_looked_at(daemon, rpc, repo):
    for name in "ab":
        await work(rpc, name, {name: "1"})
    git(repo, "merge", "subagent/a")
    await daemon.stop()
    with closing(sqlite3.connect(daemon.home / "state/subagentd.db")) as db, db:
        db.execute("""UPDATE agents SET record = json_remove(CAST(record AS TEXT), '$.landing'),
            progress = json_remove(CAST(progress AS TEXT), '$.savedContent', '$.refsStamp')""")
    await daemon.start()
    rpc = await daemon.connect()
    assert [await state(rpc, name) for name in "ab"] == ["merged", "unmerged"]


def test_the_work_to_find_overlaps_does_not_grow_with_the_branches(tmp_path):
    def steps_with(count):
        with closing(schema.open_current(tmp_path / f"{count}.db")) as db:
            ids = [{"id": str(number)} for number in range(count)]
            db.execute("BEGIN")
            db.executemany("INSERT INTO touched VALUES (:id, :id, 'repo', 'hot')", ids)
            columns = "id, project, type, status, record, progress"
            db.executemany(f"INSERT INTO agents ({columns}) VALUES (:id, '', '', '', '', '')", ids)
            counted = []
            db.set_progress_handler(lambda: counted.append(1), 1)
            assert len(overlaps.overlaps_of(db, "7")) == overlaps.MAX_OVERLAPS + 1
            return len(counted)

    assert steps_with(2000) == steps_with(20)
