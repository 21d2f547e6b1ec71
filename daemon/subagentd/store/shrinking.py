"""Giving the store's free pages back to the disk, in steps between the commits."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple, TypeVar

from subagentd.store import reserve, schema
from subagentd.store.database import Database
from subagentd.util.metrics import store_size

T = TypeVar("T")

STEP_PAGES = 256
HOLD_SECONDS = 0.25
"""How long a rebuild may keep a change from being stored."""
_TRUNCATE_ATTEMPTS = 20
_TRUNCATE_PAUSE_SECONDS = 0.01
_REBUILD = "The store must be rebuilt once before it can shrink"


class _Space(NamedTuple):
    used: int
    free: int
    can_shrink: bool


class Shrinker:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def size(self) -> int:
        return await asyncio.to_thread(store_size, self._database.path)

    async def shrink(self) -> str | None:
        """Returns why it could not, if so. Free pages that stay are used again."""
        try:
            try:
                return await self._release_pages()
            finally:  # a failure may have left much in the WAL
                await self._empty_wal()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                return f"{_REBUILD}, and that gave way to other work. Run gc when no agent runs."
            return f"The store could not shrink: {error}."

    async def _release_pages(self) -> str | None:
        space = await self._step(_space)
        if space.can_shrink:
            while space.free:
                space = await self._step(_release_some)
        elif space.free > space.used // 10:
            needed = 2 * space.used - reserve.FILES * reserve.FILE_BYTES
            if not await asyncio.to_thread(self._database.reserve.has_room, needed):
                return f"{_REBUILD}, which needs {2 * space.used >> 20} MiB of free disk space."
            await self._step(self._rebuild)
        return None

    async def _empty_wal(self) -> None:
        for _ in range(_TRUNCATE_ATTEMPTS):
            if not await self._step(_truncate_wal):
                return
            await asyncio.sleep(_TRUNCATE_PAUSE_SECONDS)

    async def _step(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def with_reserve(writer: sqlite3.Connection) -> T:
            while True:
                try:
                    return work(writer)
                except sqlite3.Error as error:
                    if not (schema.is_lack_of_room(error) and self._database.reserve.draw()):
                        raise

        await self._database.stored_unless_full()  # so that changes and steps take turns
        return await self._database.between_commits(with_reserve)

    def _rebuild(self, _writer: sqlite3.Connection) -> None:
        """Only VACUUM can turn auto_vacuum on. It is all or nothing, so it can be given up."""
        unwanted_at = time.monotonic()

        def must_give_way() -> bool:
            nonlocal unwanted_at
            if not self._database.is_wanted:
                unwanted_at = time.monotonic()
            return time.monotonic() - unwanted_at > HOLD_SECONDS

        # Not on the writer, whose settings would keep the whole copy in memory.
        connection = sqlite3.connect(self._database.path, timeout=0, isolation_level=None)
        with closing(connection):
            connection.set_progress_handler(must_give_way, 100)
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")


def _space(db: sqlite3.Connection) -> _Space:
    pragmas = ("page_count", "freelist_count", "page_size", "auto_vacuum")
    pages, free, size, mode = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
    return _Space((pages - free) * size, free * size, bool(mode))


def _release_some(db: sqlite3.Connection) -> _Space:
    # The file is cut only by a checkpoint, which also lets the next step reuse the WAL.
    db.executescript(f"PRAGMA incremental_vacuum({STEP_PAGES}); PRAGMA wal_checkpoint(PASSIVE)")
    return _space(db)


def _truncate_wal(db: sqlite3.Connection) -> bool:
    """Returns whether a reader was in the way."""
    return bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
