"""The daemon's CPU for a turn on each wire API, over the `turns` and `paced` workloads."""

import asyncio
import json
import statistics

import psutil

from subagentd.providers.apis import APIS, DEFAULT_API

README = "A line of the file that every turn reads, of about the usual.\n" * 64
# Agents at once, tool turns for each, and milliseconds between deltas.
WORKLOADS = {"turns": (32, 20, 0), "paced": (8, 5, 20)}
ROUNDS = 3


async def cpu_ms_a_turn(daemon, rpc, agents, turns, delay_ms):
    script = {"turns": turns, "chunks": 100, "tool": "read", "args": {"path": "{here}README.md"}}
    prompt = "@@script " + json.dumps(script | {"delay_ms": delay_ms})
    process = psutil.Process(daemon.process.pid)
    before = sum(process.cpu_times()[:2])
    records = await asyncio.gather(*(rpc.run(prompt) for _ in range(agents)))
    used = sum(process.cpu_times()[:2]) - before
    for record in records:
        assert (record["status"], record["toolUses"]) == ("completed", turns), record
    # The closing answer is a request too, but has nothing to pace.
    return used * 1000 / (agents * (turns if delay_ms else turns + 1))


async def measure(stage):
    files = {"README.md": README}
    daemons = {api: await stage.start(api=api, files=files, maxConcurrent=32) for api in APIS}
    for name, workload in WORKLOADS.items():
        samples = {api: [] for api in APIS}
        for _ in range(ROUNDS):  # in rotation, so that a busy moment does not fall on one API
            for api in APIS:
                samples[api].append(await cpu_ms_a_turn(*daemons[api], *workload))
        medians = {api: statistics.median(figures) for api, figures in samples.items()}
        for api, median in medians.items():
            yield f"{name}, {api}: CPU ms a turn", median
            if api != DEFAULT_API:
                yield f"{name}, {api}: over Chat Completions", median / medians[DEFAULT_API]
