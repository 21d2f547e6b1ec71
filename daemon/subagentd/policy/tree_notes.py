"""What workspaces and the keeper of worktrees tell each other, in files beside a tree.

They lie in the daemon's state, out of any agent's reach. All of it blocks.
"""

import hashlib
import os
from pathlib import Path

from subagentd.policy.rules import is_within


def tree_holding(trees: str, path: str) -> str | None:
    """The worktree that a resolved path lies in. Does not touch the disk."""
    agent_id, _, rest = path.removeprefix(f"{trees}/").partition("/")
    return f"{trees}/{agent_id}/tree" if agent_id and f"{rest}/".startswith("tree/") else None


def alias_of(tree: str | Path, checkout: str) -> str:
    """A link to a checkout, which still leads there in a sandbox where a tree has its path.

    All trees of the checkout share it, so that their prompts are equal.
    """
    name = hashlib.sha256(os.fsencode(checkout)).hexdigest()[:12]
    return f"{Path(tree).parents[1]}/.checkouts/{name}"


def by_alias(tree: str | Path, checkout: str, path: str) -> str:
    """How to name a real path to an agent in the tree. One outside the checkout stays as it is."""
    if not is_within(path, checkout):
        return path
    return alias_of(tree, checkout) + path.removeprefix(checkout)


class TreeNotes:
    def __init__(self, tree: str | Path) -> None:
        self._tree = Path(tree)
        self._writes = self._tree.with_name("writes")
        self._submodules = self._tree.with_name("submodules")
        self.shadows = self._tree.with_name("shadows")
        """A sandbox shows each file below it in place of the host's file of the same path."""

    def note_write(self, path: str) -> None:
        """Call it before the write, so that no crash leaves a written file unnoted."""
        name = os.path.relpath(path, self._tree)
        with open(self._writes, "ab") as file:
            # The first NUL ends a note that a crash cut short.
            file.write(os.fsencode(f"\0{self._version(name)} {name}\0"))
            file.flush()
            os.fsync(file.fileno())

    def written(self) -> set[str]:
        """Relative to the tree, and less those for which the write was refused."""
        try:
            notes = os.fsdecode(self._writes.read_bytes()).split("\0")
        except FileNotFoundError:
            return set()
        fields = (note.partition(" ") for note in notes)
        return {name for before, _, name in fields if name and before != self._version(name)}

    def note_submodule(self, folder: Path) -> None:
        with open(self._submodules, "ab") as file:
            file.write(os.fsencode(f"{folder}\0"))

    def submodules(self) -> list[str]:
        """The folders of those that the tree was given, at any depth."""
        try:
            return os.fsdecode(self._submodules.read_bytes()).split("\0")[:-1]
        except FileNotFoundError:
            return []

    def shadowed(self) -> dict[str, str]:
        """Each file of the host's, and the one to show in its place."""
        files = (f"{at}/{name}" for at, _, names in os.walk(self.shadows) for name in names)
        return {file.removeprefix(str(self.shadows)): file for file in files}

    def _version(self, name: str) -> str:
        try:
            status = (self._tree / name).lstat()
        except OSError:
            return "absent"
        return f"{status.st_ino}:{status.st_ctime_ns}"
