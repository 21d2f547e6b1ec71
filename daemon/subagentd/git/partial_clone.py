"""Working without the objects that a partial clone has not fetched. All of it blocks."""

import shlex

from subagentd.git import sparse
from subagentd.git.command import Git, GitError, scratch_index
from subagentd.git.raw_diff import tree_changes
from subagentd.git.tree_plan import TreePlan


def is_partial(git: Git) -> bool:
    promisors = (k for k in git.config if k.startswith("remote.") and k.endswith(".promisor"))
    return "extensions.partialclone" in git.config or any(map(git.is_set, promisors))


def settings(git: Git) -> dict[str, str]:
    """Without a promisor, the agent's git would take the missing objects for damage."""
    return {"extensions.partialClone": "not-available-in-a-worktree"} if is_partial(git) else {}


def missing(git: Git, *revisions: str) -> set[str]:
    """What these commits or trees lack, their history aside."""
    if not is_partial(git):
        return set()
    options = ("--objects", "--missing=print", "--no-walk", "--quiet")
    return {line[1:] for line in git("rev-list", *options, *revisions).split()}


def unfetched(git: Git, tree: str) -> list[str]:
    """The paths of a commit or tree whose content is not here."""
    if not (absent := missing(git, tree)):
        return []
    entries = (
        each.partition("\t") for each in git.items("ls-tree", "-r", "-z", "--full-tree", tree)
    )
    return [path for fields, _, path in entries if fields.split()[2] in absent]


def unreadable_changes(git: Git, old: str, new: str) -> list[str]:
    """The changed paths of which one side is not here, so that no patch can be made."""
    if not (absent := missing(git, old, new)):
        return []
    changes = tree_changes(git, old, new)
    return [path for path, each in changes if each.old in absent or each.new in absent]


def without(paths: list[str]) -> list[str]:
    """As the last arguments of a diff."""
    return ["--", *(f":(top,literal,exclude){path}" for path in paths)]


def require_objects(git: Git, plan: TreePlan, checkout: str) -> None:
    """Raise GitError unless the base can be checked out with nothing fetched."""
    if not (absent := missing(git, plan.base)):
        return
    if plan.sparse and _has_all_trees(git, plan.base):
        with scratch_index(git, checkout, None) as staging:
            staging("read-tree", plan.base)
            if sparse.mark_outside(staging, plan).issuperset(unfetched(git, plan.base)):
                return
    # A new worktree has the checkout's patterns, so this fetches what is needed and no more.
    worktree = f"git -C {shlex.quote(checkout)} worktree"
    fetch = f'd=$(mktemp -d) && {worktree} add -d "$d" {plan.base[:12]} && {worktree} remove "$d"'
    raise GitError(
        f"this partial clone lacks objects of {plan.base[:12]}, such as {min(absent)[:12]}, and "
        f"the daemon never fetches. To get them, run `{fetch}`"
    )


def _has_all_trees(git: Git, commit: str) -> bool:
    return git.attempt("ls-tree", "-rd", commit, allowed=(0, 1, 128))[0] == 0
