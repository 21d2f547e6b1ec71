"""Which ignore files above a searched folder are the project's own. It blocks."""

import contextlib
import os
import re
from collections.abc import Callable

from subagentd.config.formats.json_file import BadFile, read_small
from subagentd.policy.rules import is_within, path_and_parents

_CATCH_ALL = re.compile(rb"^(\*\*?|/\*\*|/?\*\*/\*)[ \r]*$", re.M)


def highest_folder(root: str, cwd: str, on_host: Callable[[str], str]) -> str | None:
    """The highest one whose ignore files count for a search of `root`, or None if all do.

    Those above the working folder count unless one ignores everything, as in a home that is a
    repository of dotfiles.
    """
    top = cwd if is_within(root, cwd) else root
    folders = [folder.rstrip("/") for folder in path_and_parents(root)]
    repository = next((f for f in folders if os.path.exists(on_host(f"{f}/.git"))), None)
    outer = [f for f in folders if len(repository or "") <= len(f) < len(top)]
    files = [on_host(f"{folder}/.gitignore") for folder in outer]
    if outer and repository is not None:
        files.append(on_host(f"{repository}/.git/info/exclude"))
    if not any(map(_ignores_everything, files)):
        return None
    inner = (folder for folder in reversed(folders) if len(folder) >= len(top))
    return next((f for f in inner if os.path.exists(on_host(f"{f}/.gitignore"))), root)


def _ignores_everything(file: str) -> bool:
    with contextlib.suppress(BadFile):
        return bool(_CATCH_ALL.search(read_small(file) or b""))
    return False
