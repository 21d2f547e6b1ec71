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

from subagentd.policy.env_files import has_secret, is_env_file
from subagentd.policy.generated_folders import BUILDS, CACHES, DEPENDENCIES, holds_packages
from subagentd.policy.known_places import PROTECTED_NAMES

# A folder that is this small is copied, since an overlay cannot be removed or renamed.
SMALL_ENTRIES = 300
SMALL_BYTES = 8 << 20
_MAX_FILE_BYTES = 100 << 20

_GENERATED_FOLDER = re.compile(
    r".*\.(?:egg|dist)-info|.*generated.*|_?gen|cmake-build-.*|build[-_.].*|\.output|\.astro|\.react-router"
)
_FOLDER_MARKERS = ("CACHEDIR.TAG", "CMakeCache.txt", "build.ninja")
# They hold the values of variables, an editor's settings, or reports.
_NEVER = frozenset({".direnv", ".idea", ".vscode", "coverage", "htmlcov"})
_GENERATED_FILE = re.compile(
    r""".*\.(?:py[id]?|[cm]?[jt]sx?|[jt]s\.map|css|c|cc|cpp|h|hpp|inc|go|rs|java|kt|swift|dart|rb|ex|erl
    |proto|pb|graphql|so(?:\.[\d.]+)?|dylib|dll|a|l?o|la|d|node|wasm|class|jar|mo|qm|lock|mk|m4|in
    |cmake|tsbuildinfo)
    |.*(?:generated|-lock\.).*|_?version(?:\.\w+)?|makefile|configure|config\.status|py\.typed
    |\.pnp\..*|go\.sum""",
    re.I | re.S | re.X,
)
_PRIVATE = re.compile(
    r"""(?:.*[._-])?(?:secrets?|credentials?|passwords?|private|creds)(?:[._-].*)?|.*\.local(?:\..*)?
    |local_settings\.py|.*\.(?:p12|pfx|jks|keystore|tfstate(?:\..*)?)|\.netrc|pip\.conf|kubeconfig""",
    re.I | re.S | re.X,
)
# Packages bring certificates and modules with such names, and need them.
_THIRD_PARTY = re.compile(r"/(?:node_modules|site-packages|vendor|deps|Pods|lib/python[^/]*)/")


class Gift(NamedTuple):
    path: str
    """Relative to the checkout."""
    is_folder: bool = False
    entries: int = 1
    size: int = 0
    """Like `entries`, it is counted only as far as a small folder goes."""
    newest_ns: int = 0
    withheld: tuple[str, ...] = ()
    """Secret files in it, as far as it was looked at."""

    @property
    def is_small(self) -> bool:
        return self.entries <= SMALL_ENTRIES and self.size <= SMALL_BYTES


def gifts_at(checkout: str, path: str) -> Iterator[Gift]:
    """The path itself, some files below it, or nothing."""
    source, name = f"{checkout}/{path}", os.path.basename(path)
    if name in _NEVER or os.fsencode(name) in CACHES or name.casefold() in PROTECTED_NAMES:
        return
    with contextlib.suppress(OSError):
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            yield from _in_folder(checkout, path)
        elif stat.S_ISLNK(status.st_mode):
            if _is_generated_folder(source) or _looks_generated(name, 0):
                yield Gift(path)
        elif _is_generated_file(source, status):
            yield Gift(path, size=status.st_size, newest_ns=status.st_mtime_ns)


def _in_folder(checkout: str, path: str) -> Iterator[Gift]:
    source = f"{checkout}/{path}"
    found = dict(islice(_walk(source), SMALL_ENTRIES + 1))
    files = {each: status for each, status in found.items() if not stat.S_ISDIR(status.st_mode)}
    if not _is_generated_folder(source):
        if _PRIVATE.fullmatch(os.path.basename(path)) or f"{source}/.git" in found:
            return
        if len(found) <= SMALL_ENTRIES or not all(
            _looks_generated(os.path.basename(file), status.st_mode) or file.endswith(".json")
            for file, status in files.items()
        ):
            is_small = len(found) <= SMALL_ENTRIES
            for entry in islice(os.scandir(source), SMALL_ENTRIES):
                if is_small or _is_generated_folder(entry.path):
                    yield from gifts_at(checkout, f"{path}/{entry.name}")
            return
    inside = (file.removeprefix(checkout) for file in files)
    withheld = (
        each[1:]
        for each in inside
        if _is_secret_name(os.path.basename(each)) and not _THIRD_PARTY.search(each)
    )
    size = sum(status.st_size for status in files.values())
    times = () if holds_packages(source) else (status.st_mtime_ns for status in files.values())
    yield Gift(path, True, len(found), size, max(times, default=0), tuple(withheld))


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """What is nearest to the top comes first."""
    waiting = deque([top])
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                yield entry.path, entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _is_generated_folder(folder: str) -> bool:
    name = os.path.basename(folder)
    return (
        os.fsencode(name) in DEPENDENCIES | BUILDS
        or bool(_GENERATED_FOLDER.fullmatch(name))
        or holds_packages(folder)
        or any(os.access(f"{folder}/{marker}", os.F_OK) for marker in _FOLDER_MARKERS)
    )


def _is_generated_file(file: str, status: os.stat_result) -> bool:
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_size <= _MAX_FILE_BYTES
        and _looks_generated(os.path.basename(file), status.st_mode)
        and not has_secret(file)
    )


def _looks_generated(name: str, mode: int) -> bool:
    is_program = stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR) and "." not in name
    is_private = is_env_file(name) or _PRIVATE.fullmatch(name)
    return (is_program or bool(_GENERATED_FILE.fullmatch(name))) and not is_private


def _is_secret_name(name: str) -> bool:
    """In a build folder, secrets.js is likely to be a module of the project's."""
    return is_env_file(name) or bool(_PRIVATE.fullmatch(name) and not _is_code(name))


def _is_code(name: str) -> bool:
    return bool(_GENERATED_FILE.fullmatch(name)) or name.endswith(
        (".pyc", ".html", ".rlib", ".rmeta")
    )
