"""One try at landing a batch: build it apart, check it, find what breaks it, move the target."""

import asyncio
import contextlib
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from subagent_protocol import events, merges
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.merges import Merged
from subagent_protocol.notes import NOTHING_CHECKED
from subagentd.agents.registry import AgentRegistry
from subagentd.config.settings.manager import SettingsManager
from subagentd.events.bus import EventBus
from subagentd.git.landing import moving, proposals
from subagentd.git.landing.proposals import Proposal, ProposalRequest
from subagentd.git.landing.target import Target
from subagentd.git.refusal import Mendable
from subagentd.git.trees import Tree
from subagentd.landing.checks import Failure, MergeCheck, Verdicts, check_for
from subagentd.landing.committing import Committer
from subagentd.landing.orders import Candidate, Verdict
from subagentd.landing.publishing import Publisher
from subagentd.landing.trials import Trials
from subagentd.store.events import Scope
from subagentd.util.uninterrupted import uninterrupted

T = TypeVar("T")


class MergeServices(NamedTuple):
    registry: AgentRegistry
    settings: SettingsManager
    trials: Trials
    bus: EventBus


class _Step(NamedTuple):
    candidate: Candidate
    proposal: Proposal
    check: MergeCheck | None
    notes: list[str]


class _Withdrawn(Exception):
    """An agent has left the queue, so the batch must be built again."""


class Round:
    """A candidate that it gives no verdict is for the next round."""

    def __init__(self, target: Target, services: MergeServices) -> None:
        self.verdicts: list[tuple[Candidate, Verdict]] = []
        self._target = target
        self._services = services
        self._checks = Verdicts(services.trials)
        self._for_all: dict[MergeCheck, Candidate] = {}
        """Agents' own checks that the target passes, and that work before theirs would break."""
        self._publisher = Publisher(services.trials, target)

    async def run(self, batch: Sequence[Candidate]) -> None:
        """A pull request must be a batch of its own."""
        try:
            head = await self._tip(batch[0])
            steps = await _unless_withdrawn(batch, self._build(batch, head))
            batch = [step.candidate for step in steps]
            passed, failure = await _unless_withdrawn(batch, self._longest_green(steps))
            if passed and not await self._land(steps[:passed], head):
                return
            batch = batch[passed:]
            if failure:
                await _unless_withdrawn(batch, self._blame(steps[passed:], failure))
        except _Withdrawn:
            return
        except RpcError as error:
            self.verdicts += [(candidate, error) for candidate in batch]

    async def _tip(self, candidate: Candidate) -> str:
        if candidate.options.pr:
            return await self._publisher.base(candidate)
        return await candidate.with_tree(
            lambda tree: moving.settled_tip(tree.store, self._target, tree.plan)
        )

    async def _build(self, batch: Sequence[Candidate], head: str) -> list[_Step]:
        steps, onto = [], head
        async with contextlib.aclosing(
            Committer(self._services.trials, self._target, head)
        ) as committer:
            for candidate in batch:
                try:
                    step = await self._step(candidate, onto, committer)
                except RpcError as error:
                    # Otherwise the cause may be work before it, which may yet stay out.
                    if onto == head:
                        self.verdicts.append((candidate, error))
                    continue
                is_done = step.proposal.commit == head and not candidate.options.push
                steps.append(step._replace(check=None) if is_done else step)
                onto = step.proposal.commit
        return steps

    async def _step(self, candidate: Candidate, onto: str, committer: Committer) -> _Step:
        options, target = candidate.options, self._target
        assert candidate.entry.order.message
        request = ProposalRequest(
            target.name, candidate.entry.order.message, options.squash, options.force
        )
        request = request._replace(is_verbatim=bool(options.message))

        def propose(tree: Tree) -> Proposal:
            proposal = proposals.propose(tree.checkout(), tree.store, tree.state, onto, request)
            if not options.pr:
                moving.require_room(target, tree.state, onto, proposal.commit)
            return proposal

        def note(tree: Tree) -> None:
            proposals.note_proposal(tree.git, tree.store, tree.state, proposal)

        check = check_for(candidate, self._services.settings)
        proposal = await candidate.with_tree(propose)
        await self._publisher.require_possible(candidate, proposal)
        if proposal.commit != onto:
            proposal = await committer.commit(candidate, proposal)
        if not candidate.entry.verdict.done():  # else it may have been removed
            await candidate.with_tree(note)
        return _Step(candidate, proposal, check, committer.notes[candidate.state.record.id])

    async def _longest_green(self, steps: list[_Step]) -> tuple[int, Failure | None]:
        """How many pass together, and how they fail with one more."""
        while True:
            green, failure = await self._bisect(steps)
            if not (green and failure):
                return green, failure
            suspect, check = steps[green], failure.check
            fails_on = partial(self._fails_on, check, suspect.candidate)
            if not await fails_on(suspect.proposal.onto) or await fails_on(steps[0].proposal.onto):
                return green, failure
            self._for_all[check] = suspect.candidate

    async def _bisect(self, steps: list[_Step]) -> tuple[int, Failure | None]:
        green, red = 0, len(steps)
        if not steps or not (failure := await self._failure(steps)):
            return red, None
        while red - green > 1:
            middle = (green + red) // 2
            if found := await self._failure(steps[:middle]):
                red, failure = middle, found
            else:
                green = middle
        return green, failure

    async def _failure(self, steps: list[_Step]) -> Failure | None:
        own = {step.check: step.candidate for step in steps if step.check}
        checks = (own | self._for_all).items()
        announce = partial(self._announce, steps[0].candidate, [s.candidate for s in steps])
        return await self._checks.first_failure(steps[-1].proposal.commit, checks, announce)

    async def _fails_on(self, check: MergeCheck, like: Candidate, commit: str) -> Failure | None:
        announce = partial(self._announce, like, [])
        return await self._checks.first_failure(commit, [(check, like)], announce)

    async def _blame(self, steps: list[_Step], failure: Failure) -> None:
        """The first of them turned the check red, unless the target fails it already."""
        suspect, check, into = steps[0], failure.check, self._target.name
        onto, candidate = suspect.proposal.onto, suspect.candidate
        into += " on its remote" if candidate.options.pr else ""
        fails_on = partial(self._fails_on, check, candidate)
        already = await fails_on(onto)
        # A check that the agent was to make pass says nothing about the target.
        if already and check.is_agents_own and await fails_on(candidate.plan.head):
            already = None
        if await self._tip(candidate) != onto:
            return
        if already:
            message = (
                f"{into} is red already: `{check.command}` {already.how} there, without this work. "
                "No agent is at fault. Mend it, and merge again."
            )
            error = RpcError(ErrorKind.redTarget, message, output=already.output)
            self.verdicts += [(step.candidate, error) for step in steps if step.check == check]
        else:
            message = f"With this work on top of {into}, `{check.command}` {failure.how}."
            error = Mendable(ErrorKind.checkFailed, message, output=failure.output)
            self.verdicts.append((candidate, error))

    async def _land(self, steps: list[_Step], head: str) -> bool:
        """False if the target or an agent has changed since the round began."""
        target, last = self._target, steps[-1]
        checks = list(dict.fromkeys(step.check.command for step in steps if step.check))
        if last.candidate.options.pr:
            opened = await self._publisher.open_pull_request(last.candidate, last.proposal, checks)
            opened.notes += last.proposal.notes
            opened.notes += last.notes if checks else [*last.notes, NOTHING_CHECKED]
            self.verdicts.append((last.candidate, opened))
            return True
        if (notes := await self._move(steps)) is None:
            await self._refuse_first_without_room(steps)
            return False
        pushed, problems = await self._push(steps, head)
        for candidate, proposal, _, own_notes in steps:
            all_notes = [*proposal.notes, *own_notes, *notes]
            merged = Merged(target.name, proposal.commit, proposal.how, all_notes, checks)
            if not checks and proposal.how != "alreadyMerged":
                merged.notes.append(NOTHING_CHECKED)
            merged.pushed = pushed  # a push takes the whole batch along
            merged.notes += problems if candidate.options.push else []
            self.verdicts.append((candidate, merged))
        return True

    async def _move(self, steps: list[_Step]) -> list[str] | None:
        batch, candidates = [step.proposal for step in steps], [step.candidate for step in steps]
        async with contextlib.AsyncExitStack() as locks:
            # No one may resume or remove them now. In one order, for two queues may meet here.
            for agent in sorted(candidate.state.record.id for candidate in candidates):
                await locks.enter_async_context(self._services.registry.lock(agent))
            states = [await each.with_tree(lambda tree: tree.state) for each in candidates]
            if any(candidate.entry.verdict.done() for candidate in candidates):
                return None
            return await candidates[-1].with_tree(
                lambda tree: proposals.land(tree.store, self._target, states, batch)
            )

    async def _refuse_first_without_room(self, steps: list[_Step]) -> None:
        """Hooks may have changed more files since it was asked, as they would in each round."""

        def require_room(proposal: Proposal, tree: Tree) -> None:
            if moving.settled_tip(tree.store, self._target, tree.plan) == steps[0].proposal.onto:
                moving.require_room(self._target, tree.state, proposal.onto, proposal.commit)

        for step in steps:
            try:
                await step.candidate.with_tree(partial(require_room, step.proposal))
            except RpcError as error:
                self.verdicts.append((step.candidate, error))
                return

    async def _push(self, steps: list[_Step], head: str) -> tuple[bool, list[str]]:
        """The merge stands, whatever comes of this."""
        if not (step := next((s for s in reversed(steps) if s.candidate.options.push), None)):
            return False, []
        try:
            await self._publisher.push(step.candidate, head, steps[-1].proposal.commit)
        except RpcError as error:
            output = error.details.get("output", "")
            return False, [f"It was merged, but not pushed. {error.message}\n{output}".strip()]
        return True, []

    def _announce(self, first: Candidate, batch: list[Candidate], command: str) -> None:
        check = merges.MergeCheck(self._target.name, [c.state.record.id for c in batch], command)
        self._services.bus.emit(
            events.MERGE_CHECK, check, Scope(project=first.state.record.project)
        )


async def _unless_withdrawn(batch: Sequence[Candidate], work: Coroutine[Any, Any, T]) -> T:
    """So that a check which hangs can be ended by taking its agent out."""
    task = asyncio.create_task(work)
    try:
        ends: list[asyncio.Future[Any]] = [task, *(each.entry.verdict for each in batch)]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        task.cancel()
        await uninterrupted(asyncio.wait([task]))
    if task.cancelled():
        raise _Withdrawn
    return task.result()
