"""A rule and a hook, once they have been read. Both are stored with a run."""

from typing import Literal

from subagent_protocol.wire import Value

Effect = Literal["allow", "ask", "deny"]
HookEvent = Literal["PreToolUse", "PostToolUse", "SubagentStart", "SubagentStop"]
TOOL_EVENTS: tuple[HookEvent, ...] = ("PreToolUse", "PostToolUse")


class Rule(Value, frozen=True):
    effect: Effect
    tool: str
    """As Claude Code names it: Bash, Read, Edit, WebFetch, Agent, or a pattern of MCP tools."""
    specifier: str | None
    """What stands in the brackets. Without any, the rule is for every call."""
    source: str
    """The file that has it."""
    anchor: str
    """The folder at which a path with one leading slash starts."""

    def __str__(self) -> str:
        return self.tool if self.specifier is None else f"{self.tool}({self.specifier})"


class Hook(Value, frozen=True):
    event: HookEvent
    matcher: str
    """As it is written, or narrowed by its `if`. An empty one matches all."""
    command: str
    seconds: float
    source: str


def is_from_type(entry: Rule | Hook) -> bool:
    return not entry.source.endswith(".json")
