"""Removing a group's agents, but for those whose work would be missed."""

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.groups import GroupRemoved, Kept, RemoveGroup
from subagent_protocol.records import AgentRecord
from subagent_protocol.worktrees import Remove, Removed
from subagentd.admission.groups import Groups
from subagentd.agents.registry import AgentRegistry
from subagentd.agents.removal import Removal
from subagentd.landing.standings import Standings


class GroupRemoval:
    def __init__(
        self, registry: AgentRegistry, groups: Groups, standings: Standings, removal: Removal
    ) -> None:
        self._registry = registry
        self._groups = groups
        self._standings = standings
        self._removal = removal

    async def remove(self, request: RemoveGroup) -> GroupRemoved:
        """Newest first, since a later agent may depend on an earlier one."""
        report = GroupRemoved([], [])
        for record in reversed(await self._registry.members(await self._groups.find(request))):
            try:
                report.removed.append(await self._remove(record, force=request.force))
            except RpcError as error:
                if error.kind is not ErrorKind.notFound:
                    report.kept.append(Kept(record.id, record.name, error.kind.name, error.message))
        return report

    async def _remove(self, record: AgentRecord, *, force: bool) -> Removed:
        if record.status.ended and not force:
            # Also if another agent's branch holds the same commits.
            landing = (await self._standings.updated(record)).landing
            if landing and landing.state in ("unmerged", "conflict"):
                message = "Its work is not merged. Merge it, or drop it with --force."
                raise RpcError(ErrorKind.unmerged, message)
        return await self._removal.remove(Remove(id=record.id, force=force))
