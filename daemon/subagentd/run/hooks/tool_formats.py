"""A call under Claude Code's names for the tool and its fields, and back again. Pure."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from subagent_protocol.places import expand_home
from subagentd.tools.bash import BashArguments
from subagentd.tools.edit import EditArguments
from subagentd.tools.typed import Arguments

Input = dict[str, Any]


class _Format(NamedTuple):
    name: str
    arguments: type[Arguments] | None = None
    renamed: Mapping[str, str] = {}
    constant: Mapping[str, Any] = {}
    """Fields that hooks expect, and that our tool lacks."""


_FILE = {"path": "file_path"}
_EDIT = {**_FILE, "oldText": "old_string", "newText": "new_string"}
_FORMATS = {
    "bash": _Format("Bash", BashArguments, constant={"run_in_background": False}),
    "read": _Format("Read", Arguments, _FILE),
    "write": _Format("Write", Arguments, _FILE),
    "edit": _Format("Edit", EditArguments, _EDIT, {"replace_all": False}),
    "grep": _Format("Grep", Arguments, {"ignoreCase": "-i"}, {"output_mode": "content"}),
    "find": _Format("Glob", Arguments),
    "ls": _Format("LS", Arguments),
    "web_fetch": _Format("WebFetch", Arguments, constant={"prompt": ""}),
    "subagent": _Format("Agent"),
}


def their_name(tool: str) -> str:
    return _FORMATS[tool].name if tool in _FORMATS else tool


def spellings(tool: str) -> tuple[str, ...]:
    """For matchers. Claude Code's Agent was once called Task."""
    return ("Agent", "Task") if tool == "subagent" else (their_name(tool),)


def path_field(tool: str) -> str | None:
    form = _FORMATS.get(tool)
    return form.renamed.get("path", "path") if form and form.arguments else None


def inputs_of(tool: str, arguments: Input, cwd: str, env: Mapping[str, str]) -> list[Input]:
    """One for each edit. The slips that the tool would mend are mended, so none hides a field."""
    form = _FORMATS.get(tool)
    if tool == "subagent":
        return [{**arguments, "subagent_type": arguments.get("subagent_type") or "general-purpose"}]
    if not (form and form.arguments):
        return [arguments]
    given = dict(arguments)
    with contextlib.suppress(msgspec.DecodeError):  # the tool refuses it too
        given = form.arguments.mend(given)
    if isinstance(path := given.get("path"), str):
        given["path"] = os.path.join(cwd, expand_home(path, env).removeprefix("./"))
    if tool == "bash" and isinstance(seconds := given.get("timeout"), int | float):
        given["timeout"] = seconds * 1000
    parts = [given]
    edits = given.get("edits") if tool == "edit" else None
    if isinstance(edits, list) and edits and all(isinstance(edit, dict) for edit in edits):
        del given["edits"]
        parts = [{**edit, **given} for edit in edits]
    return [
        {**form.constant, **{form.renamed.get(name, name): value for name, value in part.items()}}
        for part in parts
    ]


def arguments_of(tool: str, inputs: list[Input]) -> Input:
    """Raises ValueError."""
    if not (form := _FORMATS.get(tool)):
        return inputs[0]
    ours = {theirs: name for name, theirs in form.renamed.items()}
    parts = [
        {
            ours.get(name, name): value
            for name, value in each.items()
            if not _is_constant(form, name, value)
        }
        for each in inputs
    ]
    first = parts[0]
    if tool == "bash" and isinstance(milliseconds := first.get("timeout"), int | float):
        first["timeout"] = milliseconds / 1000
    if tool != "edit":
        return first
    path = first.get("path")
    if any(part.pop("path", None) != path for part in parts):
        raise ValueError("sent the edits of one call to different files")
    return {"path": path, "edits": parts}


def _is_constant(form: _Format, name: str, value: Any) -> bool:
    return name in form.constant and form.constant[name] == value


def response_of(tool: str, tool_input: Input, text: str) -> Any:
    path = tool_input.get("file_path")
    if tool == "bash":
        return {"stdout": text, "stderr": "", "interrupted": False}
    if tool == "read":
        return {"type": "text", "file": {"filePath": path, "content": text}}
    return {"filePath": path, "success": True} if tool in ("write", "edit") else text
