"""8 isolated agents at once, each using a dependency, against `git worktree add` and `cp -a`."""

import asyncio
import os
import shutil
import subprocess
from statistics import median

from tests.bench.stage import timed
from tests.support.model import call, steps
from tests.support.repo import IDENTITY, git, write_files

AGENTS = 8
ROUNDS = 3
FILES = {f"src/part{n // 25}/module{n}.js": f"exports.n = {n};\n" * 250 for n in range(499)}
FILES[".gitignore"] = "node_modules\n"
USE = "node -p 'require(\"package7\").name' > used"


def install(repo, packages):
    """Each has 34 files of 3 kB, in 4 folders."""
    for number in range(packages):
        files = {f"lib{n % 3}/file{n}.js": "// filler\n" * 300 for n in range(33)}
        files["index.js"] = f"exports.name = 'package{number}';\n"
        write_files(repo / f"node_modules/package{number}", files)


def disk_mb(*folders):
    sizes = subprocess.run(["du", "-skc", *folders], capture_output=True, text=True).stdout
    return int(sizes.split()[-2]) / 1024


def check(repo, branches):
    assert [git(repo, "show", f"{name}:used") for name in branches] == ["package7"] * AGENTS


async def with_agents(rpc):
    """Milliseconds."""
    script = steps(call("bash", command=USE))
    runs = [asyncio.create_task(rpc.run(script, isolation="worktree")) for _ in range(AGENTS)]
    wall = await timed(asyncio.gather(*runs))
    check(rpc.repo, [run.result()["worktree"]["branch"] for run in runs])
    return wall


async def disk_with_agents(daemon):
    """While all of them are open, and have run their command."""
    rpc = await daemon.connect()
    await rpc.call("events.subscribe")
    script = steps(call("bash", command=USE), call("ask_parent", question="Go on?"))
    agents = [await rpc.spawn(script, isolation="worktree") for _ in range(AGENTS)]
    await rpc.event("question_asked", count=AGENTS)
    size = disk_mb(daemon.home, daemon.repo / ".git")
    for agent in agents:
        await rpc.call("agents.answer", id=agent, answer="Yes")
        await rpc.wait(agent)
    rpc.close()
    return size


async def by_hand(daemon):
    """Milliseconds, and megabytes of extra disk."""
    repo, folder = daemon.repo, daemon.repo.with_name("by-hand")
    names = [f"by-hand/{number}" for number in range(AGENTS)]
    commit = f"git add -A && git {' '.join(IDENTITY)} commit -qm work"
    work = f"cp -a {repo}/node_modules . && {USE} && {commit}"

    def make_all():
        # Two `git worktree add` at once can fail on each other's half-written entry.
        running = []
        for name in names:
            git(repo, "worktree", "add", "-qB", name, tree := repo.parent / name)
            running.append(subprocess.Popen(work, shell=True, cwd=tree, env=daemon.env))
        assert [each.wait() for each in running] == [0] * AGENTS

    wall = await timed(asyncio.to_thread(make_all))
    check(repo, names)
    size = disk_mb(folder)
    shutil.rmtree(folder)
    git(repo, "worktree", "prune")
    return wall, size


async def prepare(stage, packages):
    daemon, rpc = await stage.start(files=FILES, maxConcurrent=AGENTS)
    install(daemon.repo, packages)
    # As in a real checkout, git can then trust its index and need not read every file.
    await asyncio.sleep(1)
    git(daemon.repo, "status")
    return daemon, rpc


async def measure(stage):
    walls = []
    for packages, rounds_by_hand in ((500, ROUNDS), (5000, 1)):
        daemon, rpc = await prepare(stage, packages)
        idle = disk_mb(daemon.home, daemon.repo / ".git")
        ours, theirs = [], []
        for number in range(ROUNDS):
            os.sync()  # neither side pays for what the other wrote
            ours.append(await with_agents(rpc))
            if number < rounds_by_hand:
                os.sync()
                theirs.append(await by_hand(daemon))
        size = await disk_with_agents(daemon) - idle
        hand_wall, hand_size = map(median, zip(*theirs, strict=True))
        walls.append(median(ours))
        for label, figure in (
            ("agents, first batch, ms", ours[0]),
            ("agents, median batch, ms", median(ours)),
            ("by hand, ms", hand_wall),
            ("times sooner, first batch", hand_wall / ours[0]),
            ("times sooner, median batch", hand_wall / median(ours)),
            ("agents, extra disk, MB", size),
            ("by hand, extra disk, MB", hand_size),
            ("disk, % of by hand", 100 * size / hand_size),
        ):
            yield f"{packages * 34:,} files: {label}", figure
    yield "time with ten times the files, as a ratio", walls[1] / walls[0]
