"""Finding every version of the files that a pod must not get. All of it blocks."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from subagentd.git import private_repo
from subagentd.git.command import GITLINK, Git, joined, scratch_index
from subagentd.git.tree_plan import TreePlan
from subagentd.workspace.remote.helper.tracker import parents
from subagentd.workspace.remote.source import Hidden, Hides

Version = tuple[str, str]
"""A path and a blob."""


def find(
    git: Git, plan: TreePlan, tips: Collection[str], below: Collection[str], hides: Hides
) -> Hidden:
    """In the tips, the commits `below` them and their parents, and the tree's own git folder.

    `git` must be able to read the objects in that folder.
    """
    is_hidden = cache(hides)
    folder = Path(plan.root, ".git")
    files = [file for file in folder.glob("objects/*/*") if file.parent.name != "info"]
    own = _kinds(git, {oid for file in files for oid in _objects_in(git, file)})
    at_tips = {version for tip in tips for version in _in_commit(git, tip)}
    in_history, staged = {*at_tips, *_changed_by(git, below)}, set(_in_index(git, plan))
    # One of these may lack a parent. What is then not reached has no name, and stays at home.
    commits = [oid for oid, kind in own.items() if kind == "commit"]
    versions = {*in_history, *staged, *_changed_by(git, commits, allowed=(0, 128))}

    paths = {path for path, _ in versions if is_hidden(path, False)}
    blobs = {blob for path, blob in versions if path in paths}
    # Git needs each version of the files that the pod has, even if a hidden file is a copy of one.
    given = {path for path, _ in at_tips} - paths
    blobs -= {blob for path, blob in in_history if path in given}
    blobs.discard(git("hash-object", "--stdin", stdin=b""))
    former_names = {path for path, blob in in_history if blob in blobs}
    paths |= former_names - {path for path, _ in staged}
    named = {blob for _, blob in versions} - blobs
    tops = {
        next((each for each in [*parents(path)][-2::-1] if is_hidden(each, True)), path)
        for path in paths
    }
    patterns = map(private_repo.pattern_for, sorted(tops))
    return Hidden(
        blobs=sorted(blobs),
        paths=sorted(tops),
        patterns="".join(f"!{each}\n!{each}/**\n" for each in patterns),
        object_files=[str(file.relative_to(plan.root)) for file in files],
        own_objects=[oid for oid, kind in own.items() if kind != "blob" or oid in named],
    )


def _objects_in(git: Git, file: Path) -> list[str]:
    if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", oid := file.parent.name + file.name):
        return [oid]
    if not (file.suffix == ".idx" and private_repo.is_plain(file)):
        return []
    with open(file, "rb") as index:
        listing = git.attempt("show-index", stdin=index, allowed=(0, 128))[1]
    return [line.split()[1] for line in listing.splitlines()]


def _kinds(git: Git, objects: Collection[str]) -> dict[str, str]:
    lines = git("cat-file", "--batch-check", stdin=joined(objects, "\n")) if objects else ""
    return {oid: kind for oid, kind, *size in map(str.split, lines.splitlines()) if size}


def _in_commit(git: Git, commit: str) -> Iterator[Version]:
    for entry in git.items("ls-tree", "-rz", "--full-tree", commit):
        fields, _, path = entry.partition("\t")
        if not fields.startswith(GITLINK):
            yield path, fields.split()[2]


def _in_index(git: Git, plan: TreePlan) -> Iterator[Version]:
    if not private_repo.is_plain(index := Path(plan.root, ".git/index")):
        return
    with scratch_index(git, plan.root, index) as theirs:
        entries = theirs.attempt("ls-files", "-sz", allowed=(0, 128))[1].split("\0")[:-1]
    for fields, _, path in (entry.partition("\t") for entry in entries):
        if not fields.startswith(GITLINK):
            yield path, fields.split()[1]


def _changed_by(
    git: Git, commits: Collection[str], allowed: tuple[int, ...] = (0,)
) -> Iterator[Version]:
    """Both before and after."""
    options = ("--stdin", "-r", "-z", "-m", "--root", "--no-commit-id", "--no-renames")
    listing = git.attempt("diff-tree", *options, stdin=joined(commits, "\n"), allowed=allowed)[1]
    found = listing.split("\0")[:-1]
    for fields, path in zip(found[::2], found[1::2], strict=False):
        old_mode, new_mode, old, new, _ = fields[1:].split()
        for mode, blob in ((old_mode, old), (new_mode, new)):
            if int(mode) and mode != GITLINK:
                yield path, blob
