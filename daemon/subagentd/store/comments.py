"""The stored review comments that have not been sent."""

from collections.abc import Iterable

from msgspec.json import decode

from subagent_protocol.comments import Comment
from subagentd.store.database import Database
from subagentd.util.unicode import encode_json


class CommentStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.change_stored = database.change_stored

    async def load(self, agent: str) -> list[Comment]:
        await self._database.stored()
        sql = "SELECT body FROM comments WHERE agent = ? ORDER BY number"
        rows = await self._database.read(lambda db: db.execute(sql, (agent,)).fetchall())
        return [decode(body, type=Comment) for (body,) in rows]

    def add(self, agent: str, comment: Comment) -> None:
        values = (agent, comment.number, encode_json(comment))
        self._database.write("INSERT INTO comments VALUES (?,?,?)", values)

    def remove(self, agent: str, comments: Iterable[Comment]) -> None:
        sql = "DELETE FROM comments WHERE agent = ? AND number = ?"
        for comment in comments:
            self._database.write(sql, (agent, comment.number))
