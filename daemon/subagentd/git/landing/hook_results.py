"""Taking what commit hooks staged and wrote out of the tree where they ran. It blocks."""

import re
from collections.abc import Collection

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.git import private_repo, submodules
from subagentd.git.command import Git
from subagentd.git.commit_objects import Commit
from subagentd.git.excluded_paths import ExcludedPaths, cleaned_tree
from subagentd.git.filters import encryption
from subagentd.git.tree_state import TreeLayout, TreeState, TreeStore

MESSAGE_FILE = ".git/COMMIT_EDITMSG"
STAGED_FILE = ".git/STAGED_BY_HOOKS"
"""Names a child of the judged commit that has the index's files. Empty if they are the same."""


class _Withheld(ExcludedPaths):
    def __init__(self, state: TreeState, layout: TreeLayout, also: Collection[str]) -> None:
        super().__init__(state, layout)
        self._also = also

    def __contains__(self, path: str) -> bool:
        return path in self._also or super().__contains__(path)


def amended(
    git: Git, store: TreeStore, trial: str, oid: str, commit: Commit, untouched: Collection[str]
) -> Commit:
    """`trial` names the tree, where nothing runs any more. Raises RpcError."""
    layout, state = store.layout(trial), store.read(trial)
    file = layout.tree / MESSAGE_FILE
    message = private_repo.read_plain(file) if private_repo.is_plain(file) else ""
    if commit.message.strip() and not message.strip():
        raise RpcError(ErrorKind.hookFailed, "Your commit hooks left an empty message.")
    commit = commit._replace(message=message.replace("\0", ""))
    found = re.match("[0-9a-f]{40,64}", private_repo.read_plain(layout.tree / STAGED_FILE))
    if not (found and state):
        return commit
    if private_repo.fetch(git, layout.tree / ".git", [found[0]], oid, layout.scratch):
        fault = encryption.fault_of_history(git) or "needs objects that are gone"
        raise RpcError(ErrorKind.hookFailed, f"What your commit hooks staged {fault}.")
    # The tree's submodules stay at the target's commits, which `git add -u` would stage.
    links = submodules.links(git, oid).keys() | submodules.links(git, found[0]).keys()
    withheld = _Withheld(state, layout, {*untouched, *links})
    return commit._replace(tree=cleaned_tree(git, withheld, git.tree_of(found[0]), [oid]))
