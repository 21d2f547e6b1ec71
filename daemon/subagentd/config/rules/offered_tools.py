"""What is left of an agent's tools once those that a rule denies whole are taken away. Pure."""

from collections.abc import Iterable

from subagent_protocol.delegation import DELEGATING
from subagentd.config.mcp import tool_patterns
from subagentd.config.rules.definitions import Rule

OUR_TOOLS = {
    "Bash": ("bash",),
    "Read": ("read", "grep", "find", "ls"),
    "Edit": ("edit", "write"),
    "Write": ("write",),
    "Grep": ("grep",),
    "Glob": ("find",),
    "LS": ("ls",),
    "WebFetch": ("web_fetch",),
    "Agent": DELEGATING,
}


def tools_left(tools: tuple[str, ...], rules: Iterable[Rule]) -> tuple[str, ...]:
    denied = {tool for name in _denied_whole(rules) for tool in OUR_TOOLS.get(name, ())}
    return tuple(tool for tool in tools if tool not in denied) if denied else tools


def mcp_tools_left(patterns: tuple[str, ...], rules: Iterable[Rule]) -> tuple[str, ...]:
    if not (more := [name for name in _denied_whole(rules) if tool_patterns.is_pattern(name)]):
        return patterns
    allowed, denied = tool_patterns.split(patterns)
    return tool_patterns.combine(allowed, denied + more)


def _denied_whole(rules: Iterable[Rule]) -> list[str]:
    return [rule.tool for rule in rules if rule.effect == "deny" and rule.specifier is None]
