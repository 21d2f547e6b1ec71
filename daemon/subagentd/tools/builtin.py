"""The tools that work on files and processes, and so run in an agent's workspace."""

from typing import Any

from subagentd.tools.apply_patch import apply_patch_tool
from subagentd.tools.base import ToolContext
from subagentd.tools.bash import bash_tool
from subagentd.tools.edit import edit_tool
from subagentd.tools.file_changes import FileChanges
from subagentd.tools.find import find_tool
from subagentd.tools.grep import grep_tool
from subagentd.tools.ls import ls_tool
from subagentd.tools.read import read_tool
from subagentd.tools.typed import LocalTool
from subagentd.tools.write import write_tool
from subagentd.workspace.base import ToolOutput


def builtin_tools() -> dict[str, LocalTool]:
    """Make them once and share them: that is what keeps two agents' edits of one file apart."""
    changes = FileChanges()
    tools = (
        read_tool(),
        bash_tool(),
        edit_tool(changes),
        write_tool(changes),
        apply_patch_tool(changes),
        grep_tool(),
        find_tool(),
        ls_tool(),
    )
    return {tool.name: tool for tool in tools}


class WorkspaceTool:
    """A built-in tool as the turn loop has it: the call is handed to the workspace."""

    def __init__(self, tool: LocalTool) -> None:
        self.name = tool.name
        self.description = tool.description
        self.parameters = tool.parameters
        self.traits = tool.traits

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        return await context.workspace.call_tool(self.name, arguments)
