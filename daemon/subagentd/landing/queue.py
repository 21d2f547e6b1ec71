"""MergeQueue: holds the orders to merge, and runs one round at a time for each target."""

import asyncio
import contextlib
import logging
import shlex
from collections import defaultdict
from collections.abc import Coroutine, Mapping
from itertools import takewhile
from typing import Any

from msgspec import UNSET
from msgspec.json import decode

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.merges import Merged, MergeFix, MergeOptions, StayedOut
from subagent_protocol.params import AgentRef
from subagent_protocol.records import AgentRecord, Landing
from subagentd.agents.manager import AgentManager
from subagentd.config.projects import Projects
from subagentd.git.landing import target as targets
from subagentd.git.landing.target import Target
from subagentd.git.manager import WorktreeManager
from subagentd.git.refusal import Mendable
from subagentd.landing import fixing
from subagentd.landing.committing import message_for
from subagentd.landing.orders import Candidate, Entry, Order, Verdict
from subagentd.landing.publishing import Publisher
from subagentd.landing.review import tree_of
from subagentd.landing.round import MergeServices, Round
from subagentd.run.agent import Agent
from subagentd.run.outcome import CALLER_GONE, CannotGoOn
from subagentd.run.state import RunState
from subagentd.store.merges import MergeStore
from subagentd.util.common_errors import internal_fault

log = logging.getLogger(__name__)


class MergeQueue:
    """An entry waits for its agent's run, then for a round, and leaves with a verdict."""

    def __init__(
        self,
        store: MergeStore,
        services: MergeServices,
        agents: AgentManager,
        worktrees: WorktreeManager,
        projects: Projects,
    ) -> None:
        orders = (decode(body, type=Order) for body in store.load_all())
        self.entries = {order.agent: Entry(order, None) for order in orders}
        self._store = store
        self._services = services
        self._registry = services.registry
        self._agents = agents
        self._worktrees = worktrees
        self._projects = projects
        self._ready: defaultdict[Target, list[Entry]] = defaultdict(list)
        self._serving: set[Target] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def recover(self) -> None:
        """After the runs have been recovered."""
        await self._services.trials.tidy()
        for entry in [e for e in self.entries.values() if e.order.stop_on_disconnect]:
            await self.cancel(entry)
        waiting = {e for e in self.entries.values() if self._registry.under_way(e.order.agent)}
        for entry in waiting:
            self._start(self._after_run(entry))
        self._start(self._join([entry for entry in self.entries.values() if entry not in waiting]))

    async def close(self) -> None:
        """The orders stay for the next daemon. A move that has begun is finished."""
        self.closed.set_result(None)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def add(self, state: RunState, order: Order, caller: Mapping[str, str] | None) -> Entry:
        """`start` must follow."""
        self.entries[order.agent] = entry = Entry(order, caller)
        self._store.save(order.agent, order)
        landing = Landing("queued", order.target.name if order.target else None)
        state.set_landing(landing)
        state.emit(events.MERGE_QUEUED, landing)
        return entry

    def start(self, entries: list[Entry]) -> None:
        """Together, so that they make one batch."""
        self._start(self._join(entries))

    def run_began(self, agent: Agent) -> None:
        state, entry = agent.state, self.entries.get(agent.record.id)
        if entry and entry.is_fixing:
            return
        if entry:
            resumed = RpcError(ErrorKind.wrongState, "It was resumed, and so left the merge queue.")
            self._conclude(entry, state, resumed)
        if state.spec.merge:
            options = MergeOptions(
                fix=state.spec.merge == "fix", approve_all=state.progress.approve_all
            )
            order = Order(state.record.id, options)
            order.stop_on_disconnect = bool(state.spec.stop_on_disconnect)
            self._start(self._after_run(self.add(state, order, None)))

    async def cancel(self, entry: Entry) -> None:
        await self.settle(entry, RpcError(ErrorKind.wrongState, "Its merge was cancelled."))

    async def settle(self, entry: Entry, verdict: Verdict) -> None:
        """Give it its verdict, unless it has one."""
        async with self._registry.lock(entry.order.agent):
            state = None
            with contextlib.suppress(RpcError):  # it has been removed
                state = await self._registry.latest(entry.order.agent)
            self._conclude(entry, state, verdict)

    def _conclude(self, entry: Entry, state: RunState | None, verdict: Verdict) -> None:
        if entry.verdict.done():
            return
        del self.entries[entry.order.agent]
        self._store.remove(entry.order.agent)
        entry.verdict.set_result(verdict)
        if not state:
            return
        if isinstance(verdict, Merged):
            is_out = verdict.pushed or verdict.url
            landing = Landing(
                "pushed" if is_out else "merged", verdict.into, verdict.commit, None, verdict.url
            )
            state.set_landing(landing)
            state.emit(events.MERGED, verdict)
            for note in verdict.notes:
                state.note(note)
        else:
            if isinstance(verdict, Mendable) and entry.order.options.check:
                state.keep_merge_check(entry.order.options.check)
            state.set_landing(_left_out(state, entry.order, verdict))
            state.emit(events.MERGE_FAILED, stayed_out(verdict))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        if self.closed.done():
            work.close()
            return
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _after_run(self, entry: Entry) -> None:
        if agent := self._registry.under_way(entry.order.agent):
            await asyncio.wait([agent.ended])
            if entry.caller is None and agent.record.status.succeeded:
                with contextlib.suppress(CannotGoOn):
                    entry.caller = (await agent.models.resolve()).credentials
        await self._join([entry])

    async def _join(self, entries: list[Entry]) -> None:
        joining = []
        for entry in entries:
            try:
                joining.append((await self._make_ready(entry), entry))
            except Exception as error:
                await self.settle(entry, _as_refusal(error))
        for target, entry in joining:
            self._ready[target].append(entry)
            if target not in self._serving:
                self._serving.add(target)
                self._start(self._serve(target))

    async def _make_ready(self, entry: Entry) -> Target:
        order = entry.order
        async with self._registry.at_rest(AgentRef(id=order.agent)) as state:
            record, (plan, worktree) = state.record, tree_of(state.record, state.spec)
            # A fix that failed is never forced in.
            require_success(record, force=order.options.force and not order.fixes)
            await self._worktrees.take_in_changes(plan, worktree)
            order.target = order.target or await Candidate(entry, state, self._worktrees).with_tree(
                lambda tree: targets.resolve(tree.checkout(), plan, plan.branch)
            )
            order.message = order.options.message or order.message or message_for(state)
            if not entry.verdict.done():
                self._store.save(order.agent, order)
        return order.target

    async def _serve(self, target: Target) -> None:
        try:
            while waiting := [entry for entry in self._ready[target] if not entry.verdict.done()]:
                self._ready[target] = waiting
                batch = list(takewhile(lambda e: not e.order.options.pr, waiting)) or waiting[:1]
                try:
                    await self._run_round(target, batch)
                except Exception as error:
                    for entry in batch:
                        await self.settle(entry, _as_refusal(error))
        finally:
            self._serving.remove(target)
            del self._ready[target]

    async def _run_round(self, target: Target, entries: list[Entry]) -> None:
        batch = []
        for entry in entries:
            try:
                async with self._registry.at_rest(AgentRef(id=entry.order.agent)) as state:
                    candidate = Candidate(entry, state, self._worktrees)
                if earlier := self._awaited_by(candidate, target):
                    self._ready[target].remove(entry)
                    self._start(self._after_verdict(earlier, entry))
                else:
                    batch.append(candidate)
            except RpcError as error:
                await self.settle(entry, error)
        if not batch:
            return
        for project in {candidate.state.record.project for candidate in batch}:
            await self._projects.open(project, fresh=True)
        await (attempt := Round(target, self._services)).run(batch)
        for candidate, verdict in attempt.verdicts:
            if not isinstance(verdict, Mendable):
                await self.settle(candidate.entry, verdict)
            elif not self._awaited_by(candidate, target):
                await self._send_back(candidate, target, verdict)

    def _awaited_by(self, candidate: Candidate, target: Target) -> Entry | None:
        """A predecessor that is being mended, or the successor would be blamed for its fault."""
        earlier = self.entries.get(candidate.state.spec.base_from or "")
        return None if earlier in self._ready[target] else earlier

    async def _after_verdict(self, earlier: Entry, entry: Entry) -> None:
        await asyncio.wait([earlier.verdict])
        await self._join([entry])

    async def _send_back(self, candidate: Candidate, target: Target, fault: Mendable) -> None:
        entry, order = candidate.entry, candidate.entry.order
        if entry.verdict.done():
            return
        if not order.options.fix:
            why_not = f"`{_fix_command(order)}` asks the agent to mend that."
        elif order.fixes >= fixing.MAX_FIXES:
            why_not = f"The agent has tried {order.fixes} times to mend that."
        elif cap := candidate.state.progress.spent.reached(candidate.state.spec.caps):
            why_not = f"The agent cannot mend that, as it has reached its {cap}."
        else:
            try:
                await self._resume(candidate, target, fault)
                return
            except RpcError as error:
                if error.kind is ErrorKind.shuttingDown:
                    raise asyncio.CancelledError from None
                why_not = f"The agent could not be resumed to mend that: {error}"
        await self.settle(entry, _extended(fault, why_not))

    async def _resume(self, candidate: Candidate, target: Target, fault: Mendable) -> None:
        entry, order = candidate.entry, candidate.entry.order
        publisher = Publisher(self._services.trials, target)
        base = await publisher.base(candidate) if order.options.pr else None
        async with self._registry.at_rest(AgentRef(id=order.agent)):
            request = await fixing.prepare(candidate, target, fault, base)
        entry.is_fixing = True
        try:
            await self._agents.resume_within_budget(request)
        finally:
            entry.is_fixing = False
        order.fixes += 1
        self._ready[target].remove(entry)
        if not entry.verdict.done():
            self._store.save(order.agent, order)
        elif order.stop_on_disconnect and (agent := self._registry.under_way(order.agent)):
            agent.stop(CALLER_GONE)  # it went while the fix was being started
        fix = MergeFix(order.fixes, stayed_out(fault))
        self._services.bus.emit(events.MERGE_FIX, fix, candidate.state.scope)
        self._start(self._after_run(entry))


def require_success(record: AgentRecord, *, force: bool) -> None:
    if not (record.status.succeeded or force):
        cause = f" {record.error}" if record.error else ""
        message = f"Its run ended as {record.status}.{cause} To merge it anyway, use --force."
        raise RpcError(ErrorKind.wrongState, message, id=record.id, status=record.status)


def stayed_out(error: RpcError) -> StayedOut:
    details = error.details
    return StayedOut(
        error.kind.name, error.message, details.get("files", []), details.get("output", "")
    )


def _left_out(state: RunState, order: Order, error: RpcError) -> Landing | None:
    record = state.record
    if not (record.worktree and record.worktree.branch):
        return None
    is_conflict = isinstance(error, Mendable) and error.kind is ErrorKind.conflict
    return Landing(
        "conflict" if is_conflict else "unmerged",
        order.target.name if order.target and order.target.branch else None,
        None,
        error.message,
        mendable=isinstance(error, Mendable) and fixing.can_be_asked(state),
        asked_for=order.asked_for or UNSET,
    )


def _fix_command(order: Order) -> str:
    into = [f"--into={order.options.into}"] if order.options.into else []
    how = (f"--{name}" for name in order.asked_for)
    return shlex.join(["subagent", "merge", order.agent, "--fix", *into, *how])


def _extended(fault: Mendable, sentence: str) -> Mendable:
    return Mendable(fault.kind, f"{fault.message} {sentence}", **fault.details)


def _as_refusal(error: Exception) -> RpcError:
    if isinstance(error, RpcError):
        return error
    log.error("A merge failed.", exc_info=error)
    return RpcError(ErrorKind.internal, internal_fault(error))
