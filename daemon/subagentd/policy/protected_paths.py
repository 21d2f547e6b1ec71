"""The paths that one agent must not write, though they lie where it may. All of it blocks."""

import os
from collections.abc import Mapping

from subagentd.policy import committing, protected
from subagentd.policy import known_places as known
from subagentd.policy.path_context import PathContext
from subagentd.policy.programs import own_code, system_program
from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import TreeNotes


class ProtectedPaths:
    def __init__(
        self,
        context: PathContext,
        root: str,
        writable: list[str],
        tree_notes: TreeNotes | None,
        all_of_root: bool,
    ) -> None:
        """Git must be able to rewrite any file of a worktree. Saving it keeps these paths out."""
        self._context, self._root, self._writable = context, root, writable
        self.placeholder_contents: dict[str, bytes | None] = {
            f"{root}/{name}": text for name, text in known.PROTECTED_FILES.items()
        }
        self.opened = committing.git_folders(root) if context.may_commit else []
        """Git folders that become writable."""
        self.paths = self._in_workspace(all_of_root)
        self.paths.update(protected.git_folders(root))
        if context.isolated_from:
            own = [root, *(tree_notes.submodules() if tree_notes else [])]
            for folder in filter(os.path.isdir, (f"{each}/.git" for each in own)):
                inside = {f"{folder}/{n}": text for n, text in known.PROTECTED_IN_GIT.items()}
                self._protect_only(inside, folder)
        for folder in self.opened:
            self._protect_only(committing.protected_in(folder), folder)
        self.paths.update([link for path in self.paths for link in protected.links_in(path)])

    def add_definitions(self, homes: set[str], writable_homes: set[str]) -> None:
        """What defines agents or runs at start-up, outside the project."""
        paths, config = self.paths, self._context.places.config
        paths.update(f"{home}/{name}" for home in homes for name in known.DEFINITIONS_IN_HOME)
        paths.update(f"{config}/{name}" for name in known.DEFINITIONS_IN_CONFIG)
        if pi := self._context.places.pi_agent_dir:
            paths.update(map(str, (pi, pi / "agents", pi / "skills")))
        paths.update(own_code().difference(self._writable))
        for home in writable_homes:
            paths.update(each.path for each in protected.entries(home) if is_start_up(each.name))
            paths.update(protected.links_in(f"{home}/.config"))

    def _in_workspace(self, all_of_root: bool) -> set[str]:
        context, root = self._context, self._root
        searched = [folder for folder in self._writable if all_of_root or folder != root]
        is_runner = isinstance(context.access.copies, tuple)
        paths = {
            path
            for name in known.PROTECTED_NAMES
            for path in [os.path.join(root, name)]
            if name not in known.RUNNERS_NAMES or is_runner or os.path.lexists(path)
        }
        for folder in searched:
            paths.update(protected.named_in(folder))
        if searched and (git := system_program("git", context.daemon_env)):
            for repository in filter(None, (root, context.isolated_from)):
                paths.update(protected.named_by_git(git, repository, root, context.env))
        if context.hooks and not context.isolated_from:  # a tree's guards run from the checkout
            from subagentd.policy.hook_scripts import of_guards

            paths.update(of_guards(context.hooks, root, context.env.get("HOME", root)))
        if all_of_root:
            return paths
        return {f"{root}/.git", *(path for path in paths if not is_within(path, root))}

    def _protect_only(self, inside: Mapping[str, bytes | None], git_folder: str) -> None:
        self.paths.discard(git_folder)
        self.placeholder_contents |= inside
        self.paths.update(inside)


def is_start_up(path_in_home: str) -> bool:
    return path_in_home.startswith(".") or path_in_home.split("/")[0] in known.PROTECTED_IN_HOME
