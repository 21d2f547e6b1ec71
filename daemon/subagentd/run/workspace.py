"""Where a run takes place: its workspace and, for an isolated agent, its worktree."""

import asyncio
import logging
import shlex
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from subagent_protocol.environment import with_companions
from subagent_protocol.errors import RpcError
from subagent_protocol.records import Reason, Status, Worktree
from subagentd.git import changed_tests, child_branches
from subagentd.git.dependency_notice import dependency_notice
from subagentd.git.given_files import given_notice
from subagentd.git.manager import WorktreeManager
from subagentd.git.tree_plan import TreePlan
from subagentd.git.trees import Tree
from subagentd.policy.access import Access, Approver, Denied
from subagentd.providers.addresses import proxy_for, proxy_variables
from subagentd.run import commit_message
from subagentd.run.checkpoints import RunCheckpoints
from subagentd.run.file_memory import RunFileMemory
from subagentd.run.notes import on_branch
from subagentd.run.outcome import CannotGoOn, Outcome
from subagentd.run.pods import pod_for
from subagentd.run.saved_work import update_landing
from subagentd.run.spec import AgentSpec
from subagentd.run.state import RunState
from subagentd.run.waits import Waits
from subagentd.tools.output import with_note
from subagentd.tools.sandbox_hints import engine_hint, settings_hint, suspect_lines
from subagentd.util.shortage import outwait_shortage
from subagentd.workspace.base import SETUP_SECONDS, Workspace, WorkspaceError
from subagentd.workspace.factory import Workspaces
from subagentd.workspace.local.network.openings import NetworkOptions
from subagentd.workspace.local.workspace import LocalWorkspace
from subagentd.workspace.recorder import NO_RECORDER, ChangeRecorder

if TYPE_CHECKING:
    from subagentd.workspace.remote.pod_tree import PodTree

log = logging.getLogger(__name__)

SETUP_OUTPUT_CHARS = 2000


class SetupFailed(WorkspaceError):
    """worktreeSetup ran, and did not succeed."""


class RunWorkspace:
    def __init__(
        self,
        state: RunState,
        approver: Approver,
        workspaces: Workspaces,
        worktrees: WorktreeManager,
        checkpoints: RunCheckpoints,
        waits: Waits,
    ) -> None:
        self._waits = waits
        self._pod: PodTree | None = None
        self._checkpoints = checkpoints
        self._state = state
        self._approver = approver
        self._workspaces = workspaces
        self._worktrees = worktrees
        self._workspace: Workspace | None = None
        self._network = NetworkOptions()
        self.notices: list[str] = []
        """Lines for the model about its situation. Add them while the workspace opens."""
        self._passed: Mapping[str, str] = {}
        # The folder may lie in another agent's tree, which must outlast this run.
        shared = state.spec.ancestor_tree
        self.release: Callable[[], None] = worktrees.hold(
            shared.cwd if shared else state.record.cwd
        )

    @property
    def interrupted_output(self) -> str:
        return self._workspace.interrupted_output if self._workspace else ""

    async def start_from(self, earlier: Worktree) -> None:
        """Move the base of a tree that is not made yet to where another agent's work ended."""
        record, spec = self._state.record, self._state.spec
        assert spec.tree
        try:
            tree, notes = await self._worktrees.plan(
                record.id,
                record.cwd,
                label=spec.tree.label,
                base=f"refs/heads/{earlier.branch}" if earlier.branch else earlier.base,
                include_uncommitted=False,
                env=spec.env,
                follows=spec.base_from,
            )
        except RpcError as error:
            raise CannotGoOn(Outcome(Status.ERROR, Reason.WORKSPACE, error.message)) from error
        self._state.move_tree_base(tree)
        for text in notes:
            self._state.note(text)

    async def open(self, credentials: Mapping[str, str]) -> Workspace:
        state, spec = self._state, self._state.spec
        upstream = partial(proxy_for, env=proxy_variables(spec.env, credentials))
        self._network = NetworkOptions(upstream, state.set_ports, state.note)
        self._passed = with_companions(spec.pass_env or (), credentials)
        for name in spec.pass_env or ():
            if name not in credentials:
                state.note(f"passEnv: {name} went with the last daemon. Resume with it set.")
        if not (spec.tree and state.record.worktree):
            return await self._open(spec.env, spec.access, self._checkpoints)
        self._pod = pod_for(
            spec, spec.tree, self._workspaces, self._worktrees, self._waits.for_engine
        )
        setup = self._run_setup if spec.worktree_setup else None
        worktree = await outwait_shortage(
            partial(self._worktrees.open, spec.tree, state.record.worktree, setup, state.note)
        )
        state.set_worktree(worktree, announce=True)
        if state.record.forked_from:
            await self._checkpoints.restore_forked_files()
        if self._pod:  # which has none of the checkout's ignored files
            self._pod.follows_another = bool(state.record.tool_uses or state.record.forked_from)
            return await self._open(spec.env, spec.access, self._checkpoints, spec.worktree_setup)
        if given := await asyncio.to_thread(given_notice, spec.tree):
            self.notices.append(given)
        if not setup and (
            notice := await asyncio.to_thread(dependency_notice, spec.tree, spec.env)
        ):
            state.note(notice)
            self.notices.append(notice)
        return await self._open(spec.env, spec.access, self._checkpoints)

    async def close_and_save(self, last_text: str | None) -> None:
        """Never raises. The processes end first, so that nothing writes after the save.

        A run that is only suspended keeps its tree as it is, for the next daemon.
        """
        await self._close()
        await self._checkpoints.close()
        record, tree = self._state.record, self._state.spec.tree
        if tree and record.worktree and (outcome := self._state.progress.outcome):
            note, before = self._state.note, record.worktree
            reported = commit_message.of_run(outcome.status, last_text, record.output)
            message = reported or commit_message.from_description(record.description)
            saved = await self._worktrees.save(tree, before, message, note)
            if reported and saved.branch and saved.diffstat != before.diffstat:
                self._state.add_commit_message(reported)
            self._state.set_worktree(saved, announce=False)
            await update_landing(self._state, self._worktrees, is_new=record.run == 1)
            if saved.branch and saved.diffstat.files:
                await self._note_changed_tests(tree, saved)
            await self._note_child_branches(tree, saved)
            if saved.branch and (parent := self._state.spec.ancestor_tree):
                await self._worktrees.show_branch(parent, saved.branch, note)

    async def _note_child_branches(self, plan: TreePlan, saved: Worktree) -> None:
        if not (branches := self._state.progress.child_branches):
            return
        work = f"refs/heads/{saved.branch}" if saved.branch else saved.base

        def find(tree: Tree) -> dict[str, str]:
            return child_branches.not_held(tree.git, work, branches)

        left = branches
        try:
            left = await self._worktrees.with_tree(plan, saved, "Branches were not compared", find)
        except RpcError as error:
            self._state.note(error.message)
        self._state.set_child_branches(left)
        for child, branch in left.items():
            self._state.note(on_branch(child, branch))

    async def _note_changed_tests(self, plan: TreePlan, saved: Worktree) -> None:
        check = self._state.record.check

        def find(tree: Tree) -> list[str]:
            return changed_tests.notes(tree.git, tree.state, check.command if check else None)

        try:
            notes = await self._worktrees.with_tree(plan, saved, "Tests were not compared", find)
        except RpcError as error:
            notes = [error.message]
        for text in notes:
            self._state.note(text)

    async def _open(
        self,
        env: Mapping[str, str],
        access: Access,
        recorder: ChangeRecorder = NO_RECORDER,
        pod_setup: str | None = None,
    ) -> Workspace:
        record, tree = self._state.record, self._state.spec.working_tree
        self._workspace = workspace = self._workspaces.open(
            record.id,
            cwd=tree.cwd if tree else record.cwd,
            root=tree.root if tree else record.project,
            env=env,
            access=access,
            approver=self._approver,
            isolated_from=tree.origin if tree else None,
            recorder=recorder,
            memory=RunFileMemory(self._state),
            network=self._network,
            passed=self._passed,
            hooks=self._state.spec.hooks or (),
            pod=self._pod,
            pod_setup=pod_setup,
        )
        self._state.note_taker.mask = lambda: workspace.secrets.mask
        await workspace.prepare()
        return workspace

    async def _close(self) -> None:
        try:
            if self._workspace:
                await self._workspace.close()
        except Exception:
            log.exception("The workspace of agent %s did not close.", self._state.record.id)
            self._state.note("Its workspace did not close, so a command of its may still run.")
        if self._pod:
            await self._pod.close()

    async def _run_setup(self) -> None:
        spec = self._state.spec
        if self._pod:
            await self._pod.close()  # an earlier attempt's has a tree that was made again since
        await run_setup(spec, partial(self._open, spec.env))


async def run_setup(spec: AgentSpec, open_with: Callable[[Access], Awaitable[Workspace]]) -> None:
    """The command is trusted, but may run files that an agent wrote, so it is confined."""
    assert spec.tree and spec.worktree_setup
    workspace = await open_with(replace(spec.access, can_write=True, network=True))
    top = workspace.cwd.removesuffix(spec.tree.cwd.removeprefix(spec.tree.root))
    command = f"cd {shlex.quote(top)} || exit\n{spec.worktree_setup}"
    try:
        status, output = await workspace.run_command(command, seconds=SETUP_SECONDS)
    except Denied as denial:
        raise WorkspaceError(f"worktreeSetup was not approved. {denial}") from denial
    await workspace.close()
    if status != 0:
        how = "ran out of time" if status is None else f"ended with status {status}"
        hint = await sandbox_hint(workspace, command, output)
        end = output[-SETUP_OUTPUT_CHARS:]
        raise SetupFailed(f"worktreeSetup {how}:\n{with_note(end, hint) if hint else end}")


async def sandbox_hint(workspace: Workspace, command: str, output: str) -> str:
    """If the sandbox or an engine made a command of the user's fail, what would mend it."""
    lines = suspect_lines(command, output, failed=True)
    if not (lines and isinstance(workspace, LocalWorkspace)):
        return ""
    if engine := workspace.engine:
        return engine_hint(lines, engine.name, has_network=engine.has_network)
    if not workspace.files.in_sandbox:
        return ""
    return await asyncio.to_thread(settings_hint, lines, workspace.files, workspace.access)
