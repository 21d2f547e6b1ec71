"""Running the person's commands on a commit, in a ready tree that is then thrown away."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import Worktree
from subagentd.config.settings.manager import SettingsManager
from subagentd.git.tree_plan import TreePlan
from subagentd.landing.orders import Candidate
from subagentd.landing.unattended import NoApprovals, open_like, pod_like, scratch_name
from subagentd.planning.options import later_access
from subagentd.policy.access import Access, Denied
from subagentd.providers.addresses import proxy_for, proxy_variables
from subagentd.run.requests import grants_of
from subagentd.run.services import RunServices
from subagentd.run.workspace import SetupFailed, run_setup
from subagentd.workspace.base import WorkspaceError
from subagentd.workspace.local.network.openings import NetworkOptions
from subagentd.workspace.local.workspace import LocalWorkspace

if TYPE_CHECKING:
    from subagentd.workspace.remote.pod_tree import PodTree

_ADVICE = "To let the merge run checks and hooks unconfined, use --yes."


class Trials:
    def __init__(self, services: RunServices, settings: SettingsManager) -> None:
        self._services = services
        self._settings = settings
        self._pods: dict[str, PodTree] = {}
        """By their trees' names."""

    async def tidy(self) -> None:
        """Remove the temporary folders that a killed daemon left."""
        await self._services.workspaces.discard(scratch_name(None))

    @contextlib.asynccontextmanager
    async def tree(
        self, like: Candidate, commit: str, waiting: Callable[[str], None] | None = None
    ) -> AsyncIterator[TreePlan]:
        """Raises SetupFailed, which may be the commit's fault, or else RpcError.

        With `waiting`, which hears why a pod has to wait, its commands use that agent's engine.
        """
        worktrees = self._services.worktrees
        plan = await worktrees.plan_throwaway(like.plan, commit)
        setup = self._settings.current(like.state.record.project).worktree_setup
        spec = replace(like.state.spec, tree=plan, worktree_setup=setup, access=self._access(like))
        try:
            async with contextlib.AsyncExitStack() as held:
                if waiting and (pod := pod_like(spec, plan, self._services, waiting, held)):
                    self._pods[plan.agent_id] = pod
                    held.callback(self._pods.pop, plan.agent_id)
                async with contextlib.AsyncExitStack() as stack:
                    run = partial(run_setup, spec, partial(self._open, like, plan, stack, None))
                    await worktrees.open(plan, Worktree(None, None, commit), run if setup else None)
                yield plan
        except SetupFailed:
            raise
        except (WorkspaceError, Denied, OSError) as error:
            message = f"Nothing was merged, because it could not be checked. {error}"
            raise RpcError(ErrorKind.wrongState, message) from error
        finally:
            await worktrees.discard(plan)
            await self._services.workspaces.discard(scratch_name(plan))

    @contextlib.asynccontextmanager
    async def workspace(
        self, like: Candidate, tree: TreePlan, readable: Sequence[str] = ()
    ) -> AsyncIterator[LocalWorkspace]:
        """At the tree's root, confined as that agent would be today."""
        async with contextlib.AsyncExitStack() as stack:
            access = self._access(like)
            access = replace(access, readable=(*access.readable, *readable))
            setup = self._settings.current(like.state.record.project).worktree_setup
            yield await self._open(like, tree, stack, setup, access)

    def _access(self, like: Candidate) -> Access:
        spec, settings = like.state.spec, self._settings.current(like.state.record.project)
        return replace(later_access(None, spec.access, settings, spec.env), can_write=True)

    async def _open(
        self,
        like: Candidate,
        tree: TreePlan,
        stack: contextlib.AsyncExitStack,
        pod_setup: str | None,
        access: Access,
    ) -> LocalWorkspace:
        state, services = like.state, self._services
        grants = partial(grants_of, state, services.trust)
        approver = NoApprovals(grants, _ADVICE, unconfined=like.options.approve_all)
        network = NetworkOptions(partial(proxy_for, env=proxy_variables(like.variables)))
        how = state, tree, services.workspaces, like.variables, approver, network, stack, access
        return await open_like(*how, pod=self._pods.get(tree.agent_id), pod_setup=pod_setup)
