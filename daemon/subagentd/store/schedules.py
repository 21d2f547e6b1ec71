"""The stored schedules."""

from msgspec.json import decode, encode

from subagent_protocol.params import Spawn
from subagent_protocol.schedules import Schedule
from subagent_protocol.wire import Wire
from subagent_protocol.workflows import RunWorkflow
from subagentd.store.database import Database


class Entry(Wire):
    """It has `spawn` or `workflow`, which holds no secret."""

    schedule: Schedule
    spawn: Spawn | None = None
    proxies: dict[str, str] = {}
    """The caller's that need a login, without it."""
    workflow: RunWorkflow | None = None


class ScheduleStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.change_stored = database.change_stored

    def load_all(self) -> list[Entry]:
        """Blocks; for start-up."""
        rows = self._database.read_now(
            lambda db: db.execute("SELECT body FROM schedules").fetchall()
        )
        return [decode(body, type=Entry) for (body,) in rows]

    def save(self, entry: Entry) -> None:
        sql = "INSERT INTO schedules VALUES (?,?) ON CONFLICT DO UPDATE SET body = excluded.body"
        self._database.write(sql, (entry.schedule.id, encode(entry)))

    def remove(self, schedule_id: str) -> None:
        self._database.write("DELETE FROM schedules WHERE id = ?", (schedule_id,))
