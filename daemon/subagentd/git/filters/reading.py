"""Which of a commit's files have a filter, and what they hold."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from subagentd.git import partial_clone
from subagentd.git.command import Git, joined


@contextlib.contextmanager
def empty_tree(git: Git) -> Iterator[Git]:
    """With no files and no index, so that only the attributes put there count."""
    git_dir = git.filtering.git_dir if git.filtering else git("rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory(prefix="subagent-") as folder:
        os.mkdir(tree := os.path.realpath(f"{folder}/tree"))
        yield git.using(GIT_DIR=git_dir).on(tree, f"{folder}/index")


@contextlib.contextmanager
def index_of(git: Git, commit: str) -> Iterator[Git]:
    """An empty tree with the commit in its index, less what a partial clone has not fetched."""
    with empty_tree(git) as staging:
        staging("read-tree", commit)
        if paths := partial_clone.unfetched(staging, commit):
            staging("update-index", "-z", "--force-remove", "--stdin", stdin=joined(paths))
        yield staging


def files_in(git: Git) -> dict[str, str]:
    """The blob of each regular file in the index."""
    entries = (entry.partition("\t") for entry in git.items("ls-files", "-zs"))
    return {path: about.split()[1] for about, _, path in entries if about.startswith("100")}


def filters_of(git: Git, paths: Collection[str]) -> dict[str, str]:
    """For those that have one. Attributes come from the files, or else from the index."""
    if not paths:
        return {}
    answer = git("check-attr", "-z", "--stdin", "filter", stdin=joined(paths))
    if answer.count("\0filter\0unspecified\0") == len(paths):
        return {}  # without splitting it, which for a large tree would hold the GIL for long
    found = answer.split("\0")[:-1]
    pairs = zip(found[::3], found[2::3], strict=True)
    return {path: name for path, name in pairs if name not in ("unspecified", "unset", "set")}


def write_out(staging: Git, paths: Iterable[str]) -> Path:
    """Check these files out of an `index_of`, and return their folder."""
    staging("checkout-index", "-f", "-z", "--stdin", stdin=joined(paths))
    return Path(staging.folder)


def objects_of_type(git: Git, objects: Iterable[str], kind: str) -> dict[str, int]:
    """Each with its size."""
    lines = git("cat-file", "--batch-check", "--buffer", stdin=joined(objects, "\n")).splitlines()
    return {fields[0]: int(fields[2]) for fields in map(str.split, lines) if fields[1] == kind}


def blobs(git: Git, objects: Collection[str], max_bytes: float) -> Iterator[tuple[str, bytes]]:
    """Those of the objects that are blobs, up to a size."""
    sizes = objects_of_type(git, objects, "blob") if objects else {}
    if not (wanted := [oid for oid, size in sizes.items() if size <= max_bytes]):
        return
    with tempfile.TemporaryFile() as names:
        names.write(joined(wanted, "\n"))
        names.seek(0)
        with git.started("cat-file", "--batch", stdin=names) as process:
            for oid in wanted:
                size = int(process.stdout.readline().split()[2])
                yield oid, process.stdout.read(size + 1)[:-1]
