"""Which branch a checkout is on, read without starting git."""

import contextlib
import os
from typing import NamedTuple

from subagentd.git.command import GitError
from subagentd.git.private_repo import read_plain
from subagentd.policy.committing import git_folders


class Head(NamedTuple):
    branch: str | None
    """None if it is detached, or if only git can tell."""
    version: tuple[object, ...]
    """It changes with a commit, a switch or staging."""


def read_head(root: str) -> Head | None:
    """Blocks, but starts no process. None outside a repository."""
    with contextlib.suppress(OSError, GitError):
        for folder in git_folders(root)[:1]:
            text, changed = read_plain(f"{folder}/HEAD").strip(), 0
            with contextlib.suppress(FileNotFoundError):
                changed = os.stat(f"{folder}/index").st_ctime_ns
            name = text.partition("ref: refs/heads/")[2]
            # With reftable, the file names a branch that cannot exist.
            return Head(name if name not in ("", ".invalid") else None, (text, changed))
    return None
