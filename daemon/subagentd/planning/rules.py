"""The rules and hooks of one run: the settings', its type's and its parent's. Pure."""

from collections.abc import Iterable

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.config.rules.definitions import Hook, Rule
from subagentd.config.rules.in_force import RulesInForce
from subagentd.run.spec import AgentSpec

_PROBLEMS_NOTED = 3


def with_rules(
    spec: AgentSpec, in_force: RulesInForce, parent: AgentSpec | None
) -> tuple[AgentSpec, list[str]]:
    """The spec, and the run's notes."""
    if in_force.refusal:
        message = f"No agent can start until this file's rules can be read: {in_force.refusal}"
        raise RpcError(ErrorKind.invalidParams, message)
    rules, hooks = list(in_force.rules), list(in_force.hooks)
    if parent:
        parents = parent.access.rules or ()
        rules = [rule for rule in rules if rule.effect != "allow" or rule in parents]
        rules += [rule for rule in parents if rule.effect != "allow"]
        # Else a guard could be passed by delegating the call.
        hooks += [hook for hook in parent.hooks or () if hook.event == "PreToolUse"]
    if rules or hooks or spec.access.rules or spec.hooks:
        access = replace(spec.access, rules=tuple(dict.fromkeys(rules)) or UNSET)
        spec = replace(spec, access=access, hooks=_each_once(hooks) or UNSET)
    return spec, _notes(in_force)


def _each_once(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    first: dict[tuple[str, ...], Hook] = {}
    for hook in hooks:
        first.setdefault((hook.event, hook.matcher, hook.command), hook)
    return tuple(first.values())


def _notes(in_force: RulesInForce) -> list[str]:
    """Notes reach every client, so they quote no command: it may hold a key."""
    notes = [
        f"Rules: {problem}" + ". The file's last good content holds." * (weight == "fault")
        for problem, weight in in_force.problems.items()
        if weight != "harmless"
    ]
    if (more := len(notes) - _PROBLEMS_NOTED) > 0:
        notes[_PROBLEMS_NOTED:] = [f"Rules: `subagent types check` names {more} more."]
    if waiting := in_force.waiting:
        rules = sum(isinstance(entry, Rule) for entry in waiting)
        counts = {"allow rule": rules, "hook": len(waiting) - rules}
        what = " and ".join(f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)
        notes.append(f"Until `subagent trust`, this run goes without the project's {what}.")
    return notes
