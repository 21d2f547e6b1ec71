"""The folders in which to look for a program."""

import os
from collections.abc import Mapping


def path_folders(env: Mapping[str, str] | None = None) -> list[str]:
    """The PATH, by default the daemon's. A relative entry would let a tree supply a program."""
    return [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]
