"""The stored runs of workflows. Their bodies are JSON that only the workflows read."""

from msgspec import Struct

from subagent_protocol.spelling import fold
from subagentd.store.database import Database
from subagentd.store.queries import where
from subagentd.util.unicode import encode_json

_EXPIRED = """ended_at <= ? AND NOT EXISTS
    (SELECT 1 FROM agents WHERE grp = workflow_runs.id)"""


class WorkflowRunStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.stored, self.change_stored = database.stored, database.change_stored

    @property
    def is_failing(self) -> bool:
        return bool(self._database.failure)

    def load_open(self) -> dict[str, bytes]:
        """By id. Blocks; for start-up."""
        sql = "SELECT id, body FROM workflow_runs WHERE ended_at IS NULL ORDER BY serial"
        return self._database.read_now(lambda db: dict(db.execute(sql)))

    async def load(
        self,
        *,
        run: str | None = None,
        project: str | None = None,
        workflow: str | None = None,
        limit: int = 1,
    ) -> list[bytes]:
        """Newest first."""
        await self._database.stored_unless_full()
        clause, values = where(
            {"id = ?": run, "project = ?": project, "workflow = ?": workflow and fold(workflow)}
        )
        sql = f"SELECT body FROM workflow_runs WHERE {clause} ORDER BY serial DESC LIMIT ?"
        return await self._database.read(
            lambda db: [body for (body,) in db.execute(sql, [*values, limit])]
        )

    def save(
        self, run: str, project: str, workflow: str, ended_at: int | None, body: Struct
    ) -> None:
        sql = """INSERT INTO workflow_runs (id, project, workflow, ended_at, body)
            VALUES (?,?,?,?,?)
            ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, body = excluded.body"""
        self._database.write_latest(
            ("workflow run", run),
            lambda: (sql, (run, project, fold(workflow), ended_at, encode_json(body))),
        )

    def remove_ended(self, before: int) -> None:
        """With their groups. A run stays for as long as one of its agents does."""
        sql = f"DELETE FROM groups WHERE name IN (SELECT id FROM workflow_runs WHERE {_EXPIRED})"
        self._database.write_slow(sql, (before,))
        self._database.write_slow(f"DELETE FROM workflow_runs WHERE {_EXPIRED}", (before,))
