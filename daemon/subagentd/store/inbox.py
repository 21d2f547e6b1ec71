"""What in the store needs a person. It is found when asked for, so it is never out of date."""

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from msgspec.json import Decoder

from subagent_protocol.inbox import KINDS, Kind, Subject
from subagent_protocol.notes import NOTHING_CHECKED, WAITED
from subagent_protocol.records import AgentRecord
from subagent_protocol.schedules import SKIPPED
from subagentd.store.database import Database
from subagentd.store.queries import where
from subagentd.util.unicode import encode_json

_RECORD = "CAST(agents.record AS TEXT)"
# A stop that no one asked for has an error.
_UNASKED = f"json_extract({_RECORD}, '$.error') IS NOT NULL"
_NOT_CALLED_OFF = f"(status != 'stopped' OR {_UNASKED})"
_FAILED = f"(status IN ('error', 'aborted', 'interrupted') OR status = 'stopped' AND {_UNASKED})"
# The item of a workflow's run stands for the ends of its steps, though not for a later resume.
_IS_STEP = """EXISTS (SELECT 1 FROM workflow_runs AS run
    WHERE run.id = grp AND (run.ended_at IS NULL OR run.ended_at >= agents.ended_at))"""
# A workflow under way has yet to use or merge what its steps have made.
_NOT_IN_USE = "(grp IS NULL OR grp NOT IN (SELECT id FROM workflow_runs WHERE ended_at IS NULL))"
# The owner of the tree that a child started from may yet merge its branch, or has done so.
_NOT_FOR_PARENT = f"""(json_extract({_RECORD}, '$.parentId') IS NULL OR NOT EXISTS (
    SELECT 1 FROM specs CROSS JOIN agents AS owner
        ON owner.id = json_extract(CAST(spec AS TEXT), '$.hostTree.agentId')
    WHERE specs.agent = agents.id AND (owner.ended_at IS NULL
        OR owner.ended_at >= agents.ended_at AND agents.id NOT IN (
            SELECT key FROM json_each(CAST(owner.progress AS TEXT), '$.childBranches')))))"""
# No one has looked at work that landed by itself. Two notes are too usual to ask for a look.
_NOTHING_CHECKED = NOTHING_CHECKED.replace("'", "''")
_LANDED_WITH_NOTES = f"""landing IN ('merged', 'pushed') AND json_extract({_RECORD}, '$.autoMerge')
    AND EXISTS (SELECT 1 FROM json_each({_RECORD}, '$.notes')
        WHERE instr(value, '{WAITED}') = 0 AND instr(value, '{_NOTHING_CHECKED}') = 0)"""
_RUN_STATUS = "json_extract(CAST(body AS TEXT), '$.status')"

# Each part starts from a small table or a partial index, so what was dealt with costs nothing.
# A dismissal holds for one `version` of its item.
_ENTRIES = f"""
    WITH found (kind, subject, id, project, since, version) AS (
        SELECT CASE WHEN landing = 'conflict' THEN 'conflict'
                WHEN {_FAILED} AND id IN unseen AND NOT {_IS_STEP} THEN 'failed'
                WHEN landing = 'stayedOut' THEN 'failed'
                ELSE 'unmerged' END,
            'agent', id, project, ended_at, ended_at || landing
        FROM agents INDEXED BY agents_with_open_work
        WHERE landing IN ('unmerged', 'stayedOut', 'conflict') AND {_NOT_CALLED_OFF}
            AND {_NOT_IN_USE} AND (id IN unseen OR landing != 'unmerged' OR {_NOT_FOR_PARENT})
        UNION ALL
        SELECT CASE WHEN {_FAILED} THEN 'failed' ELSE 'unread' END,
            'agent', id, project, ended_at, CAST(ended_at AS TEXT)
        FROM unseen CROSS JOIN agents ON id = agent
        WHERE ended_at IS NOT NULL AND {_NOT_CALLED_OFF} AND NOT {_IS_STEP}
            AND (landing IS NULL OR landing = 'queued' AND {_FAILED} OR {_LANDED_WITH_NOTES})
        UNION ALL
        SELECT 'failed', 'workflow', id, project, ended_at, CAST(ended_at AS TEXT)
        FROM workflow_runs INDEXED BY failed_workflow_runs WHERE {_RUN_STATUS} = 'failed'
        UNION ALL
        SELECT CASE WHEN has_failed THEN 'failed' ELSE 'unread' END,
            'workflow', id, project, ended_at, CAST(ended_at AS TEXT)
        FROM (SELECT grp, min(ended_at) AS first_end, max({_FAILED}) AS has_failed
            FROM unseen CROSS JOIN agents ON id = agent
            WHERE +grp IN (SELECT id FROM workflow_runs) AND {_NOT_CALLED_OFF} GROUP BY +grp
        ) CROSS JOIN workflow_runs ON id = grp
        WHERE ended_at >= first_end AND {_RUN_STATUS} != 'failed'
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
        self._notes = Decoder(list[str]).decode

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

    async def unseen_steps(self, run: str) -> dict[str, list[str]]:
        """The notes of each agent that the item of this workflow's run stands for."""
        sql = f"""SELECT id, coalesce(json_extract({_RECORD}, '$.notes'), '[]') FROM agents
            WHERE grp = ? AND id IN unseen AND {_IS_STEP} ORDER BY serial"""
        return await self._database.read(
            lambda db: {agent: self._notes(notes) for agent, notes in db.execute(sql, [run])}
        )

    async def projects(self) -> list[str]:
        """All in which an agent has worked."""
        sql = "SELECT DISTINCT project FROM agents"
        return await self._database.read(lambda db: [root for (root,) in db.execute(sql)])

    def dismiss(self, item_id: str, version: str) -> None:
        self._database.write("INSERT OR REPLACE INTO dismissed VALUES (?,?)", (item_id, version))


def _array(ids: Collection[str]) -> str:
    return encode_json([*ids]).decode()
