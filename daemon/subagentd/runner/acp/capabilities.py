"""What an outside agent cannot do, and what follows for a request or a type. Pure.

The rest of this package is loaded only when such an agent first runs.
"""

from collections.abc import Iterable, Mapping

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.params import RunOptions
from subagent_protocol.records import AgentRecord, RunnerInfo
from subagent_protocol.settings import RunnerSettings, Settings
from subagentd.config.agent_types.definition import ALL_TOOLS, READING_TOOLS, WEB_FETCH, AgentType
from subagentd.config.mcp import tool_patterns
from subagentd.config.rules.definitions import Hook, Rule, is_from_type
from subagentd.policy.access import Access
from subagentd.run.progress import RunnerSession
from subagentd.run.spec import RunnerPlan
from subagentd.run.state import RunState
from subagentd.runner.acp import presets

_LACKS = ("turnLimits", "toolLists", "compaction", "fork", "subagents", "questions")
_UNFIT_OPTIONS = {"fallback_models": "fallbackModels", "max_turns": "maxTurns"}
_REFUSALS = {
    "resume": "cannot load an earlier session, so this agent cannot be resumed. Start a new one.",
    "fork": "keeps its conversation to itself, so this agent cannot be forked.",
    "compaction": "manages its own context, so this agent cannot be compacted.",
}


def declared(name: str, session: RunnerSession) -> RunnerInfo:
    forgets = session.messages_sent and not session.can_reopen
    learned = {
        "midTurnSteering": not session.can_steer,
        "modelChoice": not session.has_models,
        "budgets": session.cost is UNSET,
        "resume": forgets,
    }
    return RunnerInfo(name, (*_LACKS, *(lack for lack, holds in learned.items() if holds)))


def remember(state: RunState, session: RunnerSession) -> None:
    assert state.spec.runner
    state.set_runner_session(session, declared(state.spec.runner.name, session))


def require(record: AgentRecord, feature: str) -> None:
    if record.runner and feature in record.runner.lacks:
        message = f"The runner {record.runner.name} {_REFUSALS[feature]}"
        raise RpcError(ErrorKind.wrongState, message, id=record.id)


def plan(name: str, settings: Settings, request: RunOptions, env: Mapping[str, str]) -> RunnerPlan:
    found = entry = settings.runners.get(name, RunnerSettings())
    if not entry.command:
        if not (preset := presets.PRESETS.get(name)):
            raise _unknown(name, settings)
        found = presets.adjusted(preset, entry, env)
    if entry.auth_method and presets.preset_of(found):
        raise _refusal(name, "takes no `authMethod`, which could overwrite or delete your login.")
    if request.model and request.caller == "model" and settings.allowed_models:
        raise _refusal(name, "is not bound by allowedModels, so only a person can name its model.")
    if asked := [shown for field, shown in _UNFIT_OPTIONS.items() if getattr(request, field)]:
        raise _refusal(name, f"cannot honour {', '.join(asked)}.")
    if request.network is False and found.network:
        raise _refusal(name, "has the network by its settings, so this run cannot be kept off it.")
    return RunnerPlan(
        name,
        replace(found, secrets=[each for each in found.secrets if each in env]),
        asked=_choices(request),
        prefers_login=name == "claude"
        and not (entry.command or "ANTHROPIC_API_KEY" in entry.secrets),
    )


def plan_again(
    last: RunnerPlan, settings: Settings, request: RunOptions, env: Mapping[str, str]
) -> RunnerPlan:
    new = plan(last.name, settings, request, env)
    return replace(new, asked=(last.asked or {}) | _choices(request), wished=last.wished)


def with_type_choices(runner: RunnerPlan, kind: AgentType) -> RunnerPlan:
    return replace(runner, wished=_choices(kind))


def _choices(source: RunOptions | AgentType) -> dict[str, str]:
    return {name: value for name in ("model", "thinking") if (value := getattr(source, name))}


def _unknown(name: str, settings: Settings) -> RpcError:
    if name in settings.runners:
        return _refusal(name, "is not built in, so its entry in `runners` needs a `command`.")
    names = [*dict.fromkeys([*presets.PRESETS, *settings.runners])]
    hint = suggest(name, names) or f" There are {', '.join(names)}. Add others to `runners`."
    return RpcError(ErrorKind.invalidParams, f"There is no runner {quote(name)}.{hint}")


def fit_type(
    runner: RunnerPlan, kind: AgentType, request: RunOptions, *, is_child: bool
) -> list[str]:
    """Refuses a restriction that would not hold. Returns notes on wishes that are passed over."""
    if is_child:
        raise _refusal(runner.name, "has access of its own, so it cannot be an agent's child.")
    needed = ALL_TOOLS if kind.can_write else READING_TOOLS
    limits = [f"withholds {tool}" for tool in needed if tool not in kind.tools]
    limits += [f"locks {field}" for field in ("model", "thinking") if _is_pinned(kind, field)]
    if kind.max_turns and request.max_turns is None:
        limits.append("limits turns")
    if kind.network is False and runner.settings.network and not request.network:
        limits.append("forbids the network")
    if limits:
        what = ", ".join(limits)
        raise _refusal(runner.name, f"cannot hold to the type {kind.name}, which {what}.")
    wishes = {
        "subagents": kind.allowed_subagents,
        WEB_FETCH: WEB_FETCH in kind.tools,
        "MCP tools": set(tool_patterns.split(kind.mcp_tools)[0]) - {tool_patterns.EVERY},
    }
    passed = ", ".join(name for name, wish in wishes.items() if wish)
    return [f"The runner {runner.name} does not use the type's {passed}."] if passed else []


def fit_rules(runner: RunnerPlan, access: Access, hooks: Iterable[Hook]) -> list[str]:
    """Refuses a guard that would not hold. Returns a note on all else that is passed over."""
    unbound: list[Rule | Hook] = [rule for rule in access.rules or () if not _binds(rule, access)]
    unbound += [hook for hook in hooks if hook.event in ("PreToolUse", "PostToolUse")]
    guards = [each for each in unbound if _is_guard(each, runner, access)]
    if typed := [each for each in guards if is_from_type(each)]:
        raise _refusal(runner.name, f"cannot be held to its type's {_summary(typed)}.")
    if guards and not runner.settings.waive_rules:
        way_out = "To run it without them, set `waiveRules` in its entry in `runners`."
        raise _refusal(runner.name, f"cannot be held to the {_summary(guards)}. {way_out}")
    return [f"The runner {runner.name} runs without the {_summary(unbound)}."] if unbound else []


def _binds(rule: Rule, access: Access) -> bool:
    """Its tools are its own, so only the sandbox stands between it and anything."""
    is_about_paths = rule.tool in ("Read", "Edit") and rule.specifier is not None
    return access.sandboxed and is_about_paths and rule.effect == "deny"


def _is_guard(entry: Rule | Hook, runner: RunnerPlan, access: Access) -> bool:
    """Whether it restricts something that the runner can do. It has none of our MCP servers."""
    if isinstance(entry, Hook):
        return entry.event == "PreToolUse"
    if entry.tool == "WebFetch" and access.sandboxed:
        is_online = runner.settings.network or access.network or access.allowed_hosts
        return entry.effect != "allow" and bool(is_online)
    return entry.effect != "allow" and entry.tool in ("Bash", "Read", "Edit", "Write", "WebFetch")


def _summary(entries: Iterable[Rule | Hook]) -> str:
    """It quotes no command, which may hold a key."""
    by_file: dict[str, dict[str, None]] = {}
    for each in entries:
        tool = "MCP" if isinstance(each, Rule) and tool_patterns.is_pattern(each.tool) else None
        name = f"{each.event} hooks" if isinstance(each, Hook) else f"{tool or each.tool} rules"
        by_file.setdefault(each.source, {})[name] = None
    return " and the ".join(f"{', '.join(names)} in {file}" for file, names in by_file.items())


def unapplied(settings: Settings, max_turns: int) -> tuple[str, ...]:
    limits = ["defaultMaxTurns"] * bool(max_turns)
    limits += ["allowedModels"] * bool(settings.allowed_models)
    unbound = f" These do not bind it: {', '.join(limits)}." if limits else ""
    return (f"Cost and token limits count only what an outside agent reports.{unbound}",)


def _is_pinned(kind: AgentType, field: str) -> bool:
    return field in kind.locked and bool(getattr(kind, field))


def _refusal(name: str, why: str) -> RpcError:
    return RpcError(ErrorKind.invalidParams, f"The runner {name} {why}")
