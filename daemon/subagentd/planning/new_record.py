"""The record of an agent that has done nothing yet."""

import os

from subagent_protocol.params import Fork, Spawn
from subagent_protocol.records import AgentRecord, Status, Usage
from subagent_protocol.wire import now
from subagentd.util.ellipsis import cut_to_fit

DESCRIPTION_CHARS = 80


def new_record(request: Spawn | Fork, type_name: str, cwd: str, project: str) -> AgentRecord:
    return AgentRecord(
        id=os.urandom(6).hex(),
        name=request.name and request.name.strip(),
        type=type_name,
        description=request.description or summary(request.prompt),
        cwd=cwd,
        project=project,
        model="",
        status=Status.QUEUED,
        reason=None,
        result=None,
        error=None,
        turn_count=0,
        tool_uses=0,
        compaction_count=0,
        usage=Usage(),
        created_at=now(),
        started_at=None,
        completed_at=None,
        run=1,
    )


def summary(prompt: str) -> str:
    line = " ".join(prompt.lstrip()[: DESCRIPTION_CHARS * 4].partition("\n")[0].split())
    return cut_to_fit(line, DESCRIPTION_CHARS)
