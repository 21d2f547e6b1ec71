"""Covers as bubblewrap's own mounts, where no launcher can make them. It blocks."""

import os
from collections.abc import Iterable

from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import WRITE, is_within

# Git takes the files of an empty folder for deleted, but not those of one that it cannot enter.
_CLOSED = ("--perms", "0000", "--tmpfs")


def add_covers(policy: PathPolicy, mounts: dict[str, tuple[str, ...]]) -> list[str]:
    """`mounts` is by each place in the sandbox. Returns the new ones to make read-only."""
    covers, closed = policy.covers, []
    places = policy.one_path.places if policy.one_path else lambda path: [path]
    others = list(mounts)

    def with_places(paths: Iterable[str]) -> list[tuple[str, str]]:
        return [(path, place) for path in paths for place in places(path)]

    def shows(path: str) -> bool:
        is_real = os.path.exists(path) and os.path.realpath(path) == path
        return is_real and not policy.rules.hides(path)

    for path in filter(shows, covers.pinned):
        for place in places(path) if policy.rules.level(path) == WRITE else ():
            mounts.setdefault(place, ("--bind", path))
            others.append(place)
    for path, place in with_places(covers.read_only):
        for inner in others:
            if is_within(inner, place) and mounts[inner][0] == "--bind":
                mounts[inner] = ("--ro-bind", mounts[inner][1])
        if shows(path):
            mounts.setdefault(place, ("--ro-bind", path))
    for path, place in with_places(covers.hidden):
        for inner in others:
            if is_within(inner, place):
                mounts.pop(inner, None)
        if shows(path):
            mounts[place] = _CLOSED if os.path.isdir(path) else ("--ro-bind", os.devnull)
            closed += [place] * os.path.isdir(path)
    return closed
