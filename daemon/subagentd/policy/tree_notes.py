"""What workspaces and the keeper of worktrees tell each other, in files beside a tree.

They lie in the daemon's state, out of any agent's reach. All of it blocks.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from subagentd.policy.links import read_link
from subagentd.policy.path_patterns import PathPatterns
from subagentd.policy.rules import is_within
from subagentd.util.files import write_atomically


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


class Layer(NamedTuple):
    """A large folder of the checkout's, which a tree has as an overlay. On the host it is empty."""

    path: str
    """Relative to the tree."""
    target: str
    lower: str
    store: str

    @property
    def upper(self) -> str:
        """What the agent has changed."""
        return f"{self.store}/upper"


class TreeNotes:
    def __init__(self, tree: str | Path) -> None:
        self.tree = Path(tree)
        self._writes = self.tree.with_name("writes")
        self._submodules = self.tree.with_name("submodules")
        self._given = self.tree.with_name("given")
        self._always_ignored = self.tree.with_name("always_ignored")
        self._denied = self.tree.with_name("denied")
        self.layers_folder = self.tree.with_name("layers")
        self.one_path = self.tree.with_name("one-path")
        """It exists if a sandbox may show the tree at the checkout's path."""
        self.sources_time = self.tree.with_name("sources-time")
        """None of the tree's own files is older than this one."""

    @property
    def checkout(self) -> str | None:
        return read_link(str(self.tree.with_name("origin")))

    def note_given(self, paths: list[str]) -> None:
        self._given.write_bytes(os.fsencode("".join(f"{path}\0" for path in paths)))

    def note_denied(self, patterns: PathPatterns | None) -> None:
        """What the agent's rules do not let it change."""
        if patterns:
            write_atomically(self._denied, json.dumps([patterns.regexes, patterns.moves]).encode())
        else:
            self._denied.unlink(missing_ok=True)

    def denied(self) -> PathPatterns | None:
        try:
            return PathPatterns(*json.loads(self._denied.read_bytes()))
        except FileNotFoundError:
            return None

    def note_always_ignored(self, paths: list[str]) -> None:
        self._always_ignored.write_bytes(os.fsencode("".join(f"{path}\0" for path in paths)))

    def always_ignored(self) -> list[str]:
        """Those given paths that count as ignored, whatever the tree's own ignore files say."""
        return _paths_in(self._always_ignored)

    def given(self) -> list[str]:
        """The checkout's ignored files and folders that the tree started with."""
        return _paths_in(self._given)

    def layers(self) -> list[Layer]:
        """Those in force. One ends when its folder in the tree is filled, replaced or removed."""
        found, checkout = [], self.checkout
        for store in sorted(self.layers_folder.glob("[!.]*")):
            if checkout and (lower := read_link(f"{store}/lower")):
                path = lower.removeprefix(f"{checkout}/")
                if _is_empty_folder(target := f"{self.tree}/{path}"):
                    found.append(Layer(path, target, lower, str(store)))
        return found

    def note_write(self, path: str) -> None:
        """Call it before the write, so that no crash leaves a written file unnoted."""
        name = os.path.relpath(path, self.tree)
        with open(self._writes, "ab") as file:
            # The first NUL ends a note that a crash cut short.
            file.write(os.fsencode(f"\0{self._version(name, self.layers())} {name}\0"))
            file.flush()
            os.fsync(file.fileno())

    def written(self) -> set[str]:
        """Relative to the tree, and less those for which the write was refused."""
        try:
            notes = os.fsdecode(self._writes.read_bytes()).split("\0")
        except FileNotFoundError:
            return set()
        fields = (note.partition(" ") for note in notes)
        layers = self.layers()
        return {
            name for before, _, name in fields if name and before != self._version(name, layers)
        }

    def note_submodule(self, folder: Path) -> None:
        with open(self._submodules, "ab") as file:
            file.write(os.fsencode(f"{folder}\0"))

    def submodules(self) -> list[str]:
        """The folders of those that the tree was given, at any depth."""
        return _paths_in(self._submodules)

    def _version(self, name: str, layers: list[Layer]) -> str:
        uppers = (
            each.upper + name.removeprefix(each.path)
            for each in layers
            if is_within(name, each.path)
        )
        try:
            status = os.lstat(next(uppers, self.tree / name))
        except OSError:
            return "absent"
        return f"{status.st_ino}:{status.st_ctime_ns}"


def _paths_in(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).split("\0")[:-1]
    except FileNotFoundError:
        return []


def _is_empty_folder(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return not any(entries) and os.path.realpath(path) == path
    except OSError:
        return False
