"""Workloads that replay real turns against bill_server.py, and report what it billed."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness import Json, Peer

TRACES = json.loads((Path(__file__).parents[1] / "bill_turns.json").read_text())
WINDOW = 1_000_000
INSTRUCTION_TOKENS = 3000
SIBLINGS, SIBLING_TURNS = 16, 20
SHORT_TURNS = (5, 10, 20, 40, 60, 80, 120)


async def start(peer: Peer) -> None:
    peer.api, peer.window, peer.has_defaults = "anthropic-messages", WINDOW, True
    await peer.ask_server("PUT", "/files", [str(peer.repo), INSTRUCTION_TOKENS])
    peer.commit()
    await peer.start()


async def play(peer: Peer, jobs: list[tuple[str, int, int]], **options: Any) -> float:
    """Runs the jobs at once. What they cost, in millions of input tokens."""
    before = await peer.ask_server("GET", "/bill")
    prompts = [f"JOB:{trace}:{first}:{turns}" for trace, first, turns in jobs]
    results = await asyncio.gather(*(peer.run(prompt, **options) for prompt in prompts))
    after = await peer.ask_server("GET", "/bill")
    assert all(result.startswith("DONE") for result in results), [r[-300:] for r in results]
    played = after["turns"] - before.get("turns", 0)
    assert played == sum(turns for *_, turns in jobs), f"{played} turns were played"
    assert not after.get("failed_calls"), after
    return float(after["cost"] - before["cost"]) / 1e6


async def bill_long(peer: Peer) -> Json:
    await start(peer)
    costs = {name: await play(peer, [(name, 0, len(turns))]) for name, turns in TRACES.items()}
    sums = await peer.ask_server("GET", "/bill")
    return {**costs, **sums, "millions": sum(costs.values())}


async def bill_fanout(peer: Peer) -> Json:
    await start(peer)
    jobs = [("large-session", n * SIBLING_TURNS, SIBLING_TURNS) for n in range(SIBLINGS)]
    cost = await play(peer, jobs, isolation="worktree")
    return {**await peer.ask_server("GET", "/bill"), "millions": cost}


async def bill_short(peer: Peer) -> Json:
    await start(peer)
    return {
        f"{turns}_turns": sum([await play(peer, [(name, 0, turns)]) for name in TRACES])
        for turns in SHORT_TURNS
    }


WORKLOADS = (bill_long, bill_fanout, bill_short)
NAMES = tuple(workload.__name__ for workload in WORKLOADS)
