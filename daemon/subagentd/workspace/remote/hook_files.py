"""A hook's scripts that the pod's tree must not supply: a guard's, and those in the user's home."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from subagentd.config.rules.definitions import Hook
from subagentd.policy import hook_scripts
from subagentd.policy.rules import is_within
from subagentd.workspace.remote.engine import HELPER_FOLDER
from subagentd.workspace.remote.helper import change_sets

_FOLDER = f"{HELPER_FOLDER}/hooks"
_MAX_FILES = 200
_MAX_BYTES = 8 << 20


class PodHook(NamedTuple):
    command: str
    files: dict[str, str]
    """Real paths at home, by where they go."""

    def entries(self) -> Iterator[change_sets.Entry]:
        """Blocks."""
        for place, path in self.files.items():
            for entry in change_sets.entries_of("/", {path[1:]: True}, _ignore, _MAX_BYTES):
                yield entry._replace(path=place[1:])


def plan(hook: Hook, checkout: str, home: str, travels: Callable[[str], bool]) -> PodHook:
    """Blocks. `travels` says whether the pod's tree has a path."""
    files: dict[str, str] = {}

    def may_go(path: str) -> bool:
        """The agent can read these, and a hook's other files may hold its secrets."""
        is_shared = is_within(path, checkout) and travels(os.path.relpath(path, checkout))
        return is_shared or hook_scripts.is_script(path)

    def place_of(path: str) -> tuple[str, str] | None:
        if is_within(path, checkout):
            if not hook_scripts.is_the_checkouts(hook, path, checkout):
                return None
            top, folder = checkout, f"{_FOLDER}/project"
        elif is_within(path, home):
            top, folder = home, f"{_FOLDER}/home"
        else:
            return None
        for each in _with_neighbours(path, top, may_go):
            files[folder + each.removeprefix(top)] = os.path.realpath(each)
        return folder, os.path.relpath(path, top)

    return PodHook(hook_scripts.moved(hook.command, checkout, home, place_of), files)


def _with_neighbours(script: str, top: str, may_go: Callable[[str], bool]) -> list[str]:
    """A script in a folder of .claude often imports them. Elsewhere they could be anything."""
    folder = hook_scripts.with_its_folder(script, top)
    paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
    scripts = [path for path in paths if may_go(path)][:_MAX_FILES]
    return [*scripts, *[script] * os.path.isfile(script)]


def _ignore(path: str, status: os.stat_result | None) -> None:
    pass
