"""A search and a call, offered in place of MCP tools whose schemas would fill every request.

Only the model's side knows of `call_tool`. A reply is unwrapped before it is stored, so all else
sees the real tool. Each request wraps those calls again, in the same way after a restart.
"""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from subagent_protocol.errors import quote
from subagent_protocol.messages import AssistantMessage, Message, ToolCall
from subagentd.tools.base import READS, Tool, ToolContext, ToolError
from subagentd.tools.mcp import catalog
from subagentd.tools.mcp.ranking import ranked
from subagentd.tools.mcp.toolbox import McpTool
from subagentd.tools.output import valid
from subagentd.util.nesting import nests_deeper
from subagentd.util.unicode import decode_json, encode_json
from subagentd.workspace.base import ToolOutput

SEARCH, CALL = "search_tools", "call_tool"
MAX_OFFERED_CHARS = 12_000
# The strictest provider takes 128 tools, and an agent has some of the daemon's too.
MAX_OFFERED = 100
CATALOG_CHARS = 4000
LISTING_CHARS = 10_000
FOUND = 5
_MAX_QUERY_CHARS = 2000
# How servers word a complaint about arguments.
_COMPLAINT = re.compile("argument|param|valid|required|missing|expected|schema|must ", re.I)


class _SearchTool:
    name = SEARCH
    description = (
        f"Find tools of the MCP servers, with their arguments. Then run one with {CALL}. "
        "Search again whenever you no longer see the arguments of a tool that you need."
    )
    traits = READS

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        # Some servers take at most 1,024 characters in a tool's own description.
        query = (
            "A few words on what to do; or names of tools, with commas between; or the start of a "
            "full name and *, to list names. A full name is a prefix and one of the names after it:"
            f"\n{catalog.names_by_server((tool.name for tool in tools), CATALOG_CHARS)}"
        )
        self.parameters: dict[str, Any] = {
            "type": "object",
            "properties": {"query": {"type": "string", "description": query}},
            "required": ["query"],
        }

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        if not isinstance(query := arguments.get("query"), str):
            raise ToolError(f"Invalid arguments. {SEARCH} takes: query, a string.")
        return await asyncio.to_thread(self._answer, valid(query[:_MAX_QUERY_CHARS]).strip())

    def _answer(self, query: str) -> str:
        tools, start = self._tools, query.removesuffix("*")
        if not query or query.endswith(("*", "__")):
            starts = (start, f"mcp__{start}")
            if names := [tool.name for tool in tools if tool.name.startswith(starts)]:
                return catalog.names_by_server(names, LISTING_CHARS)
        named = [_called(name.strip(), tools) for name in dict.fromkeys(query.split(",")[:50])]
        # A plain word may be one tool's name, and still be meant as a word.
        if all(named) and not query.isalpha():
            return catalog.definitions([tool for each in named for tool in each], len(tools))
        if found := ranked(tools, query):
            return catalog.definitions(found, FOUND)
        return "No tool matches. Try other words, or * for the names."


class _CallTool:
    """It runs only when a call could not be unwrapped, to say why."""

    name = CALL
    description = f"Run a tool of an MCP server. Get its arguments from {SEARCH} first."
    traits = READS

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self.parameters: dict[str, Any] = {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's full name"},
                # Gemini and some gateways refuse an object without properties, or leave it empty.
                "arguments": {"type": "string", "description": "One JSON object"},
            },
            "required": ["name", "arguments"],
        }

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        if not isinstance(name := arguments.get("name"), str):
            raise ToolError(f"Invalid arguments. {CALL} takes: name, arguments.")
        if len(found := _called(name, self._tools)) == 1:
            fault = "Give the tool's arguments as one JSON object, all inside `arguments`"
            raise ToolError(f"Not run. {fault}.\n\n{catalog.definition(found[0])}")
        raise ToolError(await _no_such_tool(name, self._tools))


class _Slips:
    """A server may ignore a misspelt `dryRun`, so such a call is held back. It may also take more
    than its schema says, so a model that has just read the schema can insist."""

    def __init__(self) -> None:
        self._read: set[tuple[str, str]] = set()
        self._made: set[tuple[str, str]] = set()

    def next_turn(self) -> None:
        self._read, self._made = self._made, set()

    def holds_back(self, tool: str, slip: str) -> bool:
        self._made.add((tool, slip))
        return (tool, slip) not in self._read


class _SearchedTool:
    """The model may never have seen its schema, so a slip in the arguments is answered with it."""

    def __init__(self, tool: Tool, slips: _Slips) -> None:
        self.name, self.description = tool.name, tool.description
        self.parameters, self.traits = tool.parameters, tool.traits
        self._tool = tool
        self._slips = slips

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        slip = _slip_in(arguments, self.parameters)
        if slip and self._slips.holds_back(self.name, slip):
            raise ToolError(f"Not run. {slip}\n\n{catalog.definition(self)}")
        try:
            return await self._tool.run(arguments, context)
        except ToolError as error:
            if _COMPLAINT.search(str(error)):
                raise ToolError(f"{error}\n\n{catalog.definition(self)}") from error
            raise


class ToolOffer:
    """A run's tools: all that it can call, and those of them that its requests list."""

    def __init__(self, own: Sequence[Tool], mcp: Sequence[McpTool]) -> None:
        always = {tool.name: tool for tool in [t for t in mcp if t.always_load][:MAX_OFFERED]}
        rest = [tool for tool in mcp if tool.name not in always]
        self._mcp, self._always = mcp, always
        self._searched: list[Tool] = []
        self.listed: list[Tool] = [*own, *mcp]
        self._slips = _Slips()
        sizes = map(len, map(catalog.definition, rest))
        if len(mcp) > MAX_OFFERED or sum(sizes) > MAX_OFFERED_CHARS:
            self._searched = [_SearchedTool(tool, self._slips) for tool in rest]
            self.listed = [*own, *always.values(), _SearchTool(rest), _CallTool(mcp)]
        self.by_name = {tool.name: tool for tool in (*self.listed, *self._searched)}

    def unwrapped(self, reply: AssistantMessage) -> AssistantMessage:
        """Call it once for each reply."""
        if not self._searched:
            return reply
        self._slips.next_turn()
        return _with_calls(reply, self._unwrapped)

    def wrapped(self, message: Message) -> Message:
        """A direct call too, since a strict server refuses a history with an unlisted tool."""
        if self._searched and isinstance(message, AssistantMessage):
            return _with_calls(message, self._wrapped)
        return message

    async def no_such_tool(self, name: str, shown: Sequence[Tool]) -> str:
        if self._searched and name.startswith("mcp__"):
            return await _no_such_tool(name, self._mcp)
        yours = ", ".join(tool.name for tool in shown) or "none"
        return f"You have no tool {quote(name)}. Your tools: {yours}."

    def _unwrapped(self, call: ToolCall) -> ToolCall:
        if call.name != CALL or not isinstance(name := call.arguments.get("name"), str):
            return call
        if not name.startswith("mcp__"):
            if len(found := _called(name, self._mcp)) != 1:
                return call
            name = found[0].name
        arguments = _inner_arguments(call.arguments)
        return call if arguments is None else replace(call, name=name, arguments=arguments)

    def _wrapped(self, call: ToolCall) -> ToolCall:
        if not call.name.startswith("mcp__") or call.name in self._always:
            return call
        inner = encode_json(call.arguments).decode()
        return replace(call, name=CALL, arguments={"name": call.name, "arguments": inner})


def _with_calls(
    message: AssistantMessage, change: Callable[[ToolCall], ToolCall]
) -> AssistantMessage:
    content = [change(each) if isinstance(each, ToolCall) else each for each in message.content]
    return replace(message, content=content)


def _inner_arguments(outer: dict[str, Any]) -> dict[str, Any] | None:
    """None unless it is plain what they are. A model may give an object, or raw line breaks."""
    inner = outer.get("arguments")
    if inner in (None, ""):
        inner = {}
    elif isinstance(inner, str) and not nests_deeper(inner):
        try:
            inner = decode_json(json.dumps(json.loads(inner, strict=False)), object)
        except ValueError:
            return None
    return inner if isinstance(inner, dict) and outer.keys() <= {"name", "arguments"} else None


def _called(name: str, tools: Sequence[Tool]) -> list[Tool]:
    """The tools that have this name, with or without their prefix."""
    end = f"__{name}"
    return [tool for tool in tools if tool.name == name or tool.name.endswith(end)]


async def _no_such_tool(name: str, tools: Sequence[Tool]) -> str:
    near = await asyncio.to_thread(ranked, tools, valid(name[:_MAX_QUERY_CHARS]))
    names = ", ".join(tool.name for tool in near[:FOUND])
    nearest = f" The nearest: {names}." if near else ""
    return f"No MCP tool of yours has the full name {quote(name)}.{nearest} See {SEARCH}."


def _slip_in(arguments: dict[str, Any], schema: dict[str, Any]) -> str:
    known = schema["properties"]
    is_open = not known or schema.get("additionalProperties", False) is not False
    slips = {
        "Missing": [name for name in schema.get("required", ()) if name not in arguments],
        "Unknown": [] if is_open else [name for name in arguments if name not in known],
    }
    return " ".join(
        f"{kind} arguments: {', '.join(map(quote, names[:10]))}."
        for kind, names in slips.items()
        if names
    )
