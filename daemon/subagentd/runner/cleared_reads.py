"""Giving a cleared result back. It comes from the transcript, so nothing is run again."""

from typing import Any

import msgspec

from subagent_protocol.messages import ToolResult
from subagentd.run.transcript import Transcript
from subagentd.runner.clearing import position_asked_for
from subagentd.tools.base import Tool, ToolContext, ToolError
from subagentd.tools.read import ReadArguments
from subagentd.workspace.base import TextWithImages, ToolOutput


class ReadWithCleared:
    """`read`, which also takes the name of a cleared result. A tool apart would cost every run."""

    def __init__(self, read: Tool, transcript: Transcript) -> None:
        self.name, self.description = read.name, read.description
        self.parameters, self.traits = read.parameters, read.traits
        self._read = read
        self._transcript = transcript

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        if (position := position_asked_for(arguments)) is None:
            return await self._read.run(arguments, context)
        result = await self._transcript.message_at(position)
        if not isinstance(result, ToolResult):
            raise ToolError(f"There is no result cleared:{position}. Use the name that was given.")
        try:
            asked = msgspec.convert(ReadArguments.mend(arguments), ReadArguments, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(f"Invalid arguments: {str(error)[:200]}.") from None
        lines, first = result.content.split("\n"), max(asked.offset - 1, 0)
        if first >= len(lines):
            raise ToolError(f"offset {asked.offset} is past the end of that result.")
        text = "\n".join(lines[first : first + asked.limit if arguments.get("limit") else None])
        return TextWithImages(text, result.images) if result.images else text
