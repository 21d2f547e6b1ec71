"""AgentManager: admits agents, and carries clients' wishes to them."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Mapping
from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from subagent_protocol import params
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.groups import GroupRef, GroupState
from subagent_protocol.records import AgentRecord, Attempt, Reason, Status
from subagent_protocol.results import LIMITS
from subagentd.admission.groups import Groups
from subagentd.agents.endings import Endings
from subagentd.agents.registry import AgentRegistry
from subagentd.agents.removal import Removal
from subagentd.planning import attempts
from subagentd.planning.fork import files_seen_before, fork_point, omissions_up_to
from subagentd.planning.inheritance import Parent
from subagentd.planning.plan import Plan
from subagentd.planning.planner import Planner
from subagentd.run.agent import Agent, already_ended, stop_all
from subagentd.run.notes import as_earlier
from subagentd.run.outcome import CALLER_GONE, STOPPED, Outcome
from subagentd.run.services import RunServices
from subagentd.run.state import RunState
from subagentd.runner.acp import capabilities
from subagentd.util.common_errors import shutting_down
from subagentd.util.shortage import outwait_shortage

SUSPEND_SECONDS = 3.0


class AgentManager:
    """Every record that it returns has been stored.

    `turn` is the caller's own lock. It is held until the change is made, though not until it is
    stored, so that one caller's requests take effect in the order in which they were sent.
    """

    def __init__(
        self,
        services: RunServices,
        registry: AgentRegistry,
        planner: Planner,
        groups: Groups,
        removal: Removal,
        endings: Endings,
        on_admit: Callable[[Agent], None],
    ) -> None:
        self._admission = services.admission
        self._store = services.store
        self._bus = services.bus
        self._batcher = services.batcher
        self._registry = registry
        self._live = registry.live
        self._planner = planner
        self._groups = groups
        self._removal = removal
        self._endings = endings
        self._on_admit = on_admit
        self._refusing = False

    @property
    def active(self) -> int:
        return sum(not agent.ended.done() for agent in self._live.values())

    @property
    def ending_with_daemon(self) -> list[str]:
        def ends(agent: Agent | None) -> bool:
            return bool(agent and (agent.state.spec.stop_on_disconnect or ends(agent.parent)))

        return [key for key, agent in self._live.items() if ends(agent) and not agent.ended.done()]

    async def spawn(
        self,
        request: params.Spawn,
        turn: asyncio.Lock,
        *,
        stored_env: Mapping[str, str] | None = None,
    ) -> AgentRecord:
        session, key = request.session_id, request.idempotency_key
        request = attempts.with_group(request)
        with self._groups.spawns.into(request.group):
            async with (
                turn,
                self._registry.lock(session) if session else nullcontext(),
                self._registry.lock(f"key {key}") if key else nullcontext(),
            ):
                if key and (earlier := await self._spawned_before(key, request)):
                    return await self._registry.snapshot(earlier)
                self._refuse_if_full(count=request.attempts or 1)
                agents = await self._admit_all(await self._with_whole_ids(request), stored_env)
                if key:
                    self._store.save_key(key, _digest(request), agents[0].record.id)
        return await self._acknowledge(*agents, key=key)

    async def resume(self, request: params.Resume, turn: asyncio.Lock) -> AgentRecord:
        async with turn:
            agent = await self._resume(request, None)
        return await self._acknowledge(agent)

    async def resume_within_budget(self, request: params.Resume) -> None:
        """For more work on the same task, so what the last run has spent still counts."""
        await self._resume(request, None, keeps_spend=True)

    async def steer_or_resume(
        self, request: params.Resume, on_delivery: Callable[[], None]
    ) -> tuple[AgentRecord, bool]:
        """Also whether it was resumed. What `on_delivery` writes is stored with the message."""
        while agent := self._registry.under_way(request.id):
            if not agent.state.progress.outcome:
                agent.steer(request.prompt)
                break
            await self._endings.until(agent.ended)
        was_resumed, agent = not agent, agent or await self._resume(request, None)
        on_delivery()
        record = replace(agent.record)
        await self._store.change_stored()
        return record, was_resumed

    async def fork(self, request: params.Fork, turn: asyncio.Lock) -> AgentRecord:
        async with turn:
            self._refuse_if_full()
            source = await self._registry.find(params.AgentRef(id=request.id, cwd=request.cwd))
            async with self._registry.lock(source.id):  # so that it is not removed meanwhile
                transcript = [message for _, message in await self._store.history(source.id, 0)]
                state = owner = await self._registry.load(source.id)
                if not state.spec.tree and (shared := state.spec.ancestor_tree):
                    owner = await self._registry.load(shared.agent_id)
                kept = fork_point(transcript, request.turn)
                kept.seen_files = files_seen_before(state.progress, kept.message_count)
                kept.omissions = omissions_up_to(state.progress, kept.message_count)
                origin = state.record, state.spec, owner.record.worktree
                plan = await outwait_shortage(partial(self._planner.fork, *origin, kept, request))
                agent = await self._admit(plan)
                self._store.copy_messages(source.id, agent.record.id, kept.message_count)
        return await self._acknowledge(agent)

    async def child_type(self, parent: Agent, request: params.Spawn) -> str:
        return await self._planner.child_type(request, parent.state.spec)

    async def run_child(
        self, parent: Agent, request: params.Spawn | params.Resume, call_id: str
    ) -> AgentRecord:
        """The live record."""
        root = parent
        while root.parent:
            root = root.parent
        state, credentials = parent.state, (await parent.models.resolve()).credentials
        asked_by = Parent(
            state.record,
            state.spec,
            state.progress,
            credentials,
            call_id,
            parent.transcript.history,
        )
        async with self._registry.lock(f"tree {root.record.id}"):
            most = self._planner.tree_size(root.record)
            if root.state.progress.descendants + 1 >= most:
                message = f"This tree has had its maxTreeSize of {most}. Do the rest yourself."
                raise RpcError(ErrorKind.limitExceeded, message)
            if isinstance(request, params.Resume):
                child = await self._resume(request, asked_by)
            else:
                self._refuse_if_full(is_child=True)
                plan = await outwait_shortage(partial(self._planner.first_run, request, asked_by))
                child = await self._admit(plan, asked_by)
            root.state.count_descendant()
        return child.record

    async def stop_group(
        self, reference: GroupRef, turn: asyncio.Lock, outcome: Outcome = STOPPED
    ) -> GroupState:
        async with turn:
            group = await self._groups.find(reference)
            stopping = self._stop([self._live[member] for member in group.members], outcome)
        await stopping
        return group.state

    async def steer(self, request: params.Steer, turn: asyncio.Lock) -> AgentRecord:
        async with turn:
            record = await self._registry.find(request)
            if not (agent := self._live.get(record.id)):
                raise already_ended(record)
            agent.steer(request.message)
        await self._store.change_stored()
        return await self._registry.snapshot(record)

    async def abort(self, reference: params.Abort, turn: asyncio.Lock) -> AgentRecord:
        async with turn:
            record = await self._registry.find(reference)
            agent = self._live.get(record.id)
            stopping = self._stop(
                [agent] if agent else [], CALLER_GONE if reference.disconnecting else STOPPED
            )
        async with self._store.using_reserve():
            await stopping
            return await self._registry.snapshot(record)

    async def stop_session(self, session_id: str) -> list[str]:
        async with self._registry.lock(session_id):  # after the spawns under way
            agents = [a for a in self._live.values() if a.record.session_id == session_id]
        return await self._stop(agents)

    async def compact(self, reference: params.AgentRef) -> AgentRecord:
        """An ended agent is compacted when it is resumed, so that nothing is spent before."""
        record = await self._registry.find(reference)
        capabilities.require(record, "compaction")
        if agent := self._registry.under_way(record.id):
            agent.state.request_compaction(True)
        else:
            async with self._registry.at_rest(reference) as state:
                state.request_compaction(True)
                record = state.record
        return await self._registry.snapshot(record)

    def works_in(self, project: str) -> bool:
        return any(agent.record.project == project for agent in self._live.values())

    def queue_changed(self) -> None:
        for agent in self._live.values():
            self._batcher.do(agent.waits.queue_changed)

    async def drain(self) -> None:
        """Start nothing more, and wait until no agent is running."""
        self._refusing = True
        self._admission.pause("shutdown", True)
        closed = self._endings.closed
        while not closed.done():
            running = (a for a in self._live.values() if a.record.status is Status.RUNNING)
            if not (agent := next(running, None)):
                return
            await asyncio.wait(
                [agent.state.next_status_change(), closed], return_when="FIRST_COMPLETED"
            )

    async def close(self) -> None:
        """Suspend every run. One that is too slow is left as a crash would leave it."""
        self._refusing = self._admission.queue.paused = True
        self._batcher.finish()
        for agent in self._live.values():
            agent.suspend()
        if tasks := [agent.task for agent in self._live.values() if agent.task]:
            await asyncio.wait(tasks, timeout=SUSPEND_SECONDS)
        self._batcher.finish()
        self._endings.close()

    def _refuse_if_full(self, *, is_child: bool = False, count: int = 1) -> None:
        """In a drain, a child queues for the next daemon, and its parent waits."""
        if self._refusing and not is_child:
            raise shutting_down()
        if self._admission.queue.waiting + count > LIMITS.max_queued:
            message = (
                f"{self._admission.queue.waiting:,} agents are queued. Wait for some, or stop them."
            )
            raise RpcError(ErrorKind.limitExceeded, message)

    async def _spawned_before(self, key: str, request: params.Spawn) -> AgentRecord | None:
        if not (found := await self._store.load_key(key)):
            return None
        agent_id, digest = found
        if digest != _digest(request):
            message = f"The idempotencyKey {quote(key)} was used for another task, by {agent_id}."
            raise RpcError(ErrorKind.invalidParams, message, id=agent_id)
        return await self._registry.find(params.AgentRef(id=agent_id))

    async def _with_whole_ids(self, request: params.Spawn) -> params.Spawn:
        """In `after`, which also comes to hold `baseFrom`."""

        async def find(reference: str) -> AgentRecord:
            return await self._registry.find(params.AgentRef(id=reference, cwd=request.cwd))

        if not request.after and not request.base_from:
            return request
        ids = [(await find(reference)).id for reference in request.after]
        base = await find(request.base_from) if request.base_from else None
        if base and not base.worktree:
            message = f"Agent {base.id} has no worktree, so there is no branch to start from."
            raise RpcError(ErrorKind.invalidParams, message)
        after = [*dict.fromkeys([*ids, base.id] if base else ids)]
        return replace(request, after=after, base_from=base.id if base else None)

    async def _is_unreviewed(self, record: AgentRecord) -> bool:
        """Without a result, nothing tells whether anyone has looked."""
        is_open = record.landing and record.landing.is_open
        return bool(is_open) or record.result is None or await self._store.is_unread(record.id)

    async def _resume(
        self, request: params.Resume, parent: Parent | None, *, keeps_spend: bool = False
    ) -> Agent:
        reference = params.AgentRef(id=request.id, cwd=request.cwd)
        async with self._registry.at_rest(reference) as last:
            self._refuse_if_full(is_child=parent is not None)
            spec = last.spec
            if not parent and not spec.tree and (shared := spec.ancestor_tree):
                message = f"It worked in the tree of {shared.agent_id}. Resume that, or fork it."
                raise RpcError(ErrorKind.wrongState, message)
            plan = await outwait_shortage(
                partial(self._planner.next_run, last.record, spec, last.progress, request, parent)
            )
            if last.record.notes and await self._is_unreviewed(last.record):
                plan.record.notes = as_earlier(last.record.notes) + plan.record.notes
            group = await self._groups.of(last.record)
            plan.progress.child_branches = last.progress.child_branches
            if keeps_spend:
                plan.progress.spent = last.progress.spent
            agent = await self._admit(plan, parent)
            if group:
                group.uncount(last.record.status)
            return agent

    async def _admit_all(
        self, request: params.Spawn, stored_env: Mapping[str, str] | None
    ) -> list[Agent]:
        """Its one agent, or all of its attempts or none."""
        plans: list[Plan] = []
        try:
            for number, each in enumerate(attempts.requests_for(request), 1):
                first_run = partial(self._planner.first_run, each, stored_env=stored_env)
                plans.append(await outwait_shortage(first_run))
                if request.attempts:
                    plans[-1].record.attempt = Attempt(plans[0].record.id, number)
            # Only the first can be refused: it loads the group, so the others wait for nothing.
            return [await self._admit(plans.pop(0)) for _ in range(len(plans))]
        except BaseException:
            for plan in plans:
                await self._planner.abandon(plan)
            raise

    async def _admit(self, plan: Plan, asked_by: Parent | None = None) -> Agent:
        try:
            group = await self._groups.of(plan.record)
            if self._refusing and not asked_by:
                raise shutting_down()
        except BaseException:
            await self._planner.abandon(plan)
            raise
        if parent := self._live[asked_by.record.id] if asked_by else None:
            parent.state.add_child(plan.record.id)
        state = RunState(plan.record, plan.spec, plan.progress, self._store, self._bus)
        state.callers_servers = parent.state.callers_servers if parent else plan.callers_servers
        agent = self._registry.add(state, plan.models, group, parent)
        agent.submit(plan.messages)
        self._on_admit(agent)
        return agent

    async def _acknowledge(self, *agents: Agent, key: str | None = None) -> AgentRecord:
        """If a run cannot be stored, the caller is told that it was refused, so all are undone."""
        try:
            records = [await self._registry.snapshot(agent.record) for agent in agents]
        except RpcError as refusal:
            for agent in agents:
                agent.stop(Outcome(Status.ERROR, Reason.INTERNAL, refusal.message))
            if key:
                self._store.forget_key(key)
            for agent in agents:
                if agent.record.run == 1:
                    if group := await self._groups.of(agent.record):
                        group.uncount(Status.ERROR)
                    self._removal.remove_refused(agent)
            raise
        return records[0]

    def _stop(
        self, agents: list[Agent], outcome: Outcome = STOPPED
    ) -> Coroutine[None, None, list[str]]:
        """Stops them now; the result waits for their ends."""
        agents = stop_all(agents, outcome)

        async def ended() -> list[str]:
            async with self._store.using_reserve():
                for agent in agents:
                    await self._endings.until(agent.ended)
                await self._store.change_stored()
            return [agent.record.id for agent in agents]

        return ended()


def _digest(request: params.Spawn) -> str:
    task = f"{request.cwd}\0{request.session_id or ''}\0{request.type}\0{request.prompt}"
    digest = hashlib.sha256(task.encode())
    for attached in request.attach:
        digest.update(attached.data)
    return digest.hexdigest()[:16]
