"""What a run's check runs, if anything."""

from subagentd.policy.rules import is_within
from subagentd.run.context import RunContext


async def check_command(context: RunContext, command: str) -> str | None:
    """The setting's check runs at the project's root, and not for a mere answer in the checkout."""
    record, spec = context.state.record, context.state.spec
    if not spec.default_check:
        return command
    if not spec.tree and not await context.recorder.has_changes():
        return None
    if record.cwd == record.project or not is_within(record.cwd, record.project):
        return command
    depth = record.cwd.count("/", len(record.project))
    return f"cd {'../' * depth} || exit\n{command}"
