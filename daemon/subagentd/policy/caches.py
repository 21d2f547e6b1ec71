"""The caches that commands may write to without changing them, wherever variables put them."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from subagentd.policy import known_places as known
from subagentd.policy.homes import Homes
from subagentd.policy.links import resolve
from subagentd.policy.rules import Rules, is_within


class Cache(NamedTuple):
    path: str
    usual: str
    """Where it lies in a home unless it is moved."""

    @property
    def may_start_empty(self) -> bool:
        return self.usual.partition("/")[0] in known.DISPOSABLE_CACHES

    def holding(self, names_in_home: Collection[str]) -> Iterator[str]:
        """The paths that these have, if they belong in this cache."""
        inside = (name for name in names_in_home if is_within(name, self.usual))
        return (self.path + name.removeprefix(self.usual) for name in inside)


class MovedCaches:
    """Those that the caller's variables name. Making one blocks."""

    def __init__(
        self, env: Mapping[str, str], homes: Homes, writable: list[str], guarded: list[str]
    ) -> None:
        """No cache may hold a `guarded` folder. One in a `writable` folder needs nothing."""
        self.caches: dict[str, Cache] = {}
        self.links: list[str] = []
        self._refused: list[str] = []
        for name, (usual, below) in known.CACHE_VARIABLES.items():
            if not os.path.isabs(value := env.get(name, "")):
                continue
            with contextlib.suppress(OSError):  # a loop of links
                path, links = resolve(os.path.join(value, below))
                if any(is_within(path, folder) for folder in writable):
                    continue
                # Of a folder like ~/.cache, only known parts are ever shown.
                is_wide = homes.is_too_wide(path) and not (
                    usual == ".cache" and path.endswith("/.cache")
                )
                is_wide |= any(is_within(each, path) for each in (*guarded, *homes.parents))
                is_planted = any(is_within(link, folder) for link in links for folder in writable)
                if os.path.isdir(path) and not (is_wide or is_planted):
                    self.caches[name] = Cache(path, usual)
                    self.links += links
                elif not below:
                    self._refused.append(name)

    def holding(self, names_in_home: Collection[str]) -> list[str]:
        return [path for cache in self.caches.values() for path in cache.holding(names_in_home)]

    def to_show(self) -> Iterator[str]:
        yield from self.links
        for cache in self.caches.values():
            if cache.usual == ".cache":
                parts = (f"{cache.path}/{name}" for name in known.CACHES_IN_CACHE)
                yield from filter(os.path.isdir, parts)
            else:
                yield cache.path

    def unusable(self, rules: Rules, is_private: Callable[[str], bool]) -> list[str]:
        """The variables whose folders are missing, too wide, or among credentials."""
        hidden = (name for name, cache in self.caches.items() if rules.hides(cache.path))
        return [*self._refused, *(n for n in hidden if not is_private(self.caches[n].path))]


def writable_caches(
    home: str, moved: MovedCaches, rules: Rules, real: Callable[[str], str]
) -> list[Cache]:
    """Each comes before those that lie in it."""
    names = (*known.DISPOSABLE_CACHES, *known.PACKAGE_CACHES)
    caches = [*(Cache(real(f"{home}/{name}"), name) for name in names), *moved.caches.values()]
    for cache in [each for each in caches if each.usual == ".cache" and rules.hides(each.path)]:
        parts = (Cache(f"{cache.path}/{name}", f".cache/{name}") for name in known.CACHES_IN_CACHE)
        caches += (part for part in parts if part.path in rules.grants)
    return sorted(set(caches))
