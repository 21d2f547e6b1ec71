"""Agents' edits and commands, a person's edits, restarts and undos, in seeded random order.

Every line is unique and says who wrote it. So after each undo, the files show whether a line of the
person's was lost, and whether a line of the agent's stayed.
"""

import asyncio
import os
import random
import signal
from collections import Counter

import pytest

from subagentd.checkpoints.folder import CLOSE_NS
from tests.checkpoints.conftest import bash, state_of, until_exists
from tests.support.daemon import Refused
from tests.support.model import call, steps
from tests.support.repo import write_files

pytestmark = pytest.mark.slow

NAMES = ["README.md", "a.txt", "local.cfg", "src/b.txt", "src/deep/c.txt"]
PAUSE = call("ask_parent", question="Next?")
SEEDS = range(int(os.environ.get("SUBAGENTD_UNDO_SEEDS", "6")))


class World:
    def __init__(self, daemon, rpc, model, repo, seed):
        self.daemon, self.rpc, self.model, self.repo = daemon, rpc, model, repo
        self.dice, self.serial, self.outcomes = random.Random(seed), 0, Counter()
        self.mine = set()
        """All lines that the person has written and not removed."""
        write_files(repo, {".gitignore": "*.cfg\n"})
        for name in NAMES * 3:
            self.person_edits(name)

    def line(self, who):
        self.serial += 1
        return f"{who}-{self.serial}."

    def lines(self, name):
        path = self.repo / name
        return path.read_text().splitlines() if path.is_file() else []

    def present(self, who):
        return {line for name in NAMES for line in self.lines(name) if line.startswith(who)}

    def person_edits(self, name=None):
        lines = self.lines(name := name or self.dice.choice(NAMES))
        if lines and self.dice.random() < 0.2:
            self.mine.discard(lines.pop(self.dice.randrange(len(lines))))
        lines.insert(self.dice.randint(0, len(lines)), line := self.line("person"))
        self.mine.add(line)
        write_files(self.repo, {name: "\n".join(lines) + "\n"})

    def agent_calls(self, who):
        name, line, dice = self.dice.choice(NAMES), self.line(who), self.dice
        old = dice.choice(self.lines(name) or ["nothing"])
        return dice.choice(
            [
                [call("edit", path=name, edits=[{"oldText": old, "newText": line}])],
                [call("edit", path=name, edits=[{"oldText": old, "newText": f"{old}\n{line}"}])],
                [call("read", path=name), call("write", path=name, content=f"{line}\n")],
                [bash(f"echo {line} >> {name}")],
                [bash(f"echo {line} >> {name}; chmod +x {name}")],
                [bash(f"sed -i 1d {name}")],
                [bash(dice.choice([f"rm {name}", "rm -r src", f"mv {name} a.txt"]))],
            ]
        )

    async def restart(self):
        self.rpc = await self.daemon.restart(self.dice.choice([signal.SIGKILL, signal.SIGTERM]))

    async def person_or_restart(self):
        for _ in range(self.dice.randint(0, 2)):
            self.person_edits()
        if self.dice.random() < 0.15:
            await self.restart()

    async def person_edits_during_a_command(self, agent, who):
        name, gate = self.dice.choice(NAMES), self.repo / ".cache"
        hold = "mkdir .cache; until [ -e .cache/go ]; do sleep 0.01; done; rm -r .cache"
        self.model.script += [bash(f"{hold}; echo {self.line(who)} | tee -a *.txt *.md"), PAUSE]
        await self.rpc.call("agents.answer", id=agent, answer="Go on.")
        await until_exists(gate)
        self.person_edits(name)
        await asyncio.sleep(1.5 * CLOSE_NS / 1e9)
        (gate / "go").touch()

    async def round(self, who):
        agent = await self.rpc.spawn(steps(PAUSE))
        turns = self.dice.randint(1, 5)
        for turn in range(1, turns + 1):
            await self.rpc.event("question_asked", agent, turn)
            await self.person_or_restart()
            if self.dice.random() < 0.06:
                await self.person_edits_during_a_command(agent, who)
            else:
                self.model.script += [*self.agent_calls(who), PAUSE]
                await self.rpc.call("agents.answer", id=agent, answer="Go on.")
        await self.rpc.event("question_asked", agent, turns + 1)
        await self.rpc.call("agents.abort", id=agent)
        await self.person_or_restart()
        await self.undo(agent, who)

    async def find_all_by_force(self, agent):
        """After a refusal, each line is still in the files, or in those of some turn."""
        before, found = state_of(self.repo), self.present("person")
        for turn in range((await self.rpc.get(agent))["turnCount"]):
            forced = await self.rpc.call("agents.undo", id=agent, turn=turn, doubtful="undo")
            found |= self.present("person")
            if forced["count"]:
                await self.rpc.call("agents.undo", id=agent, redo=True)
            assert state_of(self.repo) == before
            if found >= self.mine:
                break
        assert found >= self.mine
        self.mine = self.present("person")

    async def undo(self, agent, who):
        before = state_of(self.repo)
        try:
            undone = await self.rpc.call("agents.undo", id=agent)
        except Refused as refusal:
            assert (refusal.kind, state_of(self.repo)) == ("conflict", before)
            assert refusal.data["files"]
            self.outcomes["refused"] += 1
            return await self.find_all_by_force(agent)
        self.outcomes["undone"] += 1
        assert self.present("person") >= self.mine
        assert self.present(who) == set()
        if undone["count"] and self.dice.random() < 0.5:
            after = state_of(self.repo)
            await self.rpc.call("agents.undo", id=agent)
            assert state_of(self.repo) == before
            await self.rpc.call("agents.undo", id=agent)
            assert state_of(self.repo) == after


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_line_that_the_person_wrote_is_ever_lost(daemon, rpc, model, repo, seed):
    world = World(daemon, rpc, model, repo, seed)
    for number in range(8):
        await world.round(f"agent{number}")
    assert world.outcomes["undone"]
