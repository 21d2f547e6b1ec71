"""Removing agents, and saying what became of each."""

from collections.abc import Iterable

from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.errors import RpcError
from subagent_protocol.groups import RemoveGroup
from subagent_protocol.worktrees import Remove, Removed


async def remove_each(client: Client, agents: Iterable[str], *, force: bool) -> ExitStatus:
    status = ExitStatus.OK
    for agent in agents:
        try:
            _print(await client.call(methods.REMOVE, Remove(id=agent, cwd=client.cwd, force=force)))
        except RpcError as error:
            output.note(f"Error: {error}")
            status = ExitStatus.BAD_REQUEST
    return status


async def remove_group(client: Client, group: str, *, force: bool) -> ExitStatus:
    request = RemoveGroup(group=group, cwd=client.cwd, force=force)
    report = await client.call(methods.GROUP_REMOVE, request)
    for gone in report.removed:
        _print(gone)
    for kept in report.kept:
        output.note(f"Kept {one_line(kept.name or kept.id)}: {kept.message}")
    return ExitStatus.BAD_REQUEST if report.kept else ExitStatus.OK


def _print(gone: Removed) -> None:
    branch = f" and {gone.branch} (was {gone.commit[:12]})" if gone.commit else ""
    output.note(f"Removed {gone.id}{branch}.")
