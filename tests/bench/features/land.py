"""20 branches through `subagent merge --group`, against merging and checking one at a time."""

import asyncio
import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.bench.stage import timed
from tests.support.cli import PROGRAM
from tests.support.model import call, steps
from tests.support.repo import IDENTITY, git

AGENTS = 20
MODULES = 250
MODULE = """\
import sqlite3


def total_by_key(rows):
    with sqlite3.connect(":memory:") as db:
        db.execute("create table rows (key, value)")
        db.executemany("insert into rows values (?, ?)", rows)
        return dict(db.execute("select key, sum(value) from rows group by key"))
"""
TEST = """\
import unittest
from collections import Counter

from app.part{number} import total_by_key


class Totals(unittest.TestCase):
    def test_agrees_with_a_counter(self):
        rows, wanted = [(n % 97, n) for n in range(12_000)], Counter()
        for key, value in rows:
            wanted[key] += value
        self.assertEqual(total_by_key(rows), wanted)

    def test_has_no_totals_without_rows(self):
        self.assertEqual(total_by_key([]), {{}})
"""
FILES = {f"app/part{number}.py": MODULE for number in range(MODULES)}
FILES |= {f"test_part{number}.py": TEST.format(number=number) for number in range(MODULES)}
SUITE = "python3 -B -m unittest -q"
# The check, and the agents whose work breaks it.
CASES = {
    "suite": (SUITE, ()),
    "trivial check": ("true", ()),
    "suite, 2 break it": (SUITE, (6, 13)),
}


async def make_branches(rpc, breaking):
    records = []
    for number in range(AGENTS):
        total = "max(value)" if number in breaking else "sum(value + 0)"
        edit = {"oldText": "sum(value)", "newText": total}
        path = f"app/part{number}.py"
        script = steps(call("read", path=path), call("edit", path=path, edits=[edit]))
        records.append(await rpc.run(script, isolation="worktree", group="all"))
    return [record["worktree"]["branch"] for record in records]


def passes(check, folder, env):
    return not subprocess.run(
        check, shell=True, cwd=folder, env=env, capture_output=True
    ).returncode


def by_hand(folder, branches, check, env):
    for branch in branches:
        git(folder, *IDENTITY, "merge", "-q", "--no-edit", branch)
        if not passes(check, folder, env):
            git(folder, "reset", "-q", "--hard", "ORIG_HEAD")


async def compare(stage, check, breaking):
    """Seconds: the check alone, by hand, and the queue. Then how often the queue ran the check."""
    daemon, rpc = await stage.start(files=FILES)
    branches = await make_branches(rpc, breaking)
    repo, env = daemon.repo, daemon.env
    copy = Path(shutil.copytree(repo, repo.with_name("by-hand"), symlinks=True))
    # As in a real checkout, git can then trust its index and need not read every file.
    await asyncio.sleep(1)
    for folder in (repo, copy):
        git(folder, "status")
    await rpc.call("events.subscribe", events=["merge_check"])

    began = time.perf_counter()
    assert passes(check, copy, env)
    alone = time.perf_counter() - began
    os.sync()  # neither side pays for what the other wrote
    theirs = await timed(asyncio.to_thread(by_hand, copy, branches, check, env))
    os.sync()
    command = [PROGRAM, "merge", "--group", "all", "--check", check]
    merge = asyncio.to_thread(subprocess.run, command, cwd=repo, env=env, capture_output=True)
    ours = await timed(merging := asyncio.ensure_future(merge))

    assert merging.result().returncode == bool(breaking), merging.result()
    assert git(repo, "rev-parse", "HEAD^{tree}") == git(copy, "rev-parse", "HEAD^{tree}")
    assert git(repo, "grep", "-l", "value + 0").count("app/") == AGENTS - len(breaking)
    assert not git(repo, "status", "--porcelain")
    return alone, theirs / 1000, ours / 1000, len(rpc.seen("merge_check"))


async def measure(stage):
    for name, (check, breaking) in CASES.items():
        alone, theirs, ours, checks = await compare(stage, check, breaking)
        yield f"{name}: one check, s", alone
        yield f"{name}: by hand, s", theirs
        yield f"{name}: queue, s", ours
        yield f"{name}: checks that the queue ran", checks
        yield f"{name}: times sooner", theirs / ours
