"""Methods, commands and bridges on a store, and on one a hundred times as large.

The large one has 100,000 agents in 500 projects and 2,000 groups, a million events, a transcript of
5,000 messages and a prompt of 10 MB. Each row gives both times in ms and then, for the large store,
the longest that another client waited for the loop (`initialize`) and for a read (`agents.get`).
Last comes the CPU time on both, of the daemon, the command and the programs that they waited for.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import signal
import socket
import sqlite3
import time
from subprocess import DEVNULL, PIPE

import psutil
from mcp import Client, StdioServerParameters

from tests.acp.editor import Editor
from tests.bench.features.top import answered, long_conversation
from tests.bench.stage import timed
from tests.support.cli import PROGRAM, Cli
from tests.support.model import HANG, steps

SPREAD = 2**48 // 100_001  # ids lie evenly, as random ones do
COMPLETE = {
    "_SUBAGENT_COMPLETE": "bash_complete",
    "COMP_WORDS": "subagent show ",
    "COMP_CWORD": "2",
}
COUNTING = """WITH RECURSIVE up(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM up WHERE i < :count),
    n(i, hex) AS (SELECT i, printf('%012x', i * :spread) FROM up)"""
COPIES = {
    1000: [
        """INSERT INTO agents (id, name, project, grp, type, status, ended_at, record, progress)
        SELECT hex, 'n' || (i / 500), '/p' || (i % 500), 'g' || (i % 2000), type,
            status, i, CAST(json_set(CAST(record AS TEXT), '$.id', hex,
            '$.completedAt', i) AS BLOB), progress FROM n, agents WHERE id = :agent""",
        "INSERT INTO specs SELECT hex, spec FROM n, specs WHERE agent = :agent",
        "INSERT INTO unread SELECT hex FROM n WHERE i % 20",
        "INSERT INTO unseen SELECT hex FROM n WHERE i % 20",
    ],
    20: [
        """INSERT INTO groups SELECT '/p' || (i % 500), 'g' || i, body FROM n, groups
        WHERE name = 'team'"""
    ],
    500: [
        """INSERT INTO usage SELECT date('now', -(1 + i / 500) || ' days'), '/p' || (i % 500),
        'general-purpose', 'mock', hex, '', NULL, 1, 0, 10, 10, 0, 0, 0.1, 0 FROM n"""
    ],
    10_000: [
        """INSERT INTO events SELECT :seq + i, name, printf('%012x', i / 10 * :spread),
        '/p' || (i % 500), NULL, CAST(json_set(CAST(body AS TEXT), '$.seq', :seq + i) AS BLOB)
        FROM n, (SELECT * FROM events
        WHERE agent = :agent AND name = 'subagents:turn_end' LIMIT 1)"""
    ],
}


def multiply(daemon, agent, scale):
    with contextlib.closing(sqlite3.connect(daemon.home / "state/subagentd.db")) as db, db:
        (seq,) = db.execute("SELECT max(seq) FROM events").fetchone()
        for count, statements in COPIES.items():
            for sql in statements:
                db.execute(
                    f"{COUNTING} {sql}",
                    {"count": count * scale, "agent": agent, "seq": seq, "spread": SPREAD},
                )


def probe(path, method, params, pipe):
    """In a process of its own, so that our reading of a large reply is not taken for a stall."""
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(path)
        replies, worst = link.makefile("rb"), 0
        while True:
            began = time.perf_counter()
            link.sendall(request.encode() + b"\n")
            replies.readline()
            worst = max(worst, (time.perf_counter() - began) * 1000)
            if pipe.poll(0.003):
                pipe.recv()
                pipe.send(worst)
                worst = 0


@contextlib.contextmanager
def probes(daemon):
    """Yields a function that gives the longest waits since its last call."""
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    for request in [("initialize", {}), ("agents.get", {"id": f"{999 * SPREAD:012x}"})]:
        ours, theirs = context.Pipe()
        pipes.append(ours)
        processes.append(context.Process(target=probe, args=(str(daemon.socket), *request, theirs)))
        processes[-1].start()
    try:
        yield lambda: [pipe.send(None) or pipe.recv() for pipe in pipes]
    finally:
        for process in processes:
            process.kill()
            process.join()


def cpu_ms(daemon):
    theirs, ours = psutil.Process(daemon.process.pid).cpu_times(), os.times()
    return (sum(theirs[:4]) + ours.children_user + ours.children_system) * 1000


async def figures_of(daemon, worst, job):
    worst()
    before = cpu_ms(daemon)
    return [await timed(job), *worst(), cpu_ms(daemon) - before]


async def rows_of(daemon, rpc, scale, *sections):
    """A section yields labelled jobs. What it does between them is not timed."""
    rows = {}
    with probes(daemon) as worst:
        for section in sections:
            async for label, job in section(daemon, rpc, scale):
                rows[label] = await figures_of(daemon, worst, job)
    return rows


async def command(daemon, *words, **env):
    process = await asyncio.create_subprocess_exec(
        PROGRAM, *words, env=daemon.env | env, cwd=daemon.repo, stdout=DEVNULL, stderr=PIPE
    )
    _, said = await process.communicate()
    assert process.returncode == 0, said


async def replay(daemon, rpc, **filters):
    """Up to a fresh event, so that every stored one has been passed."""
    reader, writer = await daemon.open()
    params = {"after": 0, **filters}
    request = {"jsonrpc": "2.0", "id": 1, "method": "events.subscribe", "params": params}
    writer.write(json.dumps(request).encode() + b"\n")
    mark = (await rpc.run("mark"))["id"].encode()
    seen = b""
    while mark not in seen:
        seen = seen[-20:] + await reader.read(1 << 20)
    writer.close()


async def in_editor(daemon, agent):
    editor = await Editor(daemon.repo).start(daemon.env)
    await editor.agent.list_sessions()
    await editor.load(agent)
    await editor.quit()


async def over_mcp(daemon):
    server = StdioServerParameters(
        command="subagent", args=["mcp"], env=daemon.env, cwd=daemon.repo
    )
    async with Client(server) as client:
        assert not (await client.call_tool("subagent", {"prompt": "Hi"})).is_error
        assert not (await client.call_tool("list_subagents", {})).is_error


async def in_top(daemon):
    cli = Cli(daemon.env | {"LANG": "C.UTF-8"}, daemon.repo)
    try:
        await answered(await cli.on_terminal("top"), "", "unread")  # it opens on the inbox
    finally:
        await cli.close()


def jobs(daemon, rpc, scale, long):
    cwd = str(daemon.repo)

    async def to_its_end(method):
        await rpc.wait((await rpc.call(method, id=long, prompt=steps({"text": "ok"})))["id"])

    for method, params in [
        ("daemon.status", {}),
        ("agents.get", {"id": long}),
        ("agents.get", {"id": "long", "cwd": cwd}),
        ("agents.transcript", {"id": long, "limit": 1000}),
        ("agents.list", {"limit": 1000}),
        ("agents.list", {"cwd": cwd}),
        ("agents.list", {"cwd": cwd, "status": "completed"}),
        ("agents.list", {"group": "team", "status": "completed"}),
        ("agents.list", {"status": ["completed", "error"]}),
        ("agents.list", {"type": "Explore"}),
        ("groups.list", {}),
        ("approvals.list", {}),
        ("agents.report", {"id": long, "verbose": True}),
        ("inbox.list", {}),
        ("inbox.list", {"cwd": cwd}),
        ("usage.get", {"days": 365, "by": ["agent"]}),
    ]:
        yield " ".join([method, *params]), rpc.call(method, **params)
    yield "agents.get, ambiguous prefix", rpc.refused("agents.get", id="00")
    yield "agents.get, unknown short prefix", rpc.refused("agents.get", id="a0a", cwd=cwd)
    yield "agents.fork", to_its_end("agents.fork")
    yield "agents.resume", to_its_end("agents.resume")
    yield "agents.compact", rpc.call("agents.compact", id=long)
    yield "agents.resume, compacting", to_its_end("agents.resume")
    yield "large prompt", rpc.run("word " * 20_000 * scale, name="big")
    yield "replay of all", replay(daemon, rpc)
    yield "replay of a project", replay(daemon, rpc, cwd=cwd)
    yield "replay of a kind", replay(daemon, rpc, events=["completed"])
    for line in [
        "list",
        "group list",
        "inbox",
        "usage --days 365 --by project",
        "show long",
        "logs long",
        "logs long --format pi",
        "logs big",
    ]:
        yield f"subagent {line}", command(daemon, *line.split())
    yield "ACP: start, session/list and load", in_editor(daemon, long)
    yield "MCP: start, run and list", over_mcp(daemon)
    yield "top: start to first rows", in_top(daemon)
    yield "completion of an agent", command(daemon, **COMPLETE)
    yield "inbox.dismiss, of one", rpc.call("inbox.dismiss", ids=[f"{SPREAD:012x}"])
    yield "agents.remove", rpc.call("agents.remove", id=long)
    yield "gc, of 1 agent in 20 and all events", command(daemon, "gc", "--days", "0")
    yield "inbox.dismiss, of all", rpc.call("inbox.dismiss", all=True)


async def survey(stage, scale):
    daemon, rpc = await stage.start(maxTokens=0, compactAt=0)
    sample = await rpc.run("hello", group="team")
    long = await long_conversation(rpc, max(scale // 2, 1), min(49 * scale, 99))
    await daemon.stop()
    multiply(daemon, sample["id"], scale)
    rows = {"start-up": [await timed(daemon.start())]}
    rpc = await daemon.connect()
    fork = await rpc.call("agents.fork", id=long["id"], prompt=steps(HANG))
    await daemon.stop(signal.SIGKILL)
    rows["start-up, recovering"] = [await timed(daemon.start())]
    rpc = await daemon.connect()
    await rpc.call("agents.abort", id=fork["id"])
    with probes(daemon) as worst:
        for label, job in jobs(daemon, rpc, scale, long["id"]):
            rows[label] = await figures_of(daemon, worst, job)
    rows["memory at the end, MiB"] = [psutil.Process(daemon.process.pid).memory_info().rss / 2**20]
    return rows


def table(small, large):
    print(f"{'':42}{'small':>8}{'large':>8}{'loop':>8}{'read':>8}{'CPU, small and large':>22}")
    for label, figures in large.items():
        columns = [small[label][0], *figures[:3], *small[label][3:], *figures[3:]]
        print(f"{label:42}" + "".join(f"{n:8.0f}" for n in columns))
    yield "worst stall of the loop, ms", max(row[1] for row in large.values() if row[1:])
    yield "worst wait for a read, ms", max(row[2] for row in large.values() if row[1:])


async def measure(stage):
    for figure in table(await survey(stage, 1), await survey(stage, 100)):
        yield figure
