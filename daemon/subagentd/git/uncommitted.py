"""Giving a tree uncommitted changes as they were: staged, unstaged or untracked. It blocks.

The base is a commit of all the files, and the saved work descends from it, so that a merge can
leave those changes out. Only the agent's own git shows HEAD and the index as the source had them.
"""

from subagentd.git import private_repo, submodules
from subagentd.git.command import Git, scratch_index
from subagentd.git.raw_diff import tree_changes
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState

_MESSAGE = "Uncommitted changes from which an agent started"
_STAGED_MESSAGE = "What was staged when an agent started"


def staged_in_checkout(git: Git, head: str) -> str:
    index = git.path_of("index")
    with scratch_index(git, git.folder, index) as staging:
        if staging("ls-files", "--unmerged"):
            return git.tree_of(head)  # no tree can hold a conflict
        return staging("write-tree", "--missing-ok")


def staged_in_tree(git: Git, layout: TreeLayout, head: str, files: str) -> str:
    """Only files that are staged as they lie, since other content has not been through a save."""
    index = layout.tree / ".git/index"
    if not private_repo.is_plain(index):
        return git.tree_of(head)
    with scratch_index(git, layout.tree, index) as theirs:
        unstaged = set(theirs.items("diff-index", "--cached", "-z", "--name-only", files))
    entries = (
        f"{change.new_mode} {change.new}\t{path}"
        for path, change in tree_changes(git, head, files)
        if path not in unstaged
    )
    with scratch_index(git, layout.tree, None) as staging:
        staging("read-tree", head)
        staging.set_entries(entries)
        return staging("write-tree", "--missing-ok")


def base_commit(git: Git, head: str, staged: str, files: str) -> str:
    """It is `head` if nothing has changed. Otherwise it also keeps `staged` from being pruned."""
    committed = git.tree_of(head)
    if committed == staged == files:
        return head
    keeps = [] if staged in (committed, files) else [git.commit(staged, [head], _STAGED_MESSAGE)]
    return git.commit(files, [head, *keeps], _MESSAGE)


def lay_out(git: Git, plan: TreePlan, layout: TreeLayout, start: str) -> None:
    """In a new git folder. A tree that starts from saved work has all of it committed."""
    if plan.staged and start == plan.base:
        folder = layout.tree / ".git"
        (folder / private_repo.own_ref(plan)).write_text(f"{plan.head}\n")
        git.on(str(layout.tree), str(folder / "index"))("read-tree", "--reset", plan.staged)


def is_laid_out(state: TreeState) -> bool:
    """Whether the tree's HEAD began below `state.start`."""
    return bool(state.plan.staged) and state.start == state.plan.base


def new_paths(git: Git, plan: TreePlan) -> list[str]:
    """They stay in the work even if they are ignored, and the agent has unstaged them."""
    options = ("-r", "-z", "--name-only", "--diff-filter=A")
    return git.items("diff-tree", *options, plan.head, plan.base) if plan.staged else []


def carried_links(git: Git, plan: TreePlan, head: str) -> dict[str, str]:
    """Submodules that the source had moved or added, and whose links `head` has left alone."""
    if not (plan.staged and plan.has_submodules) or git.is_ancestor(plan.base, head):
        return {}
    before, given, now = (submodules.links(git, each) for each in (plan.head, plan.base, head))
    return {path: link for path, link in given.items() if now.get(path) == before.get(path) != link}


def only_looks_at(git: Git, plan: TreePlan, head: str, files: str) -> bool:
    """Whether the files are just those of another of the user's commits.

    The uncommitted changes may have been stashed, or carried along.
    """
    if head == plan.head or private_repo.only_in(git, [head], [plan.base], "-1"):
        return False
    its = git.tree_of(head)
    return files in (its, git.merged(git.commit(its, [plan.head], "Stand-in"), plan.base)[0])
