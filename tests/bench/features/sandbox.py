"""What the sandbox adds to a command, and the policy to a read."""

import asyncio
import statistics
import time

import psutil
import uvloop

from subagentd.tools.builtin import builtin_tools
from tests.bench.stage import timed
from tests.support.processes import is_reaper
from tests.support.repo import make_repo, write_files
from tests.workspace.fixtures import Machine


async def measure(stage):
    # On the daemon's kind of loop, whose way of starting a process is the baseline.
    for row in await asyncio.to_thread(uvloop.run, rows(stage.root / "sandbox")):
        yield row


async def rows(root):
    found, tools = [], builtin_tools()
    project = make_repo(root / "project", {f"d{n % 100}/{n}": "text\n" for n in range(5000)})
    machine = Machine(root, project)
    write_files(machine.home, {f"folder{n}/f": "" for n in range(50)})
    if fault := await machine.workspaces.sandbox_fault():
        raise SystemExit(fault)

    async def median(tool, workspaces, **arguments):
        times = [await timed(tools[tool].run(arguments, each)) for each in workspaces]
        return statistics.median(times)

    later, before = {}, memory()
    for label in ("off", "on"):
        fresh = [await machine.open(sandboxed=label == "on") for _ in range(20)]
        first = await median("bash", fresh, command="true")
        later[label] = await median("bash", fresh[:1] * 500, command="true")
        found.append((f"sandbox {label}: a run's first command, ms", first))
        found.append((f"sandbox {label}: each later command, ms", later[label]))
    found.append(("added to each later command, ms", later["on"] - later["off"]))
    found.append(("memory a sandbox, MB", (memory() - before) / 20e6))

    fresh, began = [await machine.open() for _ in range(200)], time.process_time()
    await median("read", fresh, path="d0/0")
    found.append(("a run's first read, CPU ms", (time.process_time() - began) * 1000 / 200))
    found.append(("each later read, ms", await median("read", fresh * 10, path="d0/0")))
    for workspace in machine.opened:
        await workspace.close()
    await machine.workspaces.close()
    return found


def memory():
    """Of the sandboxes' processes, and of the launcher, whose PSS only root may read."""
    return sum(
        each.memory_info().rss
        if "subagentd-launcher" in each.cmdline()
        else each.memory_full_info().pss
        for each in psutil.Process().children(recursive=True)
        if not is_reaper(each)
    )
