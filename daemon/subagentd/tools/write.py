"""write: a whole file."""

from functools import partial

from subagentd.policy.secrets import Mask
from subagentd.tools.base import CHANGES, ToolError
from subagentd.tools.file_changes import FileChanges, Original
from subagentd.tools.output import valid
from subagentd.tools.replaced_files import with_replaced
from subagentd.tools.text_file import KEEP_ENCODING, is_utf8
from subagentd.tools.typed import Arguments, LocalTool, TypedTool
from subagentd.workspace.base import ToolOutput
from subagentd.workspace.local.workspace import LocalWorkspace


class WriteArguments(Arguments):
    path: str
    content: str


def write_tool(changes: FileChanges) -> LocalTool:
    async def run(arguments: WriteArguments, workspace: LocalWorkspace) -> ToolOutput:
        draft = await changes.apply(workspace, arguments.path, partial(_content, arguments))
        text = valid(f"Wrote {len(draft.content or b'')} bytes to {arguments.path}.")
        return await with_replaced(text, {arguments.path: draft})

    description = "Create a file, with its folders, or replace all of its content."
    return TypedTool("write", description, WriteArguments, run, CHANGES)


def _content(arguments: WriteArguments, original: Original | None) -> bytes:
    if original is None:
        return Mask().restore(arguments.content, "").encode()
    content = original.unmasked(arguments.content).encode()
    if original.content == content:
        return content
    loses_nul = b"\0" in original.content and b"\0" not in content
    if loses_nul or not is_utf8(original.content, is_whole=original.is_whole):
        raise ToolError(
            f"Nothing was written: {arguments.path} is not UTF-8 text, so write would destroy "
            f"bytes that you cannot see. {KEEP_ENCODING} If read shows the file, edit can change "
            "its ASCII parts. To discard it on purpose, remove it first."
        )
    if original.is_stale:
        raise ToolError(
            f"Nothing was written: {arguments.path} has changed since you last read or wrote it. "
            "Read it again, all of it, and keep those changes. Or use edit."
        )
    return content
