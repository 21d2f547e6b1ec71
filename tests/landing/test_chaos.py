"""Fifty agents land while the person commits, and the daemon and its git are killed."""

import asyncio
import contextlib
import os
import random
import signal
import subprocess
from itertools import pairwise
from subprocess import PIPE

import psutil
import pytest

from tests.git.support import commit
from tests.landing.support import CHECK, merge_all, writes
from tests.support.model import call, steps
from tests.support.repo import git, write_files

SEEDS = range(int(os.environ.get("SUBAGENTD_LANDING_SEEDS", "1")))
AGENTS, WAVE = 50, 7
HARMLESS = ("apart", "overlaps")
KINDS = (*HARMLESS * 6, "conflicts", "conflicts", "fails", "uses", "changes api")
FAULTS = ("commit", "daemon", "git", "daemon and git")
DONE = {"text": "Do the work"}


class Author:
    """Its work has a file of its own, by which it can be followed."""

    def __init__(self, number, rng):
        self.name, self.kind = f"a{number}", rng.choice(KINDS)
        self.mark = f"marks/{self.name}"
        self.joins_itself, self.fix = rng.random() < 0.2, rng.random() < 0.3
        self.squash = rng.random() < 0.4
        contested = f"contested{rng.randrange(2)}"
        line = call("edit", path="table", oldText=f"<{number}>", newText=f"<{self.name}>")
        work, mend = {
            "apart": ([], {}),
            "overlaps": ([line], {}),
            "conflicts": (writes({contested: self.name}), {contested: f"{self.name} too"}),
            "fails": (writes({f"{self.name}.test": "red"}), {f"{self.name}.test": "green"}),
            "uses": (writes({f"{self.name}.uses": "1"}), {f"{self.name}.uses": "2"}),
            "changes api": (writes({"api": "2"}), {}),
        }[self.kind]
        self.script = steps(
            {"calls": [*writes({self.mark: self.name}), *work]}, DONE, *writes(mend)
        )

    async def spawn(self, rpc):
        merge = {"merge": True, "fix": self.fix, "noCheck": True} if self.joins_itself else {}
        return await rpc.spawn(self.script, isolation="worktree", name=self.name, **merge)


class Person:
    def __init__(self, repo):
        self.repo, self.notes = repo, 0

    def commit(self):
        """Of all that is staged. It fails while a move has the locks."""
        self.notes += 1
        write_files(self.repo, {"notes": str(self.notes)})
        with contextlib.suppress(subprocess.CalledProcessError):
            git(self.repo, "add", "notes")
            git(self.repo, "commit", "-qm", "Mine")

    def look(self):
        """With the branch locked, so that no move is under way."""
        command = ["git", "-c", "core.filesRefLockTimeout=0", "update-ref", "--stdin"]
        tip = git(self.repo, "rev-parse", "main")
        with subprocess.Popen(command, cwd=self.repo, stdin=PIPE, stdout=PIPE, stderr=PIPE) as lock:
            lock.stdin.write(f"start\nverify refs/heads/main {tip}\nprepare\n".encode())
            lock.stdin.flush()
            if b"prepare: ok\n" not in lock.stdout:
                return None
            return git(self.repo, "--no-optional-locks", "status", "-s", "--", ":!notes")

    async def sees_a_whole_checkout(self):
        while (status := await asyncio.to_thread(self.look)) is None:
            await asyncio.sleep(0.1)
        assert status == ""


async def strike(fault, daemon, person, rng):
    """Mostly in the middle of a move, if one comes."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(2 if rng.random() < 0.75 else rng.random() / 2):
            while not (daemon.repo / ".git/refs/heads/main.lock").exists():
                await asyncio.sleep(0.002)
    await asyncio.sleep(rng.random() * 0.03)
    if fault == "commit":
        await asyncio.to_thread(person.commit)
    below = psutil.Process(daemon.process.pid).children(recursive=True)
    if "daemon" in fault:
        os.killpg(daemon.process.pid, rng.choice([signal.SIGKILL] * 3 + [signal.SIGINT]))
    for process in below if "git" in fault else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name() == "git":
                process.kill()
    if "daemon" in fault:
        await daemon.process.wait()
        await daemon.start()


def contents(repo, revision):
    lines = git(repo, "grep", "-e", "", revision, "--", ":!table").splitlines()
    return dict(line.split(":", 2)[1:] for line in lines)


def is_green(files):
    return all(
        text != "red"
        and "<<<<" not in text
        and (not path.endswith(".uses") or text == files["api"])
        for path, text in files.items()
    )


@pytest.mark.timeout(180)
@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
async def test_the_target_stays_green_and_whole_and_all_lands_once(idle_daemon, repo, seed):
    rng, daemon, person = random.Random(seed), idle_daemon, Person(repo)
    table = "".join(f"<{number}>\n\n\n" for number in range(AGENTS))
    commit(repo, {"api": "1", "table": table, "notes": "0"})
    daemon.wrapper, daemon.from_scratch = ("setsid",), True
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.allow_commands()
    authors = [Author(number, rng) for number in range(AGENTS)]
    for agent in [await each.spawn(rpc) for each in authors if not each.joins_itself]:
        await rpc.wait(agent)
    await rpc.call("settings.set", key="check", value=CHECK)

    calls, faults = [], rng.sample(FAULTS * 2, k=len(FAULTS) * 2)
    for start, fault in zip(range(0, AGENTS, WAVE), faults, strict=True):
        rpc = await daemon.connect()
        await rpc.call("events.subscribe")
        for each in authors[start : start + WAVE]:
            if each.joins_itself:
                await each.spawn(rpc)
            else:
                merging = merge_all(rpc, each.name, squash=each.squash, fix=each.fix)
                calls.append(asyncio.create_task(merging))
                await rpc.event("merge_queued", (await rpc.get(each.name))["id"])
        await asyncio.to_thread(person.commit)
        await strike(fault, daemon, person, rng)
        await person.sees_a_whole_checkout()
    await asyncio.gather(*calls, return_exceptions=True)

    rpc = await daemon.connect()
    records = {each: await rpc.call("merges.wait", id=each.name) for each in authors}
    landed = contents(repo, "main")
    for each, record in records.items():
        landing, worktree = record.get("landing") or {}, record["worktree"]
        assert (landing.get("state") == "merged") == (each.mark in landed), record
        assert "A fault in the daemon" not in str(landing)
        if each.mark not in landed and record["status"] == "completed" and not worktree["error"]:
            assert landing["reason"] and each.mark in contents(repo, worktree["branch"]), record
        elif each.mark not in landed:
            assert record.get("error") or worktree["error"], record

    # Only a killed git can have kept these out.
    harmless = [e for e in authors if e.kind in HARMLESS and records[e]["status"] == "completed"]
    results = await merge_all(rpc, *(each.name for each in harmless))
    assert all("merged" in result for result in results.values()), results
    assert len(harmless) > AGENTS / 4

    positions = git(repo, "rev-list", "--walk-reflogs", "main").split()[::-1]
    assert all(is_green(contents(repo, position)) for position in positions)
    assert not any(git(repo, "rev-list", f"{new}..{old}") for old, new in pairwise(positions))
    added = git(repo, "log", "--full-history", "--format=", "--name-only", "--", "marks").split()
    landed = contents(repo, "main")
    assert sorted(added) == sorted(path for path in landed if path.startswith("marks/"))
    for each in authors:
        has_line = f"<{each.name}>" in (repo / "table").read_text()
        assert has_line == (each.kind == "overlaps" and each.mark in landed)
    assert {*git(repo, "log", "--grep=^Mine$", "--format=", "--name-only").split()} == {"notes"}
    assert (repo / "notes").read_text() == str(person.notes)
    await person.sees_a_whole_checkout()
    trees = daemon.home / "state/worktrees"
    assert not [*trees.glob("check-*"), *trees.glob(".*/check-*"), *trees.glob(".merges/[!.]*")]
    assert "check-" not in git(repo, "for-each-ref") + git(repo, "worktree", "list")
    assert not [*repo.glob(".git/*.lock"), *repo.glob(".git/refs/heads/*.lock")]
