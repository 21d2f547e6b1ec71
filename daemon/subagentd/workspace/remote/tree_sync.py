"""Keeps one pod's copy of a tree in step with the tree, which is the truth."""

import asyncio
import contextlib
import itertools
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from subagentd.policy.path_rules import PathRules
from subagentd.policy.tree_notes import TreeNotes
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote import incoming
from subagentd.workspace.remote.connection import Connection, HelperFailed
from subagentd.workspace.remote.engine import EngineError
from subagentd.workspace.remote.helper import change_sets
from subagentd.workspace.remote.helper.change_sets import Entry
from subagentd.workspace.remote.helper.tracker import Tracker, is_own_to_each_end, parents
from subagentd.workspace.remote.incoming import LIMITS, Judge, Refusal
from subagentd.workspace.remote.source import Hidden, TreeSource

T = TypeVar("T")

_IN_MEMORY_BYTES = 1 << 20
_BATCH_PATHS = 4000
# Beside their content, entries have names, and some content does not compress.
_MAX_SENT_BYTES = 2 * LIMITS.bytes
_TOO_MANY = f"over {LIMITS.entries} files have changed. Remove them, or have git ignore them"


class TreeSync:
    def __init__(
        self,
        connection: Connection,
        root: str,
        source: TreeSource,
        rules: PathRules | None,
        journals: Path,
    ) -> None:
        self.connection = connection
        self.tracker = Tracker(root, source.git, self._skips)
        """Blocks to make."""
        self.has_jobs = False
        """Something may be changing files there between calls."""
        self._root = root
        self._source = source
        is_caseless = os.path.lexists(f"{root}/.GIT")
        self._spelled: Callable[[str], str] = incoming.as_any_disk_reads_it if is_caseless else str
        self._kept_home = set(map(self._spelled, source.kept_home))
        self._protected = [*map(incoming.as_any_disk_reads_it, source.protected)]
        self._hiding = rules if rules and rules.hides_any else None
        self._hides_in_git = bool(self._hiding) or source.has_lent_in_history
        self._journals = journals
        self._lock = asyncio.Lock()

    async def close(self) -> None:
        await _in_thread(self.tracker.close)  # the kernel takes a while to drop its watches

    def _skips(self, path: str, is_folder: bool) -> bool:
        return is_own_to_each_end(path) or self._hides(path, is_folder)

    def _hides(self, path: str, is_folder: bool) -> bool:
        if self._is_kept_home(path):
            return True
        hiding, whole = self._hiding, f"{self._root}/{path}"
        is_gits = path.partition("/")[0] == ".git"
        return bool(
            hiding and not is_gits and hiding.naming("deny", "Read", whole, is_folder=is_folder)
        )

    def _is_kept_home(self, path: str) -> bool:
        kept, path = self._kept_home, self._spelled(path)
        return bool(kept) and not kept.isdisjoint((path, *parents(path)))

    async def send_all(self) -> None:
        """To a new pod. While it takes one batch of files, the next is made ready."""
        source, call, hidden = self._source, self.connection.call, Hidden()
        if self._hides_in_git:
            hidden = await _in_thread(source.find_hidden, self._hides)
            self._kept_home.update(hidden.object_files)

        async def send_history() -> list[str]:
            async with self._spool() as pack:
                shallow = await _in_thread(source.write_history, pack, hidden)
                pack.seek(0)
                missing = await call(
                    "prepare",
                    list[str],
                    given=pack,
                    from_home_only=incoming.FROM_HOME_ONLY,
                    object_format=source.object_format,
                    ignores=source.ignores,
                )
            if missing:
                raise EngineError(f"its image lacks {' and '.join(missing[:2])[:100]}")
            return shallow

        def find_batches() -> list[list[str]]:
            self.tracker.keep(TreeNotes(self._root).written())
            paths = sorted(path for path, is_there in self.tracker.changes().items() if is_there)
            return [paths[at : at + _BATCH_PATHS] for at in range(0, len(paths), _BATCH_PATHS)]

        async def send_batch(file: IO[bytes]) -> None:
            if failed := await call("take", dict[str, str], given=file, is_new=True):
                path, why = next(iter(failed.items()))
                raise EngineError(f"{path[:200]} could not be sent: {why[:200]}")

        async with _meanwhile(find_batches) as finding:
            shallow = await send_history()
        async with self._spool() as first, self._spool() as second:
            packed = None
            for batch, file in zip(finding.result(), itertools.cycle((first, second))):
                async with _meanwhile(self._pack, dict.fromkeys(batch, True), file):
                    if packed:
                        await send_batch(packed)
                packed = file
            if packed:
                await send_batch(packed)
        blobs, paths, patterns, *_ = hidden
        await call(
            "begin", type(None), shallow=shallow, blobs=blobs, paths=paths, patterns=patterns
        )

    async def push(self, written: Iterable[str] = ()) -> dict[str, str]:
        """Send what has changed at home. Returns what the pod could not take, and why."""

        def find() -> dict[str, bool]:
            self.tracker.keep(written)
            return self.tracker.changes()

        async def exchange() -> dict[str, str]:
            async with self._exchanging():
                changes = await _in_thread(find)
                # Someone has used git at home. Only a start sorts out what such objects hold.
                if self._hides_in_git and any(map(self._is_new_object, changes)):
                    raise self.connection.lose("git was used in its worktree")
                return await self._send(changes)

        return await self.connection.finishing(exchange())

    def _is_new_object(self, path: str) -> bool:
        return path.startswith(".git/objects/") and not self.tracker.holds(path)

    async def pull(self, judge: Judge, *, thorough: bool = False) -> dict[str, Refusal]:
        """Bring its changes home, and undo there the ones that are refused, which it returns."""

        def judge_all(entry: Entry) -> Refusal | None:
            if self._is_kept_home(entry.path):
                return Refusal("", False)
            return incoming.judge_by_target(entry, self._protected) or judge(entry)

        async def exchange() -> dict[str, Refusal]:
            async with self._exchanging(), self._download() as (sent, output):
                count = await self.connection.call(
                    "give",
                    int,
                    output=output,
                    thorough=thorough,
                    most_bytes=LIMITS.bytes,
                    most=LIMITS.entries,
                )
                if not 0 < count <= LIMITS.entries:
                    return {".": Refusal(_TOO_MANY, False)} if count else {}
                sent.seek(0)
                arguments = sent, self._root, self._journals, judge_all, self.tracker.note
                refused = await _in_thread(incoming.bring_home, *arguments)
                await self._send(await _in_thread(self._undoing, refused))
                return refused

        return await self.connection.finishing(exchange())

    def _undoing(self, refused: Mapping[str, Refusal]) -> dict[str, bool]:
        holds = self.tracker.holds
        return {path: holds(path) for path, how in refused.items() if how.is_undone or holds(path)}

    async def put(self, entries: Iterable[Entry]) -> None:
        """Files outside the tree, or in its ignored folders. `entries` may block."""
        async with self._spool() as file:
            await _in_thread(change_sets.write, entries, file)
            file.seek(0)
            for path, why in (
                await self.connection.call("put", dict[str, str], given=file)
            ).items():
                raise HelperFailed(f"{why[:200]}: /{path[:1000]}")

    async def fetch(self, path: str, wanted: str, into: str, limits: change_sets.Limits) -> None:
        """Copy a path of the pod's to the same path below `into`."""

        def unpack(sent: IO[bytes]) -> None:
            sent.seek(0)
            entries = (e for e in change_sets.read(sent, limits) if e.kind != change_sets.LINK)
            if failed := change_sets.apply(into, entries, lambda *_: None):
                raise HelperFailed(next(iter(failed.values()))[:200])

        async with self._download() as (sent, output):
            await self.connection.call("copy", type(None), output=output, path=path, wanted=wanted)
            try:
                await _in_thread(unpack, sent)
            except incoming.UNREADABLE as error:
                raise HelperFailed(f"It could not be fetched: {error}") from error

    @contextlib.asynccontextmanager
    async def _spool(self) -> AsyncIterator[IO[bytes]]:
        folder = str(self._journals.parent)
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder) as file:
            try:
                yield file
            finally:
                if file.name is not None:  # it is on the disk, and freeing that takes a while
                    await _in_thread(file.close)

    @contextlib.asynccontextmanager
    async def _exchanging(self) -> AsyncIterator[None]:
        """After any fault, neither end knows what the other has."""
        async with self._lock:
            try:
                yield
            except (HelperFailed, *incoming.UNREADABLE) as error:
                how = f"its files could not be kept in step ({error})"
                raise self.connection.lose(how) from error

    @contextlib.asynccontextmanager
    async def _download(self) -> AsyncIterator[tuple[IO[bytes], Callable[[bytes], Any]]]:
        async def keep(chunk: bytes) -> None:
            if (size := file.tell() + len(chunk)) > _MAX_SENT_BYTES:
                raise self.connection.lose("it sent too much")
            if size > _IN_MEMORY_BYTES:
                await _in_thread(file.write, chunk)
            else:
                file.write(chunk)

        async with self._spool() as file:
            yield file, keep

    async def _send(self, changes: Mapping[str, bool]) -> dict[str, str]:
        if not changes:
            return {}
        async with self._spool() as file:
            await _in_thread(self._pack, changes, file)
            failed = await self.connection.call("take", dict[str, str], given=file)
        self.tracker.doubt(failed.keys() & changes.keys())
        return failed

    def _pack(self, changes: Mapping[str, bool], file: IO[bytes]) -> None:
        file.seek(0)
        change_sets.write(self.tracker.entries(changes), file)
        file.truncate()
        file.seek(0)


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await uninterrupted(asyncio.to_thread(partial(function, *arguments)))


@contextlib.asynccontextmanager
async def _meanwhile(function: Callable[..., T], *arguments: Any) -> AsyncIterator[asyncio.Task[T]]:
    task = asyncio.create_task(_in_thread(function, *arguments))
    try:
        yield task
    finally:
        await uninterrupted(task)
