"""An agent's state, checks and changes, as the calling model reads them."""

from collections.abc import Sequence

from msgspec.structs import replace

from subagent_client import describe
from subagent_client.client import Client
from subagent_client.printable import one_line
from subagent_protocol import delegation, methods
from subagent_protocol.errors import RpcError
from subagent_protocol.records import AgentRecord
from subagent_protocol.worktrees import MaskedDiff

DIFF_CHARS = 30_000


def report(record: AgentRecord, notes: Sequence[str] = ()) -> str:
    lines = [*record.notes, *notes]
    for check in (record.task_check, record.check):
        if check and check.passed is not None:
            lines.append(describe.check(check))
            if not check.passed and check.attempts:
                lines.append(f"Its output ends:\n{check.output}")
    return delegation.report(replace(record, notes=tuple(lines)))


async def changes(client: Client, agent: str) -> str:
    try:
        diff = await client.call(
            methods.MASKED_DIFF, MaskedDiff(id=agent, env=client.environment())
        )
    except RpcError as error:
        return f"There is no diff: {error}"
    stat = diff.diffstat
    lines = [f"Files changed: {stat.files} (+{stat.insertions} -{stat.deletions})."]
    for label, paths in (("Maybe changed by others", diff.unsure), ("Left out", diff.left_out)):
        if paths:
            lines.append(f"{label}: {one_line(', '.join(paths), 1000)}")
    if diff.truncated or len(diff.patch) > DIFF_CHARS:
        lines.append(f"This is only the start of the diff. `subagent diff {agent}` shows more.")
    return "\n".join([*lines, diff.patch[:DIFF_CHARS]]).rstrip("\n")
