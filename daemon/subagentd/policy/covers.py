"""What a sandbox does about the paths that deny rules match. All of it blocks."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from subagentd.policy.access import Denied
from subagentd.policy.denied_paths import MAX_FOLDERS, DeniedPath, Findings
from subagentd.policy.path_rules import PathRules
from subagentd.policy.rules import is_within, path_and_parents

MAX_COVERS = 2000


class Covers(NamedTuple):
    """In the host's terms. A path need not exist, as a tree may have it only in an overlay."""

    pinned: Sequence[str] = ()
    """Folders that must keep their names, or what they hold would no longer match."""
    read_only: Sequence[str] = ()
    hidden: Mapping[str, list[str]] = {}
    """For a folder, the files in it that git tracks, and must not find deleted."""
    notes: Sequence[str] = ()
    """For the person, on what is left open."""

    def moved(self, places: Callable[[str], Iterable[str]]) -> "Covers":
        return self._replace(
            pinned=sorted({place for path in self.pinned for place in places(path)}),
            read_only=sorted({place for path in self.read_only for place in places(path)}),
            hidden={place: names for path, names in self.hidden.items() for place in places(path)},
        )


def plan_covers(
    findings: Findings,
    path_rules: PathRules,
    project: str,
    tree: str | None,
    tracked: Callable[[], list[str]],
) -> Covers:
    """`tracked` lists the project's files. Raises Denied if a sandbox cannot take so many."""
    notes = []
    if not findings.is_complete:
        notes.append(
            f"Path rules were looked for in the first {MAX_FOLDERS:,} folders only. Commands can "
            "reach a match that lies deeper. Anchor such patterns, as in /config/*.pem."
        )
    found = _outermost(findings.paths)
    if len(found) > MAX_COVERS:
        found = [each for each in found if not each.is_in_packages]
        notes.append(
            f"Path rules match over {MAX_COVERS:,} paths, so commands can reach those that lie in "
            "installed packages."
        )
    if len(found) > MAX_COVERS:
        rule, count = Counter(each.rule for each in found).most_common(1)[0]
        raise Denied(
            f"Nothing was run: the sandbox can guard {MAX_COVERS:,} paths, and the rule {rule} in "
            f"{rule.source} alone matches {count:,}. The user must name their folders instead."
        )
    hidden: dict[str, list[str]] = {each.path: [] for each in found if each.rule.tool == "Read"}
    for file in tracked() if any(map(os.path.isdir, hidden)) else ():
        if folder := next(
            (each for each in path_and_parents(f"{project}/{file}") if each in hidden), None
        ):
            hidden[folder].append(os.path.relpath(f"{project}/{file}", folder))
    pinned = {
        folder
        for each in found
        # Most match by their own name, wherever their folder is moved.
        if not path_rules.matches_anywhere(each.rule, each.path)
        for folder in path_and_parents(os.path.dirname(each.path))
    }

    def in_both(path: str) -> list[str]:
        if tree and is_within(path, project):
            return [path, tree + path.removeprefix(project)]
        return [path, project, tree] if tree and is_within(project, path) else [path]

    read_only = [each.path for each in found if each.path not in hidden]
    return Covers(sorted(pinned), read_only, hidden, notes).moved(in_both)


def _outermost(paths: Iterable[DeniedPath]) -> list[DeniedPath]:
    """One for each path, less those that the cover of a folder takes in."""
    by_path = {each.path: each for each in sorted(paths, key=lambda p: p.rule.tool == "Read")}

    def is_covered(inner: DeniedPath) -> bool:
        above = (by_path.get(each) for each in path_and_parents(inner.path) if each != inner.path)
        return any(each.rule.tool in ("Read", inner.rule.tool) for each in above if each)

    return [each for each in by_path.values() if not is_covered(each)]
