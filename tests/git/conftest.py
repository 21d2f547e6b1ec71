import asyncio
import itertools
from pathlib import Path

import pytest

from subagent_protocol.merges import Merged
from subagent_protocol.records import Worktree
from subagentd.git import review
from subagentd.git.landing import moving, proposals
from subagentd.git.landing import target as targets
from subagentd.git.landing.proposals import ProposalRequest
from subagentd.git.manager import WorktreeManager
from tests.git.trap import Trap
from tests.support.repo import write_files
from tests.workspace.fixtures import Machine


class Job:
    """In place of a run: it keeps one agent's plan and record."""

    def __init__(self, trees, plan, notes):
        self.trees, self.plan, self.notes = trees, plan, notes
        self.root = Path(plan.root)
        self.record = Worktree(None, None, plan.base)

    async def open(self, setup=None):
        self.record = await self.trees.manager.open(self.plan, self.record, setup)
        return self

    async def save(self, files=None):
        write_files(self.root, files or {})
        message, note = "The agent's work", self.notes.append
        self.record = await self.trees.manager.save(self.plan, self.record, message, note)
        return self.record

    async def open_for_person(self):
        self.record = await self.trees.manager.open_for_person(self.plan, self.record)
        return self

    async def diff(self, view=review.compare):
        return await self.trees.manager.diff(self.plan, self.record, view)

    async def merge(self, squash=False, into=None, force=False):
        """What a round of the merge queue does with git, for one agent."""

        def merge(tree):
            git, state = tree.checkout(), tree.state
            target = targets.resolve(git, self.plan, into)
            head, request = (
                moving.settled_tip(tree.store, target, self.plan),
                ProposalRequest(target.name, "In", squash, force),
            )
            proposal = proposals.propose(git, tree.store, state, head, request)
            moving.require_room(target, state, head, proposal.commit)
            proposals.note_proposal(tree.git, tree.store, state, proposal)
            notes = proposals.land(tree.store, target, [state], [proposal])
            return Merged(
                target.name, proposal.commit, proposal.how, [*proposal.notes, *(notes or [])]
            )

        await self.trees.manager.take_in_changes(self.plan, self.record)
        return await self.trees.manager.with_tree(self.plan, self.record, "Could not merge", merge)

    async def remove(self, force=False):
        return await self.trees.manager.remove(self.plan, self.record, force=force)


class Trees:
    def __init__(self, root, repo):
        self.state, self.repo = root / "sd/state", repo
        self.env = {"HOME": str(root / "user")}
        self.ids = (f"a{number}" for number in itertools.count())
        self.saved_later = asyncio.Queue()
        self.never_stored = set()
        self.manager = self._manager()

    def _manager(self):
        return WorktreeManager(self.state, lambda *saved: self.saved_later.put_nowait(saved))

    async def restart(self):
        await self.manager.close()
        self.manager = self._manager()

    async def recover(self):
        """A restart with no run open."""
        await self.restart()
        await self.manager.sweep([], self.is_stored)
        await self.manager.tidy()

    async def is_stored(self, agent_id):
        return agent_id not in self.never_stored

    async def plan(self, label="fix", cwd=None, base=None, uncommitted=False, follows=None):
        options = {"label": label, "base": base, "include_uncommitted": uncommitted}
        options["follows"] = follows and follows.plan.agent_id
        cwd = str(cwd or self.repo)
        return Job(self, *await self.manager.plan(next(self.ids), cwd, env=self.env, **options))

    async def start(self, *args, setup=None, **options):
        return await (await self.plan(*args, **options)).open(setup)

    async def finish(self, files, *args, **options):
        job = await self.start(*args, **options)
        assert (await job.save(files)).error is None
        return job


@pytest.fixture
async def trees(root, repo):
    trees = Trees(root, repo)
    yield trees
    await trees.manager.close()


@pytest.fixture
async def enter(root, repo):
    machine = Machine(root, repo)
    await machine.require_sandbox()

    async def enter(job):
        machine.env |= job.trees.env
        return await machine.open(job.root, isolated_from=repo)

    enter.machine = machine
    yield enter
    for workspace in machine.opened:
        await workspace.close()
    await machine.workspaces.close()


@pytest.fixture
def trap(root, monkeypatch):
    trap = Trap(root)
    monkeypatch.setenv("PATH", trap.path)
    return trap
