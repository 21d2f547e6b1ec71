"""What may be done at a path. The search worker uses this too, so it imports next to nothing."""

import sys
from collections.abc import Iterator

HIDDEN, READ, WRITE = range(3)


def path_and_parents(path: str) -> Iterator[str]:
    """An absolute path, and then each folder above it."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Rules:
    """The nearest rule at or above a path decides, and without one the path can be read.

    A limit beats a grant for the same path, and holds in any letter case.
    """

    def __init__(self, grants: dict[str, int], limits: dict[str, int]) -> None:
        self.grants = grants
        self.limits = limits
        self._folded = {path.casefold(): level for path, level in limits.items()}

    def limit(self, path: str, level: int) -> None:
        # Most are the same for every agent.
        self.limits[sys.intern(path)] = self._folded[sys.intern(path.casefold())] = level

    def level(self, path: str) -> int:
        """For a real path: absolute, with no link in it."""
        if path.startswith("/proc/") and path[6:7].isdigit():
            return HIDDEN
        for each in path_and_parents(path):
            level = self._folded.get(each.casefold(), self.grants.get(each))
            if level is not None:
                return level
        return READ

    def nearest(self, path: str) -> str | None:
        """The path whose rule decides."""
        ruled = (
            p for p in path_and_parents(path) if p.casefold() in self._folded or p in self.grants
        )
        return next(ruled, None)

    def hides(self, path: str) -> bool:
        return self.level(path) == HIDDEN
