"""The stored agents and their messages."""

import sqlite3
import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import Decoder

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.messages import Message
from subagent_protocol.records import ACTIVE, AgentRecord, Status
from subagent_protocol.results import AgentPage, TranscriptPage
from subagentd.store.database import Database, OnRefusal, Statement
from subagentd.store.overlaps import OverlapStore
from subagentd.store.queries import index_on_first, last_seq, page, where
from subagentd.util.unicode import encode_json

_SAVE = """
    INSERT INTO agents
        (id, name, project, session, grp, type, status, ended_at, landing, record, progress)
    VALUES (?,?,?,?,?,?,?,?,?,?,?)
    ON CONFLICT (id) DO UPDATE SET status = excluded.status, ended_at = excluded.ended_at,
        landing = excluded.landing, record = excluded.record, progress = excluded.progress,
        hidden = hidden AND excluded.ended_at IS NOT NULL
"""
_LOAD = "SELECT record, progress, spec FROM agents JOIN specs ON agent = id WHERE "
_MESSAGES = """SELECT position, body FROM messages
    WHERE agent = ? AND position >= ? AND position < ? ORDER BY position"""
CANDIDATES = 6


class StoredAgent(NamedTuple):
    """`progress` and `spec` are JSON that only the lifecycle reads."""

    record: AgentRecord
    progress: bytes
    spec: bytes


class Ended(NamedTuple):
    id: str
    ended_at: int
    unread: bool


class AgentStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._record = Decoder(AgentRecord).decode
        self._message: Decoder[Message] = Decoder(Message)
        self._recently_read: dict[tuple[str, str], None] = {}
        # By agent, why the store refused its latest record, or a message or the spec of its run.
        self._refused_records: dict[str, str] = {}
        self._refused_runs: dict[str, str] = {}
        self.overlaps = OverlapStore(database)
        self.stored = database.stored
        self.change_stored = database.change_stored
        self.stored_unless_full = database.stored_unless_full
        self.using_reserve = database.using_reserve
        self.when_stored = database.when_stored

    @property
    def failing(self) -> bool:
        return self._database.failure is not None

    @property
    def lacks_room(self) -> bool:
        return self._database.is_full or not self._database.reserve.is_whole

    def check_record(self, agent: str) -> None:
        """After `stored`: raises if the agent's latest record was refused."""
        if why := self._refused_records.get(agent):
            raise RpcError(ErrorKind.storage, f"The state of agent {agent} is not stored. {why}")

    def check_run(self, agent: str) -> None:
        """After `stored`: raises if a part of its run was refused. That run must do no more."""
        self.check_record(agent)
        if why := self._refused_runs.get(agent):
            raise RpcError(ErrorKind.storage, f"A part of the run is not stored. {why}")

    def save(self, record: AgentRecord, progress: Struct, earlier: object = None) -> object:
        """Given its last result as `earlier`, it does nothing while that save is still queued."""
        if self._database.will_write(record.id, earlier):
            return earlier

        def statement() -> Statement:
            self._refused_records.pop(record.id, None)
            keys = (
                record.id,
                record.name,
                record.project,
                record.session_id,
                record.group,
                record.type,
            )
            return _SAVE, (
                *keys,
                record.status.value,
                record.completed_at,
                _landing(record),
                encode_json(record),
                encode_json(progress),
            )

        on_refusal = partial(self._refused_records.__setitem__, record.id)
        self._database.write_latest(record.id, statement, on_refusal)
        return statement

    def save_spec(self, agent: str, spec: Struct) -> None:
        """It begins a run."""
        self._refused_runs.pop(agent, None)
        sql = "INSERT OR REPLACE INTO specs VALUES (?,?)"
        self._database.write(sql, (agent, encode_json(spec)), self._spoils_run(agent))

    def append(self, agent: str, position: int, message: Message) -> None:
        values = (agent, position, encode_json(message))
        self._database.write("INSERT INTO messages VALUES (?,?,?)", values, self._spoils_run(agent))

    def copy_messages(self, source: str, target: str, count: int) -> None:
        sql = """INSERT INTO messages
            SELECT ?, position, body FROM messages WHERE agent = ? AND position < ?"""
        self._database.write_slow(sql, (target, source, count), self._spoils_run(target))

    def remove(self, agent: str) -> None:
        """Its events stay, so that no subscriber meets a gap."""
        # In place of a save that may still be queued, which would bring it back.
        self._database.write_latest(agent, lambda: ("DELETE FROM agents WHERE id = ?", (agent,)))
        for table in ("specs", "messages", "unread", "unseen", "spawn_keys", "comments", "touched"):
            self._database.write_slow(f"DELETE FROM {table} WHERE agent = ?", (agent,))

    def set_unread(self, agent: str, unread: bool) -> None:
        """Of its last result, which retention keeps though later runs may have had none."""
        self._set_listed("unread", agent, unread)

    def set_unseen(self, agent: str, unseen: bool) -> None:
        """Of the end of its last run, for the inbox."""
        self._set_listed("unseen", agent, unseen)

    def mark_read(self, agent: str) -> None:
        self.set_unread(agent, False)
        self.set_unseen(agent, False)

    def _set_listed(self, table: str, agent: str, is_listed: bool) -> None:
        if is_listed:
            self._recently_read.pop((table, agent), None)
            self._database.write(f"INSERT OR IGNORE INTO {table} VALUES (?)", (agent,))
        elif (table, agent) not in self._recently_read:
            if len(self._recently_read) > 2000:
                self._recently_read.clear()
            self._recently_read[table, agent] = None  # so that reading it again writes nothing
            self._database.write(f"DELETE FROM {table} WHERE agent = ?", (agent,))

    async def is_unread(self, agent: str) -> bool:
        await self.stored()
        sql = "SELECT 1 FROM unread WHERE agent = ?"
        return bool(await self._database.read(lambda db: db.execute(sql, (agent,)).fetchone()))

    def save_key(self, key: str, digest: str, agent: str) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO spawn_keys VALUES (?,?,?)", (key, digest, agent)
        )

    def forget_key(self, key: str) -> None:
        self._database.write("DELETE FROM spawn_keys WHERE key = ?", (key,))

    async def load_key(self, key: str) -> tuple[str, str] | None:
        """The agent that was spawned with this idempotency key, and its request's digest."""
        await self.stored()
        sql = "SELECT agent, digest FROM spawn_keys WHERE key = ?"
        row = await self._database.read(lambda db: db.execute(sql, (key,)).fetchone())
        return (row[0], row[1]) if row else None

    async def ended_before(self, time: int, after: tuple[int, str]) -> list[Ended]:
        """A page of them, oldest first."""
        await self.stored_unless_full()
        sql = """SELECT id, ended_at, id IN unread FROM agents
            WHERE ended_at <= ? AND (ended_at, id) > (?, ?) ORDER BY ended_at, id LIMIT 50"""
        return await self._database.read(
            lambda db: [Ended(*row) for row in db.execute(sql, (time, *after))]
        )

    async def load(self, agent: str) -> StoredAgent:
        for stored in await self._load({"id = ?": agent}):
            return stored
        raise RpcError(ErrorKind.notFound, f"Agent {agent} has been removed.")

    async def unfinished(self) -> list[StoredAgent]:
        return await self._load({"status IN ?": [status.value for status in ACTIVE]})

    async def matching(
        self, reference: str, find_project: Callable[[], Awaitable[str | None]]
    ) -> list[AgentRecord]:
        """By id, else the newest of this name in each project, else by the start of an id."""

        def query(db: sqlite3.Connection, *attempts: dict[str, str | None]) -> list[AgentRecord]:
            for conditions in attempts:
                clause, values = where(conditions)
                if "name = ?" in conditions:
                    newest = f"SELECT max(serial) FROM agents WHERE {clause} GROUP BY +project"
                    clause = f"serial IN ({newest})"
                sql = f"SELECT record FROM agents WHERE {clause} LIMIT {CANDIDATES}"
                if rows := db.execute(sql, values).fetchall():
                    return [self._record(record) for (record,) in rows]
            return []

        if found := await self._database.read(lambda db: query(db, {"id = ?": reference})):
            return found
        project = await find_project()
        by_name = {"name = ?": reference, "+project = ?": project}
        # A short word such as "db" is more likely a mistaken name than another project's id.
        by_start = {
            "id >= ?": reference,
            "id < ?": reference + "\x7f",
            "+project = ?": project if len(reference) < 6 else None,
        }
        return await self._database.read(lambda db: query(db, by_name, by_start))

    async def count(self) -> int:
        if not self.failing:
            await self.stored()
        sql = "SELECT count(*) FROM agents"
        return await self._database.read(lambda db: int(db.execute(sql).fetchone()[0]))

    async def list_page(
        self,
        *,
        project: str | None,
        session: str | None,
        group: str | None,
        statuses: Iterable[Status] | None,
        type_name: str | None,
        before: int | None,
        limit: int,
    ) -> AgentPage:
        wanted = None if statuses is None else set(statuses)
        filters: list[tuple[str, object]] = [
            ("session = ? AND NOT hidden", session),
            ("grp = ?", group),
            ("project = ?", project),
            ("type = ?", type_name),
        ]
        if wanted is not None:
            # Few agents are active, and most have completed.
            rank = 0 if wanted.issubset(ACTIVE) else 4 if Status.COMPLETED in wanted else 3
            filters.insert(rank, ("status IN ?", [status.value for status in wanted]))
        clause, values = where({**index_on_first(filters), "serial < ?": before})

        def query(db: sqlite3.Connection) -> AgentPage:
            sql = f"SELECT serial, record FROM agents WHERE {clause} ORDER BY serial DESC LIMIT ?"
            rows, more = page(db.execute(sql, [*values, limit + 1]), limit)
            records = [self._record(record) for _, record in rows]
            return AgentPage(records, last_seq(db), rows[-1][0] if more else None)

        return await self._database.read(query)

    async def transcript(self, agent: str, start: int, limit: int) -> TranscriptPage:
        def query(db: sqlite3.Connection) -> TranscriptPage:
            rows, more = page(db.execute(_MESSAGES, (agent, start, sys.maxsize)), limit)
            messages = [self._message.decode(body) for _, body in rows]
            return TranscriptPage(messages, last_seq(db), rows[-1][0] + 1 if more else None)

        return await self._database.read(query)

    async def history(
        self, agent: str, start: int, also: Iterable[int] = ()
    ) -> list[tuple[int, Message]]:
        """The messages from `start` on, after those at the earlier positions in `also`."""
        ranges = [(position, position + 1) for position in also if position < start]

        def query(db: sqlite3.Connection) -> list[tuple[int, Message]]:
            return [
                (position, self._message.decode(body))
                for bounds in (*ranges, (start, sys.maxsize))
                for position, body in db.execute(_MESSAGES, (agent, *bounds))
            ]

        await self.stored(patient=True)
        return await self._database.read(query)

    def _spoils_run(self, agent: str) -> OnRefusal:
        return partial(self._refused_runs.__setitem__, agent)

    async def _load(self, conditions: dict[str, object]) -> list[StoredAgent]:
        clause, values = where(conditions)
        rows = await self._database.read(lambda db: db.execute(_LOAD + clause, values).fetchall())
        return [StoredAgent(self._record(record), *rest) for record, *rest in rows]


def _landing(record: AgentRecord) -> str | None:
    """For the inbox. `stayedOut` is work that was to land by itself, and did not."""
    if not (record.status.ended and (landing := record.landing)):
        return None
    was_due = record.auto_merge and record.status.succeeded and landing.reason
    return "stayedOut" if was_due and landing.state == "unmerged" else landing.state
