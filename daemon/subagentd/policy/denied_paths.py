"""Finding the paths that deny rules match, since a sandbox takes no pattern. All of it blocks."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from subagentd.config.rules.definitions import Rule
from subagentd.policy.needed_paths import looks_secret
from subagentd.policy.path_globs import PathGlob, to_regex
from subagentd.policy.path_patterns import compiled
from subagentd.policy.path_rules import PathRules
from subagentd.policy.rules import Rules, is_within

MAX_FOLDERS = 30_000
# A second change within one tick of a file system's clock would leave a folder's times as they are.
SETTLED_SECONDS = 2
_PACKAGES = re.compile(r"(?:^|/)(?:node_modules|site-packages)(?:/|$)")


class DeniedPath(NamedTuple):
    rule: Rule
    path: str
    """As rules name it, so in the checkout and not in a tree."""
    version: tuple[int, int]
    """It differs for a file that has taken this one's place, even under the same inode number."""

    @property
    def is_in_packages(self) -> bool:
        return bool(_PACKAGES.search(self.path))


class Findings(NamedTuple):
    paths: frozenset[DeniedPath]
    is_complete: bool


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    """None until any further change is sure to alter it."""
    folders: list[str]
    found: list[DeniedPath]


class _Route(NamedTuple):
    """The folders that can hold a match of a pattern. Most patterns share theirs."""

    steps: tuple[re.Pattern[str], ...]
    floats: bool

    @classmethod
    def of(cls, glob: PathGlob) -> Self:
        names = glob.names
        floats = "**" in names
        fixed = names[: names.index("**")] if floats else names[:-1]
        return cls(tuple(compiled(to_regex(f"/{name}")) for name in fixed), floats)

    def leads_through(self, names: list[str]) -> bool:
        is_near = self.floats or len(names) <= len(self.steps)
        return is_near and all(map(re.Pattern.search, self.steps, names))

    def is_fixed_at(self, names: list[str]) -> bool:
        return len(names) <= len(self.steps)

    def floats_over(self, names: list[str]) -> bool:
        return len(self.steps) < len(names) and self.leads_through(names)


class DeniedPaths:
    """It lists a folder again only when that has changed."""

    def __init__(
        self,
        path_rules: PathRules,
        levels: Rules,
        project: str,
        areas: Iterable[str],
        uppers: dict[str, str],
    ) -> None:
        """`areas` are the agent's own folders, and `uppers` its overlays' with their targets."""
        self.left_open: frozenset[Rule] = frozenset()
        """The Read rules that have matched something that programs need."""
        self._rules = path_rules
        self._levels = levels
        self._areas = list(dict.fromkeys(areas))
        self._uppers = uppers
        globs = [each for each in path_rules.globs if each.rule.effect == "deny"]
        self._denying = [each.rule for each in globs]
        self._routes = set(map(_Route.of, globs))
        # One such as `//**/.env` would otherwise take in the whole disk.
        self._narrow = [r for r in self._routes if not r.floats_over([*_names(project), ""])]
        last_names = {to_regex(f"/{each.names[-1]}") for each in globs}
        self._may_match = compiled("|".join(sorted(last_names))).search
        self._listings: dict[str, _Listing] = {}
        self._lock = threading.Lock()

    def find(self) -> Findings:
        with self._lock:
            tops = [*self._areas, *self._uppers, "/"] if self._routes else []
            found = {each for top in tops for each in self._judge(top, is_folder=True)}
            # Nearest the top first, and installed packages last, in case there are too many.
            own, packages = deque(filter(self._is_on_a_route, tops)), deque[str]()
            listings: dict[str, _Listing] = {}
            while (own or packages) and len(listings) < MAX_FOLDERS:
                if (folder := (own or packages).popleft()) not in listings:
                    listings[folder] = listing = self._current(folder)
                    found.update(listing.found)
                    if listing.folders:
                        (packages if _PACKAGES.search(folder) else own).extend(listing.folders)
            self._listings = listings
            return Findings(frozenset(found), not (own or packages))

    def _current(self, folder: str) -> _Listing:
        try:
            status = os.lstat(folder)
            stamp, known = (status.st_ino, status.st_ctime_ns), self._listings.get(folder)
            if known and known.stamp == stamp:
                return known
            is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
            return _Listing(stamp if is_settled else None, *self._list(folder))
        except (FileNotFoundError, NotADirectoryError):
            return _Listing(None, [], [])
        except PermissionError:
            # A command could make its own folder readable again, and find a match there.
            rule = max(self._denying, key=lambda rule: rule.tool == "Read")
            is_own = any(is_within(folder, area) for area in self._areas)
            closed = DeniedPath(rule, self._name(folder), (0, 0))
            return _Listing(None, [], [closed] * is_own)

    def _list(self, folder: str) -> tuple[list[str], list[DeniedPath]]:
        folders, found = [], []
        name = self._name(folder)
        # A folder that a Read rule matches is listed only if programs need it.
        is_open = self._is_left_open(name, is_folder=True)
        is_all_needed = is_open and self._rules.needed.includes(f"{name}/any", is_folder=False)
        with os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                is_inside = is_open and (
                    not is_all_needed or looks_secret(f"{name}/{entry.name}", is_folder=is_folder)
                )
                if may_match := is_inside or self._may_match(entry.name):
                    matches = list(self._judge(entry.path, is_folder=entry.is_dir()))
                    found += matches
                    if matches and (matches[0].rule.tool == "Read" or not self._rules.hides_any):
                        continue
                if is_folder and (
                    (entry.name != ".git" and self._is_on_a_route(entry.path))
                    or self._is_spelled_out(entry.path)
                    or (is_open and not name.endswith("/.git"))
                    or (may_match and self._is_left_open(self._name(entry.path), is_folder=True))
                ):
                    folders.append(entry.path)
        return folders, found

    def _is_left_open(self, name: str, *, is_folder: bool) -> bool:
        rule = self._rules.naming("deny", "Read", name, is_folder=is_folder)
        if not (rule and self._rules.needed.includes(name, is_folder=is_folder)):
            return False
        self.left_open |= {rule}
        return True

    def _judge(self, path: str, *, is_folder: bool) -> Iterator[DeniedPath]:
        name = self._name(path)
        tools = ("Edit",) if self._is_left_open(name, is_folder=is_folder) else ("Read", "Edit")
        rules = (self._rules.naming("deny", tool, name, is_folder=is_folder) for tool in tools)
        if not (rule := next(filter(None, rules), None)):
            return
        if self._is_out_of_sight(path):  # so its changes need not end a sandbox
            return
        # `dist/**` also matches in most installed packages, which would then not run.
        is_in_package = is_folder and _PACKAGES.search(os.path.dirname(name))
        if is_in_package and not _PACKAGES.search(rule.specifier or ""):
            return
        try:
            status, target = os.lstat(path), self._name(os.path.realpath(path))
        except (FileNotFoundError, NotADirectoryError):
            return
        # Every new file in a folder changes its time, and one that is in use is not replaced.
        is_in_use = any(is_within(top, path) for top in (*self._areas, *self._uppers))
        version = (status.st_ino, 0 if is_in_use else status.st_ctime_ns)
        yield DeniedPath(rule, name, version)
        # A link is opened as its target. One to a device, or above the project, would stop all.
        is_above = any(is_within(self._name(area), target) for area in self._areas)
        if target != name and not (is_above or is_within(target, "/dev")):
            yield DeniedPath(rule, target, version)

    def _is_out_of_sight(self, path: str) -> bool:
        # A sandbox has devices and processes of its own.
        return (is_within(path, "/dev") or is_within(path, "/proc")) or (
            self._levels.hides(path)
            and not any(is_within(path, upper) for upper in self._uppers)
            and not any(is_within(each, path) for each in self._levels.grants)
        )

    def _is_spelled_out(self, folder: str) -> bool:
        names = _names(self._name(folder))
        return any(r.is_fixed_at(names) and r.leads_through(names) for r in self._routes)

    def _is_on_a_route(self, folder: str) -> bool:
        names = _names(self._name(folder))
        if any(is_within(folder, each) for each in (*self._areas, *self._uppers)):
            return any(route.leads_through(names) for route in self._routes)
        if folder == "/" or is_within(folder, "/proc") or self._levels.hides(folder):
            return folder == "/"
        return any(route.leads_through(names) for route in self._narrow)

    def _name(self, path: str) -> str:
        for upper, target in self._uppers.items():
            if is_within(path, upper):
                return self._rules.usual_name(target + path.removeprefix(upper))
        return self._rules.usual_name(path)


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]
