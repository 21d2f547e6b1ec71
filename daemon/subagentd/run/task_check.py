"""A task's check. A model may have named it, so it runs as the agent's own `bash` call would."""

from typing import Any, NamedTuple

from subagent_protocol.messages import ToolCall
from subagentd.policy.access import Denied
from subagentd.run.context import RunContext
from subagentd.tools.base import ToolError
from subagentd.workspace.base import ToolOutput


class Verdict(NamedTuple):
    passed: bool
    output: str
    was_refused: bool = False
    """By a rule, a hook or a person, so no more work can make it pass."""


async def run_task_check(context: RunContext, command: str, seconds: float) -> Verdict:
    was_refused = True

    async def act(arguments: dict[str, Any]) -> ToolOutput:
        nonlocal was_refused
        was_refused = False
        try:
            return await context.workspace.call_tool("bash", arguments)
        except ToolError as error:
            was_refused = isinstance(error, Denied) or isinstance(error.__cause__, Denied)
            raise

    call = ToolCall("task-check", "bash", {"command": command, "timeout": seconds})
    hide = context.workspace.secrets.mask.hide
    try:
        if context.hooks:
            await context.hooks.tools.learn(["bash"])
            output = await context.hooks.tools.around(call, act)
        else:
            output = await act(call.arguments)
    except ToolError as error:
        return Verdict(False, hide(str(error)), was_refused)
    return Verdict(True, hide(output if isinstance(output, str) else output[0]))
