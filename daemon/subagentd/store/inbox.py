"""What in the store needs a person. It is found when asked for, so it is never out of date."""

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from msgspec.json import Decoder

from subagent_protocol.inbox import KINDS, Kind, Subject
from subagent_protocol.records import AgentRecord
from subagent_protocol.schedules import SKIPPED
from subagentd.store.database import Database
from subagentd.store.queries import where
from subagentd.util.unicode import encode_json

_FAILED = "status IN ('error', 'aborted', 'interrupted')"
# A workflow under way has yet to use or merge what its steps have made.
_NOT_IN_USE = f"""({_FAILED} OR grp IS NULL
    OR grp NOT IN (SELECT id FROM workflow_runs WHERE ended_at IS NULL))"""
# It is for an isolated parent to merge its child's branch.
_NOT_FOR_PARENT = """NOT EXISTS (SELECT 1 FROM agents AS parent
    WHERE parent.id = json_extract(CAST(agents.record AS TEXT), '$.parentId')
    AND json_extract(CAST(parent.record AS TEXT), '$.worktree') IS NOT NULL)"""

# Each part starts from a small table or a partial index, so what was dealt with costs nothing.
# A dismissal holds for one `version` of its item.
_ENTRIES = f"""
    WITH found (kind, subject, id, project, since, version) AS (
        SELECT CASE WHEN landing = 'conflict' THEN 'conflict'
                WHEN {_FAILED} AND id IN unseen OR landing = 'stayedOut' THEN 'failed'
                ELSE 'unmerged' END,
            'agent', id, project, ended_at, ended_at || landing
        FROM agents INDEXED BY agents_with_open_work
        WHERE landing IN ('unmerged', 'stayedOut', 'conflict') AND status != 'stopped'
            AND {_NOT_IN_USE} AND (id IN unseen OR landing != 'unmerged' OR {_NOT_FOR_PARENT})
        UNION ALL
        SELECT CASE WHEN {_FAILED} THEN 'failed' ELSE 'unread' END,
            'agent', id, project, ended_at, CAST(ended_at AS TEXT)
        FROM unseen CROSS JOIN agents ON id = agent
        WHERE ended_at IS NOT NULL AND status != 'stopped' AND {_NOT_IN_USE}
            AND (landing IS NULL OR landing = 'queued' AND {_FAILED})
        UNION ALL
        SELECT 'failed', 'workflow', id, project, ended_at, CAST(ended_at AS TEXT)
        FROM workflow_runs INDEXED BY failed_workflow_runs
        WHERE json_extract(CAST(body AS TEXT), '$.status') = 'failed'
        UNION ALL
        SELECT 'failed', 'schedule', id, json_extract(it, '$.project'),
            json_extract(it, '$.lastAt'), CAST(json_extract(it, '$.lastAt') AS TEXT)
        FROM (SELECT id, json_extract(CAST(body AS TEXT), '$.schedule') AS it FROM schedules)
        WHERE json_extract(it, '$.lastError') NOT LIKE '{SKIPPED}%'
            AND NOT json_extract(it, '$.paused')
    ), entries AS (
        SELECT * FROM found WHERE NOT EXISTS (
            SELECT 1 FROM dismissed WHERE id = found.id AND version = found.version
        )
    )
"""
_URGENCY = " ".join(f"WHEN '{kind}' THEN {rank}" for rank, kind in enumerate(KINDS))


class Entry(NamedTuple):
    kind: Kind
    subject: Subject
    id: str
    project: str
    since: int
    version: str


class InboxStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._record = Decoder(AgentRecord).decode

    async def entries(
        self, project: str | None = None, ids: Collection[str] | None = None, limit: int = 0
    ) -> list[Entry]:
        """The most urgent kind first, and the newest first in each."""
        clause, values = where(
            {
                "project = ?": project,
                "id IN (SELECT value FROM json_each(?))": None if ids is None else _array(ids),
            }
        )
        sql = f"""{_ENTRIES} SELECT * FROM entries WHERE {clause}
            ORDER BY CASE kind {_URGENCY} END, since DESC LIMIT {limit or -1}"""
        if not self._database.failure:
            await self._database.stored_unless_full()
        return await self._database.read(
            lambda db: [Entry(*row) for row in db.execute(sql, values)]
        )

    async def counts(self) -> dict[str, int]:
        """By project."""
        sql = f"{_ENTRIES} SELECT project, count(*) FROM entries GROUP BY project"
        return await self._database.read(lambda db: dict(db.execute(sql)))

    async def records(self, ids: Collection[str]) -> dict[str, AgentRecord]:
        sql = "SELECT id, record FROM agents WHERE id IN (SELECT value FROM json_each(?))"

        def query(db: sqlite3.Connection) -> dict[str, AgentRecord]:
            return {agent: self._record(body) for agent, body in db.execute(sql, [_array(ids)])}

        return await self._database.read(query)

    async def projects(self) -> list[str]:
        """All in which an agent has worked."""
        sql = "SELECT DISTINCT project FROM agents"
        return await self._database.read(lambda db: [root for (root,) in db.execute(sql)])

    def dismiss(self, item_id: str, version: str) -> None:
        self._database.write("INSERT OR REPLACE INTO dismissed VALUES (?,?)", (item_id, version))


def _array(ids: Collection[str]) -> str:
    return encode_json([*ids]).decode()
