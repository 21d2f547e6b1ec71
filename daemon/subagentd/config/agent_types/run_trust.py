"""What a project's type may say, without trust, about check, merge, engine and budget. Pure."""

import json
from collections.abc import Container

from msgspec.structs import replace

from subagent_protocol.settings import Settings
from subagentd.config.agent_types.definition import BUDGETS, AgentType


def exceeds(value: float, most: float) -> bool:
    """For both, 0 is unlimited."""
    return bool(most) and not 0 < value <= most


def with_trusted_defaults(
    kind: AgentType, shadowed: object, settings: Settings, granted: Container[str]
) -> tuple[AgentType, list[str]]:
    """The type with what is not trusted in its `withheld`, and all of its requests."""
    users = shadowed if isinstance(shadowed, AgentType) else AgentType(name="")
    requests, withheld = [], []

    def may(what: str) -> bool:
        requests.append(f"let the type {kind.name} {what}")
        if requests[-1] not in granted:
            withheld.append(what)
        return requests[-1] in granted

    if kind.check:
        wish = f"run the check {json.dumps(kind.check, ensure_ascii=False)}"
    else:
        wish = "go without your check" if users.check or kind.check == "" else ""
    if wish and kind.check != users.check and not may(wish):
        kind = replace(kind, check=users.check)

    # `fix` and `checkAttempts` only spend what the budget allows.
    if kind.merge and not may("merge its work into your branch"):
        kind = replace(kind, merge=False)
    elif kind.merge is None:
        kind = replace(kind, merge=users.merge and None)

    # Even `local` needs trust: the user may keep a project's commands off this machine.
    if kind.engine in (None, users.engine) or not may(f"use the engine {json.dumps(kind.engine)}"):
        kind = replace(kind, engine=users.engine)

    held = []
    for field, name in BUDGETS.items():
        own, theirs = getattr(kind, field), getattr(users, field)
        most = getattr(settings, field) if theirs is None else theirs
        if own is None or (exceeds(own, most) and not may(f"raise {name} to {_shown(own)}")):
            kind = replace(kind, **{field: theirs})
        elif theirs is None and not exceeds(own, most):
            held.append(field)
    return replace(kind, withheld=tuple(withheld), held_budgets=tuple(held)), requests


def _shown(budget: float) -> str:
    return f"{budget:.15g}" if budget else "unlimited"
