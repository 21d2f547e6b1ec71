"""Letting Git LFS work where the git folder is read-only.

It stores each changed file that git looks at, even for `git status`. Where nothing can be
committed, that may as well go to the temporary folder.
"""

import os
import shutil
from collections.abc import Mapping

from subagentd.policy.committing import git_folders

# Git LFS still finds the repository's content, beside the objects that the variable names.
_FILTER = (
    'dir=$(git rev-parse --path-format=absolute --git-common-dir); test -w "$dir" && '
    'exec git-lfs filter-process; GIT_ALTERNATE_OBJECT_DIRECTORIES="$dir/objects" '
    'exec git -c lfs.storage="${TMPDIR:-/tmp}/git-lfs" lfs filter-process'
)


def settings(checkout: str, env: Mapping[str, str]) -> dict[str, str]:
    """Blocks. Git's, to add in a sandbox: none unless the repository uses Git LFS."""
    is_used = any(os.path.isdir(f"{folder}/lfs") for folder in git_folders(checkout))
    is_possible = is_used and shutil.which("git-lfs", path=env.get("PATH"))
    return {"filter.lfs.process": _FILTER} if is_possible else {}
