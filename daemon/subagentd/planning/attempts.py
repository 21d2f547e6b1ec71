"""One task several ways: the request for each attempt. Pure."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import Spawn


def with_group(request: Spawn) -> Spawn:
    """Attempts always have one."""
    if not request.attempts or request.group:
        return request
    return replace(request, group=f"attempts-{os.urandom(3).hex()}")


def requests_for(request: Spawn) -> list[Spawn]:
    """Without `attempts`, the request itself."""
    if fault := _fault_of(request):
        raise RpcError(ErrorKind.invalidParams, fault)
    if not request.attempts:
        return [request]
    models: Sequence[str | None] = request.models or (request.model,)
    return [
        replace(
            request,
            isolation="worktree",
            model=models[index % len(models)],
            name=request.name and f"{request.name.strip()[:190]}-{index + 1}",
        )
        for index in range(request.attempts)
    ]


def _fault_of(request: Spawn) -> str | None:
    if not request.attempts:
        return "`models` is for `attempts`. One agent takes `model`." if request.models else None
    if request.merge:
        return "Attempts cannot be merged as they end. Compare them, and then merge one."
    if request.isolation == "off":
        return "Each attempt needs a worktree of its own."
    if request.models and request.model:
        return "Give `model` or `models`, not both."
    if (count := len(request.models or ())) > request.attempts:
        return f"{count} models need at least {count} attempts."
    return None
