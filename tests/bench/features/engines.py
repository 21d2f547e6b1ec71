"""An agent in a container and in a Kubernetes pod, against a local one in a worktree."""

import asyncio
import contextlib
import inspect
import json
import os
import tempfile
import time
import urllib.request
from itertools import pairwise
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import msgspec
import psutil
import pytest

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.remote.engine import HEARTBEAT_SECONDS, PodRequest
from subagentd.workspace.remote.engines import Engines
from tests.bench.stage import timed
from tests.support import cluster, containers
from tests.support.model import HANG, call, steps
from tests.support.repo import git

PODS = 30
STARTS = 3
ORDINARY = {f"src/part{n // 25}/file{n}": f"value = {n}\n" * 330 for n in range(500)}
LARGE_FILES = 50_000
# No two calls are alike, or the agent would be stopped for repeating itself.
CALLS = {
    "read": [call("read", path=f"src/part0/file{n}") for n in range(41)],
    "no change": [call("bash", command=f": {n}") for n in range(21)],
    "one file changed": [call("bash", command=f"echo {n} >>src/part0/file0") for n in range(11)],
    "git status": [call("bash", command=f"git status -s # {n}") for n in range(7)],
}
FIRST = call("bash", command="test -f src/part0/file0")


def open_engines(stack, root):
    """The settings of those that this machine can run, from the tests' own fixtures."""

    def enter(fixture, *arguments):
        return stack.enter_context(contextlib.contextmanager(inspect.unwrap(fixture))(*arguments))

    def container():
        return inspect.unwrap(containers.container_engine)(enter(containers.podman))

    def kubernetes():
        folders = SimpleNamespace(mktemp=lambda _: Path(tempfile.mkdtemp(dir=root)))
        return enter(cluster.namespace, enter(cluster.cluster), folders).settings

    engines = {}
    for make in (container, kubernetes):
        try:
            engines[make.__name__] = make()
        except pytest.skip.Exception as why:
            print(f"engines: no {make.__name__}: {why}")
    return engines


async def stats(stage):
    def get():
        with opener.open(f"http://127.0.0.1:{stage.port}/stats") as answer:
            return json.load(answer)

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return await asyncio.to_thread(get)


async def play(stage, rpc, engine, calls):
    """Seconds from the spawn to the result of a first command, and then ms for each call's turn."""
    earlier, began = (await stats(stage))["requests"], time.time()
    place = {"engine": engine} if engine else {"isolation": "worktree"}
    record = await rpc.run(steps(FIRST, *calls), **place)
    results = await rpc.tool_results(record["id"])
    assert record["status"] == "completed", record
    assert [each for each in results if each.get("isError")] == []
    if calls:
        changed = git(rpc.repo, "show", f"{record['worktree']['branch']}:src/part0/file0")
        assert changed.endswith(f"\n{len(CALLS['one file changed']) - 1}")
        assert "M src/part0/file0" in str(results[-1])
    _, *arrivals = (await stats(stage))["arrivals"][earlier:]
    assert len(arrivals) == len(calls) + 1
    return arrivals[0] - began, [(after - before) * 1000 for before, after in pairwise(arrivals)]


async def own_start(daemon, settings):
    """Seconds until the engine has an empty pod running."""
    settings = msgspec.convert(settings, EngineSettings)
    engine = Engines(daemon.home / "bare").get("bare", settings, daemon.env)
    request = PodRequest(os.urandom(4).hex(), "/work/tree")
    starting = asyncio.create_task(engine.start(request, lambda _: None))
    seconds = await timed(starting) / 1000
    await starting.result().remove()
    return seconds


async def starts(stage, engines, own):
    daemon, rpc = await stage.start(files=ORDINARY, engines=engines)
    for name, settings in engines.items():
        await play(stage, rpc, name, [])
        rounds = [
            (await own_start(daemon, settings), (await play(stage, rpc, name, []))[0])
            for _ in range(STARTS)
        ]
        own[name], whole = map(median, zip(*rounds, strict=True))
        yield f"{name}: the pod's own start, s", own[name]
        yield f"{name}: 500 files, a start adds, s", whole - own[name]
    await daemon.close()


async def large(stage, engines, own):
    files = {f"src/part{n // 100}/file{n}": f"value = {n}\n" * 20 for n in range(LARGE_FILES)}
    daemon, rpc = await stage.start(files=files, engines=engines)
    git(daemon.repo, "repack", "-adq")
    local = {}
    for name in (None, *engines):
        os.sync()
        start, turns = await play(stage, rpc, name, [c for each in CALLS.values() for c in each])
        label, turns = f"{name or 'local'}: {LARGE_FILES:,} files,", iter(turns)
        yield f"{label} a start {'adds' if name else 'takes'}, s", start - own.get(name, 0)
        for kind, calls in CALLS.items():
            took = median(next(turns) for _ in calls)
            yield f"{label} {kind}, ms", took
            if not name:
                local[kind] = took
            elif kind == "read":
                yield f"{label} read less a local one, ms", took - local[kind]
    await daemon.close()


def usage(daemon, settings):
    """Podman's monitors leave the daemon's tree of processes, and are known by their arguments."""
    itself = psutil.Process(daemon.process.pid)
    folder = f"{Path(settings['program']).parent}/"
    named = (p for p in psutil.process_iter(["cmdline"]) if folder in str(p.info["cmdline"]))
    found = {}
    for who, processes in (("daemon", [itself]), ("clients", {*itself.children(True), *named})):
        figures = dict.fromkeys(("PSS, MiB", "processes", "threads", "descriptors", "CPU"), 0)
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory, cpu = each.memory_full_info().pss / 2**20, sum(each.cpu_times()[:2])
                its = memory, 1, each.num_threads(), each.num_fds(), cpu
                figures = {k: v + more for (k, v), more in zip(figures.items(), its, strict=True)}
        found |= {(who, what): figure for what, figure in figures.items()}
    found["clients", "CPU"] += sum(itself.cpu_times()[2:4])  # those that have ended, and git
    return found


async def crowd(stage, name, settings):
    daemon, rpc = await stage.start(files=ORDINARY, engines={name: settings}, maxConcurrent=PODS)
    await play(stage, rpc, name, [])
    await asyncio.sleep(2)
    idle, wanted = usage(daemon, settings), (await stats(stage))["requests"] + 2 * PODS
    agents = [await rpc.spawn(steps(FIRST, HANG), engine=name) for _ in range(PODS)]
    while (await stats(stage))["requests"] < wanted:
        ended = [each for each in await rpc.all_agents() if each["status"] == "failed"]
        assert not ended, ended
        await asyncio.sleep(1)
    for agent in agents:
        assert [each.get("isError", False) for each in await rpc.tool_results(agent)] == [False]
    full = usage(daemon, settings)
    await asyncio.sleep(HEARTBEAT_SECONDS)
    later = usage(daemon, settings)
    for who, what in idle:
        label = f"{name}: each of {PODS}, {who},"
        if what == "CPU":
            waiting = (later[who, what] - full[who, what]) * 60 / HEARTBEAT_SECONDS
            yield f"{label} CPU to start, ms", (full[who, what] - idle[who, what]) * 1000 / PODS
            yield f"{label} CPU waiting, ms/min", waiting * 1000 / PODS
        else:
            yield f"{label} {what}", (later[who, what] - idle[who, what]) / PODS
    await daemon.close()


async def measure(stage):
    with contextlib.ExitStack() as stack:
        engines, own = open_engines(stack, stage.root), {}
        parts = [starts(stage, engines, own), large(stage, engines, own)]
        try:
            for part in (*parts, *(crowd(stage, *each) for each in engines.items())):
                async for row in part:
                    yield row
        finally:
            for daemon in stage.daemons:  # while they can still remove their pods
                await daemon.close()
