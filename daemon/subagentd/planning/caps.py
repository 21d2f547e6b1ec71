"""A run's caps, from what its caller asked and the settings. Pure."""

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import RunOptions
from subagent_protocol.settings import Settings
from subagentd.admission.budget import Caps
from subagentd.config.agent_types.definition import BUDGETS
from subagentd.config.agent_types.run_trust import exceeds


def asked_caps(
    request: RunOptions, settings: Settings, earlier: dict[str, float]
) -> dict[str, float]:
    """The caps that this agent's type or callers have chosen. The others follow the settings."""
    asked = dict(earlier)
    for field, name in BUDGETS.items():
        if (value := getattr(request, field)) is not None:
            most = earlier.get(field, getattr(settings, field))
            if request.caller == "model" and exceeds(value, most):
                message = f"Only a person can raise {name} above {most:g}."
                raise RpcError(ErrorKind.invalidParams, message)
            asked[field] = value
    return asked


def caps_for(asked: dict[str, float], settings: Settings, *, tokens_are_set: bool) -> Caps:
    cost, tokens, seconds = (asked.get(field, getattr(settings, field)) for field in BUDGETS)
    if tokens_are_set or "max_tokens" in asked:
        return Caps(cost, tokens=int(tokens), seconds=int(seconds))
    return Caps(cost, unpriced_tokens=int(tokens), seconds=int(seconds))
