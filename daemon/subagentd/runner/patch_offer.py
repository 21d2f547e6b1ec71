"""Which agents have `apply_patch`, and which models are shown it instead of `edit` and `write`."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from subagent_protocol.patches import APPLY_PATCH, only_updates, patch_in
from subagentd.providers.base import Model, ToolSpec
from subagentd.tools.base import Tool, ToolContext, ToolError
from subagentd.tools.typed import note_denied_call
from subagentd.workspace.base import ToolOutput

T = TypeVar("T", bound=ToolSpec)

_TRAINED_ON_PATCHES = re.compile(r"(?i)(?<![a-z])(?:gpt-?(?:[5-9]|[12]\d)|codex)")
_ONLY_UPDATES = "You may only update files, not add, move or delete them."


def patch_tool(names: Collection[str], tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """For an agent with these tools. It can do nothing that they cannot."""
    if "edit" not in names:
        return {}
    tool = tools[APPLY_PATCH]
    return {APPLY_PATCH: tool if "write" in names else _UpdatesOnly(tool)}


def shown_to(model: Model, tools: Iterable[T]) -> list[T]:
    """The others still run, since a model may copy a call that an earlier one made."""
    tools = list(tools)
    patches = _TRAINED_ON_PATCHES.search(model.id) and any(t.name == APPLY_PATCH for t in tools)
    left_out = ("edit", "write") if patches else (APPLY_PATCH,)
    return [tool for tool in tools if tool.name not in left_out]


class _UpdatesOnly:
    def __init__(self, tool: Tool) -> None:
        self.name, self.parameters, self.traits = tool.name, tool.parameters, tool.traits
        self.description = f"{tool.description} {_ONLY_UPDATES}"
        self._tool = tool

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        if not only_updates(patch_in(arguments)):
            why = "The agent was not given write, so it cannot add, move or delete a file"
            await note_denied_call(context.workspace, context.approver, why, self.name, arguments)
            raise ToolError(f"Nothing was changed. {_ONLY_UPDATES}")
        return await self._tool.run(arguments, context)
