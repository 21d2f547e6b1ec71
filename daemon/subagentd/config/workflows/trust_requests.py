"""What in a project's workflow would widen an agent's rights, or run a command. Pure."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import to_builtins

from subagent_protocol.errors import RpcError
from subagent_protocol.settings import Settings
from subagentd.config.agent_types.builtin import GENERAL_PURPOSE
from subagentd.config.agent_types.definition import BUDGETS
from subagentd.config.agent_types.registry import AgentTypeRegistry
from subagentd.config.agent_types.run_trust import exceeds
from subagentd.config.settings.project_overrides import trust_request
from subagentd.config.workflows.definition import Step, Workflow

# Any other field needs trust, unless it is false or a cap within the user's.
_HARMLESS = (
    *("prompt", "description", "name", "type", "model", "fallbackModels", "models", "thinking"),
    *("outputSchema", "checkAttempts", "isolation", "base", "includeUncommitted", "cwd"),
    *("maxConcurrent", "maxItems"),
)


class TrustRequest(NamedTuple):
    wording: str
    line: int | None


def trust_requests(
    workflow: Workflow, settings: Settings, types: AgentTypeRegistry
) -> Iterator[TrustRequest]:
    subject = f"the workflow {workflow.name}"
    for field, value in to_builtins(workflow.limits).items():
        if _widens(field, value, settings):
            yield TrustRequest(
                f"let {subject} {trust_request(field, value)}", workflow.lines[field]
            )
    for step in workflow.steps:
        guarded = _guarded_by_type(step, settings, types)
        for field, value in step.params.items():
            if field in guarded or _widens(field, value, settings):
                wording = f"let the step {step.name} of {subject} {trust_request(field, value)}"
                yield TrustRequest(wording, step.line_of(field))


def _widens(field: str, value: Any, settings: Settings) -> bool:
    caps = {
        "maxCostUsd": settings.max_cost_usd,
        "maxTokens": settings.max_tokens,
        "maxSeconds": settings.max_seconds,
        "maxTurns": settings.default_max_turns,
    }
    if field in caps:
        return exceeds(value, caps[field])
    return field not in _HARMLESS and value is not False


def _guarded_by_type(step: Step, settings: Settings, types: AgentTypeRegistry) -> set[str]:
    guarded: set[str] = set()
    with contextlib.suppress(RpcError):  # an unknown type keeps the workflow from running
        name = step.params.get("type", GENERAL_PURPOSE.name)
        kind, _ = types.resolve(name, settings.fallback_subagent)
        guarded |= kind.locked
        if "model" in guarded:
            guarded |= {"fallbackModels", "models"}
        for attribute, field in (BUDGETS | {"max_turns": "maxTurns"}).items():
            if field in step.params and exceeds(step.params[field], getattr(kind, attribute) or 0):
                guarded.add(field)
    if step.params.get("isolation") == "off":
        guarded.add("isolation")
    return guarded
