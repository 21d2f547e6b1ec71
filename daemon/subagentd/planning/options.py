"""Who decides what, of the caller, the agent's type, the parent and the settings. Pure."""

from collections.abc import Container
from typing import Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from subagent_protocol.environment import without, without_repository, without_secrets
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.params import RunOptions, Spawn
from subagent_protocol.places import expand_home
from subagent_protocol.settings import Settings
from subagent_protocol.wire import ThinkingLevel
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.instructions.prompt_context import PromptContext
from subagentd.config.settings.resource_limits import chosen_limits
from subagentd.policy.access import Access
from subagentd.providers.base import Model
from subagentd.run.spec import MergeChoice

R = TypeVar("R", bound=RunOptions)


class Choices(Struct, rename="camel"):
    """Fields that a request and a type both have. None is left to the parent or the settings."""

    model: str | None
    thinking: ThinkingLevel | None
    max_turns: int | None
    inherit_context: bool | None
    background: bool | None
    isolation: Literal["worktree", "off"] | None


def choose(request: Spawn, kind: AgentType) -> Choices:
    """The caller's value wins, and the type fills the gaps."""
    pairs = ((getattr(request, f), getattr(kind, f)) for f in Choices.__struct_fields__)
    return Choices(*(own if asked is None else asked for asked, own in pairs))


def within_locks(request: R, locked: Container[str], type_name: str) -> tuple[R, list[str]]:
    """Drop what a model gave for fields that the type locks, and say so."""
    if request.caller != "model":
        return request, []
    names = dict(zip(Choices.__struct_fields__, Choices.__struct_encode_fields__, strict=True))
    names["fallback_models"] = "model"
    given = [f for f in names if names[f] in locked and getattr(request, f, None) is not None]
    if not given:
        return request, []
    spelled = ", ".join(dict.fromkeys(names[field] for field in given))
    note = f"The type {type_name} locks {spelled}; your value was ignored."
    return replace(request, **dict.fromkeys(given)), [note]


def within_turns(request: R, most: int, notes: list[str]) -> R:
    """A model may choose a turn limit, but none above the user's."""
    asked = request.max_turns
    if request.caller != "model" or asked is None or not most or 0 < asked <= most:
        return request
    notes.append(f"The user allows at most {most} turns, so that is the limit.")
    return replace(request, max_turns=most)


def refuse_overreach(request: RunOptions) -> None:
    asked = {"foreground": request.foreground, "network": request.network}
    asked |= {"approveAll": request.approve_all, "check": bool(request.check)}
    asked |= {"merge": request.merge, "fix": request.fix, "noCheck": request.no_check}
    asked["mcpServers"] = bool(request.mcp_servers)
    asked["runner"] = isinstance(request, Spawn) and bool(request.runner)
    asked["engine"] = isinstance(request, Spawn) and bool(request.engine)
    asked["attempts"] = isinstance(request, Spawn) and bool(request.attempts)
    if request.caller == "model" and (names := [name for name, value in asked.items() if value]):
        raise RpcError(ErrorKind.invalidParams, f"Only a person can ask for {', '.join(names)}.")


def wants_tree(request: Spawn, choices: Choices) -> bool:
    if request.merge and request.isolation == "off":
        raise RpcError(ErrorKind.invalidParams, "Only a worktree's work can be merged.")
    if request.merge:
        choices.isolation = "worktree"
    has_base = request.base or request.include_uncommitted
    if request.base_from and (has_base or request.isolation == "off"):
        raise RpcError(ErrorKind.invalidParams, "`baseFrom` is a worktree's whole base.")
    if has_base and choices.isolation != "worktree":
        message = "A base or uncommitted changes need a worktree: --worktree (`isolation`)."
        raise RpcError(ErrorKind.invalidParams, message)
    return choices.isolation == "worktree" or bool(request.base_from)


def first_access(
    request: Spawn, kind: AgentType, settings: Settings, context: PromptContext, env: dict[str, str]
) -> Access:
    wishes = (request.network, kind.network, settings.network)
    extra = [expand_home(path, env) for path in settings.writable_paths]
    return Access(
        can_write=kind.can_write,
        network=next(wish for wish in wishes if wish is not None),
        sandboxed=settings.sandbox == "on",
        readable=context.readable,
        readable_paths=_readable_paths(settings, env),
        writable=(*context.writable, *extra) if kind.can_write else (),
        limits=chosen_limits(settings),
        allowed_hosts=tuple(settings.allowed_hosts) or UNSET,
        local_ports=tuple(settings.local_ports) or UNSET,
    )


def merge_choice(request: RunOptions, earlier: MergeChoice) -> MergeChoice:
    """What is left out stays as it was."""
    merge = bool(earlier) if request.merge is None else request.merge
    if request.fix and not merge:
        raise RpcError(ErrorKind.invalidParams, "`fix` mends a merge, so it needs `merge`.")
    fix = earlier == "fix" if request.fix is None else request.fix
    return UNSET if not merge else "fix" if fix else "merge"


def later_access(
    network: bool | None, access: Access, settings: Settings, env: dict[str, str]
) -> Access:
    access = replace(access, readable_paths=_readable_paths(settings, env))
    network = access.network if network is None else network
    limits = chosen_limits(settings)
    hosts, ports = tuple(settings.allowed_hosts) or UNSET, tuple(settings.local_ports) or UNSET
    access = replace(access, allowed_hosts=hosts, local_ports=ports)
    return replace(access, network=network, sandboxed=settings.sandbox == "on", limits=limits)


def _readable_paths(settings: Settings, env: dict[str, str]) -> tuple[str, ...] | UnsetType:
    return tuple(expand_home(path, env) for path in settings.readable_paths) or UNSET


def tool_env(
    given: dict[str, str] | None, default: dict[str, str], model: Model | None
) -> dict[str, str]:
    for name, value in (given or {}).items():
        if not name or "=" in name or "\0" in name or "\0" in value:
            message = f"The variable {quote(name)} in `env` is not one that a process can have."
            raise RpcError(ErrorKind.invalidParams, message)
    env = without_repository(default if given is None else without_secrets(given))
    if not model:
        return env
    keys = {n for n, value in env.items() if n in model.secret_variables or value == model.api_key}
    return without(env, keys) if keys else env
