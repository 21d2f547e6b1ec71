"""What a path becomes when some of its changes are taken back. It blocks, but changes no file."""

import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from subagentd.checkpoints.merge import Texts, taken_out
from subagentd.checkpoints.store import AuthoredChange, CheckpointStore
from subagentd.checkpoints.versions import ABSENT, Change, Version, digest_of


class _Merge(NamedTuple):
    mode: int
    versions: tuple[Version, Version, Version]


def by_path(changes: Iterable[AuthoredChange]) -> dict[bytes, list[AuthoredChange]]:
    found = defaultdict(list)
    for each in changes:
        found[each.change.path].append(each)
    return found


def reverted(
    store: CheckpointStore, paths: Mapping[bytes, tuple[Sequence[Change], Version]]
) -> dict[bytes, Version | None]:
    """Each path comes with its changes and its present version.

    It gets None if a later change by someone else stands in the way.
    """
    results: dict[bytes, Version | None] = {path: now for path, (_, now) in paths.items()}
    left = {path: _joined(changes) for path, (changes, _) in paths.items()}
    while left := {path: steps for path, steps in left.items() if steps and results[path]}:
        merges = {}
        for path, steps in left.items():
            earlier = (now := results[path]) and _one_step_back(*steps.pop(), now)
            if isinstance(earlier, _Merge):
                merges[path] = earlier
            else:
                results[path] = earlier
        texts = (Texts(*map(store.content, merge.versions)) for merge in merges.values())
        for (path, merge), text in zip(merges.items(), taken_out(texts), strict=True):
            results[path] = (
                None if text is None else store.keep(Version(merge.mode, digest_of(text)), text)
            )
    return results


def _joined(changes: Sequence[Change]) -> list[tuple[Version, Version]]:
    """Changes with no one else's between them count as one."""
    steps: list[tuple[Version, Version]] = []
    for _, before, after in changes:
        if steps and steps[-1][1] == before:
            before = steps.pop()[0]
        steps.append((before, after))
    return steps


def _one_step_back(before: Version, after: Version, now: Version) -> Version | _Merge | None:
    if before in (after, now):
        return now
    if (stat.S_IFMT(now.mode), now.digest) == (stat.S_IFMT(after.mode), after.digest):
        is_same_kind = stat.S_IFMT(before.mode) == stat.S_IFMT(now.mode)
        return before._replace(mode=_mode(before, after, now)) if is_same_kind else before
    if before.is_folder and now.is_folder:
        return now
    if not (after.is_file and now.is_file and (before.is_file or before == ABSENT)):
        return None
    mode = now.mode if before == ABSENT else _mode(before, after, now)
    if before.digest in (after.digest, now.digest):
        return now._replace(mode=mode)
    if any(version.is_left_out for version in (before, after, now)):
        return None
    return _Merge(mode, (before, after, now))


def _mode(before: Version, after: Version, now: Version) -> int:
    return before.mode if now.mode == after.mode else now.mode
