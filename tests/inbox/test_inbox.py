import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from subagentd.store import schema
from tests.support.cli import Cli
from tests.support.model import HANG, call, steps
from tests.support.repo import git, make_repo

FAILS = steps({"status": 400})
ASKS = steps(call("ask_parent", question="Which?\n\x1b[2J"))


@pytest.fixture
async def rpc(rpc):
    await rpc.call("events.subscribe")
    return rpc


@pytest.fixture
async def cli(daemon, env, repo):
    cli = Cli(env, repo)
    yield cli
    await cli.close()


async def left(rpc, prompt, name, until="completed", **params):
    """An agent whose result no one has read."""
    agent = await rpc.spawn(prompt, name=name, **params)
    await rpc.event(until, agent)
    return agent


async def writes(rpc, name, path, until="completed", **params):
    prompt = steps(call("write", path=path, content=name))
    return await left(rpc, prompt, name, until, isolation="worktree", **params)


async def items(rpc, **params):
    return {item["name"]: item for item in (await rpc.call("inbox.list", **params))["items"]}


async def kinds(rpc):
    return [(name, item["kind"]) for name, item in (await items(rpc)).items()]


async def test_each_kind_is_listed_by_urgency_and_leaves_when_dealt_with(daemon, rpc, cli, repo):
    command = "true\n: " + "x" * 400
    needs = steps(call("bash", command=command, needs="unsandboxed"))
    await left(rpc, needs, "needs", "approval_requested")
    asks = await left(rpc, ASKS, "asks", "question_asked")
    await writes(rpc, "first", "same")
    clash = await writes(rpc, "clash", "same")
    await rpc.call("agents.merge", id="first")
    await rpc.refused("agents.merge", id="clash")
    await left(rpc, FAILS, "fails", "failed")
    await writes(rpc, "by-hand", "a")
    await writes(rpc, "open", "b")
    await left(rpc, "hi", "unread")
    await rpc.run("hi", name="read")
    await rpc.run(FAILS, name="seen-to-fail")
    await left(rpc, steps({"text": "So far."} | call("ls"), HANG), "stopped", "turn_end")
    await rpc.call("agents.abort", id="stopped")
    expected = [
        *(("needs", "approval"), ("asks", "question"), ("clash", "conflict"), ("fails", "failed")),
        *(("open", "unmerged"), ("by-hand", "unmerged"), ("unread", "unread")),
    ]
    assert await kinds(rpc) == expected
    rpc = await daemon.restart()
    assert await kinds(rpc) == expected

    found, said = await items(rpc), (await cli.ok("inbox")).out
    assert "x" * 400 in said and "\x1b" not in said
    assert all(f"\n  {item['command']}\n" in said for item in found.values())
    assert found["clash"]["command"] == f"subagent merge --fix --into=main {clash}"
    assert found["asks"]["command"] == f"subagent answer {asks}"
    assert (await rpc.refused("inbox.dismiss", ids=["unread", "asks"])).kind == "wrongState"

    git(repo, "merge", "--no-edit", (await rpc.get("by-hand"))["worktree"]["branch"])
    await rpc.call("agents.merge", id="open")
    await rpc.call("agents.remove", id="clash", force=True)
    await rpc.call("agents.resume", id="fails", prompt=steps(HANG))
    await rpc.call("agents.answer", id="asks", answer="This.")
    for name in ("needs", "unread"):
        await cli.ok(*shlex.split(found[name]["command"])[1:])
    await rpc.wait("needs"), await rpc.wait("asks")
    assert await kinds(rpc) == []


async def test_a_dismissal_holds_until_there_is_news_and_keeps_to_its_project(rpc, root, repo):
    other = str(make_repo(root / "other", {"a": "b"}))
    await left(rpc, "hi", "far", cwd=other)
    await left(rpc, "hi", "near")
    work = await writes(rpc, "work", "a")
    page = await rpc.call("inbox.list", cwd=str(repo), limit=1)
    assert (len(page["items"]), page["total"], page["elsewhere"]) == (1, 2, 1)

    await rpc.call("inbox.dismiss", all=True, cwd=str(repo))
    assert await kinds(rpc) == [("far", "unread")]
    assert (await rpc.refused("inbox.dismiss", ids=["work"])).kind == "notFound"
    await rpc.call("agents.resume", id="work", prompt="More.")
    await rpc.event("completed", work, 2)
    assert await rpc.call("inbox.dismiss", ids=["work"]) == {"ids": [work]}


async def test_what_a_parent_takes_care_of_stays_out(daemon, rpc):
    (daemon.home / "agents").mkdir()
    (daemon.home / "agents/lead.md").write_text("---\nallowed_subagents: all\n---\nLead.")
    (daemon.home / "agents/apart.md").write_text("---\nisolation: worktree\n---\nWork.")
    writing = steps(call("write", path="a", content="b"))

    def delegates(kind):
        return steps(call("subagent", subagent_type=kind, prompt=writing, description="Child"))

    await rpc.run(steps(call("subagent", prompt="hi")), type="lead")
    await rpc.run(delegates("apart"), type="lead", isolation="worktree")
    assert sum("landing" in record for record in await rpc.all_agents()) == 1
    assert await kinds(rpc) == []
    await rpc.run(delegates("apart"), type="lead")  # only a person can merge this child's branch
    assert await kinds(rpc) == [(None, "unmerged")]


async def test_a_failed_workflow_schedule_or_merge_is_an_item(daemon, rpc, repo):
    (daemon.home / "workflows").mkdir()
    (daemon.home / "workflows/w.yaml").write_text(json.dumps({"steps": {"a": {"prompt": FAILS}}}))
    run = (await rpc.call("workflows.run", name="w", cwd=str(repo)))["id"]
    await rpc.event("workflow_done")
    assert (await items(rpc))["w"]["command"] == f"subagent workflow retry {run}"
    await rpc.call("workflows.get", id=run)
    assert "w" not in await items(rpc)

    (gone := repo / "gone").mkdir()
    spawn = {"prompt": "hi", "cwd": str(gone), "name": "nightly"}
    await rpc.call("schedules.add", everySeconds=1, spawn=spawn)
    gone.rmdir()
    await rpc.call("queue.pause")
    agent = await rpc.spawn(
        steps(call("write", path="a", content="b")),
        name="auto",
        isolation="worktree",
        merge=True,
    )
    (repo / "a").write_text("The person's own, in the way.")
    await rpc.call("queue.resume")
    await rpc.event("merge_failed", agent)
    await rpc.event("schedule_due")
    assert {("nightly", "failed"), ("auto", "failed")} <= {*await kinds(rpc)}
    await rpc.call("schedules.pause", id="nightly")
    assert "nightly" not in await items(rpc)


def test_an_upgrade_finds_the_branches_that_were_open(root):
    record = {"worktree": {"branch": "b"}}
    records = [record, record | {"landing": {"state": "merged"}}, {}]
    with closing(sqlite3.connect(root / "db")) as db:
        db.executescript(f"{';'.join(schema.MIGRATIONS[:5])}; PRAGMA user_version = 5")
        db.executemany(
            """INSERT INTO agents (id, project, type, status, ended_at, record, progress)
            VALUES (?, '', '', 'completed', 1, ?, '')""",
            enumerate([*(json.dumps(each).encode() for each in records), b"{damaged"]),
        )
        db.commit()
    with closing(schema.open_current(root / "db")) as db:
        found = [landing for (landing,) in db.execute("SELECT landing FROM agents ORDER BY id")]
    assert found == ["unmerged", "merged", None, None]
