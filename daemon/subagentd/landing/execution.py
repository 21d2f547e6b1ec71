"""Running a person's command where an agent works, confined as the agent is."""

import asyncio
import contextlib
import math
import shlex
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.execution import Exec, ExecProgress, Exited
from subagent_protocol.params import AgentRef
from subagentd.agents.registry import AgentRegistry
from subagentd.git.trees import LATE_MESSAGE
from subagentd.landing.opening import Opening
from subagentd.landing.unattended import NoApprovals, open_like, pod_like
from subagentd.policy.access import Denied, Grants
from subagentd.providers.addresses import proxy_for, proxy_variables
from subagentd.run.requests import grants_of
from subagentd.run.services import RunServices
from subagentd.run.workspace import run_setup
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.base import WorkspaceError
from subagentd.workspace.local.network.openings import NetworkOptions

if TYPE_CHECKING:
    from subagentd.workspace.remote.pod_tree import PodTree

_ADVICE = "To run the command unconfined, go to the folder that `subagent open` prints."
_NO_PORTS = "Its ports are not forwarded."


class Execution:
    def __init__(self, registry: AgentRegistry, opening: Opening, services: RunServices) -> None:
        self._registry = registry
        self._opening = opening
        self._services = services
        self._workspaces = services.workspaces
        self._trust = services.trust
        self._worktrees = services.worktrees
        self._running: set[asyncio.Task[Exited]] = set()

    def start(
        self,
        request: Exec,
        tell: Callable[[ExecProgress], None],
        drained: Callable[[], Awaitable[None]],
    ) -> asyncio.Task[Exited]:
        """Cancelling ends the command, and all that it started."""
        self._running.add(task := asyncio.create_task(self._run(request, tell, drained)))
        task.add_done_callback(self._running.discard)
        return task

    async def stop(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _run(
        self,
        request: Exec,
        tell: Callable[[ExecProgress], None],
        drained: Callable[[], Awaitable[None]],
    ) -> Exited:
        async def show(output: bytes) -> None:
            tell(ExecProgress(output))
            await drained()

        def note(text: str) -> None:
            tell(ExecProgress(note=text))

        reference = AgentRef(id=request.id, cwd=request.cwd)
        opened = await uninterrupted(self._opening.open(reference, in_sandbox=True))
        agent = self._registry.under_way(opened.id)
        state = agent.state if agent else await self._registry.load(opened.id)
        spec, tree = state.spec, state.spec.working_tree
        caller = spec.env if request.env is None else request.env
        grants = partial(grants_of, state, self._trust)
        approver = NoApprovals(grants, _ADVICE, tell=note if spec.engine else None)
        upstream = partial(proxy_for, env=proxy_variables(caller))
        network = NetworkOptions(
            upstream,
            lambda ports: tell(ExecProgress(ports=ports)),
            note,
            keeps_port_numbers=True,
        )
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.callback(self._worktrees.hold(opened.path))
                pod = pod_like(
                    spec, tree, self._services, lambda why: note(f"Waiting: {why}"), stack
                )
                if pod:
                    note(f"It runs in a new container on the engine {pod.name}. {_NO_PORTS}")
                if tree:
                    await self._make_ready(tree.agent_id, caller, pod)
                like = state, tree, self._workspaces, caller, approver, network, stack
                workspace = await open_like(
                    *like, spec.access, pod=pod, pod_setup=spec.worktree_setup
                )
                command = f"exec -- {shlex.join(request.command)}"
                status = await workspace.bash(command, show, math.inf, None, "")
                assert status is not None
                if breach := workspace.take_breach():
                    note(breach)
        except (WorkspaceError, Denied, OSError) as error:
            raise RpcError(ErrorKind.wrongState, str(error), id=opened.id) from error
        return Exited(status if status >= 0 else 128 - status)

    async def _make_ready(
        self, owner: str, caller: Mapping[str, str], pod: "PodTree | None"
    ) -> None:
        """Runs worktreeSetup if the tree lacks it."""
        registry = self._registry
        async with registry.lock(owner), contextlib.AsyncExitStack() as stack:
            if registry.under_way(owner):
                return
            state = await registry.load(owner)
            spec, worktree = state.spec, state.record.worktree
            assert spec.tree and worktree
            open_with = partial(
                open_like,
                state,
                spec.tree,
                self._workspaces,
                caller,
                NoApprovals(Grants, _ADVICE),
                None,
                stack,
                pod=pod,
            )
            setup = partial(run_setup, spec, open_with) if spec.worktree_setup else None
            try:
                await self._worktrees.open(spec.tree, worktree, setup)
            finally:
                await stack.aclose()
                # The tree is held, so it stays, and is saved again when the command has ended.
                saved = await self._worktrees.save(spec.tree, worktree, LATE_MESSAGE)
                state.set_worktree(saved, announce=False)
