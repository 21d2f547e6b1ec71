"""A workspace like an agent's own, for a command of the person's that cannot ask for more."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from subagent_protocol.approvals import Asked
from subagent_protocol.environment import with_companions
from subagentd.git.tree_plan import TreePlan
from subagentd.policy.access import Access, Denied, Grants
from subagentd.run.pods import pod_for
from subagentd.run.services import RunServices
from subagentd.run.spec import AgentSpec
from subagentd.run.state import RunState
from subagentd.workspace.factory import Workspaces
from subagentd.workspace.local.network.openings import NetworkOptions
from subagentd.workspace.local.workspace import LocalWorkspace

if TYPE_CHECKING:
    from subagentd.workspace.remote.pod_tree import PodTree


class NoApprovals:
    """The command has what the agent was granted."""

    def __init__(
        self,
        grants: Callable[[], Grants],
        advice: str,
        *,
        unconfined: bool = False,
        tell: Callable[[str], None] | None = None,
    ) -> None:
        """With `unconfined`, it may run where the sandbox does not work. Else `advice` is given."""
        self._tell = tell
        self._grants = grants
        self._advice = advice
        self._unconfined = unconfined

    def note(self, text: str, once: str) -> None:
        if self._tell:
            self._tell(text)

    def grants(self) -> Grants:
        return self._grants()

    async def approve(self, permission: Asked, command: str, why: str) -> None:
        if not (permission == "unsandboxed" and self._unconfined):
            await self._refuse()

    async def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Denied(
            f"The sandbox does not work here, and `subagent doctor` says why. {self._advice}"
        )

    approve_host = approve_path = approve_fetch = approve_rule = _refuse


async def open_like(
    state: RunState,
    tree: TreePlan | None,
    workspaces: Workspaces,
    caller: Mapping[str, str],
    approver: NoApprovals,
    network: NetworkOptions | None,
    stack: contextlib.AsyncExitStack,
    access: Access,
    *,
    pod: "PodTree | None" = None,
    pod_setup: str | None = None,
) -> LocalWorkspace:
    """It closes with the stack."""
    record = state.record
    workspace = workspaces.open(
        scratch_name(tree) if tree and tree.is_throwaway else record.id,
        cwd=tree.cwd if tree else record.cwd,
        root=tree.root if tree else record.project,
        env=state.spec.env,
        access=access,
        approver=approver,
        isolated_from=tree.origin if tree else None,
        passed=with_companions(state.spec.pass_env or (), caller),
        network=network,
        pod=pod,
        pod_setup=pod_setup,
    )
    stack.push_async_callback(workspace.close)
    await workspace.prepare()
    return workspace


def pod_like(
    spec: AgentSpec,
    tree: TreePlan | None,
    services: RunServices,
    waiting: Callable[[str], None],
    stack: contextlib.AsyncExitStack,
) -> "PodTree | None":
    """Of the agent's engine, but not its own. It goes with the stack."""

    def wait() -> contextlib.AbstractAsyncContextManager[Callable[[str], None]]:
        return contextlib.nullcontext(waiting)

    if pod := pod_for(spec, tree, services.workspaces, services.worktrees, wait):
        stack.push_async_callback(pod.close)
    return pod


def scratch_name(throwaway: TreePlan | None) -> str:
    """Without a tree, that of the folder which holds them all."""
    return f"checks/{throwaway.agent_id}" if throwaway else "checks"
