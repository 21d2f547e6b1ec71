"""The database's tables, and opening it safely."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from subagent_protocol.errors import RpcError

# By the format that each makes. A released script never changes; a new format is a new script.
MIGRATIONS = {
    3: """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    INSERT INTO meta VALUES ('storeId', lower(hex(randomblob(8))));

    CREATE TABLE agents (
        serial INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT,
        project TEXT NOT NULL,
        session TEXT,
        type TEXT NOT NULL COLLATE NOCASE,
        status TEXT NOT NULL,
        ended_at INTEGER,
        hidden INTEGER NOT NULL DEFAULT 0,  -- from its session's view
        record BLOB NOT NULL,
        progress BLOB NOT NULL,
        grp TEXT
    );
    CREATE INDEX agents_by_name ON agents (name) WHERE name IS NOT NULL;
    CREATE INDEX agents_by_project ON agents (project);
    CREATE INDEX agents_by_session ON agents (session) WHERE session IS NOT NULL;
    CREATE INDEX agents_by_end ON agents (ended_at, id) WHERE ended_at IS NOT NULL;
    CREATE INDEX agents_by_status ON agents (status);
    CREATE INDEX agents_by_group ON agents (grp) WHERE grp IS NOT NULL;
    CREATE INDEX agents_by_type ON agents (type);

    -- Apart from `agents`, whose rows are rewritten every turn.
    CREATE TABLE specs (agent TEXT NOT NULL UNIQUE, spec BLOB NOT NULL);

    CREATE TABLE unread (agent TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE spawn_keys (key TEXT PRIMARY KEY, digest TEXT, agent TEXT UNIQUE);

    CREATE TABLE messages (
        agent TEXT NOT NULL,
        position INTEGER NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (agent, position)
    );

    CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        agent TEXT,
        project TEXT,
        session TEXT,
        body BLOB NOT NULL
    );
    CREATE INDEX events_by_agent ON events (agent);

    CREATE TABLE sessions (id TEXT PRIMARY KEY, used_at INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE TABLE session_messages (session TEXT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX session_messages_by_session ON session_messages (session);

    CREATE TABLE usage (
        day TEXT, project TEXT, type TEXT, model TEXT,
        requests INTEGER, unpriced INTEGER,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, cost REAL,
        PRIMARY KEY (day, project, type, model)
    ) WITHOUT ROWID;

    CREATE TABLE trust (project TEXT NOT NULL, request TEXT NOT NULL);
    CREATE TABLE groups (project TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (name, project));
    CREATE TABLE schedules (id TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
    4: """
    CREATE TABLE grants (project TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
    5: """
    CREATE TABLE merges (
        serial INTEGER PRIMARY KEY, agent TEXT NOT NULL UNIQUE, body BLOB NOT NULL
    );
    CREATE TABLE comments (
        agent TEXT, number INTEGER, body BLOB NOT NULL, PRIMARY KEY (agent, number)
    );
    CREATE TABLE touched (agent TEXT, task TEXT, repository TEXT, path TEXT);
    CREATE INDEX touched_by_agent ON touched (agent);
    CREATE INDEX touched_by_path ON touched (repository, path);
    CREATE TABLE workflow_runs (
        serial INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        project TEXT NOT NULL,
        workflow TEXT NOT NULL,
        ended_at INTEGER,
        body BLOB NOT NULL
    );
    """,
    6: """
    ALTER TABLE usage RENAME TO old_usage;
    CREATE TABLE usage (
        day TEXT, project TEXT, type TEXT, model TEXT, agent TEXT, grp TEXT, name TEXT,
        requests INTEGER, unpriced INTEGER,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, cost REAL,
        PRIMARY KEY (day, project, type, model, agent, grp)
    ) WITHOUT ROWID;
    INSERT INTO usage SELECT day, project, type, model, '', '', NULL,
        requests, unpriced, input, output, cache_read, cache_write, cost FROM old_usage;
    DROP TABLE old_usage;
    """,
    7: """
    -- Of an ended agent. Before format 5, a record had only its branch.
    ALTER TABLE agents ADD COLUMN landing TEXT;
    UPDATE agents
    SET landing = coalesce(json_extract(CAST(record AS TEXT), '$.landing.state'), 'unmerged')
    WHERE ended_at IS NOT NULL AND json_valid(CAST(record AS TEXT))
        AND json_extract(CAST(record AS TEXT), '$.worktree.branch') IS NOT NULL;
    CREATE INDEX agents_with_open_work ON agents (ended_at)
        WHERE landing IN ('unmerged', 'stayedOut', 'conflict');
    CREATE INDEX failed_workflow_runs ON workflow_runs (ended_at)
        WHERE json_extract(CAST(body AS TEXT), '$.status') = 'failed';
    CREATE TABLE unseen (agent TEXT PRIMARY KEY) WITHOUT ROWID;
    INSERT INTO unseen SELECT agent FROM unread;
    CREATE TABLE dismissed (id TEXT PRIMARY KEY, version TEXT NOT NULL) WITHOUT ROWID;
    CREATE TRIGGER agent_removed AFTER DELETE ON agents
        BEGIN DELETE FROM dismissed WHERE id = old.id; END;
    CREATE TRIGGER workflow_run_removed AFTER DELETE ON workflow_runs
        BEGIN DELETE FROM dismissed WHERE id = old.id; END;
    CREATE TRIGGER schedule_removed AFTER DELETE ON schedules
        BEGIN DELETE FROM dismissed WHERE id = old.id; END;
    """,
    8: "ALTER TABLE usage ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0;",
}
OLDEST_FORMAT, FORMAT = min(MIGRATIONS), max(MIGRATIONS)


class UnusableStore(Exception):
    """The database was left as it is."""


def is_damage(error: BaseException | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_lack_of_room(error: BaseException) -> bool:
    """A quota, and a WAL index that cannot grow, are reported as I/O errors."""
    code = getattr(error, "sqlite_errorcode", 0)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


def damaged(path: Path, sign: object) -> str:
    return (
        f"{path} is damaged ({sign}). With the daemon stopped, restore a backup, try sqlite3's "
        ".recover on a copy, or move it and its -wal file away to start afresh."
    )


@contextmanager
def refusing_faults(path: Path) -> Iterator[None]:
    """For start-up, which reads only what it needs, and so may meet damage at any step."""
    try:
        yield
    except (sqlite3.Error, RpcError) as error:
        cause = error.__cause__ or error
        if is_damage(cause):
            raise UnusableStore(damaged(path, cause)) from error
        if isinstance(error, RpcError):
            raise UnusableStore(error.message) from error
        raise UnusableStore(
            f"{path} cannot be used: {error}. Check its permissions and that disk's space, and "
            "close any program that has it open."
        ) from error


def verify(path: Path, seconds: float) -> bool:
    """Blocks. Reads every page, or raises UnusableStore. False if the time ran out first."""
    deadline = time.monotonic() + seconds
    with (
        refusing_faults(path),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection,
    ):
        _format_of(connection, path)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        try:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                return False
            raise
    if verdict != "ok":
        raise UnusableStore(damaged(path, verdict.splitlines()[-1]))
    return True


def _format_of(connection: sqlite3.Connection, path: Path) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    is_ours = version > 0 and {"meta", "agents", "specs"} <= names
    if not is_ours and (version or names):
        raise UnusableStore(
            f"{path} is another program's database. Move it away, or set SUBAGENTD_HOME to "
            "another folder."
        )
    if version > FORMAT:
        raise UnusableStore(
            f"{path} was written by a newer subagentd (format {version}; this one reads up to "
            f"{FORMAT}). Upgrade subagentd, or move the file away to start afresh."
        )
    if 0 < version < OLDEST_FORMAT:
        raise UnusableStore(
            f"{path} was written before subagentd's first release (format {version}; this one "
            f"reads {OLDEST_FORMAT} to {FORMAT}). Move it and its -wal file away to start afresh."
        )
    return int(version)


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    # With WAL, a commit survives the daemon's death at once and a power cut after a checkpoint.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA temp_store = MEMORY")  # so that it needs no further descriptor
    return connection


def open_current(path: Path) -> sqlite3.Connection:
    """Blocks. Creates the database, or migrates it to the current version."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        raise UnusableStore(f"{path} cannot be opened: {error.strerror}.") from error
    with refusing_faults(path):
        connection = connect(path)
        version = _format_of(connection, path)
        if not version:  # only an empty database takes it without a VACUUM
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("PRAGMA journal_mode = WAL")
        for number, script in MIGRATIONS.items():
            if number > version:
                connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    # Spilling would write to the disk on the loop; only COMMIT may, and it runs in a thread.
    connection.execute("PRAGMA cache_spill = OFF")
    connection.execute("PRAGMA busy_timeout = 0")  # nor may it wait there for another program
    # Some builds overwrite every freed page, so that deleting takes as much room as it frees.
    connection.execute("PRAGMA secure_delete = FAST")
    connection.execute("PRAGMA journal_size_limit = 16777216")
    return connection
