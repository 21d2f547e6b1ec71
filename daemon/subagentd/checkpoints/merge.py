"""Taking one change out of a text that has changed again since. All of it blocks.

`git merge-file` would call it a conflict when the two changes only touch, as when one line is
added after another.
"""

import contextlib
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from subagentd.git.command import Git

_BATCH_BYTES = 8 << 20
_FILE = re.compile(r"^diff --git a/old/(\w+) ", re.M)
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.M)


class Texts(NamedTuple):
    before: bytes
    after: bytes
    now: bytes


class _Hunk(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


@contextlib.contextmanager
def scratch_git() -> Iterator[Git]:
    """In an empty folder, and with no configuration that could change a comparison."""
    with tempfile.TemporaryDirectory(prefix="subagent-") as folder:
        apart = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(Path(folder).parent)}
        yield Git(folder, apart)


def taken_out(files: Iterable[Texts]) -> Iterator[bytes | None]:
    """Each `now` without the change from `before` to `after`. None if both changed the same lines.

    Many files share a git process, which takes far longer to start than to compare one.
    """
    for batch in _batches(files):
        plain = {n: each for n, each in enumerate(batch) if not any(b"\0" in text for text in each)}
        back = {f"{n}b": (each.after, each.before) for n, each in plain.items()}
        later = {f"{n}l": (each.after, each.now) for n, each in plain.items()}
        hunks = _differences(back | later) if plain else {}
        for n, each in enumerate(batch):
            yield _combined(each, hunks[f"{n}b"], hunks[f"{n}l"]) if n in plain else None


def _batches(files: Iterable[Texts]) -> Iterator[list[Texts]]:
    batch, size = [], 0
    for each in files:
        batch.append(each)
        size += sum(map(len, each))
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _combined(texts: Texts, back: list[_Hunk], later: list[_Hunk]) -> bytes | None:
    # The sort is stable, so lines that come back go before those that were added at that place.
    hunks = sorted(dict.fromkeys(back + later), key=lambda hunk: (hunk.start, hunk.end))
    if any(second.start < first.end for first, second in pairwise(hunks)):
        return None
    old, lines, done = _lines(texts.after), list[bytes](), 0
    for hunk in hunks:
        lines += (*old[done : hunk.start], *hunk.lines)
        done = hunk.end
    lines += old[done:]
    # What was once the last line may have had no end.
    ending = b"\r\n" if b"\r\n" in texts.now else b"\n"
    ended = (line if line.endswith(b"\n") else line + ending for line in lines[:-1])
    return b"".join([*ended, *lines[-1:]])


def _lines(text: bytes) -> list[bytes]:
    return io.BytesIO(text).readlines()


def _differences(pairs: dict[str, tuple[bytes, bytes]]) -> dict[str, list[_Hunk]]:
    with scratch_git() as git:
        for side, folder in enumerate((Path(git.folder, "old"), Path(git.folder, "new"))):
            folder.mkdir()
            for name, texts in pairs.items():
                (folder / name).write_bytes(texts[side])
        _, patch = git.attempt("diff", "--no-index", "--text", "--unified=0", "old", "new")
    _, *parts = _FILE.split(patch)
    patches = dict(zip(parts[::2], parts[1::2], strict=True))
    return {name: _hunks(patches.get(name, ""), new) for name, (_, new) in pairs.items()}


def _hunks(patch: str, new: bytes) -> list[_Hunk]:
    lines, hunks = _lines(new), []
    for old_line, old_count, new_line, new_count in _HUNK.findall(patch):
        removed, added = int(old_count or 1), int(new_count or 1)
        # With a count of 0, the number is that of the line before.
        start, first = int(old_line) - bool(removed), int(new_line) - bool(added)
        hunks.append(_Hunk(start, start + removed, tuple(lines[first : first + added])))
    return hunks
