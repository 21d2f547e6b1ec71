"""What a pod needs to know of a tree, which only the git layer can tell."""

from collections.abc import Callable
from typing import IO, NamedTuple


class TreeSource(NamedTuple):
    git: list[str]
    """The command that runs the daemon's git on the tree, with the agent's index."""
    object_format: str
    ignores: str
    """The text of the user's own ignore file."""
    kept_home: frozenset[str]
    """Paths that the checkout lent the tree, which may hold secrets."""
    write_history: Callable[[IO[bytes]], list[str]]
    """Blocks. Writes a pack, and returns those of its commits whose parents it lacks."""
