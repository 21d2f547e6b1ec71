"""What the tools that change files share: one change to a file at a time, all of it or none."""

import asyncio
import contextlib
import contextvars
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from subagentd.policy.secrets import Mask, has_marker
from subagentd.tools import file_versions
from subagentd.tools.base import ToolError
from subagentd.tools.similar_names import refuse_near_twin
from subagentd.util.file_batch import FileWrite, write_all
from subagentd.workspace.local.rule_guard import RuleAsks
from subagentd.workspace.local.workspace import LocalWorkspace
from subagentd.workspace.recorder import NO_RECORDER, Contents

MAX_LOADED_BYTES = 32 << 20
MAX_LOADED_TOGETHER = 128 << 20


class Original(NamedTuple):
    """A file as it is just before a change."""

    content: bytes
    """Up to MAX_LOADED_BYTES of it."""
    is_whole: bool
    is_stale: bool
    """The run has read or written it, and it has changed since."""
    mask: Mask

    def unmasked(self, text: str) -> str:
        """A model's text, with this file's secrets back in place. Raises Denied."""
        if not has_marker(text):
            return text
        return self.mask.restore(text, self.content.decode(errors="replace"))


class Draft:
    """A file, and what a tool wants it to become. All of it blocks."""

    def __init__(self, workspace: LocalWorkspace, path: str) -> None:
        self.target = workspace.files.writable(path)
        self.top = workspace.files.top_for(self.target)
        self.original: Original | None = None
        self.content: bytes | None = None
        """None for no file."""
        self.mode: int | None = None
        self._mode_before: int | None = None
        self.version = file_versions.MISSING
        self.names = workspace.files.names(path, self.target)
        self.path = path
        self._files = workspace.files
        self._workspace = workspace
        self._status = file_versions.MISSING

    def load(self) -> None:
        files = self._files
        try:
            descriptor, status, location = files.open_file(files.in_shell(self.target))
        except FileNotFoundError:
            return
        with open(descriptor, "rb") as file, files.reaching(self.target) as reached:
            # Renaming over a file ignores its permissions, and os.access alone says yes to root.
            if not (status.st_mode & 0o222 and os.access(reached, os.W_OK)):
                raise ToolError(f"{files.in_shell(self.target)} is read-only.")
            self.content = content = file.read(min(status.st_size, MAX_LOADED_BYTES))
        self.mode = self._mode_before = stat.S_IMODE(status.st_mode)
        self._status = file_versions.by_status(status)
        self.names = files.names(self.path, location)
        recalled = map(self._workspace.seen.recall, self.names)
        known = next((version for version in recalled if version is not None), None)
        is_stale = known not in (None, self._status, file_versions.by_content(content))
        mask = self._workspace.secrets.mask_for(*self.names)
        self.original = Original(content, status.st_size <= MAX_LOADED_BYTES, is_stale, mask)

    @property
    def is_known(self) -> bool:
        """An edit of a stale file shows the model nothing of what else has changed."""
        original = self.original
        return not (original and original.is_stale and self.content != original.content)

    def as_write(self) -> FileWrite:
        before = self.original.content if self.original else None
        return FileWrite(self.target, self.content, before, self.mode, self._mode_before, self.top)

    def require_unchanged(self) -> None:
        """The checkpoint and the sync take long enough for a person to save the file."""
        try:
            status = file_versions.by_status(self._files.status(self.target))
        except FileNotFoundError:
            status = file_versions.MISSING
        if status != self._status:
            raise ToolError(f"Nothing was written: {self.path} has just changed. Read it again.")


Make = Callable[[Original | None], bytes]
Plan = Callable[[Mapping[str, Draft]], None]
"""Sets the drafts' contents. Two paths that lead to one file have one draft."""


class FileChanges:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def apply(self, workspace: LocalWorkspace, path: str, make: Make) -> Draft:
        """Store what `make` returns. It gets None for a new file."""

        def plan(drafts: Mapping[str, Draft]) -> None:
            drafts[path].content = make(drafts[path].original)

        [draft] = await self.apply_all(workspace, [path], plan)
        return draft

    async def apply_all(
        self, workspace: LocalWorkspace, paths: Iterable[str], plan: Plan
    ) -> list[Draft]:
        by_path = await asyncio.to_thread(_drafts, workspace, paths)
        drafts = list(dict.fromkeys(by_path.values()))

        def make() -> Contents:
            loaded = 0
            for draft in drafts:
                draft.load()
                if (loaded := loaded + len(draft.content or b"")) > MAX_LOADED_TOGETHER:
                    raise ToolError("Nothing was changed: the files are over 128 MiB together.")
            plan(by_path)
            for draft in drafts:
                if not draft.original:
                    refuse_near_twin(workspace.files, draft.path)
            return {draft.target: draft.content for draft in drafts}

        # Checkpoints leave out overlays, as they do any folder of dependencies or products.
        recorded = [draft.target for draft in drafts if not draft.top]
        async with contextlib.AsyncExitStack() as held:
            # In one order, so that two patches never wait for each other.
            for target in sorted(draft.target for draft in drafts):
                await held.enter_async_context(self._locks.setdefault(target, asyncio.Lock()))
            recorder = workspace.recorder if recorded else NO_RECORDER
            # The recorder's threads do not inherit what the workspace knows of this call.
            in_call = contextvars.copy_context().run
            await recorder.write(recorded, partial(in_call, make), partial(in_call, _write, drafts))
        for draft in drafts:
            for name in draft.names if draft.is_known else ():
                workspace.seen.wrote(name, draft.version)
        return drafts


def _drafts(workspace: LocalWorkspace, paths: Iterable[str]) -> dict[str, Draft]:
    by_path: dict[str, Draft] = {}
    by_target: dict[str, Draft] = {}
    question: RuleAsks | None = None
    for path in paths:
        if not os.path.basename(path):
            raise ToolError("path must end in a file name.")
        try:
            draft = Draft(workspace, path)
        except RuleAsks as asks:  # no one is asked about a call that another path dooms
            question = question or asks
        else:
            by_path[path] = by_target.setdefault(draft.target, draft)
    if question:
        raise question
    return by_path


def _write(drafts: list[Draft]) -> None:
    def require_unchanged() -> None:
        for draft in drafts:
            draft.require_unchanged()

    writes = [d.as_write() for d in drafts if d.original or d.content is not None]
    write_all(writes, require_unchanged)
    for draft in drafts:
        if draft.content is not None:
            draft.version = file_versions.by_content(draft.content)
