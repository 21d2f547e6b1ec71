"""What the calling model is told: the instructions, the tools and their parameters."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from mcp import types
from msgspec import Meta

from subagent_client.printable import one_line
from subagent_protocol import delegation
from subagent_protocol.agent_types import TypeInfo
from subagent_protocol.delegation import STEER, Definition
from subagent_protocol.params import Command, Label

# Hosts put the instructions in every request, and some cut long ones.
TYPE_NAME_CHARS = 1000


class SubagentArguments(delegation.SubagentArguments, forbid_unknown_fields=True):
    check: Annotated[
        Command | None, Meta(description="A shell command that must pass; it mends failures")
    ] = None


class ResultArguments(delegation.ResultArguments, forbid_unknown_fields=True):
    diff: Annotated[bool, Meta(description="Add its changes, as a diff")] = False


class StopArguments(msgspec.Struct, forbid_unknown_fields=True):
    agent_id: Label


class ListArguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


SUBAGENT = delegation.SUBAGENT._replace(arguments=SubagentArguments)
GET_RESULT = delegation.GET_RESULT._replace(arguments=ResultArguments)
STOP = Definition("stop_subagent", "Stop a subagent. It can be resumed.", StopArguments)
LIST = Definition(
    "list_subagents",
    "List the subagents started here, also those whose call was cancelled or timed out.",
    ListArguments,
)
DEFINITIONS = (SUBAGENT, GET_RESULT, STEER, STOP, LIST)


def instructions(kinds: Sequence[TypeInfo]) -> str:
    usable = sorted((k for k in kinds if k.enabled), key=lambda kind: kind.source != "builtin")
    names = one_line(", ".join(kind.name for kind in usable), TYPE_NAME_CHARS)
    return (
        f"The tool `{SUBAGENT.name}` hands a task to another coding agent. Use it for searches, "
        "plans and changes that can be described whole, or done side by side. "
        + (f"Its types include: {names}. " if names else "")
        + "The tool's description has the current types. For a change, give a `check` such as the "
        f"test command, and review it with `diff` in `{GET_RESULT.name}`. The end of a background "
        "agent is reported with the next result of any of these tools. Only the user can answer "
        "an agent's request for approval, so never run `subagent approve` yourself."
    )


def as_tool(definition: Definition, kinds: str) -> types.Tool:
    schema = msgspec.json.schema(definition.arguments)["$defs"][definition.arguments.__name__]
    del schema["title"]
    schema["properties"] = {name: _plain(each) for name, each in schema["properties"].items()}
    return types.Tool(
        name=definition.name,
        description=definition.description + (f"\n\n{kinds}" if definition is SUBAGENT else ""),
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=definition in (GET_RESULT, LIST)),
    )


def _plain(parameter: dict[str, Any]) -> dict[str, Any]:
    """The client hands it to a model server, and some refuse unions, patterns or a missing type."""
    merged = {"type": "string", **parameter.get("anyOf", [{}])[0], **parameter}
    return {key: merged[key] for key in ("type", "enum", "description") if key in merged}
