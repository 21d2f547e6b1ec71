"""What a pod needs to know of a tree, which only the git layer can tell."""

from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

Hides = Callable[[str, bool], bool]
"""Gets a path in the tree, and whether that is a folder."""


class Hidden(NamedTuple):
    """What git holds of the files that a pod must not get."""

    blobs: Sequence[str] = ()
    paths: Sequence[str] = ()
    """Of files, and of folders that are hidden as a whole."""
    patterns: str = ""
    """The same, as lines that leave them out of a sparse checkout."""
    object_files: Sequence[str] = ()
    """Those in the tree's own git folder, which may hold anything. They stay at home."""
    own_objects: Sequence[str] = ()
    """What goes with the history in their place."""


class TreeSource(NamedTuple):
    git: list[str]
    """The command that runs the daemon's git on the tree, with the agent's index."""
    object_format: str
    ignores: str
    """The text of the user's own ignore file."""
    protected: list[str]
    """Paths that are so under another name, such as the folder that `.claude` links to."""
    kept_home: frozenset[str]
    """Paths that the checkout lent the tree, which may hold secrets."""
    has_lent_in_history: bool
    """Some of those are in a snapshot of uncommitted changes."""
    find_hidden: Callable[[Hides], Hidden]
    """Blocks."""
    write_history: Callable[[IO[bytes], Hidden], list[str]]
    """Blocks. Writes a pack, and returns those of its commits whose parents it lacks."""
