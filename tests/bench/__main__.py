"""`make bench`: measure this checkout, and pi-subagents beside it when PEERS_DIR holds it."""

import argparse
import asyncio
import json
import math
import os
import pkgutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.bench import features
from tests.bench.peers import bill
from tests.bench.stage import open_stage

DRIVERS = Path(__file__).parent / "peers"
HEADLINE = ("mixed", "working", "gap")
FIGURES = {
    "mixed": ("cpu_ms_per_turn",),
    "working": ("pss_mib_per_agent", "full_pss_mib"),
    "gap": ("added_ms", "median_ms"),
    "turns": ("cpu_ms_per_turn", "rss_after_mib"),
    "paced": ("cpu_ms_per_streamed_turn",),
    "spawn": ("median_ms",),
    "long": ("cpu_s",),
    "fleet": ("rss_mib_per_agent", "idle_rss_mib", "cold_start_s"),
    "worktree": ("first_batch_s", "second_batch_s"),
    "request": ("bytes",),
    "bill_long": ("millions",),
    "bill_fanout": ("millions",),
    "bill_short": tuple(f"{turns}_turns" for turns in bill.SHORT_TURNS),
}


class Driver(NamedTuple):
    name: str
    script: str
    installed_as: str = ""
    """Its folder in PEERS_DIR."""
    variant: str = "default"


OURS = Driver("subagentd", "ours.py")
PI = Driver("pi-subagents", "pi.py", "pi", "isolated")
FLOOR = Driver("floor", "floor.py")
OTHERS = (
    Driver("codex", "codex.py", "codex"),
    Driver("opencode", "opencode.py", "opencode", "no-snapshot"),
    Driver("pydantic-ai", "pydantic_agents.py", "venv"),
)


def measure(driver, workload, env):
    """A peer may fail or lack the workload, and then has no figures."""
    in_venv = driver.installed_as == "venv"
    python = Path(env["PEERS_DIR"], "venv/bin/python") if in_venv else sys.executable
    options = ["--runs", "1", "--variant", driver.variant]
    output = subprocess.check_output([python, DRIVERS / driver.script, workload, *options], env=env)
    if error := (result := json.loads(output)).get("error"):
        (sys.exit if driver in (OURS, FLOOR) else print)(f"{driver.name} {workload}: {error}")
    return result


def compare(workloads, runs, peers):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        daemon = Path(sys.executable).with_name("subagentd")
        env = {"PEERS_DIR": scratch, "SUBAGENTD": str(daemon), **os.environ}
        drivers = [OURS, *peers, FLOOR]
        drivers = [each for each in drivers if Path(env["PEERS_DIR"], each.installed_as).is_dir()]
        if PI in peers and PI not in drivers:
            print("pi-subagents is not installed; tests/bench/README.md says how.")
        print(f"{'':34}" + "".join(f"{each.name:>14}" for each in drivers) + "   pi / ours")
        for workload in workloads:
            # Ours and pi take turns, so that a change in the machine's speed meets both.
            rounds = [
                {d: measure(d, workload, env) for d in drivers if first or d not in OTHERS}
                for first in [True] + [False] * (runs - 1)
            ]
            if workload == "gap":
                for results in rounds:
                    subtract_floor(results)
            for figure in FIGURES[workload]:
                print(f"{workload + ' ' + figure:34}{row(rounds, drivers, figure)}", flush=True)


def subtract_floor(results):
    for result in results.values():
        if "median_ms" in result:
            result["added_ms"] = result["median_ms"] - results[FLOOR]["median_ms"]


def row(rounds, drivers, figure):
    found = [{d: result[figure] for d, result in r.items() if figure in result} for r in rounds]
    columns = [[each[driver] for each in found if driver in each] for driver in drivers]
    text = "".join(f"{median(column):14.3f}" if column else f"{'-':>14}" for column in columns)
    pairs = [(each[PI], each[OURS]) for each in found if PI in each]
    if ratios := [pi / ours if ours > 0 else math.inf for pi, ours in pairs]:
        text += f"{median(ratios):12.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return text


async def time_feature(name):
    async with open_stage() as stage:
        async for label, figure in import_module(f"{features.__name__}.{name}").measure(stage):
            print(f"{name}: {label:56}{figure:10.2f}", flush=True)


def main():
    known = [*FIGURES, "bill", *(module.name for module in pkgutil.iter_modules(features.__path__))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=HEADLINE, help=" ".join(known))
    parser.add_argument("--runs", type=int, default=3)
    parser.set_defaults(peers=(PI,))
    for flag, peers, text in (
        ("--all", (PI, *OTHERS), "also run each other peer, once"),
        ("--no-peers", (), "run only subagentd and the floor"),
    ):
        parser.add_argument(flag, dest="peers", action="store_const", const=peers, help=text)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if "bill" in options.names:
        options.names.remove("bill")
        compare(bill.NAMES, 1, options.peers)
    if workloads := [name for name in options.names if name in FIGURES]:
        compare(workloads, options.runs, options.peers)
    for name in options.names:
        if name not in FIGURES:
            asyncio.run(time_feature(name))


if __name__ == "__main__":
    main()
