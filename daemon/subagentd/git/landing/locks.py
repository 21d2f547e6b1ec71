"""Git's lock files: waiting for the person's, and removing those of a git that was killed."""

import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from subagentd.git import processes
from subagentd.git.command import Git, GitError
from subagentd.git.refusal import refusal
from subagentd.git.visits import changed_at

T = TypeVar("T")

WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.05
_TAKEN = re.compile(r"Unable to create '(.+\.lock)': File exists", re.DOTALL)


def lock_named_in(error: GitError) -> str | None:
    return found[1] if (found := _TAKEN.search(str(error))) else None


def outwait(work: Callable[[], T]) -> T:
    """Repeat it while another git has a lock that it needs. Raises RpcError if that lasts."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            return work()
        except GitError as error:
            if not (lock := lock_named_in(error)):
                raise
            if time.monotonic() > deadline:
                advice = "Let it finish, or delete that file if none is running, and merge again."
                raise refusal(f"Another git process holds {lock}", advice) from None
        time.sleep(_POLL_SECONDS)


def remove_stale(git: Git, names: Iterable[str], since: int) -> None:
    """Those taken since then. Raises GitError if a running git may own one."""
    queries = (word for name in names for word in ("--git-path", f"{name}.lock"))
    paths = [*map(Path, git("rev-parse", "--path-format=absolute", *queries).split("\n"))]
    deadline = time.monotonic() + WAIT_SECONDS
    while taken := {path: at for path in paths if (at := changed_at(path)) >= since}:
        running = [pid for pid, name in processes.occupants(Path(git.folder)) if name == "git"]
        if running and time.monotonic() > deadline:
            raise GitError(f"git (process {running[0]}) is still at work in {git.folder}")
        time.sleep(_POLL_SECONDS)  # an editor's own git library holds a lock only for a moment
        for path, at in taken.items():
            if not running and changed_at(path) == at:
                path.unlink(missing_ok=True)
