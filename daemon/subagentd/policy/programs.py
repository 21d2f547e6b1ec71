"""Finding the programs that the daemon itself runs, outside any sandbox."""

import functools
import os
import shutil
import sys
from collections.abc import Mapping

from subagentd.policy.rules import path_and_parents
from subagentd.util.search_path import path_folders

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin")
_PROJECT_SIGNS = (".git", "pyvenv.cfg", "node_modules")
# Package managers that keep themselves in git. So do the likes of ~/.nvm and ~/.pyenv.
_NO_PROJECTS = ("/", "/opt/homebrew", "/usr/local")
_SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
)


def system_program(name: str, env: Mapping[str, str]) -> str | None:
    """Blocks. A daemon started from a project's shell has that project's folders on its PATH."""
    for folder in (*_SYSTEM_FOLDERS, *path_folders(env)):
        program = shutil.which(name, path=folder)
        if program and (folder in _SYSTEM_FOLDERS or not is_in_project(folder, env)):
            return program
    return None


def without_projects(env: Mapping[str, str]) -> dict[str, str]:
    """Blocks. The same variables, with no search path that leads into a project."""
    cleaned = dict(env)
    for name in cleaned.keys() & _SEARCH_PATHS:
        folders = filter(os.path.isabs, cleaned.pop(name).split(os.pathsep))
        if kept := [folder for folder in folders if not is_in_project(folder, env)]:
            cleaned[name] = os.pathsep.join(kept)
    return cleaned


def leave_projects() -> None:
    """Keep this process, its workers and its git from loading code from the starter's project."""
    cleaned = without_projects(os.environ)
    dropped = _python_path(os.environ) - _python_path(cleaned)
    if os.path.dirname(_PACKAGE) in dropped:  # it is installed that way, and so protected
        cleaned["PYTHONPATH"] = os.environ["PYTHONPATH"]
    else:
        sys.path[:] = [folder for folder in sys.path if folder not in dropped]
    for name in os.environ.keys() - cleaned.keys():
        del os.environ[name]
    os.environ.update(cleaned)


@functools.cache
def own_code() -> frozenset[str]:
    """Blocks. Where the daemon and its workers load code from."""
    paths = (sys.prefix, sys.base_prefix, _PACKAGE, *filter(os.path.isabs, sys.path))
    return frozenset(map(os.path.realpath, filter(os.path.exists, paths)))


def _python_path(env: Mapping[str, str]) -> set[str]:
    path = env.get("PYTHONPATH")
    return {*map(os.path.abspath, path.split(os.pathsep))} if path else set()


def is_in_project(folder: str, env: Mapping[str, str]) -> bool:
    home = env.get("HOME")
    return any(
        os.path.lexists(f"{each}/{sign}")
        for each in path_and_parents(os.path.realpath(folder))
        if each not in (*_NO_PROJECTS, home)
        if not (os.path.dirname(each) == home and os.path.basename(each).startswith("."))
        for sign in _PROJECT_SIGNS
    )
