"""Why an agent lacks a tool that it has called. Pure."""

from collections.abc import Collection

from subagent_protocol.delegation import DELEGATING
from subagent_protocol.patches import APPLY_PATCH
from subagentd.config.mcp import tool_patterns
from subagentd.config.rules.offered_tools import mcp_tools_left, tools_left
from subagentd.policy.call_rules import named
from subagentd.run.spec import AgentSpec


def why_withheld(name: str, spec: AgentSpec, existing: Collection[str]) -> str | None:
    """None if nothing withholds it, and there is just no such tool."""
    name = "edit" if name == APPLY_PATCH else name
    is_mcp = name.startswith("mcp__")
    if not (is_mcp or name in existing or name in DELEGATING):
        return None
    if not (tool_patterns.allows(spec.mcp_tools, [name]) if is_mcp else name in spec.tools):
        return "The agent was not given this tool"
    for rule in spec.access.rules or ():
        if is_mcp:
            is_left = tool_patterns.allows(mcp_tools_left(spec.mcp_tools, [rule]), [name])
        else:
            is_left = bool(tools_left((name,), [rule]))
        if not is_left:
            return f"The {named(rule)} withholds this tool"
    return None
