"""The extensions' TypeScript client and Pi's list of agents, with 10 agents and with 1,000.

It needs `make extensions`. The columns are those of `wide_store`, but the CPU time is Node's.
"""

import asyncio
import os
import subprocess
from pathlib import Path

import psutil

from tests.bench.features.wide_store import figures_of, probes, table
from tests.support.model import call, steps

MODULES = Path(__file__).parents[3] / "clients/node_modules"


async def survey(stage, program, count):
    daemon, _ = await stage.start(maxTokens=0)
    prompt = steps(call("read", path="README.md"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    node = await asyncio.create_subprocess_exec(
        "node", program, str(count), prompt, env=daemon.env, cwd=daemon.repo, **pipes
    )

    async def step():
        node.stdin.write(b"\n")
        assert await node.stdout.readline() == b"done\n"

    rows, cpu_times = {}, psutil.Process(node.pid).cpu_times
    with probes(daemon) as worst:
        while label := (await node.stdout.readline()).decode().strip():
            before = sum(cpu_times()[:2])
            *figures, _ = await figures_of(daemon, worst, step())
            rows[label] = [*figures, (sum(cpu_times()[:2]) - before) * 1000]
    node.stdin.close()
    assert await node.wait() == 0
    return rows


async def measure(stage):
    program = stage.root / "client.cjs"
    build = [MODULES / ".bin/esbuild", Path(__file__).with_suffix(".ts"), f"--outfile={program}"]
    options = ["--bundle", "--platform=node", "--log-level=warning"]
    subprocess.run([*build, *options], env=os.environ | {"NODE_PATH": str(MODULES)}, check=True)
    for figure in table(await survey(stage, program, 10), await survey(stage, program, 1000)):
        yield figure
