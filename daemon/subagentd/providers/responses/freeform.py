"""`apply_patch` as a custom tool, whose input is plain text that follows a grammar.

A transcript has its calls in the form of a function's, which is also what other APIs are sent.
"""

from functools import lru_cache

import msgspec

from subagent_protocol.messages import ToolCall
from subagent_protocol.patches import APPLY_PATCH, patch_in
from subagentd.providers.text import Json
from subagentd.providers.wire.body import Body
from subagentd.providers.wire.options import RequestOptions
from subagentd.util.unicode import encode_json

GRAMMAR = r"""start: "*** Begin Patch\n" (add | update | delete)+ "*** End Patch" "\n"?
add: "*** Add File: " REST ("+" REST)*
delete: "*** Delete File: " REST
update: "*** Update File: " REST ("*** Move to: " REST)? hunk*
hunk: ("@@" | " " | "-" | "+") REST "*** End of File\n"?
REST: /[^\n]*\n/"""

_REFUSED = (
    r"\bcustom(?:\b|_tool)|grammar|\blark\b|tools\W+\d+\W+(?:type|format|function|parameters)"
    r"|\btool.type|\btype\W+of tool|only.{1,20}function.{1,10}tool"
)
_FIELD = b',"tools":'
_DECLARED = encode_json({"type": "function", "name": APPLY_PATCH})[:-1]
_CUSTOM_ITEM = b'{"type":"custom_tool_call'


class Freeform:
    """One conversation's use of it, until the server refuses."""

    def __init__(self, tools: bytes, options: RequestOptions) -> None:
        self._options, self._plain_tools = options, tools
        self._calls: set[str] = set()
        self._is_on = _DECLARED in tools and self._is_allowed()
        self.tools = _with_custom_tool(tools) if self._is_on else tools

    def call(self, call: ToolCall) -> Json | None:
        """None if it goes back as a function's call."""
        if not (self._is_on and call.name == APPLY_PATCH):
            return None
        self._calls.add(call.id)
        text = patch_in(call.arguments)
        return {"type": "custom_tool_call", "call_id": call.id, "name": call.name, "input": text}

    def output_type(self, call_id: str) -> str:
        is_custom = self._is_on and call_id in self._calls
        return "custom_tool_call_output" if is_custom else "function_call_output"

    def undo_if_refused(self, body: Body) -> None:
        if not self._is_on or self._is_allowed():
            return
        self._is_on = False
        for position, part in enumerate(body.parts):
            plain = self._plain_tools if part is self.tools else _as_function_item(part)
            body.parts[position] = plain
            body.size += len(plain) - len(part)

    def _is_allowed(self) -> bool:
        return self._options.may_send("custom tools", _REFUSED)


@lru_cache(maxsize=64)
def _with_custom_tool(field: bytes) -> bytes:
    tools = msgspec.json.decode(field.removeprefix(_FIELD))
    return _FIELD + encode_json([_custom(t) if t.get("name") == APPLY_PATCH else t for t in tools])


def _custom(function: Json) -> Json:
    return {
        "type": "custom",
        "name": APPLY_PATCH,
        "description": f"{function['description']} Send plain text, not JSON.",
        "format": {"type": "grammar", "syntax": "lark", "definition": GRAMMAR},
    }


def _as_function_item(part: bytes) -> bytes:
    if (start := part.find(_CUSTOM_ITEM, 0, len(_CUSTOM_ITEM) + 1)) < 0:
        return part
    item = msgspec.json.decode(part[start:])
    item["type"] = item["type"].replace("custom_tool", "function")
    if "input" in item:
        item["arguments"] = encode_json({"input": item.pop("input")}).decode()
    return part[:start] + encode_json(item)
