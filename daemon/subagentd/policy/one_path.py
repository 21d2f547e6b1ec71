"""A tree at its checkout's path, so that whatever names the checkout leads into the tree."""

import os
from typing import NamedTuple, Self, TypeVar

from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import TreeNotes, alias_of

T = TypeVar("T")


class OnePath(NamedTuple):
    """In the sandbox the tree also keeps its own path, and the checkout moves to its alias."""

    tree: str
    checkout: str
    alias: str

    @classmethod
    def of(cls, notes: TreeNotes) -> Self | None:
        """Blocks. None too if the checkout has been moved, and a link left in its place."""
        tree, checkout = str(notes.tree), notes.checkout
        if not (checkout and notes.one_path.exists()):
            return None
        is_there = os.path.isdir(checkout) and os.path.realpath(checkout) == checkout
        return cls(tree, checkout, alias_of(tree, checkout)) if is_there else None

    def on_host(self, path: str) -> str:
        if is_within(path, self.alias):
            return self.checkout + path.removeprefix(self.alias)
        if is_within(path, self.checkout):
            return self.tree + path.removeprefix(self.checkout)
        return path

    def in_sandbox(self, path: str) -> str:
        if is_within(path, self.tree):
            return self.checkout + path.removeprefix(self.tree)
        if is_within(path, self.checkout):
            return self.alias + path.removeprefix(self.checkout)
        return path

    def places(self, path: str) -> list[str]:
        """Everywhere that a path of the host's shows in the sandbox."""
        return [self.in_sandbox(path), *[path] * is_within(path, self.tree)]

    def moved(self, by_path: dict[str, T]) -> dict[str, T]:
        return {place: value for path, value in by_path.items() for place in self.places(path)}
