"""What a Read rule does not hide from programs: packages, build folders and `.git`. It blocks."""

import functools
import os
import re
from collections.abc import Mapping

from subagentd.policy import generated_folders as generated
from subagentd.policy.programs import system_program
from subagentd.policy.rules import is_within
from subagentd.policy.tracked_files import is_ignored

_ALWAYS = frozenset(
    {".git", "site-packages", *map(os.fsdecode, generated.DEPENDENCIES | generated.CACHES)}
)
_BUILDS = frozenset(map(os.fsdecode, generated.BUILDS))
# An agent could put a pyvenv.cfg anywhere, so the names must fit too.
_ENVIRONMENT = re.compile(r".*venv.*|\.?env|\.conda")
_IN_ENVIRONMENT = ("bin", "lib", "lib64", "include", "share", "conda-meta", "pyvenv.cfg")
_PUBLIC_CERTIFICATES = ("cacert.pem", "roots.pem")
_SECRET_FOLDER = re.compile(r"\.?(?:secrets?|credentials?)|\.ssh|\.aws", re.I)
# Git and Cargo name their records for branches and crates.
_RECORDS = re.compile(r"/(?:\.git/[^/]+|\.fingerprint|(?:debug|release)/incremental)/")


def looks_secret(path: str, *, is_folder: bool) -> bool:
    folder, _, name = path.rpartition("/")
    if not (_SECRET_FOLDER.fullmatch(name) if is_folder else generated.is_private(name)):
        return False
    if _RECORDS.search(path) or name in _PUBLIC_CERTIFICATES:
        return False
    # Python does without a cached module, which has all the constants of its source.
    if is_folder or name.endswith(".pyc"):
        return not generated.is_third_party(folder)
    return not generated.is_code(name)


class NeededPaths:
    """Paths are as rules name them, so in `project` and not in its tree, `root`."""

    def __init__(self, project: str, root: str, daemon_env: Mapping[str, str]) -> None:
        self._project = project.rstrip("/")
        self._root = root.rstrip("/")
        self._daemon_env = daemon_env
        self._is_ignored = functools.cache(self._ask_git)

    def includes(self, path: str, *, is_folder: bool) -> bool:
        return self.top_of(path, is_folder=is_folder) is not None

    def top_of(self, path: str, *, is_folder: bool) -> str | None:
        """The outermost such folder that it is or lies in."""
        if not is_within(path, self._project or "/") or looks_secret(path, is_folder=is_folder):
            return None
        names = path.removeprefix(self._project).split("/")[1:]
        folders = names if is_folder or names[-1:] == [".git"] else names[:-1]
        places = (place for place in range(len(folders)) if self._is_generated(names, place))
        return next(("/".join([self._project, *names[: place + 1]]) for place in places), None)

    def _is_generated(self, names: list[str], place: int) -> bool:
        name, folder = names[place], "/".join(names[: place + 1])
        if name in _ALWAYS or generated.is_for_packages(name):
            return True
        if name in _BUILDS:
            return self._is_ignored(folder)
        return (
            bool(_ENVIRONMENT.fullmatch(name))
            and all(inner in _IN_ENVIRONMENT for inner in names[place + 1 : place + 2])
            and any(generated.holds_packages(f"{t}/{folder}") for t in (self._project, self._root))
        )

    def _ask_git(self, folder: str) -> bool:
        git = system_program("git", self._daemon_env)
        return bool(git and is_ignored(git, self._project, f"./{folder}/"))
