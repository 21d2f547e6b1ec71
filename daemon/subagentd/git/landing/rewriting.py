"""Making an agent's commits again, without what must not get into the target's history."""

import os
from typing import NamedTuple

from subagentd.git import commit_objects, lineage
from subagentd.git.command import Git
from subagentd.git.landing import markers
from subagentd.git.landing.own_work import OwnWork


class Rewritten(NamedTuple):
    tip: str
    made: int
    folded: int
    """How many commits had to become part of a later one."""


def replay(work: OwnWork, final: str, message: str, *, keep_conflicts: bool = False) -> Rewritten:
    """The agent's commits in a line on top of the target, ending in the tree `final`.

    `message` is for a commit that takes in others.
    """
    git, onto = work.git, work.onto
    line = list(work.graph.tips[:1])
    while (parents := work.commits[line[-1]]) and (
        own := [p for p in parents if p in work.commits]
    ):
        line.append(own[0])
    has_markers = not keep_conflicts and len(line) > 1 and markers.may_be_in(git, line)
    tip, last_tree = onto, git.tree_of(onto)
    made, folded, waiting = 0, len(work.commits) - len(line), list[str]()
    for commit in reversed(line):
        tree, conflicts = (final, None) if commit == line[0] else work.merged(commit)
        if conflicts is not None and keep_conflicts:
            tree, conflicts = (
                markers.for_every_conflict(git, tree, conflicts, commit, onto)[0],
                None,
            )
        if tree != final and (
            conflicts is not None
            or _shows_private_files(work, tree, final)
            or (has_markers and _has_passing_markers(git, tree, [onto, final]))
        ):
            waiting.append(commit)
        elif tree != last_tree:
            tip = git.commit(tree, [tip], message) if waiting else _remade(git, commit, tree, [tip])
            last_tree, made, folded, waiting = tree, made + 1, folded + len(waiting), []
    return Rewritten(tip, made, folded + len(waiting))


def without_markers(work: OwnWork) -> Rewritten:
    """Each commit with markers that a later one settles becomes part of the next.

    So the merge that brought a conflict ends up with its resolution.
    """
    git, made, folded = work.git, 0, 0
    if len(work.commits) < 2 or not markers.may_be_in(git, work.commits):
        return Rewritten(work.tip, 0, 0)
    others = [work.tip, *work.graph.boundary]
    replaced: dict[str, list[str]] = {}
    for commit, old in work.commits.items():
        parents = list(dict.fromkeys(new for each in old for new in replaced.get(each, [each])))
        if _has_passing_markers(git, commit, others):
            replaced[commit], folded = parents, folded + (len(old) < 2)
        elif parents != old:
            replaced[commit], made = [_remade(git, commit, git.tree_of(commit), parents)], made + 1
    return Rewritten(replaced.get(work.tip, [work.tip])[0], made, folded)


def _has_passing_markers(git: Git, tree: str, others: list[str]) -> bool:
    """Whether a file has more of them than in any of the others."""
    paths = set(markers.added(git, others[0], tree))
    for other in others[1:]:
        paths = paths and paths.intersection(markers.added(git, other, tree))
    return bool(paths)


def _shows_private_files(work: OwnWork, tree: str, final: str) -> bool:
    """Whether a file that the user had not committed is neither the target's nor the result's."""
    paths = set(map(os.fsdecode, work.lineage.private))
    for other in (work.onto, final):
        paths = paths and paths.intersection(lineage.changed_paths(work.git, other, tree))
    return bool(paths)


def _remade(git: Git, commit: str, tree: str, parents: list[str]) -> str:
    old = commit_objects.read(git, commit)
    return commit_objects.write(git, old._replace(tree=tree, parents=tuple(parents)))
