"""Which engine a run gets, and refusing what cannot be done there."""

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.params import Spawn
from subagent_protocol.settings import LOCAL_ENGINE, Settings
from subagentd.config.agent_types.definition import AgentType
from subagentd.run.spec import EnginePlan


def chosen(request: Spawn, kind: AgentType, settings: Settings, *, is_child: bool) -> str | None:
    """None for this machine, where a child stays with its parent unless its type has an engine."""
    name = request.engine or kind.engine or (None if is_child else settings.engine)
    return None if name == LOCAL_ENGINE else name


def isolated(name: str, request: Spawn, kind: AgentType) -> Spawn:
    if (request.isolation or (None if request.engine else kind.isolation)) == "off":
        raise RpcError(ErrorKind.invalidParams, f"The engine {quote(name)} needs a worktree.")
    return replace(request, isolation="worktree")


def plan(name: str, settings: Settings) -> EnginePlan:
    if name not in settings.engines:
        known = ", ".join([*settings.engines, LOCAL_ENGINE])
        message = f"There is no engine {quote(name)}. The engines are {known}."
        raise RpcError(ErrorKind.invalidParams, message)
    return EnginePlan(name, settings.engines[name])
