"""Comparing attempts at one task, and keeping all but one of them out of a merge."""

import asyncio
import math
import shlex
from collections import Counter
from collections.abc import Sequence

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.groups import CompareGroup, Comparison
from subagent_protocol.records import AgentRecord, Diffstat
from subagentd.admission.groups import Groups
from subagentd.agents.registry import AgentRegistry
from subagentd.landing.standings import Standings

MAX_COMPARED = 100


class Attempts:
    def __init__(self, registry: AgentRegistry, groups: Groups, standings: Standings) -> None:
        self._registry = registry
        self._groups = groups
        self._standings = standings

    async def compare(self, request: CompareGroup) -> Comparison:
        members = await self._registry.members(await self._groups.find(request))
        if request.task:
            members = [m for m in members if m.attempt and m.attempt.task == request.task]
        best = sorted(members, key=_rank)[:MAX_COMPARED]
        best = sorted(await asyncio.gather(*map(self._standings.updated, best)), key=_rank)
        return Comparison(request.group, await self._standings.with_overlaps(best), len(members))


def _rank(record: AgentRecord) -> tuple[float, ...]:
    """The lower the better."""
    stat = record.worktree.diffstat if record.worktree else Diffstat()
    if record.status.succeeded:
        standing = 0 if stat.files or record.landing else 2
    else:
        standing = 3 if record.status.ended else 1
    passed = record.check.passed if record.check else None
    cost = record.usage.cost_usd
    return (
        standing,
        {True: 0, None: 1, False: 2}[passed],
        bool(record.landing and record.landing.state == "conflict"),
        not stat.files,
        stat.insertions + stat.deletions,
        math.inf if cost is None else cost,
        record.usage.total_tokens,
    )


def rivals_among(records: Sequence[AgentRecord], *, force: bool) -> dict[str, RpcError]:
    """By id, the refusal of each that could land together with another attempt at its task."""

    rivals = [
        (record, record.attempt.task)
        for record in records
        if record.attempt
        and (force or record.has_landed or record.status.succeeded or not record.status.ended)
    ]
    counts = Counter(task for _, task in rivals)
    return {
        record.id: RpcError(
            ErrorKind.wrongState,
            "Only one attempt at a task should land. Choose with "
            f"`subagent compare {shlex.quote(record.group or '')}`, and merge that one alone.",
        )
        for record, task in rivals
        if counts[task] > 1 and not record.has_landed
    }
