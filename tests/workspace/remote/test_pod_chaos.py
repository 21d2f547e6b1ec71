"""Twenty agents work in pods and land, while pods are deleted and the daemon is killed.

SUBAGENTD_POD_SEEDS sets how many seeds.
"""

import asyncio
import contextlib
import itertools
import os
import random
import signal
from collections import Counter

import pytest

from tests.git.support import commit
from tests.support.holds import Holds
from tests.support.model import call, steps
from tests.support.repo import git

SEEDS = range(int(os.environ.get("SUBAGENTD_POD_SEEDS", "1")))
STAGES = ("start", "setup", "command", "check", "merge")
FAULTS = ("delete", "kill")
WAVE = 2


def script(name, holds):
    """Each call makes the file that its last word names. Commands need what setup made."""

    def command(file, then):
        make = f"mkdir -p {name} && cp deps/made {name}/{file} && {then} # {name}/{file}"
        return call("bash", command=make)

    written = call("write", content="work\n", path=f"{name}/written")
    held = holds.command("command")
    return steps(command("a", held), written, command("b", held), command("c", "true"))


class Chaos:
    def __init__(self, daemon, namespace, rng):
        self.daemon, self.namespace, self.rng = daemon, namespace, rng
        self.holds = Holds()
        self.rpc = None

    async def kubectl(self, *arguments):
        return (await asyncio.to_thread(self.namespace.kubectl, *arguments)).split()

    async def start_daemon(self):
        await self.daemon.start()
        self.rpc = await self.daemon.connect()

    async def strike(self, fault, pod):
        """What it hits must end without being let go."""
        hit = [each for each in self.holds.find() if fault == "kill" or each.pod == pod]
        if fault == "kill":
            await self.daemon.stop(signal.SIGKILL)
            await self.start_daemon()
        else:
            await self.kubectl("delete", "pod", pod, "--wait=false", "--ignore-not-found")
        for each in hit:
            await each.ended()

    def release_all_but(self, stage=None):
        """Returns one that is at this stage, if any is."""
        found = self.holds.find()
        self.rng.shuffle(found)
        kept = next((each for each in found if stage_of(each) == stage), None)
        for each in found:
            if each is not kept:
                each.release()
        return kept

    async def pod_at(self, stage, newest):
        """It stays there. A new pod gets no further than its setup."""
        if stage == "start":
            listing = "get", "pods", f"--selector=subagentd/agent={newest}", "--output=name"
            while not (pods := await self.kubectl(*listing)):
                self.release_all_but("setup")
            return pods[0].removeprefix("pod/")
        while not (held := self.release_all_but(stage)):
            await asyncio.sleep(0.1)
        return held.pod

    async def strike_blindly(self, fault):
        """Just after a command, as its changes come home, or at any later moment."""
        pod = await self.pod_at("command", None)
        self.release_all_but()
        await asyncio.sleep(self.rng.choice([0.02, 0.2, 2]) * self.rng.random())
        await self.strike(fault, pod)

    @contextlib.asynccontextmanager
    async def left_in_peace(self):
        async def release():
            while True:
                self.release_all_but()
                await asyncio.sleep(0.1)

        releasing = asyncio.create_task(release())
        try:
            yield
        finally:
            releasing.cancel()


def stage_of(hold):
    return "merge" if hold.name == "check" and "-check-" in hold.pod else hold.name


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", SEEDS)
async def test_all_land_with_no_change_lost_and_no_pod_left(idle_daemon, repo, namespace, seed):
    rng = random.Random(seed)
    chaos = Chaos(idle_daemon, namespace, rng)
    holds = chaos.holds
    commit(repo, {".gitignore": "deps/\n"})
    settings = {
        "engines": {"pods": namespace.settings},
        "maxConcurrent": 4,
        "worktreeSetup": f"mkdir -p deps && {holds.command('setup')} && echo work > deps/made",
        "check": f"test -f deps/made && {holds.command('check')}",
    }
    idle_daemon.write_config("subagents.json", settings)
    await chaos.start_daemon()

    aimed = list(itertools.product(STAGES, FAULTS))
    blind = [*FAULTS * 2, *[None] * (len(aimed) - 4)]
    rng.shuffle(aimed)
    rng.shuffle(blind)
    agents = {}
    for (stage, fault), other in zip(aimed, blind, strict=True):
        for _ in range(WAVE):
            name = f"a{len(agents)}"
            options = {"name": name, "engine": "pods", "merge": True}
            agents[name] = await chaos.rpc.spawn(script(name, holds), **options)
            if other and len(agents) % WAVE:
                await chaos.strike_blindly(other)
        await chaos.strike(fault, await chaos.pod_at(stage, agents[name]))

    rpc, outcomes = chaos.rpc, Counter()
    async with chaos.left_in_peace():
        for name in agents:
            if (await rpc.wait(name))["status"] == "interrupted":
                assert (await rpc.get(name))["reason"] == "crashLoop"
                outcomes["resumed"] += 1
                await rpc.call("agents.resume", id=name, prompt="Go on.", merge=True)
        records = {name: await rpc.call("merges.wait", id=name) for name in agents}

    assert len(records) == 20
    for name, record in records.items():
        assert record["status"] == "completed", record
        assert record["landing"]["state"] == "merged", record
        messages = await rpc.transcript(name)
        calls = [b for m in messages if m["role"] == "assistant" for b in m["content"] if "id" in b]
        assert len(calls) == 4
        for made, result in zip(calls, await rpc.tool_results(name), strict=True):
            path = (made["arguments"].get("path") or made["arguments"]["command"]).split()[-1]
            if not result["isError"]:
                outcomes["kept"] += 1
                assert git(repo, "show", f"main:{path}") == "work"
            elif "lost during this call" in str(result["content"]):
                outcomes["deleted"] += 1
                assert not (repo / path).exists()
            else:
                outcomes["killed"] += 1
                assert "unknown" in str(result["content"]), result
    print(f"seed {seed}: {dict(outcomes)}")
    assert outcomes["deleted"] and outcomes["killed"] and outcomes["kept"] > 40
    assert git(repo, "status", "--short") == ""
    await asyncio.to_thread(namespace.wait_until_empty)
    assert not holds.find()
