"""Which of the checkout's ignored files and folders a tree gets. All of it blocks.

People ignore both what tools generate and what is private, so only what looks generated is given.
"""

import contextlib
import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from subagentd.policy.env_files import has_secret
from subagentd.policy.generated_folders import (
    BUILDS,
    CACHES,
    DEPENDENCIES,
    holds_packages,
    is_code,
    is_private,
    is_secret_product,
)
from subagentd.policy.known_places import PROTECTED_NAMES
from subagentd.policy.rules import path_and_parents
from subagentd.workspace.trees.survey import survey

# A folder that is this small is copied, since an overlay cannot be removed or renamed.
SMALL_ENTRIES = 300
SMALL_BYTES = 8 << 20
_MAX_FILE_BYTES = 100 << 20

_GENERATED_FOLDER = re.compile(
    r""".*\.(?:egg|dist)-info|.*generated.*|_?gen|cmake-build-.*|build[-_.].*|\.output|\.astro
    |\.react-router""",
    re.X,
)
_FOLDER_MARKERS = ("CACHEDIR.TAG", "CMakeCache.txt", "build.ninja")
# They hold the values of variables, tokens, an editor's settings, or reports.
_NEVER = frozenset({".direnv", ".cache", ".idea", ".vscode", "coverage", "htmlcov"})
_FOR_BUILDING = re.compile(
    r""".*(?:generated|-lock\.).*|.*\.lock|_?version(?:\.\w+)?|\.\w+-versions?|\.nvmrc|makefile
    |configure|config\.(?:status|sub|guess)|ltmain\.sh|stamp-h\d|py\.typed|\.pnp\..*
    |go\.(?:sum|work(?:\.sum)?)""",
    re.I | re.S | re.X,
)


class IgnoredPath(NamedTuple):
    path: str
    """Relative to the checkout."""
    is_folder: bool = False
    entries: int = 1
    size: int = 0
    """Like `entries`, it is counted only as far as a small folder goes."""
    newest_ns: int = 0
    withheld: tuple[str, ...] = ()
    """The secret files in it."""

    @property
    def is_small(self) -> bool:
        return self.entries <= SMALL_ENTRIES and self.size <= SMALL_BYTES


def wanted_at(checkout: str, path: str) -> Iterator[IgnoredPath]:
    """The path itself, some files below it, or nothing."""
    source, name = f"{checkout}/{path}", os.path.basename(path)
    if any(map(_is_never_given, path.split("/"))):
        return
    # As under a pattern such as `dist/*`, or `.yarn/*` with exceptions.
    above = path_and_parents(os.path.dirname(f"/{path}"))
    is_inside = any(is_generated_folder(checkout + folder) for folder in above if folder != "/")
    with contextlib.suppress(OSError):
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            yield from _in_folder(checkout, path, is_inside or is_generated_folder(source))
        elif stat.S_ISLNK(status.st_mode):
            if is_generated_folder(source) or _looks_generated(source, 0):
                yield IgnoredPath(path)
        elif stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_FILE_BYTES:
            is_product = is_inside and not is_secret_product("", name)
            if (is_product or _looks_generated(source, status.st_mode)) and not has_secret(source):
                yield IgnoredPath(path, size=status.st_size, newest_ns=status.st_mtime_ns)


def is_generated_folder(folder: str) -> bool:
    name = os.path.basename(folder)
    return (
        os.fsencode(name) in DEPENDENCIES | BUILDS
        or bool(_GENERATED_FOLDER.fullmatch(name))
        or holds_packages(folder)
        or any(os.access(f"{folder}/{marker}", os.F_OK) for marker in _FOLDER_MARKERS)
    )


def _is_never_given(name: str) -> bool:
    return name in _NEVER or os.fsencode(name) in CACHES or name.casefold() in PROTECTED_NAMES


def _in_folder(checkout: str, path: str, is_generated: bool) -> Iterator[IgnoredPath]:
    source = f"{checkout}/{path}"
    found = dict(islice(_walk(source), SMALL_ENTRIES + 1))
    files = {each: status for each, status in found.items() if not stat.S_ISDIR(status.st_mode)}
    is_whole, suspects = len(found) <= SMALL_ENTRIES, list[str]()
    if not is_generated:
        if is_private(os.path.basename(path)) or f"{source}/.git" in found:
            return
        others = [file for file in files if not is_code(os.path.basename(file))]
        # A compiler's output, such as TypeScript's `lib`, is of no use with parts missing.
        if 2 * len(others) >= len(files):
            for entry in islice(os.scandir(source), SMALL_ENTRIES):
                if is_whole or is_generated_folder(entry.path):
                    yield from wanted_at(checkout, f"{path}/{entry.name}")
            return
        suspects = list(filter(has_secret, files))
    if is_whole or holds_packages(source):
        top = os.path.dirname(source)
        parts = (os.path.split(file.removeprefix(top)) for file in files)
        suspects += [f"{top}{at}/{name}" for at, name in parts if is_secret_product(at, name)]
    else:
        suspects += survey(source).secret_files
    size = sum(status.st_size for status in files.values())
    times = () if holds_packages(source) else (status.st_mtime_ns for status in files.values())
    withheld = tuple({file.removeprefix(f"{checkout}/") for file in suspects})
    yield IgnoredPath(path, True, len(found), size, max(times, default=0), withheld)


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """What is nearest to the top comes first."""
    waiting = deque([top])
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                yield entry.path, entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _looks_generated(file: str, mode: int) -> bool:
    name = os.path.basename(file)
    # It names the gems' folder, and may hold a host's login.
    if stat.S_ISREG(mode) and file.endswith("/.bundle/config"):
        with open(file, "rb") as settings:
            return not re.search(rb"(?m)^BUNDLE_(?!BUILD__)\w*__", settings.read(SMALL_BYTES))
    is_program = stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR) and "." not in name
    is_needed = is_program or is_code(name) or bool(_FOR_BUILDING.fullmatch(name))
    return is_needed and not is_private(name)
