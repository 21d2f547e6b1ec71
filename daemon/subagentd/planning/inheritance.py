"""What a child takes from its parent, and the bounds that this sets on it. Pure."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.messages import AssistantMessage, Message, ToolResult
from subagent_protocol.records import AgentRecord
from subagentd.config.agent_types.builtin import GENERAL_PURPOSE
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.agent_types.table import name_key
from subagentd.config.mcp import tool_patterns
from subagentd.policy.access import Access
from subagentd.run.context import Credentials
from subagentd.run.progress import Progress
from subagentd.run.spec import AgentSpec

PARENT_TOOLS = ("ask_parent", "notify_parent")


class Parent(NamedTuple):
    record: AgentRecord
    spec: AgentSpec
    progress: Progress
    credentials: Credentials
    call_id: str
    history: Callable[[], Awaitable[list[tuple[int, Message]]]]


def allows(allowed: Sequence[str], type_name: str) -> bool:
    return "*" in allowed or name_key(type_name) in map(name_key, allowed)


def asked_type(named: str | None, parent: AgentSpec | None) -> str:
    """With the default for a call that names none."""
    if not named and parent and not allows(parent.subagents, GENERAL_PURPOSE.name):
        return parent.subagents[0]
    return named or GENERAL_PURPOSE.name


def as_child(kind: AgentType, parent: AgentSpec) -> AgentType:
    if not allows(parent.subagents, kind.name):
        message = f"You may start only these types: {', '.join(parent.subagents)}."
        raise RpcError(ErrorKind.unknownType, message)
    return replace(
        kind,
        tools=tuple(tool for tool in kind.tools if tool in parent.tools),
        mcp_tools=tool_patterns.intersect(kind.mcp_tools, parent.mcp_tools),
    )


def within(access: Access, parent: Access) -> Access:
    shared = (path for path in access.readable_paths or () if path in (parent.readable_paths or ()))
    hosts = (each for each in access.allowed_hosts or () if each in (parent.allowed_hosts or ()))
    ports = (each for each in access.local_ports or () if each in (parent.local_ports or ()))
    return replace(
        access,
        allowed_hosts=tuple(hosts) or UNSET,
        local_ports=tuple(ports) or UNSET,
        can_write=access.can_write and parent.can_write,
        network=access.network and parent.network,
        sandboxed=access.sandboxed or parent.sandboxed,
        readable_paths=tuple(shared) or UNSET,
        writable=tuple(path for path in access.writable if path in parent.writable),
    )


def with_consent_of(parent: Progress, child: Progress) -> Progress:
    """A child that is resumed also keeps what was granted to it alone."""
    return replace(
        child,
        approve_all=parent.approve_all,
        granted=[*dict.fromkeys((*child.granted, *parent.granted))],
        other_grants=tuple(dict.fromkeys((*child.other_grants, *parent.other_grants))),
        prefix_grants=tuple(dict.fromkeys((*child.prefix_grants, *parent.prefix_grants))),
    )


def without_tool_results(history: Sequence[Message]) -> list[tuple[str, str]]:
    """A parent's conversation without its tools' output, which a child can get again."""
    return [
        ("assistant", message.text)
        if isinstance(message, AssistantMessage)
        else ("user", message.content)
        for message in history
        if not isinstance(message, ToolResult)
    ]
