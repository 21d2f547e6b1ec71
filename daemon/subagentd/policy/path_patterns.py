"""Matching paths against translated patterns. The search worker uses this, so it imports little."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from subagentd.policy.rules import is_within, path_and_parents

# Each run needs all its rules' patterns again, and `re` remembers only 512.
REMEMBERED = 8192


@lru_cache(REMEMBERED)
def compiled(regex: str) -> re.Pattern[str]:
    return re.compile(regex, re.I | re.S)


class PathPatterns:
    """Both arguments are plain data, so that they can go to another process."""

    def __init__(
        self, regexes: Iterable[tuple[str, Sequence[str]]], moves: Iterable[tuple[str, str]]
    ) -> None:
        self.regexes = list(regexes)
        """For a path without its first slash. Each comes with those that make exceptions to it."""
        self.moves = list(moves)
        """Folders such as a tree, each with the one that it stands for in a pattern."""
        self._compiled = [compiled(regex) for regex, _ in self.regexes]

    def usual_name(self, path: str) -> str:
        for folder, name in self.moves:
            if is_within(path, folder):
                return name + path.removeprefix(folder)
        return path

    def matching(self, path: str, *, is_folder: bool) -> Iterator[int]:
        """The place of each that matches an absolute path, or a folder above it."""
        path = self.usual_name(path)
        text = path[1:] + "/" * is_folder
        for place, regex in enumerate(self._compiled):
            if not regex.search(text):
                continue
            exceptions = self.regexes[place][1]
            # As in git, nothing is excepted inside a folder that matches as a whole.
            names = (text, *(f"{each[1:]}/" for each in path_and_parents(os.path.dirname(path))))
            for name in filter(regex.search, names):
                if not any(re.search(each, name, re.S) for each in exceptions):
                    yield place
                    break

    def matches(self, path: str, *, is_folder: bool) -> bool:
        return next(self.matching(path, is_folder=is_folder), None) is not None
