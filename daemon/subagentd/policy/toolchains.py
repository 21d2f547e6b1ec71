"""The parts of a home that programs need in order to run. All of it blocks."""

import contextlib
import functools
import glob
import importlib.util
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from subagentd.policy import known_places as known
from subagentd.policy.homes import Homes
from subagentd.policy.links import resolve
from subagentd.policy.protected import entries
from subagentd.policy.rules import is_within, path_and_parents

_PROGRAM_FOLDERS = ("bin", "sbin", ".bin", "shims", "condabin")
_INSTALL_SIGNS = ("lib", "lib64", "libexec", "conda-meta", "pkg/tool")
_REPOSITORY_SIGNS = (".git", ".hg", ".jj", ".svn")
_PROJECT_SIGNS = (
    *("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "Gemfile"),
    *("pom.xml", "mix.exs", "composer.json", "CMakeLists.txt", "Makefile", ".env"),
)
# Large, and filled by the system's packages, which never lead into a home.
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_OWN_PACKAGES = ("subagentd", "subagent_protocol", "subagent_client", "rignore")
_MAX_PROGRAMS = 2000
# For changes that leave the time of every folder on PATH as it was.
_REMEMBERED_SECONDS = 30


class Installed(NamedTuple):
    paths: frozenset[str]
    settings: frozenset[str]
    """Files in them that may hold a registry's login."""


class Toolchains:
    """Collects real paths, and the links that lead to them."""

    def __init__(self, homes: Homes) -> None:
        self.paths: set[str] = set()
        self._homes = homes
        self._seen: set[str] = set()

    def add(self, path: str) -> None:
        """A file or a folder, with all that is in it."""
        real, links = _follow(path)
        if os.path.exists(real) and not self._homes.is_too_wide(real):
            self.paths.update(filter(self._homes.holding, (real, *links)))

    def add_present(self, folder: str, names: Iterable[str]) -> None:
        present = {entry.name for entry in entries(folder)}
        for name in names:
            if name.partition("/")[0] in present:
                self.add(f"{folder}/{name}")

    def add_search_folder(self, folder: str) -> None:
        """One on PATH."""
        real, links = _follow(folder)
        if real in _SYSTEM_FOLDERS or any(is_within(real, each) for each in self._homes.windows):
            return
        self.paths.update(filter(self._homes.holding, links))
        if self._is_shown(real) and os.path.basename(real) == "shims":
            return
        # An agent that worked in that project may have left links there.
        follows_links = not self._is_in_repository(real) or self._is_shown(real)
        if os.path.basename(real) in _PROGRAM_FOLDERS:
            self._add_install_root(real)
            self.add(real)
        for entry in entries(real)[:_MAX_PROGRAMS]:
            is_wanted = follows_links if entry.is_symlink() else self._homes.holding(real)
            if is_wanted and os.access(entry.path, os.X_OK):
                self.add_program(entry.path)

    def add_program(self, path: str) -> None:
        """With the installation that it belongs to, and a script's interpreter."""
        real, links = _follow(path)
        if not os.path.isfile(real):
            return
        self.paths.update(filter(self._homes.holding, links))
        # A venv's interpreter is a link, which takes its packages from where the link lies.
        for each in (*links[:1], real):
            if not self._is_shown(os.path.dirname(each)):
                self._add_install_root(os.path.dirname(each))
        if real not in self._seen and self._homes.holding(real):
            self._seen.add(real)
            self.paths.add(real)
            if interpreter := _interpreter_of(real):
                self.add_program(interpreter)

    def add_venv(self, folder: str) -> None:
        """An agent can write its project's, so only what really is a Python counts."""
        if not os.path.isfile(f"{folder}/pyvenv.cfg"):
            return
        if not _has_any(folder, _REPOSITORY_SIGNS):
            self.add(folder)
        python, links = _follow(f"{folder}/bin/python")
        prefix = os.path.dirname(os.path.dirname(python))
        is_program = os.path.dirname(python) == f"{prefix}/bin" and os.path.isfile(python)
        if self._homes.holding(python) is None or (is_program and _is_python(prefix)):
            self.paths.update(filter(self._homes.holding, links))
            self._add_install_root(os.path.dirname(python))
            self.add(python)

    def _add_install_root(self, folder: str) -> None:
        if folder in self._seen or not self._homes.holding(folder):
            return
        self._seen.add(folder)
        root, name = os.path.split(folder)
        packages, found, _ = f"{folder}/".partition("/node_modules/")
        if found:
            self.add(f"{packages}/node_modules")
        elif name not in _PROGRAM_FOLDERS:
            return
        elif self._homes.is_too_wide(root):
            if root.endswith("/.local"):
                self.add_present(root, ("lib", "lib64", "libexec", "include"))
        elif name == "shims" and _has_any(root, ("versions", "installs")):
            self.add(root)
        elif os.path.isfile(f"{root}/pyvenv.cfg"):
            self.add_venv(root)
        elif _has_any(root, _INSTALL_SIGNS) and not self._is_project(root):
            self.add(root)

    def _is_project(self, folder: str) -> bool:
        if os.path.isdir(f"{folder}/conda-meta"):
            return _has_any(folder, _REPOSITORY_SIGNS)
        return _has_any(folder, _PROJECT_SIGNS) or self._is_in_repository(folder)

    def _is_in_repository(self, folder: str) -> bool:
        home = self._homes.holding(folder)
        below = (each for each in path_and_parents(folder) if len(each) > len(home or "/"))
        return any(_has_any(each, _REPOSITORY_SIGNS) for each in below)

    def _is_shown(self, folder: str) -> bool:
        """Whether it lies strictly inside what was already collected."""
        return not self.paths.isdisjoint(path_and_parents(os.path.dirname(folder)))


def installed(
    homes: Homes, home: str, env: Mapping[str, str], search_path: Sequence[str]
) -> Installed:
    """Toolchains, package caches and the daemon's own Python."""
    named = tuple(filter(os.path.isabs, (env.get(name, "") for name in known.TOOLCHAIN_VARIABLES)))
    times = tuple(map(_change_time, (home, f"{home}/.cache", *search_path)))
    period = time.monotonic() // _REMEMBERED_SECONDS
    return _installed(homes, home, named, tuple(search_path), (times, period))


@functools.lru_cache(maxsize=16)
def _installed(
    homes: Homes, home: str, named: tuple[str, ...], search_path: tuple[str, ...], _version: object
) -> Installed:
    found = Toolchains(homes)
    for each in {home, *filter(None, map(homes.holding, search_path))}:
        found.add_present(each, known.TOOLCHAINS_IN_HOME)
    found.add_present(home, (*known.PACKAGE_CACHES, ".npm"))
    found.add_present(f"{home}/.cache", known.CACHES_IN_CACHE)
    for path in (*named, *known.TOOLCHAINS_IN_SYSTEM, *_own_python()):
        found.add(path)
    found.add_program(sys.executable)
    for folder in search_path:
        found.add_search_folder(folder)
    paths = found.paths
    tops = frozenset(
        each for each in paths if paths.isdisjoint(path_and_parents(os.path.dirname(each)))
    )
    return Installed(tops, frozenset(_settings_in(filter(os.path.isdir, paths))))


def _settings_in(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        managed = (
            f"{folder}/{each}"
            for pattern in known.INSTALLATIONS_IN_MANAGER
            for each in glob.glob(pattern, root_dir=folder)
        )
        for root in (folder, *managed):
            files = (f"{root}/{name}" for name in known.SETTINGS_IN_INSTALLATION)
            yield from filter(os.path.isfile, files)


@functools.cache
def _own_python() -> list[str]:
    """Not all of sys.path, which may hold the folder that the daemon was started in."""
    specs = filter(None, map(importlib.util.find_spec, _OWN_PACKAGES))
    packages = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    libraries = [each for each in sys.path if each.endswith(("/site-packages", "/dist-packages"))]
    return [sys.prefix, sys.base_prefix, *packages, *libraries]


def _follow(path: str) -> tuple[str, list[str]]:
    try:
        return resolve(path)
    except OSError:  # a loop of links
        return os.devnull, []


def _has_any(folder: str, names: Iterable[str]) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in names)


def _is_python(prefix: str) -> bool:
    return bool(glob.glob("lib*/py*/os.py", root_dir=prefix))


def _interpreter_of(script: str) -> str | None:
    with contextlib.suppress(OSError, IndexError), open(script, "rb", buffering=0) as file:
        line = file.read(256).partition(b"\n")[0]
        if line.startswith(b"#!") and b"\0" not in line:
            program = os.fsdecode(line[2:].split()[0])
            return program if os.path.isabs(program) else None
    return None


def _change_time(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ctime_ns
    return None
