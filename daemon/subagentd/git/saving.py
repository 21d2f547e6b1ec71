"""Putting all the work in a tree on branches. Any step can be repeated after a crash."""

from subagentd.git import branches, lineage, private_repo, snapshot
from subagentd.git.command import Git, GitError
from subagentd.git.snapshot import Snapshot
from subagentd.git.submodules import SubmoduleStore
from subagentd.git.tree_state import TreeLayout, TreeState, TreeStore
from subagentd.util.unicode import valid_text


def save(git: Git, store: TreeStore, state: TreeState, message: str) -> Snapshot:
    layout = store.layout(state.plan.agent_id)
    current = snapshot.of_tree(git, state, layout, message)
    commit = snapshot.result_commit(git, state, layout, current, message)
    known, commit = lineage.trace(git, store, state, commit)
    if known != lineage.of(state):
        state.lineage = known
    # Not in the midst of a rebase or on another branch, when its own still has the old commits.
    is_on_own_branch = current.on == private_repo.own_ref(state.plan)
    if commit != state.start and is_on_own_branch and not state.needs_branch:
        state.replaces = state.start
    _put_on_branches(git, store, state, current, commit)
    return current


def has_other_work(git: Git, state: TreeState, current: Snapshot) -> bool:
    """Whether a save would make a further branch, here or in a submodule."""
    return bool(private_repo.only_in(git, current.refs.values(), [state.start], "-1")) or any(
        has_other_work(module.git, module.state, inner)
        for module, inner, _ in current.submodules.values()
    )


def notes(current: Snapshot, above: str = "") -> list[str]:
    found = []
    if snapshot.STRAYS_REF in current.refs:
        found.append(
            f"Files were written into a submodule of {above or 'the repository'} that is not "
            "initialised. They are on a further branch there, whose name ends in -uninitialised, "
            "and a merge does not take them."
        )
    if link := current.refs.get(snapshot.DISPLACED_REF):
        found.append(
            f"The agent's HEAD had the submodule {above} at {link[:12]}, which conflicts with its "
            "changes there. The branch has those changes, and not that commit."
        )
    for path, inner in current.submodules.items():
        found += notes(inner.current, valid_text(f"{above}/{path}".lstrip("/")))
    return found


def _put_on_branches(
    git: Git, store: TreeStore, state: TreeState, current: Snapshot, commit: str
) -> None:
    layout = store.layout(state.plan.agent_id)
    # Submodules first, so that no branch links to a commit that is on none.
    for path, (module, inner, result) in current.submodules.items():
        _put_on_branches(
            module.git, SubmoduleStore(store, state, path), module.state, inner, result
        )
    if commit != state.start:
        # Recorded first, so that another attempt saves this commit and not a copy of it.
        state.start, state.saved_before, state.needs_branch = commit, True, True
        store.write(state)
    if state.needs_branch:
        state.branch, state.needs_branch = _update_branch(git, store, state), False
        state.replaces = None
        store.write(state)
    _save_other_refs(git, store, state, current.refs | _nested_refs(git, state, layout, current))


def _update_branch(git: Git, store: TreeStore, state: TreeState) -> str:
    branch, commit = state.branch, state.start
    if branch and (tip := branches.tip_of(git, branch)):
        if tip == commit:
            return branch
        # Moving a branch that is checked out would turn the user's files into a reverse change.
        can_move = tip == state.replaces or git.is_ancestor(tip, commit)
        if can_move and not branches.checked_out_at(git, branch):
            branches.move(git, branch, commit, tip)
            return branch
    return branches.create(git, store, state, state.plan.label, commit)


def _nested_refs(
    git: Git, state: TreeState, layout: TreeLayout, current: Snapshot
) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in current.nested:
        folder = layout.tree / path / ".git"
        refs, _ = private_repo.read_refs(folder)
        # What a clone's remote has is not the agent's work.
        remote = {oid for name, oid in refs.items() if name.startswith("refs/remotes/")}
        own = {n: o for n, o in refs.items() if o not in remote and not n.startswith("refs/tags/")}
        if private_repo.fetch(git, folder, set(own.values()), state.start, layout.scratch):
            raise GitError(f"the repository in {path} lacks objects that its commits need")
        found |= {path + name.removeprefix("refs/heads/"): oid for name, oid in own.items()}
    return private_repo.peeled(git, found)


def _save_other_refs(git: Git, store: TreeStore, state: TreeState, refs: dict[str, str]) -> None:
    """Stashes, other branches and the like get a branch each."""
    commits = {commit: name for name, commit in sorted(refs.items()) if commit != state.start}
    if not commits:
        return
    # Children come first, and a branch for one covers its ancestors.
    for commit in private_repo.only_in(git, commits, [state.start], "--topo-order"):
        if commit in commits and private_repo.only_in(git, [commit], [state.start], "-1"):
            name = commits[commit].removeprefix("refs/").removeprefix("heads/")
            label = f"{state.plan.label}-{branches.valid_name(name) or 'side'}"
            if commits[commit] == private_repo.own_ref(state.plan):
                label = f"{state.plan.label}-earlier"
            branches.create(git, store, state, label, commit)
