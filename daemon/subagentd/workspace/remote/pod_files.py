"""Lets the file tools, which run at home, use what only the pod has.

The tree's own files are read and written where they lie. Any other path, such as a dependency or
one in /tmp, is copied to a scratch folder for the call, and what the tool writes there goes back.
"""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from subagent_protocol.patches import APPLY_PATCH, patch_in, paths_in
from subagentd.config.rules.definitions import Rule
from subagentd.policy.path_rules import PathRules
from subagentd.policy.rules import is_within
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.rule_guard import left_out_of_searches
from subagentd.workspace.remote.helper import change_sets, lookup
from subagentd.workspace.remote.helper.tracker import parents
from subagentd.workspace.remote.tree_sync import TreeSync

_WANTED = {"ls": lookup.LISTING, "find": lookup.NAMES}


@dataclass
class FileCall:
    places: dict[str, str] = field(default_factory=dict)
    """Where the tool is to look, by a path as the model gave it."""
    real: dict[str, str] = field(default_factory=dict)
    """Where those lead in the pod."""
    copies: str = ""
    """The scratch folder, which stands for the pod's root."""
    links: set[str] = field(default_factory=set)
    """Those of the given paths whose last part is one. Only a patch asks."""
    written: set[str] = field(default_factory=set)
    sync: TreeSync | None = None
    """Of the pod that the copies came from."""

    def in_pod(self, text: str) -> str:
        return (
            text.replace(f"{self.copies}/", "/").replace(self.copies, "/") if self.copies else text
        )

    @property
    def changed_copies(self) -> list[str]:
        """From the pod's root."""
        inside = (path for path in self.written if self.copies and is_within(path, self.copies))
        return [path[len(self.copies) + 1 :] for path in inside]

    def entries(self) -> Iterator[change_sets.Entry]:
        """Blocks."""
        changes = dict.fromkeys(self.changed_copies, True)
        yield from change_sets.entries_of(self.copies, changes, lambda *_: None)


# Calls run side by side.
_CALL: ContextVar[FileCall | None] = ContextVar("file_call", default=None)


class PodFileView(FileView):
    @contextlib.asynccontextmanager
    async def for_call(
        self,
        tool: str,
        arguments: dict[str, Any],
        current: TreeSync | None,
        ready: Callable[[], Awaitable[TreeSync]],
    ) -> AsyncIterator[FileCall]:
        """Raises what the pod's connection does."""
        call = FileCall()
        try:
            for path in _paths_of(tool, arguments):
                if not self._is_at_home(path, current if tool != "ls" else None):
                    await self._find_in_pod(path, tool, call, await ready())
            token = _CALL.set(call)
            try:
                yield call
            finally:
                _CALL.reset(token)
        finally:
            if call.copies:
                await asyncio.to_thread(shutil.rmtree, call.copies, ignore_errors=True)

    def _is_at_home(self, path: str, sync: TreeSync | None) -> bool:
        """Does not touch the disk, so that reading the tree's files costs next to nothing."""
        absolute, policy = super()._absolute(path), self.reading
        if ".." in absolute.split("/"):
            return False
        if is_within(absolute := os.path.normpath(absolute), policy.scratch):
            return True
        if is_within(on_host := self.on_host(absolute), policy.root):
            return bool(sync and sync.tracker.holds_plain(on_host[len(policy.root) + 1 :]))
        access, checkout = self._context.access, self._context.isolated_from or policy.root
        lent = checkout, *access.readable, *access.writable, *(access.readable_paths or ())
        return any(is_within(each, top) for each in (absolute, on_host) for top in lent)

    async def _find_in_pod(self, path: str, tool: str, call: FileCall, sync: TreeSync) -> None:
        root = self.in_shell(self.reading.root)
        given = path if f"{path}/".startswith("~/") else os.path.join(self.cwd, path)
        locate = partial(sync.connection.call, "locate", tuple[str, str])
        found, there = await locate(path=given)
        call.real[path] = real = _absolute(root, found)
        if tool == APPLY_PATCH:
            folder, name = os.path.split(given)
            if _absolute(root, os.path.join((await locate(path=folder))[0], name)) != real:
                call.links.add(path)
        if tool != "ls" and await asyncio.to_thread(self._belongs_to_tree, found, there, sync):
            call.places[path] = real
            return
        call.copies = call.copies or await asyncio.to_thread(self._new_folder)
        call.places[path], call.sync = f"{call.copies}{real}", sync
        await sync.fetch(real, _WANTED.get(tool, lookup.CONTENTS), call.copies, lookup.LIMITS)
        if rules := self.reading.path_rules:
            await asyncio.to_thread(self._drop_denied, rules, tool, call.copies, real)

    def _drop_denied(self, rules: PathRules, tool: str, copies: str, real: str) -> None:
        """Blocks. Listings and searches filter by path, and no rule names that of a copy."""
        unsearched = left_out_of_searches(rules, self._stood_for(real))
        for folder, folders, files in os.walk(copies + real):
            for names, is_folder in (folders, True), (files, False):
                for copy in (os.path.join(folder, name) for name in names):
                    path = self._stood_for(copy.removeprefix(copies))
                    if rules.naming("deny", "Read", path, is_folder=is_folder) or (
                        tool != "ls" and unsearched.matches(path, is_folder=is_folder)
                    ):
                        (shutil.rmtree if is_folder else os.unlink)(copy)

    def _stood_for(self, real: str) -> str:
        """The name by which rules know a path of the pod's."""
        return one_path.on_host(real) if (one_path := self.one_path) else real

    def _belongs_to_tree(self, found: str, there: str, sync: TreeSync) -> bool:
        """Blocks. Both ends have it, or it is new to both, in a folder that they share."""
        if os.path.isabs(found) or ".." in found.split("/") or not sync.tracker.holds(there):
            return False
        new = [each for each in (found, *parents(found)) if len(each) > len(there)]
        return not (new and os.path.lexists(f"{self.reading.root}/{new[-1]}"))

    def _new_folder(self) -> str:
        return os.path.realpath(tempfile.mkdtemp(prefix="pod-", dir=self.scratch()))

    def writable(self, path: str) -> str:
        target = super().writable(path)
        stood_for = self._stood_for(real := self.original(target))
        if self._writing and real != target and is_within(stood_for, self.reading.root):
            self._writing.check_write(stood_for)
        if call := _CALL.get():
            call.written.add(target)
        return target

    def is_link(self, path: str) -> bool:
        call = _CALL.get()
        return path in call.links if call and path in call.real else super().is_link(path)

    def original(self, path: str) -> str:
        call = _CALL.get()
        if call and call.copies and is_within(path, call.copies):
            return path.removeprefix(call.copies) or "/"
        return path

    def names(self, path: str, location: str) -> tuple[str, ...]:
        """A copy's own is new in each call."""
        if (real := self.original(location)) == location:
            return super().names(path, location)
        return (self.on_host(real),)

    def _absolute(self, path: str) -> str:
        call = _CALL.get()
        return (call and call.places.get(path)) or super()._absolute(path)

    def _rules_on_the_way(
        self, path: str, way: Iterable[str], writes: bool, by_program: bool = False
    ) -> list[Rule]:
        """A copy is held to the rules for the paths that it stands for."""
        if (call := _CALL.get()) and path in call.real:
            given = os.path.normpath(super()._absolute(path))
            pods = given, call.real[path]
            way = (*way, *map(self.on_host, pods), *map(self._stood_for, pods))
        return super()._rules_on_the_way(path, way, writes, by_program)


def _absolute(root: str, found: str) -> str:
    return os.path.normpath(os.path.join(root, found.replace("\0", "")))


def _paths_of(tool: str, arguments: dict[str, Any]) -> list[str]:
    """Those that are not text are left for the tool to refuse."""
    if tool == APPLY_PATCH:
        paths: list[Any] = [*paths_in(patch_in(arguments))]
    else:
        paths = [arguments.get(name) for name in ("path", "file_path", "filePath")]
        paths = [path for path in paths if path is not None] or ["."]
    return list(dict.fromkeys(filter(_is_path, paths)))


def _is_path(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
