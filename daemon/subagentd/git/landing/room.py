"""Whether a checkout can take a change without harm to the person's own files."""

import os
from collections.abc import Collection, Iterator, Mapping

from subagentd.git.command import GITLINK, Git
from subagentd.git.filters import usage
from subagentd.git.landing import changes
from subagentd.git.landing.changes import Switch
from subagentd.git.landing.target import require_idle
from subagentd.git.raw_diff import Change
from subagentd.git.refusal import refusal
from subagentd.git.tree_plan import TreePlan
from subagentd.util.listing import listed

ADVICE = "Commit, stash or move them, and merge again."
# Git matches each file against each path, so with more it is quicker to look at all.
_MAX_PATHSPECS = 100


def require(switch: Switch, head: str, plan: TreePlan) -> list[Switch]:
    """For a checkout at `head`. Returns the submodules that go along. Raises RpcError."""
    changing = _require_for_files(switch)
    if not any(change.new_mode == GITLINK for change in changing.values()):
        return []
    inner = list(changes.in_submodules(switch._replace(old=head), plan))
    for each in inner:
        git, old, new, path = each
        if git.commit_at("HEAD") != old:
            problem = f"The submodule {path} is not at the commit that your HEAD records"
            raise refusal(problem, "Commit that, or run `git submodule update`.", [path])
        if not git.commit_at(new):
            raise refusal(f"The submodule {path} lacks the commit {new[:12]}", "", [path])
        require_idle(git.folder)
        _require_for_files(each)
    return inner


def _require_for_files(switch: Switch) -> dict[str, Change]:
    git = switch.git

    def refuse_if(paths: Collection[str], problem: str, advice: str = ADVICE) -> None:
        if files := sorted(os.path.join(switch.path, path) for path in paths):
            raise refusal(f"{problem} {listed(files)}", advice, files)

    if changing := changes.between(git, switch.old, switch.new):
        usage.try_checkout(git, switch.new, changing.keys())
        refuse_if(_edited(git, changing), "You have uncommitted changes in")
        refuse_if(_in_the_way(git, changing), "Files of yours are in the way:")
        refuse_if(_unwritable(git, changing), "These folders cannot be written to:", "")
    return changing


def _limited(git: Git, paths: Collection[str], *command: str) -> list[str]:
    """The answer may name other paths too."""
    pathspecs = paths if len(paths) <= _MAX_PATHSPECS else ()
    return git.using(GIT_LITERAL_PATHSPECS="1").items(*command, "--", *pathspecs)


def _edited(git: Git, paths: Collection[str]) -> set[str]:
    form = ("--porcelain", "-z", "-uno", "--no-renames", "--ignore-submodules")
    return {entry[3:] for entry in _limited(git, paths, "status", *form)}.intersection(paths)


def _in_the_way(git: Git, changing: Mapping[str, Change]) -> set[str]:
    """Untracked files, ignored or not."""
    found = {
        file
        for path, change in changing.items()
        if change.status in "AT"
        for file in _displaced(git.folder, path, keeps_folder=change.new_mode == GITLINK)
    }
    if not found:
        return found
    fold = str.casefold if git.is_set("core.ignorecase") else str
    wanted = found | changing.keys()
    tracked = set(map(fold, _limited(git, wanted, "ls-tree", "-rz", "--name-only", "HEAD")))
    return {file for file in found if fold(file) not in tracked}


def _displaced(checkout: str, path: str, *, keeps_folder: bool) -> Iterator[str]:
    path = changes.first_non_folder(checkout, path)
    if os.path.islink(full := f"{checkout}/{path}") or not os.path.isdir(full):
        if os.path.lexists(full):
            yield path
    elif not keeps_folder:
        for name in os.listdir(full):
            yield from _displaced(checkout, f"{path}/{name}", keeps_folder=False)


def _unwritable(git: Git, paths: Collection[str]) -> set[str]:
    """Git only warns of a file that it cannot delete."""
    one_in_each = {os.path.dirname(path): path for path in paths}.values()
    folders = {os.path.dirname(changes.first_non_folder(git.folder, p)) for p in one_in_each}
    return {each or "." for each in folders if not os.access(f"{git.folder}/{each}", os.W_OK)}
