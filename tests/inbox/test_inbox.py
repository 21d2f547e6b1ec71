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


async def test_a_childs_branch_is_listed_and_noted_unless_its_parent_holds_it(daemon, rpc):
    (daemon.home / "agents").mkdir()
    (daemon.home / "agents/lead.md").write_text("---\nallowed_subagents: all\n---\nLead.")
    (daemon.home / "agents/apart.md").write_text("---\nisolation: worktree\n---\nWork.")
    lead = {"type": "lead", "isolation": "worktree"}

    def child(path, *then):
        prompt = steps(call("write", path=path, content="b"), *then)
        return call("subagent", subagent_type="apart", prompt=prompt, description=path)

    async def listed():
        found = (await rpc.call("inbox.list"))["items"]
        return sorted((item["description"], item["kind"]) for item in found)

    same = call("write", path="held", content="b")
    work = child("held"), same, child("failed", {"status": 400}), call("subagent", prompt="hi")
    parent = await rpc.run(steps(*work), description="lead", **lead)
    failure, *_, branch = parent["notes"]
    assert "It ended as error" in failure and "left on the branch" in branch
    assert await listed() == [("failed", "unmerged"), ("lead", "unmerged")]

    await rpc.call("agents.resume", id=parent["id"], prompt=steps(HANG))
    assert await listed() == []
    await rpc.call("agents.abort", id=parent["id"])
    assert await listed() == [("failed", "unmerged")]

    await rpc.call("inbox.dismiss", all=True)
    parent = await rpc.run(steps(child("shared")), type="lead")  # only a person can merge it
    assert "left on the branch" in parent["notes"][0]
    assert await listed() == [("shared", "unmerged")]

    for disconnecting, expected in ((False, []), (True, [("cut", "unmerged")])):
        await rpc.call("inbox.dismiss", all=True)
        asks = call("bash", command="true", needs="unsandboxed")
        agent = await rpc.spawn(steps(child("cut", asks)), **lead)
        await rpc.event("approval_requested", count=1 + disconnecting)
        await rpc.call("agents.abort", id=agent, disconnecting=disconnecting)
        await rpc.get(agent)
        assert await listed() == expected


async def test_a_workflows_run_is_one_item_with_its_notes(daemon, rpc, cli, repo):
    (daemon.home / "workflows").mkdir()
    tells = {"prompt": steps(call("notify_parent", message="Look."))}
    flows = {"good": {"prompt": "hi"}, "bad": {"prompt": FAILS}, "cut": {"prompt": steps(HANG)}}
    caller = await daemon.connect()
    for count, (name, last) in enumerate(flows.items(), 1):
        flow = {"steps": {"a": tells, "b": last | {"after": ["a"]}}}
        (daemon.home / f"workflows/{name}.yaml").write_text(json.dumps(flow))
        await caller.call("workflows.run", name=name, cwd=str(repo), stopOnDisconnect=True)
        await rpc.event("started", count=2 * count)
    await rpc.event("workflow_done", count=2)
    caller.close()
    await rpc.event("workflow_done", count=3)
    assert sorted(await kinds(rpc)) == [("bad", "failed"), ("cut", "failed"), ("good", "unread")]
    found = await items(rpc)
    assert all("Look." in item["notes"][0] for item in found.values())
    await cli.ok(*shlex.split(found["good"]["command"])[1:])
    await rpc.call("inbox.dismiss", ids=[found["bad"]["id"], found["cut"]["id"]])
    assert await kinds(rpc) == []


async def test_work_that_merged_by_itself_stays_until_its_notes_are_read(rpc):
    await writes(rpc, "quiet", "a", "merged", merge=True)
    denied = call("bash", command="true", needs="unsandboxed")
    prompt = steps(denied, call("write", path="b", content="b"))
    await left(rpc, prompt, "noted", "merged", isolation="worktree", merge=True, unattended=True)
    assert await kinds(rpc) == [("noted", "unread")]
    assert (await items(rpc))["noted"]["notes"][0].startswith("Denied")
    await rpc.get("noted")
    assert await kinds(rpc) == []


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
    assert (await items(rpc))["auto"]["command"] == f"subagent merge --into=main {agent}"
    await rpc.call("schedules.pause", id="nightly")
    assert "nightly" not in await items(rpc)


def test_an_upgrade_finds_the_branches_that_were_open(root):
    record = {"worktree": {"branch": "b"}}
    records = [record, record | {"landing": {"state": "merged"}}, {}]
    with closing(sqlite3.connect(root / "db")) as db:
        scripts = ";".join(schema.MIGRATIONS[number] for number in (3, 4, 5))
        db.executescript(f"{scripts}; PRAGMA user_version = 5")
        db.executemany(
            """INSERT INTO agents (id, project, type, status, ended_at, record, progress)
            VALUES (?, '', '', 'completed', 1, ?, '')""",
            enumerate([*(json.dumps(each).encode() for each in records), b"{damaged"]),
        )
        db.commit()
    with closing(schema.open_current(root / "db")) as db:
        found = [landing for (landing,) in db.execute("SELECT landing FROM agents ORDER BY id")]
    assert found == ["unmerged", "merged", None, None]


async def test_a_note_is_announced_even_if_the_status_stays(rpc):
    asks = call("bash", command="true", needs="unsandboxed"), call("ask_parent", question="Which?")
    await rpc.run(steps(*asks), unattended=True)
    notes = [event["data"].get("notes", []) for event in rpc.seen("updated")]
    assert [each[-1].split(":")[0] for each in notes if each] == ["Denied", "Unanswered"]
