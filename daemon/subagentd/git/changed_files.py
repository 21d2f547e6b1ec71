"""Both sides of each changed file, for an editor that compares them itself. All of it blocks."""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from subagent_protocol.worktrees import ChangedFile, ChangedFiles
from subagentd.git import partial_clone, submodules
from subagentd.git.command import GITLINK, Git, joined
from subagentd.git.tree_state import TreeState
from subagentd.util.unicode import valid_text

MAX_FILES = 1000
MAX_FILE_BYTES = 2 << 20
MAX_TOTAL_BYTES = 8 << 20
_ABSENT, _PLAIN = "000000", "100644"


class _Side(NamedTuple):
    path: str
    mode: str
    object: str

    @property
    def is_blob(self) -> bool:
        return self.mode not in (_ABSENT, GITLINK)


def changed_files(
    git: Git, _branch: str | None, base: str, new: str, state: TreeState | None
) -> ChangedFiles:
    files: list[ChangedFile] = []
    room = MAX_TOTAL_BYTES
    for its, before, after, folder in submodules.comparisons(git, state, base, new):
        unreadable = partial_clone.unreadable_changes(its, before, after)
        files += (ChangedFile(valid_text(folder + p), omitted="notFetched") for p in unreadable)
        changes = _changes(its, before, after, unreadable)
        pairs = list(islice(changes, max(0, MAX_FILES + 1 - len(files))))
        sizes = _sizes(its, _blobs(pairs))
        fitting = set()
        for pair in pairs:
            lengths = [sizes[side.object] for side in pair if side.is_blob]
            if max(lengths, default=0) <= MAX_FILE_BYTES and sum(lengths) <= room:
                room -= sum(lengths)
                fitting.add(pair)
        contents = _contents(its, {blob: sizes[blob] for blob in _blobs(fitting)})
        files += (_file(folder, *pair, contents if pair in fitting else None) for pair in pairs)
    return ChangedFiles(files[:MAX_FILES], len(files) > MAX_FILES)


def _changes(git: Git, old: str, new: str, without: list[str]) -> Iterator[tuple[_Side, _Side]]:
    options = ("-r", "-z", "-M", submodules.SHOW_LINKS)
    items = iter(git.items("diff-tree", *options, old, new, *partial_clone.without(without)))
    for header in items:
        old_mode, new_mode, old_object, new_object, status = header.removeprefix(":").split()
        old_path = next(items)
        new_path = next(items) if status.startswith("R") else old_path
        yield _Side(old_path, old_mode, old_object), _Side(new_path, new_mode, new_object)


def _blobs(pairs: Iterable[tuple[_Side, _Side]]) -> set[str]:
    return {side.object for pair in pairs for side in pair if side.is_blob}


def _sizes(git: Git, blobs: set[str]) -> dict[str, int]:
    lines = git("cat-file", "--batch-check", stdin=joined(blobs, "\n")).splitlines()
    return {name: int(size) for name, _, size in map(str.split, lines)}


def _contents(git: Git, sizes: dict[str, int]) -> dict[str, bytes]:
    output = git.attempt("cat-file", "--batch", stdin=joined(sizes, "\n"), allowed=(0,))[1]
    stream, contents = io.BytesIO(os.fsencode(output)), {}
    for name, size in sizes.items():
        stream.readline()
        contents[name] = stream.read(size + 1)[:-1]
    return contents


def _file(folder: str, old: _Side, new: _Side, contents: dict[str, bytes] | None) -> ChangedFile:
    file = ChangedFile(valid_text(folder + new.path))
    if old.path != new.path:
        file.old_path = valid_text(folder + old.path)
    # By its text alone, a new link or program would pass for a plain file.
    if new.mode not in (_ABSENT, _PLAIN if old.mode == _ABSENT else old.mode):
        file.modes = [old.mode, new.mode]
    if contents is None:
        file.omitted = "tooLarge"
    elif any(b"\0" in contents[side.object] for side in (old, new) if side.is_blob):
        file.omitted = "binary"
    else:
        file.before, file.after = _text(old, contents), _text(new, contents)
    return file


def _text(side: _Side, contents: dict[str, bytes]) -> str | None:
    if side.is_blob:
        return contents[side.object].decode(errors="replace")
    return f"Subproject commit {side.object}\n" if side.mode == GITLINK else None
