"""A patch as the edit and write calls that hooks know, and back again. Pure."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from subagent_protocol import patches
from subagent_protocol.messages import ToolCall
from subagent_protocol.patches import BadPatch, Hunk, Section
from subagentd.tools.edit import EditArguments
from subagentd.tools.write import WriteArguments

Arguments = dict[str, Any]


def calls_before(call: ToolCall) -> list[ToolCall]:
    """For guards. Emptying a file is the nearest to removing it."""
    return [each for section in _sections(call.arguments) for each in _calls(call.id, section)]


def calls_after(call: ToolCall, arguments: Arguments) -> list[ToolCall]:
    """Only for files that are left, since a formatter would fail on the others."""
    left: dict[str, list[ToolCall]] = {}
    for section in _sections(arguments):
        if section.action == "Delete" or section.move_to:
            left.pop(section.path, None)
        if section.action != "Delete":
            last = list(_calls(call.id, section))[-1]
            left.setdefault(last.arguments["path"], []).append(last)
    return [each for calls in left.values() for each in calls]


def rewritten(call: ToolCall, changed: list[Arguments]) -> Arguments:
    """Given the arguments that guards left for `calls_before`. Raises ValueError."""
    sections, remaining = [], iter(changed)
    for section in _sections(call.arguments):
        pairs = [(each.arguments, next(remaining)) for each in _calls(call.id, section)]
        if any(old != new for old, new in pairs):
            if section.action == "Delete" or section.move_to:
                raise ValueError("a patch that moves or deletes a file cannot be changed")
            section = _changed(section, pairs[0][1])
        sections.append(section)
    return {"input": patches.render(sections)}


def _sections(arguments: Arguments) -> list[Section]:
    with contextlib.suppress(BadPatch):  # the tool refuses it too
        return patches.parse(patches.patch_in(arguments))
    return []


def _calls(call_id: str, section: Section) -> Iterator[ToolCall]:
    def write(path: str, content: str) -> ToolCall:
        return ToolCall(call_id, "write", {"path": path, "content": content})

    if section.action != "Update":
        yield write(section.path, section.new_text)
        return
    if edits := [_edit(hunk) for hunk in section.hunks]:
        yield ToolCall(call_id, "edit", {"path": section.path, "edits": edits})
    if section.move_to:
        yield write(section.path, "")
        yield write(section.move_to, section.new_text)


def _edit(hunk: Hunk) -> dict[str, str]:
    return {"oldText": "\n".join(hunk.old), "newText": "\n".join(hunk.new)}


def _changed(section: Section, arguments: Arguments) -> Section:
    if section.action == "Add":
        write = msgspec.convert(arguments, WriteArguments)
        path, hunks = write.path, [Hunk([], _marked("+", write.content.removesuffix("\n")))]
    else:
        edit = msgspec.convert(arguments, EditArguments)
        path = edit.path
        hunks = [
            hunk
            if msgspec.to_builtins(new) == _edit(hunk)
            else hunk._replace(lines=_marked("-", new.old_text) + _marked("+", new.new_text))
            for hunk, new in zip(section.hunks, edit.edits, strict=True)
        ]
    if "\n" in path:
        raise ValueError("a path in a patch cannot hold a line break")
    return section._replace(path=path, hunks=hunks)


def _marked(mark: str, text: str) -> list[str]:
    return [mark + line for line in text.split("\n")] if text else []
