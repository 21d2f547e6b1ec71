"""A workspace like an agent's own, for a command of the person's that cannot ask for more."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from subagent_protocol.approvals import Asked
from subagent_protocol.environment import with_companions
from subagentd.git.tree_plan import TreePlan
from subagentd.policy.access import Access, Denied, Grants
from subagentd.run.state import RunState
from subagentd.workspace.local.factory import Workspaces
from subagentd.workspace.local.network.openings import NetworkOptions
from subagentd.workspace.local.workspace import LocalWorkspace


class NoApprovals:
    """The command has what the agent was granted."""

    def __init__(
        self, grants: Callable[[], Grants], advice: str, *, unconfined: bool = False
    ) -> None:
        """With `unconfined`, it may run where the sandbox does not work. Else `advice` is given."""
        self._grants = grants
        self._advice = advice
        self._unconfined = unconfined

    def note(self, text: str, once: str) -> None:
        """No rule for an agent's calls applies here, so there is nothing to tell."""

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
    )
    stack.push_async_callback(workspace.close)
    await workspace.prepare()
    return workspace


def scratch_name(throwaway: TreePlan | None) -> str:
    """Without a tree, that of the folder which holds them all."""
    return f"checks/{throwaway.agent_id}" if throwaway else "checks"
