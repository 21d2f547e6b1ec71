"""A checkout's changed files, cheaply enough to ask at the start of every run."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from subagent_protocol.places import Places
from subagentd.git.command import Git, GitError
from subagentd.git.filters import drivers
from subagentd.git.head import Head
from subagentd.git.planning import git_variables
from subagentd.policy.committing import git_folders
from subagentd.util.timed_process import communicate

WAIT_SECONDS = 1.0
SHARED_SECONDS = 1.0
# So that in a huge repository not every run waits in vain.
GIVEN_UP_SECONDS = 30.0
MAX_LISTED = 10
_OPTIONS = ("--porcelain", "-z", "-unormal", "--no-renames", "--ignore-submodules=dirty")


class Changes(NamedTuple):
    first: list[tuple[str, str]]
    """Git's two letters, and the path."""
    total: int


class SharedStatus:
    """Runs that start together in a checkout share one `git status`."""

    def __init__(self) -> None:
        self._recent: dict[object, asyncio.Task[Changes | None]] = {}
        self._given_up: set[str] = set()

    async def changes(self, root: str, head: Head, env: Mapping[str, str]) -> Changes | None:
        """None if git fails, or takes too long. Never for an agent's tree, whose git is its own."""
        if root in self._given_up:
            return None
        variables = git_variables(env) | drivers.variables(env)
        key = root, head.version, *variables.items()
        if not (task := self._recent.get(key)):
            task = self._recent[key] = asyncio.create_task(self._look(key, root, variables))
        return task.result() if task.done() else await asyncio.shield(task)

    async def _look(self, key: object, root: str, env: Mapping[str, str]) -> Changes | None:
        loop = asyncio.get_running_loop()
        try:
            # The margin is for all but the status itself, which ends on its own.
            async with asyncio.timeout(2 * WAIT_SECONDS):
                return await asyncio.to_thread(_status, root, env)
        except (TimeoutError, subprocess.TimeoutExpired):
            self._given_up.add(root)
            loop.call_later(GIVEN_UP_SECONDS, self._given_up.discard, root)
            return None
        except (GitError, OSError):
            return None
        finally:
            loop.call_later(SHARED_SECONDS, self._recent.pop, key)


def _status(root: str, env: Mapping[str, str]) -> Changes | None:
    git = Git(root, env)
    for folder in git_folders(root)[-1:]:  # or a touched file with a filter would seem changed
        git = drivers.with_filters(git, root, folder, Places.from_env().state, env)
    with git.started("status", *_OPTIONS) as process:
        output, _ = communicate(process, WAIT_SECONDS)
    if process.returncode:
        return None
    entries = map(os.fsdecode, output.split(b"\0", MAX_LISTED)[:-1])
    return Changes([(entry[:2], entry[3:]) for entry in entries], output.count(b"\0"))
