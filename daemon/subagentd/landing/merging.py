"""What clients ask of the merge queue."""

import asyncio
from typing import Any

from subagent_protocol import params
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.groups import GroupRef
from subagent_protocol.merges import (
    Merge,
    MergeAll,
    Merged,
    MergeOptions,
    MergeReport,
    MergeResult,
    may_have_work,
)
from subagent_protocol.records import AgentRecord
from subagentd.admission.groups import Groups
from subagentd.agents.registry import AgentRegistry
from subagentd.git.landing import target as targets
from subagentd.git.landing.target import Target
from subagentd.git.manager import WorktreeManager
from subagentd.landing.attempts import rivals_among
from subagentd.landing.orders import Entry, Order, Verdict
from subagentd.landing.queue import MergeQueue, require_success, stayed_out
from subagentd.landing.review import tree_of
from subagentd.store.agents import AgentStore


class Merging:
    """An order stays in the queue when its caller goes, which `gone` tells."""

    def __init__(
        self,
        queue: MergeQueue,
        registry: AgentRegistry,
        groups: Groups,
        worktrees: WorktreeManager,
        store: AgentStore,
    ) -> None:
        self._queue = queue
        self._registry = registry
        self._groups = groups
        self._worktrees = worktrees
        self._store = store

    async def merge(self, request: Merge, gone: asyncio.Future[None]) -> Merged:
        record = await self._registry.find(params.AgentRef(id=request.id, cwd=request.cwd))
        [verdict] = await self._merge([record], request, gone)
        if isinstance(verdict, RpcError):
            raise verdict
        return verdict

    async def merge_all(self, request: MergeAll, gone: asyncio.Future[None]) -> MergeReport:
        if not (request.ids or request.group):
            raise RpcError(ErrorKind.invalidParams, "Give the agents to merge, or a group.")
        find = self._registry.find
        named = [await find(params.AgentRef(id=each, cwd=request.cwd)) for each in request.ids]
        if request.group:
            group = await self._groups.find(GroupRef(group=request.group, cwd=request.cwd))
            named += filter(may_have_work, await self._registry.members(group))
        records = list({record.id: record for record in named}.values())
        verdicts = await self._merge(records, request, gone)
        return MergeReport(
            [
                MergeResult(record.id, record.name, None, stayed_out(verdict))
                if isinstance(verdict, RpcError)
                else MergeResult(record.id, record.name, verdict)
                for record, verdict in zip(records, verdicts, strict=True)
            ]
        )

    async def queue(self, record: AgentRecord, like: params.RunOptions) -> None:
        """As a run with these options would have, and without waiting for its verdict."""
        if not self.holds(record.id):
            options = MergeOptions(fix=bool(like.fix), approve_all=like.approve_all)
            entry = await self._add(record, options, like.env, {})
            entry.order.unattended = like.unattended
            entry.order.stop_on_disconnect = like.stop_on_disconnect
            self._queue.start([entry])

    def holds(self, agent_id: str) -> bool:
        return agent_id in self._queue.entries

    async def wait(self, request: params.Wait, gone: asyncio.Future[None]) -> AgentRecord:
        record = await self._registry.find(request)
        if entry := self._queue.entries.get(record.id):
            seconds = None if request.timeout_ms is None else request.timeout_ms / 1000
            await self._until(entry.verdict, gone, seconds)
        return await self._latest(record)

    async def cancel(self, reference: params.AgentRef) -> AgentRecord:
        record = await self._registry.find(reference)
        if not (entry := self._queue.entries.get(record.id)):
            raise RpcError(ErrorKind.wrongState, f"Agent {record.id} is not in the merge queue.")
        await self._queue.cancel(entry)
        return await self._latest(record)

    async def _latest(self, record: AgentRecord) -> AgentRecord:
        return await self._registry.snapshot((await self._registry.latest(record.id)).record)

    async def _merge(
        self, records: list[AgentRecord], request: MergeOptions, gone: asyncio.Future[None]
    ) -> list[Verdict]:
        options = _stored_options(request)
        rivals = rivals_among(records, force=options.force)
        known, added = set(self._queue.entries.values()), list[Entry | RpcError]()
        checked_out: dict[str, Target] = {}
        try:
            for record in records:
                try:
                    added.append(
                        rivals.get(record.id)
                        or await self._add(record, options, request.env, checked_out)
                    )
                except RpcError as error:
                    added.append(error)
        finally:
            self._queue.start([e for e in added if isinstance(e, Entry) and e not in known])
        verdicts = [
            each if isinstance(each, RpcError) else await self._verdict(each, gone)
            for each in added
        ]
        await self._store.stored_unless_full()
        return verdicts

    async def _add(
        self,
        record: AgentRecord,
        options: MergeOptions,
        env: dict[str, str] | None,
        checked_out: dict[str, Target],
    ) -> Entry:
        """`checked_out` has what this request has found so far, by checkout."""
        if entry := self._same_order(record, options):
            return entry
        async with self._registry.at_rest(params.AgentRef(id=record.id)) as state:
            plan, worktree = tree_of(state.record, state.spec)
            require_success(state.record, force=options.force)
            target = checked_out.get(plan.origin) or await self._worktrees.with_tree(
                plan,
                worktree,
                "Could not merge",
                lambda tree: targets.resolve(tree.checkout(), plan, options.into),
            )
            if not options.into:
                checked_out[plan.origin] = target
            order = Order(record.id, options, target)
            return self._same_order(record, options) or self._queue.add(state, order, env)

    def _same_order(self, record: AgentRecord, options: MergeOptions) -> Entry | None:
        entry = self._queue.entries.get(record.id)
        if entry and options not in (entry.order.options, MergeOptions()):
            message = (
                "It is in the merge queue already, with other options. "
                f"`subagent merge --cancel {record.id}` takes it out."
            )
            raise RpcError(ErrorKind.wrongState, message, id=record.id)
        return entry

    async def _verdict(self, entry: Entry, gone: asyncio.Future[None]) -> Verdict:
        await self._until(entry.verdict, gone)
        if not entry.verdict.done():
            raise RpcError(ErrorKind.wrongState, "The merge goes on without its caller.")
        return entry.verdict.result()

    async def _until(
        self, wanted: asyncio.Future[Any], gone: asyncio.Future[None], seconds: float | None = None
    ) -> None:
        ends = (wanted, gone, self._queue.closed)
        await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._queue.closed.done() and not wanted.done():
            message = "The daemon is shutting down. The merge goes on at its next start."
            raise RpcError(ErrorKind.shuttingDown, message)


def _stored_options(request: MergeOptions) -> MergeOptions:
    if request.push and request.pr:
        raise RpcError(ErrorKind.invalidParams, "Ask for a push or for a pull request, not both.")
    if "\0" in f"{request.check}{request.into}":
        raise RpcError(ErrorKind.invalidParams, "`check` and `into` cannot hold a NUL character.")
    fields = (name for name in MergeOptions.__struct_fields__ if name != "env")
    return MergeOptions(**{name: getattr(request, name) for name in fields})
