"""The files that open branches touch. Overlaps are found when asked for, so none is stored."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

from subagent_protocol.records import AgentRecord, Overlap
from subagentd.store.database import Database
from subagentd.util.unicode import encode_json

MAX_FILES = 5000
MAX_OVERLAPS = 10
SHOWN_FILES = 5

# The inner limit keeps a file that every branch touches as cheap as any other.
_SHARED = f"""
    SELECT other.agent, name, mine.path FROM touched AS mine
    CROSS JOIN touched AS other ON other.rowid IN (
        SELECT rowid FROM touched
        WHERE repository = mine.repository AND path = mine.path AND task != mine.task
        LIMIT {MAX_OVERLAPS + 1}
    )
    CROSS JOIN agents ON id = other.agent
    WHERE mine.agent = ?
"""


class OverlapStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set_files(self, record: AgentRecord, repository: str, files: Sequence[str]) -> None:
        self.clear(record.id)
        task = record.attempt.task if record.attempt else record.id
        sql = "INSERT INTO touched SELECT ?, ?, ?, value FROM json_each(?)"
        paths = encode_json(files[:MAX_FILES]).decode()
        self._database.write(sql, (record.id, task, repository, paths))

    def clear(self, agent: str) -> None:
        self._database.write("DELETE FROM touched WHERE agent = ?", (agent,))

    async def find(self, agents: Sequence[str]) -> list[list[Overlap]]:
        """For each, those that share most files first. One over MAX_OVERLAPS shows a cut."""
        return await self._database.read(lambda db: [overlaps_of(db, agent) for agent in agents])


def overlaps_of(db: sqlite3.Connection, agent: str) -> list[Overlap]:
    shared: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
    for other, name, path in db.execute(_SHARED, (agent,)):
        shared[other, name].append(path)
    most = sorted(shared, key=lambda other: -len(shared[other]))[: MAX_OVERLAPS + 1]
    return [Overlap(*other, sorted(shared[other])[:SHOWN_FILES]) for other in most]
