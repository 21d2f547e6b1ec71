"""SIGKILL at random moments under a mixed load. SUBAGENTD_KILLS sets how many."""

import asyncio
import contextlib
import itertools
import os
import random
import signal
from collections import Counter

import psutil
import pytest

from tests.support.daemon import Refused
from tests.support.model import call, steps
from tests.support.repo import git, make_repo, write_files

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("SUBAGENTD_KILLS", 20))
BACKLOG = 12


class Load:
    """A client that spawns, steers, stops and approves, and notes all that was acknowledged."""

    def __init__(self, dice, confined, unconfined):
        self.dice, self.repos = dice, (confined, unconfined)
        self.serial = itertools.count()
        self.agents, self.steered, self.events = [], [], []
        self.unanswered = None

    def note(self, **more):
        mark = f"call-{next(self.serial)}"
        pause = self.dice.choice([0, 0.02, 0.1])
        return call("bash", command=f"echo {mark} >> log; (sleep 600 &); sleep {pause}", **more)

    def child(self, background):
        return call("subagent", prompt=steps(self.note()), run_in_background=background)

    def task(self):
        talk = {"chunks": 8, "delay_ms": self.dice.choice([0, 5])}
        write = call("write", path=f"file-{next(self.serial)}", content="work")
        task = self.dice.choice(
            [
                {"prompt": steps(self.note(), talk | self.note(), talk)},
                {"prompt": steps({"calls": [self.note(), call("ls"), self.note()]})},
                {"prompt": steps(self.note(needs="unsandboxed"), talk)},
                {"prompt": steps(write, talk | call("ls")), "isolation": "worktree"},
                {"prompt": steps(talk | call("read", path="README.md"), talk), "group": "readers"},
                {"prompt": steps(self.note()), "after": self.agents[-2:], "check": "true"},
                {"prompt": steps(self.child(False), self.child(True), talk), "type": "lead"},
            ]
        )
        return task | {
            "cwd": str(self.dice.choice(self.repos)),
            "idempotencyKey": write["args"]["path"],
        }

    async def spawn(self, rpc):
        self.unanswered = self.unanswered or self.task()
        self.agents.append(await rpc.spawn(**self.unanswered))
        self.unanswered = None

    async def approve_all(self, rpc):
        for approval in (await rpc.call("approvals.list"))["approvals"]:
            with contextlib.suppress(Refused):
                await rpc.call(
                    "approvals.respond", approvalId=approval["approvalId"], decision="once"
                )

    async def work(self, rpc):
        while True:
            if self.unanswered or (await rpc.call("daemon.status"))["activeAgents"] < BACKLOG:
                await self.spawn(rpc)
            await self.approve_all(rpc)
            agent, roll = self.dice.choice(self.agents[-BACKLOG:]), self.dice.random()
            with contextlib.suppress(Refused):
                if roll < 0.2:
                    text = f"steer-{next(self.serial)}"
                    await rpc.call("agents.steer", id=agent, message=text)
                    self.steered.append((agent, text))
                elif roll < 0.23:
                    await rpc.call("agents.abort", id=agent)
                elif roll < 0.3:
                    await rpc.call("agents.resume", id=agent, prompt=steps(call("ls")))
            await asyncio.sleep(0.01)

    async def connect(self, daemon):
        rpc = await daemon.connect()
        rpc.events = self.events
        await rpc.call("events.subscribe", after=self.events[-1]["seq"] if self.events else 0)
        return rpc


def strays(env):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOME") == env["HOME"]:
                found.append(process)
    return found


@pytest.mark.timeout(60 + 3 * KILLS)
async def test_nothing_is_lost_or_repeated_however_the_daemon_is_killed(daemon, rpc, repo, root):
    unconfined = make_repo(root / "unconfined", {"README.md": "hello\n"})
    await rpc.call("settings.set", key="sandbox", value="off", cwd=str(unconfined))
    write_files(daemon.home, {"agents/lead.md": "---\nallowed_subagents: all\n---\nLead.\n"})
    tick = {"prompt": steps(call("ls")), "cwd": str(repo), "name": "tick"}
    await rpc.call("schedules.add", everySeconds=1, spawn=tick)
    load, moments = Load(random.Random(1), repo, unconfined), random.Random(2)
    for _ in range(KILLS):
        rpc = await load.connect(daemon)
        working = asyncio.create_task(load.work(rpc))
        await asyncio.wait([working], timeout=moments.choice([0.1, 0.7]) * moments.random())
        assert not working.done(), working.result()
        await daemon.stop(signal.SIGKILL)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        rpc.close()
        await daemon.start()

    rpc = await load.connect(daemon)
    await load.spawn(rpc)
    for folder in load.repos:  # on a slow machine, every earlier command may have been cut short
        load.agents.append(await rpc.spawn(steps(load.note()), cwd=str(folder)))
    await rpc.call("schedules.remove", id="tick")
    while (await rpc.call("daemon.status"))["activeAgents"]:
        await load.approve_all(rpc)
        await asyncio.sleep(0.02)
    records = await rpc.all_agents()
    assert all(record["completedAt"] for record in records)
    last = (await rpc.call("daemon.status"))["seq"]
    while load.events[-1]["seq"] < last:
        await rpc.call("daemon.status")

    ticks = [record["name"] for record in records if record["name"]]
    assert len(ticks) == len(set(ticks)) > 0
    asked_for = [r["id"] for r in records if not r["name"] and "parentId" not in r]
    assert sorted(load.agents) == sorted(asked_for)
    assert [event["seq"] for event in load.events] == list(range(1, last + 1))
    finals = Counter(
        (e["id"], e["data"]["run"]) for e in rpc.seen("completed") + rpc.seen("failed")
    )
    assert finals == Counter((r["id"], run + 1) for r in records for run in range(r["run"]))
    endings = Counter(
        event["data"]["reason"] or event["data"]["status"] for event in rpc.seen("failed")
    )
    assert set(endings) <= {"stopped", "crashLoop", "dependency"}, [
        e["data"]["error"] for e in rpc.seen("failed")
    ]

    ran = Counter(line for folder in load.repos for line in (folder / "log").read_text().split())
    assert set(ran.values()) == {1}
    transcripts = {record["id"]: await rpc.transcript(record["id"]) for record in records}
    for agent, text in load.steered:
        assert [message["content"] for message in transcripts[agent]].count(text) == 1
    for child in (record for record in records if "parentId" in record):
        told = [str(message["content"]) for message in transcripts[child["parentId"]]]
        assert (
            sum(f"Agent {child['id']} (general-purpose): {child['status']}" in t for t in told) == 1
        )
    for record in records:
        messages = transcripts[record["id"]]
        calls = [b for m in messages if m["role"] == "assistant" for b in m["content"] if "id" in b]
        results = [message for message in messages if message["role"] == "toolResult"]
        assert [made["id"] for made in calls] == [result["toolCallId"] for result in results]
        for made, result in zip(calls, results, strict=True):
            if made["name"] == "bash" and not result["isError"]:
                assert made["arguments"]["command"].split()[1] in ran
            if made["name"] == "write" and not result["isError"]:
                assert record["worktree"]["branch"], record
                saved = f"{record['worktree']['branch']}:{made['arguments']['path']}"
                assert git(record["project"], "show", saved) == "work"

    await daemon.stop()
    assert psutil.wait_procs(strays(daemon.env), timeout=5)[1] == []
    for folder in load.repos:
        assert len(git(folder, "worktree", "list").splitlines()) == 1
    assert not list(daemon.home.glob("state/worktrees/**/README.md"))
    print(f"{KILLS} kills, {len(finals)} runs, {len(ran)} commands, {last} events, {dict(endings)}")
