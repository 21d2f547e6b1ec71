"""A project's type with the hooks and rules that the user's trust leaves it. Pure."""

from collections.abc import Container

from msgspec.structs import replace

from subagentd.config.agent_types.definition import AgentType
from subagentd.config.agent_types.tool_limits import unguarded
from subagentd.config.rules.in_force import trust_request


def with_trusted_hooks(
    kind: AgentType, shadowed: object, granted: Container[str]
) -> tuple[AgentType, dict[str, str]]:
    """The type, and each request that it makes, with what that is called in a warning."""
    asked = {hook: f"let the type {kind.name} {trust_request(hook)}" for hook in kind.hooks}
    requests = dict.fromkeys(asked.values(), "run its hooks, or use the tools that they guard,")
    if waiting := tuple(hook for hook in kind.hooks if asked[hook] not in granted):
        tools, mcp_tools = unguarded(kind.tools, kind.mcp_tools, waiting)
        hooks = tuple(hook for hook in kind.hooks if hook not in waiting)
        kind = replace(kind, tools=tools, mcp_tools=mcp_tools, hooks=hooks, waiting_hooks=waiting)
    if isinstance(shadowed, AgentType) and (shadowed.rules or shadowed.hooks):
        drop = "drop the rules and hooks of the type that it replaces"
        requests[request := f"let the type {kind.name} {drop}"] = drop
        if request not in granted:
            rules, hooks = kind.rules + shadowed.rules, kind.hooks + shadowed.hooks
            kind = replace(kind, rules=rules, hooks=hooks)
    return kind, requests
