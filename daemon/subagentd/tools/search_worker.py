"""The child process behind find, and behind grep without rg.

A runaway regex, or a walk that blocks, holds the GIL. Here that harms nobody, and can be killed.
"""

import codecs
import io
import json
import os
import re
import signal
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterator

import rignore

from subagentd.policy.rules import Rules, is_within
from subagentd.tools.globs import Glob

# Spares each search the import of typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The size of rg's buffer: a NUL within it marks a file as binary.
_BLOCK_BYTES = 1 << 16
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}


def main(
    task: str,
    root: str,
    in_repository: bool,
    ignores_from: str | None,
    rules: list[dict[str, int]],
    denied: "list[Any] | None",
    lifetime: int,
    glob: str,
    spellings: list[str],
    **details: "Any",
) -> None:
    # Ends us even if the daemon has been killed.
    signal.alarm(lifetime)
    try:
        paths = _walk(root, in_repository, ignores_from, Glob(glob, spellings))
        paths = _not_hidden(paths, root, Rules(*rules))
        if denied:
            paths = _not_denied(paths, denied)
        if task == "find":
            _find(root, paths, **details)
        else:
            _grep(paths, **details)
    except (re.error, OverflowError, RecursionError) as error:
        sys.exit(f"Invalid regex: {error}. To search for plain text, set literal to true.")
    except ValueError as error:
        sys.exit(f"Invalid arguments: {error}")


def _walk(root: str, in_repository: bool, ignores_from: str | None, glob: Glob) -> list[str]:
    if not os.path.isdir(root):
        return [root]
    start = len(os.path.join(root, ""))
    found = _below(root, ignores_from) if ignores_from else _not_ignored(root, in_repository)
    paths = [path for path in found if glob.matches(path[start:])]
    # Name by name, as rg sorts.
    return sorted(paths, key=lambda path: os.fsencode(path).replace(b"/", b"\0"))


def _not_hidden(paths: list[str], root: str, rules: Rules) -> list[str]:
    limited = any(is_within(path.casefold(), root.casefold()) for path in rules.limits)
    if not (limited or is_within(root, "/proc")):
        return paths
    return [path for path in paths if not rules.hides(path)]


def _not_denied(paths: list[str], denied: "list[Any]") -> list[str]:
    from subagentd.policy.path_patterns import PathPatterns

    matches = PathPatterns(*denied).matches
    return [path for path in paths if not matches(path, is_folder=os.path.isdir(path))]


def _below(root: str, top: str) -> list[str]:
    """With the ignore files from `top` down. A root that they ignore is searched all the same."""

    def is_aside(path: os.PathLike[str]) -> bool:
        return not (is_within(os.fspath(path), root) or is_within(root, os.fspath(path)))

    if top != root and not _UNDECODABLE.search(root):
        paths = _not_ignored(top, False, read_parents_ignores=False, should_exclude_entry=is_aside)
        if root in paths:
            return [path for path in paths if path.startswith(f"{root}/")]
    return _not_ignored(root, False, read_parents_ignores=False)


def _not_ignored(root: str, in_repository: bool, **options: "Any") -> list[str]:
    # rignore cannot return a path that is not UTF-8, so such a folder is walked from inside.
    os.chdir(root)
    top = "." if _UNDECODABLE.search(root) else root
    walker = rignore.walk(
        top,  # type: ignore[arg-type]
        ignore_hidden=False,
        read_ignore_files=False,
        require_git=in_repository,
        overrides=["!.git"],
        **options,
    )
    paths: list[str] = []
    missed_names = False
    while True:
        try:
            for path in map(str, walker):
                if path != top:
                    paths.append(path if top == root else os.path.join(root, path))
            break
        except OSError:
            continue  # One unreadable folder does not end the walk.
        except ValueError:
            missed_names = True
    if missed_names:
        for folder in filter(_can_enter, [root, *paths]):
            for name in filter(_UNDECODABLE.search, os.listdir(folder)):
                paths.append(path := os.path.join(folder, name))
                if _can_enter(path):
                    parents = options.get("read_parents_ignores")
                    paths += _not_ignored(path, in_repository, read_parents_ignores=parents)
    return paths


def _can_enter(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK)


def _find(root: str, paths: list[str], limit: int, only_folders: bool) -> None:
    if only_folders:
        paths = list(filter(os.path.isdir, paths))
    shown = [os.path.relpath(path, root) + "/" * os.path.isdir(path) for path in paths[:limit]]
    json.dump([shown, len(paths)], sys.stdout)


def _grep(
    paths: list[str], pattern: str, literal: bool, ignore_case: bool, context: int, width: int
) -> None:
    if literal:
        pattern = re.escape(pattern)
    else:
        pattern = re.sub(r"\[:(\w+):\]", lambda m: _POSIX_CLASSES.get(m[1], m[0]), pattern)
    search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search
    for path in paths:
        try:
            if not stat.S_ISREG(os.lstat(path).st_mode):
                continue
            for number, mark, line in _matches(path, search, context):
                record = f"{path}\0{number}{mark}{line[:width]}\n"
                sys.stdout.buffer.write(os.fsencode(record))
        except (OSError, UnicodeError):
            continue
        sys.stdout.buffer.flush()


def _matches(
    path: str, search: Callable[[str], object], context: int
) -> Iterator[tuple[int, str, str]]:
    before: deque[str] = deque(maxlen=context)
    number = after = 0
    for lines in _blocks_of_lines(path):
        if not after and not any(map(search, lines)):
            number += len(lines)
            before.extend(lines)
            continue
        for line in lines:
            number += 1
            if search(line):
                yield from ((n, "-", text) for n, text in enumerate(before, number - len(before)))
                yield number, ":", line
                before.clear()
                after = context
            elif after:
                yield number, "-", line
                after -= 1
            else:
                before.append(line)


def _blocks_of_lines(path: str) -> Iterator[list[str]]:
    with open(path, "rb") as raw:
        # rg reads UTF-16 that has a BOM, and the two must agree.
        is_wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if is_wide else "utf-8-sig"
        file = io.TextIOWrapper(raw, encoding, "surrogateescape", newline="\n")
        while (block := file.read(_BLOCK_BYTES)) and "\0" not in block:
            block += file.readline()
            yield block.replace("\r\n", "\n").removesuffix("\n").split("\n")
