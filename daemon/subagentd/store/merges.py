"""The stored merge queues: one order for each agent, first come first served."""

from msgspec import Struct

from subagentd.store.database import Database
from subagentd.util.unicode import encode_json


class MergeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load_all(self) -> list[bytes]:
        """Blocks; for start-up."""
        sql = "SELECT body FROM merges ORDER BY serial"
        return self._database.read_now(lambda db: [body for (body,) in db.execute(sql)])

    def save(self, agent: str, order: Struct) -> None:
        sql = """INSERT INTO merges (agent, body) VALUES (?,?)
            ON CONFLICT (agent) DO UPDATE SET body = excluded.body"""
        self._database.write(sql, (agent, encode_json(order)))

    def remove(self, agent: str) -> None:
        self._database.write("DELETE FROM merges WHERE agent = ?", (agent,))
