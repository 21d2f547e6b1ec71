"""How an editor is shown a tool call: its kind, its file and its diff."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from acp import schema

from subagent_client import describe
from subagent_client.acp.content import text_block
from subagent_client.printable import printable
from subagent_protocol import patches
from subagent_protocol.file_content import fenced
from subagent_protocol.messages import ToolCall, ToolResult
from subagent_protocol.places import expand_home
from subagent_protocol.records import AgentRecord

KINDS: dict[str, schema.ToolKind] = {
    "read": "read",
    "ls": "read",
    "grep": "search",
    "find": "search",
    "edit": "edit",
    "write": "edit",
    patches.APPLY_PATCH: "edit",
    "bash": "execute",
}


def folder_of(record: AgentRecord) -> str:
    """Where the agent's relative paths start."""
    if record.worktree and record.worktree.path:
        return os.path.join(record.worktree.path, os.path.relpath(record.cwd, record.project))
    return record.cwd


def announced(key: str, call: ToolCall, folder: str) -> schema.ToolCallStart:
    update = schema.ToolCallStart(
        tool_call_id=key,
        title=describe.tool_call(call.name, call.arguments),
        kind=KINDS.get(call.name, "other"),
        status="pending",
        raw_input=_printable_values(call.arguments),
    )
    if call.name == patches.APPLY_PATCH:
        diffs = _diffs(call, folder, {})
        paths = dict.fromkeys(diff.path for diff in diffs)
        update.locations = [schema.ToolCallLocation(path=path) for path in paths]
        update.content = [*diffs]
    elif given := _path_in(call):
        offset = call.arguments.get("offset")
        line = offset if type(offset) is int and 0 < offset < 1 << 32 else None
        update.locations = [schema.ToolCallLocation(path=_absolute(given, folder), line=line)]
        update.content = [*_diffs(call, folder, {})]
    return update


def ended(key: str, call: ToolCall, result: ToolResult, folder: str) -> schema.ToolCallProgress:
    status: schema.ToolCallStatus = "failed" if result.is_error else "completed"
    update = schema.ToolCallProgress(tool_call_id=key, status=status)
    # Content replaces what is there: a diff stays only if the change was made.
    if result.is_error or KINDS.get(result.tool_name) != "edit":
        update.content = [verbatim(result.content)]
    elif result.replaced:
        old = {_absolute(each.path, folder): each.text for each in result.replaced}
        # With no old text, a diff would say that the file is new.
        unknown = [path for path, text in old.items() if text is None]
        update.content = [
            *(diff for diff in _diffs(call, folder, old) if diff.path not in unknown),
            *(verbatim(f"No diff for {path}: it was too large, or not text.") for path in unknown),
        ]
    return update


def verbatim(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(type="content", content=text_block(fenced(text)))


def _printable_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {printable(key): _printable_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_printable_values(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def _absolute(path: str, folder: str) -> str:
    return printable(os.path.normpath(os.path.join(folder, expand_home(path, os.environ))))


def _path_in(call: ToolCall) -> str | None:
    return _text(call.arguments, "path", "file_path", "filePath")


def _diffs(
    call: ToolCall, folder: str, replaced: Mapping[str, str | None]
) -> list[schema.FileEditToolCallContent]:
    """`replaced` has what files held before, which is known once the call has ended."""
    if call.name == patches.APPLY_PATCH:
        changes = list(_patch_changes(call))
    else:
        changes = [(_path_in(call) or "", old, new) for old, new in _changes(call)]
    left, diffs = dict(replaced), []
    for given, old, new in changes:
        path = _absolute(given, folder)
        old = old or left.pop(path, old)
        diffs.append(
            schema.FileEditToolCallContent(type="diff", path=path, old_text=old, new_text=new)
        )
    return diffs


def _patch_changes(call: ToolCall) -> Iterator[tuple[str, str | None, str]]:
    try:
        sections = patches.parse(patches.patch_in(call.arguments))
    except patches.BadPatch:
        return
    for section in sections:
        if section.action == "Add":
            yield section.path, None, section.new_text
            continue
        if section.action == "Delete" or section.move_to:
            yield section.path, "", ""
        if section.move_to and not section.hunks:
            yield section.move_to, None, ""
        for hunk in section.hunks:
            yield section.move_to or section.path, "\n".join(hunk.old), "\n".join(hunk.new)


def _changes(call: ToolCall) -> list[tuple[str | None, str]]:
    """The transcript has the arguments as the model wrote them, with slips that tools accept."""
    if call.name == "write" and (content := _text(call.arguments, "content")) is not None:
        return [(None, content)]
    if call.name != "edit":
        return []
    edits = call.arguments.get("edits")
    if isinstance(edits, str):
        try:
            edits = msgspec.json.decode(edits)
        except (msgspec.DecodeError, RecursionError):
            return []
    changes: list[tuple[str | None, str]] = []
    for edit in [*(edits if isinstance(edits, list) else [edits]), call.arguments]:
        old, new = (
            _text(edit, f"{side}Text", f"{side}_text", f"{side}String", f"{side}_string")
            for side in ("old", "new")
        )
        if old is not None and new is not None:
            changes.append((old, new))
    return changes


def _text(arguments: Any, *names: str) -> str | None:
    values = map(arguments.get, names) if isinstance(arguments, dict) else ()
    return next((value for value in values if isinstance(value, str)), None)
