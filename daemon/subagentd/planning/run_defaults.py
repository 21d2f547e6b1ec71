"""A run's check, merge and budget: the caller's, else the type's, else the settings'. Pure."""

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import RunOptions, Spawn
from subagent_protocol.records import AgentRecord, Check
from subagent_protocol.settings import Settings
from subagentd.config.agent_types.definition import BUDGETS, AgentType
from subagentd.config.agent_types.run_trust import exceeds
from subagentd.run.spec import AgentSpec


def with_defaults(
    request: Spawn, kind: AgentType, settings: Settings, notes: list[str], *, is_child: bool
) -> Spawn:
    """As if the caller had asked for them. The setting `check` is left to `with_check`."""
    if kind.withheld:
        what = "; ".join(kind.withheld)[:500]
        notes.append(f"Until `subagent trust`, the type {kind.name} may not {what}.")
    request = replace(
        request,
        check=request.check or (None if request.no_check else kind.check or None),
        check_attempts=request.check_attempts or kind.check_attempts or settings.check_attempts,
    )
    merges = settings.merge and kind.can_write and not is_child
    merges = merges if kind.merge is None else kind.merge
    if merges and (request.isolation or kind.isolation) != "off":
        # Even if it is not merged, such work was never meant to go straight into the checkout.
        request = replace(request, isolation="worktree")
        if request.merge is None and request.caller == "model" and not is_child:
            notes.append("Its work stays on its branch: only a person's spawn merges by default.")
        elif request.merge is None and not is_child and not request.attempts:
            request = replace(request, merge=True)
    if request.merge and request.fix is None:
        request = replace(request, fix=settings.fix if kind.fix is None else kind.fix)
    return request


def budgets_of(kind: AgentType, settings: Settings) -> dict[str, float]:
    """They count as asked for by a person, so a model can only lower them."""
    return {
        field: value
        for field in BUDGETS
        if (value := getattr(kind, field)) is not None
        if field not in kind.held_budgets or not exceeds(value, getattr(settings, field))
    }


def follows_setting(kind: AgentType, *, is_child: bool) -> bool:
    """A child's work is judged with its parent's."""
    return kind.can_write and kind.check is None and not is_child


def with_check(
    spec: AgentSpec, record: AgentRecord, request: RunOptions, settings: Settings
) -> tuple[AgentSpec, Check | None]:
    """For each run. What is left out stays as it was, and a default follows its setting."""
    if request.check and request.no_check:
        raise RpcError(ErrorKind.invalidParams, "Give `check` or `noCheck`, not both.")
    if request.check or request.no_check:
        spec, command = replace(spec, default_check=UNSET), request.check
    elif spec.default_check:
        command = settings.check
    else:
        command = record.check.command if record.check else None
    if command and "\0" in command:
        raise RpcError(ErrorKind.invalidParams, "`check` cannot hold a NUL character.")
    return spec, Check(command) if command else None


def task_check_for(spec: AgentSpec, record: AgentRecord, request: RunOptions) -> Check | None:
    """For each run. An earlier run's stays, unless a person gives `check` or `noCheck`."""
    earlier = None if request.check or request.no_check else record.task_check
    if not (command := request.task_check or (earlier.command if earlier else None)):
        return None
    if "\0" in command:
        raise RpcError(ErrorKind.invalidParams, "A task's check cannot hold a NUL character.")
    if spec.runner or "bash" not in spec.offered_tools:
        message = f"A task's check needs the daemon's bash tool, which this {record.type} lacks."
        raise RpcError(ErrorKind.invalidParams, message)
    return Check(command)
