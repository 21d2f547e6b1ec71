"""Which engine a run gets, and refusing what cannot be done there."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.params import Spawn
from subagent_protocol.settings import LOCAL_ENGINE, EngineSettings, Settings
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.engines import is_local
from subagentd.config.projects import Projects
from subagentd.git import partial_clone
from subagentd.git.command import GitError
from subagentd.git.filters import drivers, reading, usage
from subagentd.git.tree_plan import TreePlan
from subagentd.run.spec import AgentSpec, EnginePlan
from subagentd.util.unicode import valid_text
from subagentd.workspace.base import WorkspaceError

Pin = Callable[[str, EngineSettings, Mapping[str, str]], Awaitable[EngineSettings]]
"""Adds what an environment decides now, such as kubectl's context. Raises WorkspaceError."""


def chosen(request: Spawn, kind: AgentType, settings: Settings, *, is_child: bool) -> str | None:
    """None for this machine, where a child stays with its parent unless its type has an engine."""
    name = request.engine or kind.engine or (None if is_child else settings.engine)
    return name if name and not is_local(name) else None


def isolated(name: str, request: Spawn, kind: AgentType) -> Spawn:
    if request.runner or kind.runner:
        raise _refusal(name, "cannot run an outside agent (`runner`)")
    # A caller who names an engine asks for a worktree, which wins over the type.
    if (request.isolation or (None if request.engine else kind.isolation)) == "off":
        raise _refusal(name, "needs a worktree, but `isolation` is off")
    return replace(request, isolation="worktree")


class EnginePlanner:
    def __init__(self, projects: Projects, pin: Pin) -> None:
        self._projects = projects
        self._pin = pin

    async def plan(
        self, name: str, spec: AgentSpec, network: bool | None, parent: AgentSpec | None
    ) -> tuple[AgentSpec, list[str]]:
        """The spec, and notes. `network` is what was asked for, if anything was."""
        settings = await self._projects.engine(name, spec.project)
        if spec.subagents:
            raise _refusal(name, "cannot run a type that delegates (`allowed_subagents`)")
        _require_network(name, settings, network, parent)
        if spec.engine and (earlier := spec.engine.settings).kind == settings.kind:
            # kubectl's current context may have changed since, but the code stays where it went.
            context = settings.context or earlier.context
            namespace = earlier.namespace if context == earlier.context else UNSET
            settings = replace(settings, context=context, namespace=settings.namespace or namespace)
        try:
            settings = await self._pin(name, settings, spec.env)
        except WorkspaceError as error:
            raise RpcError(ErrorKind.badConfig, str(error)) from None
        # What stays at home, such as web_fetch, must not gain this machine's network by an engine.
        at_home = spec.access.network and settings.network
        access = replace(spec.access, network=at_home, local_ports=UNSET)
        spec = replace(spec, engine=EnginePlan(name, settings), access=access)
        return spec, _notes(name, spec, settings.network)


@contextmanager
def explaining_need_for_tree(name: str | None) -> Iterator[None]:
    """The caller may have asked for neither the worktree nor the engine."""
    try:
        yield
    except RpcError as error:
        if not name or error.kind is not ErrorKind.noIsolation:
            raise
        cause = f"needs a worktree. {error.message.rstrip('.')}"
        raise _refusal(name, cause, error.kind) from None


async def require_supported(name: str, tree: TreePlan) -> None:
    try:
        feature = await asyncio.to_thread(_unsupported, tree)
    except (GitError, OSError) as error:
        feature = f"a repository that git cannot read ({error})"
    if feature:
        raise _refusal(name, valid_text(f"does not support {feature}"), ErrorKind.noIsolation)


def _refusal(name: str, cause: str, kind: ErrorKind = ErrorKind.invalidParams) -> RpcError:
    way_out = f"To start an agent on this machine, use the `engine` {LOCAL_ENGINE}."
    return RpcError(kind, f"The engine {quote(name)} {cause}. {way_out}")


def _require_network(
    name: str, settings: EngineSettings, asked: bool | None, parent: AgentSpec | None
) -> None:
    """An engine's network is on or off for all of its agents."""
    if settings.network and parent and not parent.access.network:
        raise _refusal(name, "has the network, which this agent's parent lacks")
    if settings.network and asked is False:
        raise _refusal(name, "has the network, but `network` is off for this agent")
    if asked and not settings.network:
        raise _refusal(name, "has no network, but `network` is on for this agent")


def _notes(name: str, spec: AgentSpec, has_network: bool) -> list[str]:
    access = spec.access
    if "bash" not in spec.offered_tools:
        return []
    if access.allowed_hosts and not has_network:
        return [f"The engine {name} has no network, so commands do not reach allowedHosts."]
    denials = (rule for rule in access.rules or () if rule.effect == "deny" and rule.specifier)
    if has_network and any(rule.tool == "WebFetch" for rule in denials):
        return [f"The engine {name} has the whole network, so no domain rule binds commands."]
    return []


def _unsupported(tree: TreePlan) -> str:
    """Blocks."""
    if tree.has_submodules:
        return "submodules, which this repository has"
    git = drivers.for_repository(tree)
    if partial_clone.is_partial(git):
        return "a partial clone, which this repository is"
    if usage.named_filters(git, tree.base):
        with reading.index_of(git, tree.base) as staging:
            if used := reading.filters_of(staging, reading.files_in(staging)):
                path, name = min(used.items())
                return f"git filters, and {quote(path)} has the filter {quote(name)}"
    return ""
