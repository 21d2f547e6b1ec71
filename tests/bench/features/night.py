"""200 agents against a limit on tokens, with overloads, dropped connections and two restarts."""

import asyncio
import itertools
import os
import signal
import time
from random import Random
from typing import NamedTuple

from tests.bench.limited_server import OUTPUT_TOKENS, STYLES, Bucket, LimitedServer
from tests.support.daemon import Refused

FILES = 40
SLOTS = 32
GIVE_UP = 8  # times the least time


class Night(NamedTuple):
    agents: int = 200
    minute: float = 6
    """The seconds in which the bucket refills."""
    minutes: int = 8
    """About how many refills the work needs."""


class Figures(NamedTuple):
    seconds: float
    least: float
    turns: int
    refused: int
    overloaded: int
    dropped: int
    cut: int
    lost_share: float


def make_work(random, agents):
    """The files' texts and codes, and each agent's files."""
    codes = {f"file{number}": random.randbytes(6).hex() for number in range(FILES)}
    texts = {
        name: f"The code of {name} is {code}.\n"
        + f"{'word ' * 15}\n" * min(int(random.lognormvariate(3.5, 1.1)), 300)
        for name, code in codes.items()
    }
    return texts, codes, [random.sample(list(codes), random.randint(1, 6)) for _ in range(agents)]


def estimate_tokens(tasks, texts, first_request):
    turns = (
        itertools.accumulate((len(texts[name]) + 300 for name in task), initial=first_request)
        for task in tasks
    )
    return sum(size // 4 + OUTPUT_TOKENS for size in itertools.chain(*turns))


async def make_trouble(night, server, daemon, turns, random):
    """Each trouble comes when a share of the turns has been answered."""
    troubles = [("overloaded", 0.4), ("overloaded", 0.7), ("dropped", 0.4)]
    troubles += [signal.SIGTERM, signal.SIGKILL]
    random.shuffle(troubles)
    for place, trouble in enumerate(troubles):
        await server.answered(turns * (0.15 * (place + 1) + random.uniform(-0.03, 0.03)))
        if isinstance(trouble, signal.Signals):
            await daemon.stop(trouble)
            await daemon.start()
        else:
            server.begin_spell(trouble[0], trouble[1] * night.minute)


async def check_results(daemon, wanted):
    """Waits for each agent, across restarts."""
    rpc = None
    for agent, result in wanted.items():
        while True:
            try:
                rpc = rpc or await daemon.connect()
                record = await asyncio.wait_for(rpc.wait(agent), 5)
                break
            # A timeout is an OSError too: a call on a closed connection gets no answer.
            except (OSError, Refused) as error:
                assert isinstance(error, OSError) or error.kind == "shuttingDown", error
                rpc = None
                await asyncio.sleep(0.1)
        assert (record["status"], record["result"]) == ("completed", result), record


async def run_night(stage, style, seed, night):
    random = Random(seed)
    texts, codes, tasks = make_work(random, night.agents)
    turns = sum(len(task) + 1 for task in tasks)
    async with LimitedServer(style, Random(random.random())) as server:
        daemon = stage.prepare(files=texts, maxConcurrent=SLOTS)
        models = [{"id": "mock", "contextWindow": 1_000_000}]
        daemon.write_config("models.json", server.config(api=STYLES[style], models=models))
        await daemon.start()
        rpc = await daemon.connect()
        await rpc.run("warm up")
        tokens = estimate_tokens(tasks, texts, len(server.bodies[-1]))
        server.bucket = bucket = Bucket(tokens // (night.minutes + 1), night.minute)

        began, wanted = time.monotonic(), {}
        for number, task in enumerate(tasks):
            agent = await rpc.spawn(f"Task {number}: report the code in each of {' '.join(task)}.")
            wanted[agent] = " ".join(codes[name] for name in task)
        async with (
            asyncio.timeout(max(GIVE_UP * night.minutes * night.minute, 100)),
            asyncio.TaskGroup() as group,
        ):
            group.create_task(make_trouble(night, server, daemon, turns, random))
            await check_results(daemon, wanted)
        seconds = time.monotonic() - began
        await daemon.close()
    assert len(server.needed) == turns
    needed = sum(server.needed.values())
    counts = (server.counts[name] for name in ("refused", "overloaded", "dropped", "cut"))
    least = (needed - bucket.limit) / bucket.rate
    return Figures(seconds, least, turns, *counts, 1 - needed / server.charged)


async def measure(stage):
    seed = int(os.environ.get("SUBAGENTD_NIGHT_SEED", "1"))
    styles = os.environ.get("SUBAGENTD_NIGHT_STYLES", " ".join(STYLES)).replace(",", " ").split()
    if unknown := set(styles) - set(STYLES):
        raise SystemExit(f"no such style: {', '.join(unknown)} (there are {', '.join(STYLES)})")
    for style in styles:
        figures = await run_night(stage, style, seed, Night())
        yield f"{style}: time, s", figures.seconds
        yield f"{style}: least time that the limit allows, s", figures.least
        yield f"{style}: ratio (the target is 1.25)", figures.seconds / figures.least
        yield f"{style}: turns", figures.turns
        yield f"{style}: requests refused for the limit", figures.refused
        yield f"{style}: requests that met a 529", figures.overloaded
        yield f"{style}: connections dropped before the answer", figures.dropped
        yield f"{style}: connections dropped in mid-stream", figures.cut
        yield f"{style}: tokens spent on lost answers, %", 100 * figures.lost_share
