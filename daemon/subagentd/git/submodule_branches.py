"""An agent's branches in the user's submodules: whether they are merged, and deleting them."""

from collections.abc import Collection, Iterable, Iterator

from subagentd.git import branches, private_repo, submodules
from subagentd.git.command import Git, GitError, joined
from subagentd.git.submodules import Submodule
from subagentd.git.tree_state import TreeState

_KEPT = "refs/subagent-merged"


def unmerged(git: Git, state: TreeState) -> list[str]:
    """Those that neither the superproject links to nor another ref has, such as a stash's."""
    return [
        f"{name} in {path}"
        for path, module, linked in _with_links(git, state, ())
        for name, tip in _tips(module).items()
        if _only_on(module.git, module.state.branches, [tip], linked)
    ]


def delete(git: Git, state: TreeState) -> None:
    """Once the agent's branches in the superproject are gone. Linked commits keep a ref."""
    for _, module, linked in _with_links(git, state, ()):
        # Another agent's branch may go at any time.
        exposed = linked.intersection(_only_on(module.git, ["subagent[/-]*"], linked))
        newest = module.git("merge-base", "--independent", *exposed).split() if exposed else []
        orders = [f"update {_KEPT}/{commit} {commit}" for commit in newest]
        orders += (
            f"delete refs/heads/{name} {tip}"
            for name, tip in _tips(module).items()
            if not branches.checked_out_at(module.git, name)
        )
        module.git("update-ref", "--no-deref", "--stdin", stdin=joined(orders, "\n"))


def _only_on(
    git: Git, names: Iterable[str], tips: Collection[str], known: Iterable[str] = ()
) -> list[str]:
    """The commits that the tips reach, and that would be on no ref without these branches."""
    others = (*(f"--exclude={name}" for name in names), "--branches", "--tags", "--remotes")
    revisions = joined([*tips, *(f"^{commit}" for commit in known)], "\n")
    return git("rev-list", "--stdin", "--not", *others, f"--glob={_KEPT}", stdin=revisions).split()


def _with_links(
    git: Git, state: TreeState, also: Collection[str]
) -> Iterator[tuple[str, Submodule, set[str]]]:
    """Outer ones first, each with its commits that the superproject has linked since the spawn."""
    if not (modules := submodules.of(git, state)):
        return
    since = [f"^{state.plan.head}"] if git.commit_at(state.plan.head) else []
    refs = ("--branches", "--tags", "--remotes", f"--glob={_KEPT}", "HEAD")
    try:
        found = submodules.linked_in(git, [*also, *since], *refs)
    except GitError:  # a partial clone cannot tell, so any of them may be needed
        found = {path: set(_tips(module).values()) for path, module in modules.items()}
    for path, module in modules.items():
        named = {commit: commit for commit in found.get(path, ())}
        linked = set(private_repo.peeled(module.git, named).values())
        yield path, module, linked
        for inner, its, commits in _with_links(module.git, module.state, linked):
            yield f"{path}/{inner}", its, commits


def _tips(module: Submodule) -> dict[str, str]:
    tips = {name: branches.tip_of(module.git, name) for name in module.state.branches}
    return {name: tip for name, tip in tips.items() if tip}
