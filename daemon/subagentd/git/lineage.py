"""Noting, at a spawn and at each save, which commits under an agent's work are not its own.

It cannot be told later: once the user drops a commit, only the agent's branch leads to it.
"""

import contextlib
import os
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from subagentd.git import private_repo, submodules
from subagentd.git.command import Git, GitError, joined, scratch_index
from subagentd.git.commit_graph import CommitGraph
from subagentd.git.raw_diff import tree_changes
from subagentd.git.tree_plan import Lineage, TreePlan
from subagentd.git.tree_state import TreeState, TreeStore

PERSONS_BRANCHES = ("--exclude=subagent/*", "--exclude=subagent-*", "--branches")
_CARRIED_MESSAGE = "Uncommitted changes that an agent took into its commits"
_TIE_MESSAGE = "Mark the uncommitted changes as not the agent's"


def of(state: TreeState) -> Lineage:
    plan = state.plan
    unrecorded = Lineage(snapshots=(plan.base,) if plan.base != plan.head else ())
    return state.lineage or plan.lineage or unrecorded


def of_named_base(git: Git, store: TreeStore, git_dir: str, commit: str, name: str) -> Lineage:
    """A base that is named as an agent's branch, or that only agents' branches have, is work."""
    form = "--format=%(refname)"
    holders = git("for-each-ref", form, f"--contains={commit}", "refs/heads", "refs/remotes")
    owners = {ref: store.owner_of(git_dir, ref) for ref in holders.split()}
    named = owners.get(name) or owners.get(f"refs/heads/{name}")
    owner = named or (all(owners.values()) and next(iter(owners.values()), None))
    return inherited(git, owner, commit) if owner else Lineage(users=(commit,))


def inherited(git: Git, source: TreeState, commit: str) -> Lineage:
    """For a tree that starts from one of another agent's commits."""
    known = with_work_of(of(source), source, commit)
    return _with_boundary(known, CommitGraph(git, [commit], known.foreign))


def with_work_of(known: Lineage, source: TreeState, commit: str) -> Lineage:
    name = source.branch or source.plan.label
    return replace(known, predecessors={commit: name} | known.predecessors)


def with_snapshot(git: Git, known: Lineage, head: str, snapshot: str) -> Lineage:
    """Of the user's uncommitted changes."""
    paths = tuple(map(os.fsencode, changed_paths(git, head, snapshot)))
    return _adding(replace(known, private=(*known.private, *paths)), snapshots=[snapshot])


def trace(git: Git, store: TreeStore, state: TreeState, commit: str) -> tuple[Lineage, str]:
    """For a commit of the agent's tree. Also returns the commit that is to stand for it."""
    before = known = of(state)
    if commit == state.start:
        return known, commit
    new = CommitGraph(git, [commit], [state.start])
    known = _with_given(git, store, state, known, new)
    if known == before and state.start in new.boundary:
        return known, commit
    earlier = CommitGraph(git, [state.start], before.foreign)
    for old in earlier.boundary:
        if not git.is_ancestor(old, commit):
            known = _with_copies(git, known, old, commit)
    taken_in = set(known.snapshots).difference(before.snapshots)
    for snapshot in (*known.snapshots, *known.borrowed):
        if (snapshot in earlier.boundary or snapshot in taken_in) and git.commit_at(snapshot):
            known, commit = _tied(git, known, snapshot, commit)
    return _with_boundary(known, CommitGraph(git, [commit], known.foreign)), commit


def with_users(git: Git, known: Lineage, start: str, commits: Iterable[str]) -> Lineage:
    """The agent, whose work stood at `start`, has taken in these commits of the user's."""
    own = CommitGraph(git, [start], known.foreign).parents
    for commit in commits:
        shared = git.attempt("merge-base", "--all", commit, start)[1].split()
        if below := tuple(each for each in shared if each in own):
            known = replace(known, above_work=known.above_work | {commit: below})
        else:
            known = _adding(known, users=[commit])
    return known


def own_base(git: Git, state: TreeState, tip: str) -> str:
    """A commit with all that `tip` has from others, a predecessor included."""
    plan, known = state.plan, state.lineage
    if not known:
        return plan.base
    others = [*known.foreign, *known.above_work]
    bases = CommitGraph(git, [tip], [*others, plan.base]).boundary
    if _was_rebased_with_predecessor(git, plan, tip):
        bases.append(plan.base)
    return combined(git, bases) or plan.base


def combined(git: Git, commits: list[str]) -> str | None:
    """A commit with all of them. Of two that conflict, the first counts."""
    if len(commits) < 2:
        return next(iter(commits), None)
    newest = git("merge-base", "--independent", *commits).split()
    result, *others = (commit for commit in commits if commit in newest)
    for other in dict.fromkeys(others):
        tree, conflicts = git.merged(result, other, "--allow-unrelated-histories")
        if conflicts is None:
            result = git.repeatable_commit(tree, [result, other], "Merge base")
    return result


def changed_paths(git: Git, old: str, new: str) -> list[str]:
    return git.items("diff-tree", "-r", "-z", "--name-only", submodules.SHOW_LINKS, old, new)


def _was_rebased_with_predecessor(git: Git, plan: TreePlan, tip: str) -> bool:
    if not plan.lineage or plan.base in plan.lineage.foreign or not git.commit_at(plan.base):
        return False
    under = CommitGraph(git, [plan.base], plan.lineage.foreign).boundary
    return all(git.is_ancestor(commit, tip) for commit in under)


def _with_given(
    git: Git,
    store: TreeStore,
    state: TreeState,
    known: Lineage,
    new: CommitGraph,
) -> Lineage:
    """With what the new commits took from the refs that the tree was given."""
    users, given = [], private_repo.packed_refs(store.layout(state.plan.agent_id).refs)
    for ref, commit in given.items():
        if not (owner := store.owner_of(state.plan.git_dir, ref)):
            users.append(commit)
        elif commit in new.parents:  # another agent's work becomes its own, but not what is under
            its = of(owner)
            private = tuple(dict.fromkeys((*known.private, *its.private)))
            above, originals = its.above_work | known.above_work, its.originals | known.originals
            known = replace(known, private=private, above_work=above, originals=originals)
            known = _adding(with_work_of(known, owner, commit), its.users, its.snapshots)
    own = CommitGraph(git, new.tips, [state.start, *users])
    return with_users(git, known, state.start, (c for c in own.boundary if c in new.parents))


def _with_copies(git: Git, known: Lineage, old: str, commit: str) -> Lineage:
    """A rebase copies the commits under the work too, if the new base lacks them."""
    marks = []
    with contextlib.suppress(GitError):  # a partial clone may lack what it takes to compare them
        marks = git("rev-list", "--cherry-mark", "--right-only", f"{old}...{commit}").split()
    own, copies = CommitGraph(git, [commit], known.foreign).parents, list[str]()
    for each, parents in own.items():
        if f"={each}" in marks and all(p in copies or p not in own for p in parents):
            copies.append(each)
    return _like(known, old, copies[-1:])


def _tied(git: Git, known: Lineage, snapshot: str, commit: str) -> tuple[Lineage, str]:
    """Commits that do not descend from a snapshot may still hold some of it.

    That part becomes a further parent, so that a merge leaves it out as it does the snapshot.
    """
    if git.is_ancestor(snapshot, commit):
        return known, commit
    head, *staged = git("rev-parse", f"{snapshot}^@").split()
    own = joined(CommitGraph(git, [commit], known.foreign).parents, "\n")
    form = ("-r", "-c", "-z", "--name-only", "--no-commit-id", submodules.SHOW_LINKS)
    touched = set(git.items("diff-tree", "--stdin", *form, stdin=own))
    entries: dict[str, str] = {}
    is_touched = False
    for version in (*staged, snapshot):
        found = tree_changes(git, submodules.SHOW_LINKS, head, version)
        changes = {p: f"{each.new_mode} {each.new}" for p, each in found if p in touched}
        if changes:
            is_touched = True
            tree, conflicts = git.merged(commit, version, "--allow-unrelated-histories")
            lacking = set(changed_paths(git, commit, tree)).difference(conflicts or ())
            entries |= {p: how for p, how in changes.items() if p not in lacking}
    if not is_touched:
        return known, commit
    with scratch_index(git, git.folder, None) as staging:
        staging("read-tree", head)
        staging.set_entries(f"{entry}\t{path}" for path, entry in entries.items())
        part = git.repeatable_commit(
            staging("write-tree", "--missing-ok"), [head], _CARRIED_MESSAGE
        )
    tie = git.repeatable_commit(git.tree_of(commit), [commit, part], _TIE_MESSAGE)
    return _like(known, snapshot, [part]), tie


def _with_boundary(known: Lineage, own: CommitGraph) -> Lineage:
    """These stay known as long as the work does, whatever becomes of the commits after them."""
    return _adding(known, users=[c for c in own.boundary if c not in known.foreign])


def _like(known: Lineage, model: str, commits: Collection[str]) -> Lineage:
    if model in known.borrowed:
        return replace(known, borrowed=(*known.borrowed, *commits))
    if model in known.snapshots:
        return _adding(known, snapshots=commits)
    return _adding(known, users=commits)


def _adding(known: Lineage, users: Iterable[str] = (), snapshots: Iterable[str] = ()) -> Lineage:
    return replace(
        known,
        users=tuple(dict.fromkeys((*known.users, *users))),
        snapshots=tuple(dict.fromkeys((*known.snapshots, *snapshots))),
    )
