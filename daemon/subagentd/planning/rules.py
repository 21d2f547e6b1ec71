"""The rules and hooks of one run: the settings', its type's and its parent's. Pure."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.agent_types.tool_limits import unguarded
from subagentd.config.rules.definitions import Hook, Rule, is_from_type
from subagentd.config.rules.in_force import RulesInForce
from subagentd.run.spec import AgentSpec
from subagentd.runner.acp import capabilities

Entry = TypeVar("Entry", Rule, Hook)

_PROBLEMS_NOTED = 3


def with_rules(
    spec: AgentSpec, in_force: RulesInForce, kind: AgentType | None, parent: AgentSpec | None
) -> tuple[AgentSpec, list[str]]:
    """The spec, and the run's notes. A resumed agent's type may be gone."""
    if in_force.refusal:
        message = f"No agent can start until this file's rules can be read: {in_force.refusal}"
        raise RpcError(ErrorKind.invalidParams, message)
    rules = in_force.rules + _kept(spec.access.rules or (), kind)
    hooks = in_force.hooks + _kept(spec.hooks or (), kind)
    waiting = in_force.waiting
    if kind:
        rules += [replace(rule, anchor=spec.project) for rule in kind.rules]
        hooks += kind.hooks
    if kind and kind.waiting_hooks:
        waiting = [*waiting, *kind.waiting_hooks]
        tools, mcp_tools = unguarded(spec.tools, spec.mcp_tools, kind.waiting_hooks)
        spec = replace(spec, tools=tools, mcp_tools=mcp_tools)
    if parent:
        parents = parent.access.rules or ()
        rules = [rule for rule in rules if rule.effect != "allow" or rule in parents]
        rules += [rule for rule in parents if rule.effect != "allow"]
        # Else a guard could be passed by delegating the call.
        hooks += [hook for hook in parent.hooks or () if hook.event == "PreToolUse"]
    if rules or hooks or spec.access.rules or spec.hooks:
        access = replace(spec.access, rules=tuple(dict.fromkeys(rules)) or UNSET)
        spec = replace(spec, access=access, hooks=_each_once(hooks) or UNSET)
    notes = _notes(in_force, waiting)
    if spec.runner:
        notes += capabilities.fit_rules(spec.runner, spec.access, spec.hooks or ())
    return spec, notes


def rules_for_prompt(
    in_force: RulesInForce, kind: AgentType, root: str, parent: AgentSpec | None
) -> list[Rule]:
    """For what is read before there is a spec. Of these, a run gets all that deny or ask."""
    parents = parent.access.rules if parent else None
    return [*in_force.rules, *(replace(rule, anchor=root) for rule in kind.rules), *(parents or ())]


def _kept(earlier: Iterable[Entry], kind: AgentType | None) -> list[Entry]:
    """What the last run had from agent files that are not read again: an ancestor's, say."""
    own = kind.path if kind else None
    return [each for each in earlier if each.source != own and is_from_type(each)]


def _each_once(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    first: dict[tuple[str, ...], Hook] = {}
    for hook in hooks:
        first.setdefault((hook.event, hook.matcher, hook.command), hook)
    return tuple(first.values())


def _notes(in_force: RulesInForce, waiting: list[Rule | Hook]) -> list[str]:
    """Notes reach every client, so they quote no command: it may hold a key."""
    notes = [
        f"Rules: {problem}" + ". The file's last good content holds." * (weight == "fault")
        for problem, weight in in_force.problems.items()
        if weight != "harmless"
    ]
    if (more := len(notes) - _PROBLEMS_NOTED) > 0:
        notes[_PROBLEMS_NOTED:] = [f"Rules: `subagent types check` names {more} more."]
    if waiting:
        rules = sum(isinstance(entry, Rule) for entry in waiting)
        counts = {"allow rule": rules, "hook": len(waiting) - rules}
        what = " and ".join(f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)
        notes.append(f"Until `subagent trust`, this run goes without the project's {what}.")
    return notes
