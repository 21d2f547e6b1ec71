"""The dashboard on a pseudo-terminal, with 1,000 agents and a 5,000-message conversation."""

import asyncio
import statistics
import time

import psutil

from tests.bench.stage import timed
from tests.support.cli import Cli
from tests.support.model import HANG, call, steps
from tests.support.repo import write_files

AGENTS = 1000
STREAMING = 20
UP, DOWN, PAGE_UP, END = "\x1b[A", "\x1b[B", "\x1b[5~", "\x1b[F"


async def answered(terminal, keys, text):
    """Wait for `text` in what the terminal is sent after these keys."""
    terminal._received = b""
    terminal.type(keys)
    async with asyncio.timeout(60):
        while text.encode() not in terminal._received:
            terminal._changed.clear()
            await terminal._changed.wait()


async def long_conversation(rpc, turns, calls):
    """Each result is its file's name, which tells what is in view. It needs `compactAt` 0."""
    names = [[f"f{turn}-{n}." for n in range(calls)] for turn in range(turns)]
    write_files(rpc.repo, {name: name for each in names for name in each})
    reads = [{"calls": [call("read", path=name) for name in each]} for each in names]
    record = await rpc.run(steps(*reads), name="long")
    assert record["toolUses"] == turns * calls, record
    return record


async def key_times(label, terminal, presses):
    times = []
    for keys, text in presses:
        times.append(await timed(answered(terminal, keys, text)))
        await asyncio.sleep(0.037)  # out of step with the frames
    yield f"{label}: key to frame, median ms", statistics.median(times)
    yield f"{label}: key to frame, worst ms", max(times)


async def load(process, seconds=4):
    before, began = sum(process.cpu_times()[:2]), time.monotonic()
    await asyncio.sleep(seconds)
    return 100 * (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)


async def measure(stage):
    daemon, rpc = await stage.start(maxConcurrent=STREAMING, maxTokens=0, compactAt=0)
    long = await long_conversation(rpc, 50, 99)
    await rpc.call("inbox.dismiss", all=True)  # so that it opens on the table
    await rpc.call("queue.pause")
    stream = steps({"chunks": 20_000, "delay_ms": 20})
    ids = [await rpc.spawn(stream if n < STREAMING else steps(HANG)) for n in range(AGENTS)]

    cli = Cli(daemon.env | {"LANG": "C.UTF-8"}, daemon.repo)
    try:
        terminal = await cli.on_terminal("top")
        yield "start to first rows, ms", await timed(answered(terminal, "", ids[0]))
        process = psutil.Process(terminal.process.pid)
        await asyncio.sleep(1)
        yield "none streaming: CPU, % of a core", await load(process)
        await rpc.call("queue.resume")
        await answered(terminal, "", "word word")
        await asyncio.sleep(1)
        yield f"{STREAMING} streaming: CPU, % of a core", await load(process)
        async for figure in key_times("table", terminal, [(DOWN, key) for key in ids[1:101]]):
            yield figure

        await answered(terminal, END, "1,002 of 1,002")
        await answered(terminal, UP, long["id"])
        yield "5,000 messages: open, ms", await timed(answered(terminal, "\r", "f49-98."))
        pages = [(PAGE_UP, "f4")] * 30
        async for figure in key_times("5,000 messages", terminal, pages):
            yield figure
        yield "memory, MiB", process.memory_info().rss / 2**20
    finally:
        await cli.close()
