"""What a pod is given of a tree's repository: the history below its start, or the end of that.

Other branches stay at home. All of it blocks.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from subagentd.git import hidden_content, partial_clone
from subagentd.git.command import Git, GitError, failure, joined, scratch_index
from subagentd.git.included_files import indirectly_protected
from subagentd.git.private_repo import read_plain, with_objects_of
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeStore
from subagentd.policy.tree_notes import TreeNotes
from subagentd.workspace.remote.source import Hidden, Hides, TreeSource

T = TypeVar("T")

SMALL_REPOSITORY_KIB = 10 << 10
SHALLOW_COMMITS = 20
COMMITS_TO_TAG = 500
"""If the last tag is no further back, the history reaches it, since builds run `git describe`."""


def source_of(store: TreeStore, plan: TreePlan) -> TreeSource:
    """Raises OSError."""
    layout, state = store.layout(plan.agent_id), store.read(plan.agent_id)
    try:
        git = Git.of_repository(plan.git_dir, plan.env)
        kept = {*TreeNotes(layout.tree).given(), *_included(git, plan, layout.index)}
        # A snapshot has taken in those that git does not ignore.
        in_snapshot = _included(git, plan, None) - kept if plan.staged else set()
    except GitError as error:
        raise OSError(str(error)) from error
    tips = {plan.base, plan.head, state.start if state else plan.base}
    as_packed = git.using(GIT_NO_REPLACE_OBJECTS="1")
    return TreeSource(
        git.on(plan.root, f"{plan.root}/.git/index").command_line(must_finish=False),
        git.config.get("extensions.objectformat", "sha1"),
        _users_ignores(git, plan),
        [path.rstrip("/") for path in indirectly_protected(git, layout)],
        frozenset(kept | in_snapshot),
        bool(in_snapshot),
        partial(_as_os_error, _find_hidden, as_packed, plan, tips),
        partial(_as_os_error, _write_history, as_packed, plan, tips),
    )


def _included(git: Git, plan: TreePlan, index: Path | None) -> set[str]:
    """What .worktreeinclude names and is not in the index, by default the user's at the spawn."""
    if not (patterns := Path(plan.origin, ".worktreeinclude")).is_file():
        return set()
    with scratch_index(git, plan.root, index) as tree:
        if not index and plan.staged:
            tree("read-tree", plan.staged)
        paths = tree.items("ls-files", "-zo", "--ignored", f"--exclude-from={patterns}")
    return {path.rstrip("/") for path in paths if os.path.lexists(f"{plan.origin}/{path}")}


def _users_ignores(git: Git, plan: TreePlan) -> str:
    home = plan.env.get("HOME", "")
    usual = f"{plan.env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/ignore"
    named = git.config.get("core.excludesfile", usual)
    path = os.path.join(plan.origin, home + named[1:] if named.startswith("~/") else named)
    with contextlib.suppress(OSError, GitError):
        return read_plain(os.path.realpath(path))
    return ""


def _commits_to_send(git: Git, tips: set[str]) -> dict[str, list[str]]:
    """Each with its parents, which go too."""
    sizes = dict(line.split(": ", 1) for line in git("count-objects", "-v").split("\n"))
    is_small = int(sizes["size"]) + int(sizes["size-pack"]) < SMALL_REPOSITORY_KIB
    if is_small and "alternate" not in sizes:
        return _parents(git, *tips)
    return {commit: its for tip in tips for commit, its in _recent(git, tip).items()}


def _find_hidden(git: Git, plan: TreePlan, tips: set[str], hides: Hides) -> Hidden:
    both = with_objects_of(git, Path(plan.root, ".git"))
    return hidden_content.find(both, plan, tips, _commits_to_send(git, tips), hides)


def _write_history(
    git: Git, plan: TreePlan, tips: set[str], pack: IO[bytes], hidden: Hidden
) -> list[str]:
    parents = _commits_to_send(git, tips)
    # A shallow commit loses all its parents, so the cut lies one step beyond these.
    cut = {parent for its in parents.values() for parent in its} - parents.keys()
    shallow = cut | (parents.keys() & read_plain(f"{plan.git_dir}/shallow").split())
    lacking = ["--missing=allow-promisor"] * partial_clone.is_partial(git)
    options = ["--stdout", "--include-tag", "--delta-base-offset", "-q", *lacking]
    if hidden.blobs or hidden.own_objects:
        commits, blobs = joined({*parents, *cut}, "\n"), set(hidden.blobs)
        listing = git("rev-list", "--objects", "--no-walk", *lacking, "--stdin", stdin=commits)
        lines = [line for line in listing.split("\n") if line.partition(" ")[0] not in blobs]
        lines += hidden.own_objects
        git = with_objects_of(git, Path(plan.root, ".git"))
    else:
        options.append("--revs")
        lines = [*(f"--shallow {commit}" for commit in shallow), *tips]
    with tempfile.TemporaryFile() as wanted:
        wanted.write(joined(lines, "\n"))
        wanted.seek(0)
        with git.started("pack-objects", *options, stdin=wanted) as process:
            shutil.copyfileobj(process.stdout, pack)
            if process.wait():
                raise failure("pack-objects", os.fsdecode(process.stderr.read()))
    return sorted(shallow)


def _recent(git: Git, tip: str) -> dict[str, list[str]]:
    found = _parents(git, f"--max-count={SHALLOW_COMMITS - 1}", tip)
    for kind in ((), ("--tags",)):
        name = git.attempt("describe", "--abbrev=0", *kind, tip, allowed=(0, 128))[1].strip()
        if name and (tagged := git.commit_at(f"refs/tags/{name}")):
            since = _parents(git, f"--max-count={COMMITS_TO_TAG + 1}", tip, f"^{tagged}")
            found |= since if len(since) <= COMMITS_TO_TAG else {}
    return found


def _parents(git: Git, *revisions: str) -> dict[str, list[str]]:
    lines = git("rev-list", "--parents", *revisions, "--").splitlines()
    return {commit: its for commit, *its in map(str.split, lines)}


def _as_os_error(function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except GitError as error:
        raise OSError(str(error)) from error
