"""How one workspace's commands and file tools come by what its tree was given."""

import asyncio
import contextlib
import logging
import os
import re
from functools import partial

from subagentd.policy.access import Denied
from subagentd.policy.committing import git_folders
from subagentd.policy.path_context import PathContext
from subagentd.policy.programs import system_program
from subagentd.policy.tracked_files import skip_in_tree
from subagentd.policy.tree_notes import Layer, TreeNotes
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.backend import Backend, SandboxError, retry_if_lost
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.trees import copying, editable, freshness, relocation

CHECKOUT_VARIABLE = "SUBAGENTD_CHECKOUT"
_BUSY = re.compile(r"(?i)resource busy|EBUSY")

log = logging.getLogger(__name__)


class TreeAccess:
    """Without a tree, it does nothing."""

    def __init__(self, context: PathContext, files: FileView, backend: Backend) -> None:
        self._context = context
        self._files = files
        self._backend = backend
        self._lock = asyncio.Lock()
        self._mounts = contextlib.AsyncExitStack()
        self._is_open = False
        self._layers: list[Layer] = []
        self._has_builds = False
        self._variables: dict[str, str] = {}
        self._own_path_variables: dict[str, str] | None = None

    async def open(self) -> None:
        """Mount the overlays, or else copy their folders. The sandbox must have been probed."""
        # A person may also start an agent in another's tree. Most runs need no policy yet.
        if self._is_open or "/worktrees/" not in self._context.cwd:
            return
        async with self._lock:
            if not self._is_open and (notes := (await self._files.load_policy()).tree_notes):
                await asyncio.to_thread(self._look, notes)
                if self._files.one_path:
                    await self._mount(notes)
                else:
                    await self.at_own_path()
            self._is_open = True

    async def close(self) -> None:
        if self._is_open or self._lock.locked():
            await uninterrupted(self._close())

    async def _close(self) -> None:
        async with self._lock:
            self._is_open, self._files.overlaid = False, None
            await self._mounts.aclose()

    async def before_command(self, *, in_sandbox: bool) -> dict[str, str]:
        """Returns variables to add."""
        await self.open()
        policy = await self._files.load_policy()
        if not (policy.tree_notes and policy.alias):
            return {}
        is_one_path = in_sandbox and self._files.one_path
        variables = self._variables if is_one_path else await self.at_own_path()
        if self._has_builds:
            await asyncio.to_thread(self._outdate_products, policy.tree_notes)
        return variables | {CHECKOUT_VARIABLE: policy.alias}

    async def at_own_path(self) -> dict[str, str]:
        """Make the tree work with no mounts. Returns the variables that its commands then need."""
        if self._own_path_variables is None:
            self._own_path_variables = await uninterrupted(asyncio.to_thread(self._relocate))
        return self._own_path_variables

    def refuse_naming_checkout(self, command: str) -> None:
        """For a model's command that no sandbox keeps from the person's own files."""
        checkout, tree = self._context.isolated_from, self._context.root
        pattern = rf"(?<![\w./-]){re.escape(checkout or '')}(?![\w.-])"
        if checkout and re.search(pattern, command.replace(tree, "")):
            raise Denied(
                f"Nothing was run. Outside the sandbox, {checkout} is the user's own checkout, and "
                f"your files are in {tree}. Use relative paths, or that one."
            )

    async def release_busy(self, output: str) -> list[str]:
        """Make plain folders of the overlays that a command has failed to remove or rename."""
        if not (self._layers and (lines := list(filter(_BUSY.search, output.splitlines())))):
            return []
        notes = self._files.reading.tree_notes
        assert notes
        in_force = await asyncio.to_thread(notes.layers)
        named = [each for each in in_force if any(_names(line, each) for line in lines)]
        # Some programs give the path on a line of its own.
        named = named or [each for each in in_force if _names(output, each)]
        await uninterrupted(asyncio.to_thread(copying.copy_out, notes, named))
        return [layer.path for layer in named]

    async def _mount(self, notes: TreeNotes) -> None:
        async def mount() -> None:
            overlaid = self._backend.overlaid(str(notes.tree), self._layers)
            self._files.overlaid = await self._mounts.enter_async_context(overlaid), self._layers

        try:
            if self._layers:
                await retry_if_lost(mount)
        except SandboxError as error:
            log.info("The ignored folders of %s are copied, since %s.", notes.tree, error)
            await uninterrupted(asyncio.to_thread(copying.copy_out, notes, self._layers))

    def _outdate_products(self, notes: TreeNotes) -> None:
        folders = freshness.build_folders(notes.layers(), self._context.env)
        freshness.outdate_products(notes, folders)

    def _look(self, notes: TreeNotes) -> None:
        env = self._context.env
        # A child that shares the tree may have more rules, which do not bind the tree's owner.
        if os.path.basename(self._context.scratch) == notes.tree.parent.name:
            self._apply_rules(notes)
        self._layers = notes.layers()
        self._has_builds = bool(freshness.build_folders(self._layers, env))
        if (checkout := notes.checkout) and (others := _main_checkout(checkout)):
            tree, cwd = str(notes.tree), self._context.cwd
            self._variables = editable.python_path(env, tree, cwd, checkout, others)

    def _apply_rules(self, notes: TreeNotes) -> None:
        """To the tree's saves, and to the agent's git."""
        rules = self._files.reading.path_rules
        denying = [each.rule for each in rules.globs if each.rule.effect == "deny"] if rules else []
        notes.note_denied(rules.patterns(denying) if rules and denying else None)
        if not (rules and rules.hides_any and (checkout := notes.checkout)):
            return
        hiding = rules.patterns(rule for rule in denying if rule.tool == "Read")
        if git := system_program("git", self._context.daemon_env):
            for folder in (str(notes.tree), *notes.submodules()):
                skip_in_tree(git, checkout, folder, partial(hiding.matches, is_folder=False))

    def _relocate(self) -> dict[str, str]:
        notes = self._files.reading.tree_notes
        if not (notes and (checkout := notes.checkout)):
            return {}
        env, tree = self._context.env, str(notes.tree)
        relocation.relocate(notes)
        sources = [checkout, *_main_checkout(checkout)]
        moved = relocation.moved_variables(env, tree, checkout)
        return moved | editable.python_path(
            {**env, **moved}, tree, self._context.cwd, checkout, sources
        )


def _main_checkout(checkout: str) -> list[str]:
    """A linked worktree often borrows that one's environment, whose installs lead back there."""
    shared = git_folders(checkout)[1:]
    return [os.path.dirname(folder) for folder in shared if folder.endswith("/.git")]


def _names(text: str, layer: Layer) -> bool:
    return bool(
        re.search(rf"(?<![\w.-]){re.escape(layer.path.rpartition('/')[2])}(?![\w.-])", text)
    )
