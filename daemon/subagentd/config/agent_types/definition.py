"""An agent type: the definition that an agent is started from."""

from typing import Literal

from msgspec import Struct

from subagent_protocol.agent_types import Source
from subagent_protocol.wire import ThinkingLevel
from subagentd.config.rules.definitions import Hook, Rule

ALL_TOOLS = ("read", "bash", "edit", "write", "grep", "find", "ls")
READING_TOOLS = ("read", "bash", "grep", "find", "ls")
WEB_FETCH = "web_fetch"
"""Not among all tools: a type has it only if it lists it."""

BUDGETS = {"max_cost_usd": "maxCostUsd", "max_tokens": "maxTokens", "max_seconds": "maxSeconds"}
"""Fields of a type, a request and the settings alike, with their names on the wire."""

MemoryScope = Literal["project", "local", "user"]
Lockable = Literal["model", "thinking", "maxTurns", "inheritContext", "background", "isolation"]


class AgentType(Struct, frozen=True, kw_only=True):
    """None leaves a choice to the caller or the settings."""

    name: str
    description: str = ""
    display_name: str | None = None
    color: str | None = None
    prompt: str = ""
    prompt_mode: Literal["append", "replace"] = "append"
    tools: tuple[str, ...] = ALL_TOOLS
    model: str | None = None
    thinking: ThinkingLevel | None = None
    max_turns: int | None = None
    max_cost_usd: float | None = None
    max_tokens: int | None = None
    max_seconds: int | None = None
    held_budgets: tuple[str, ...] = ()
    """A project's that needed no trust. They count only while they are within the settings."""
    check: str | None = None
    """Empty for none, not even the setting's."""
    check_attempts: int | None = None
    merge: bool | None = None
    fix: bool | None = None
    withheld: tuple[str, ...] = ()
    """What its file says of those that is not trusted yet."""
    inherit_context: bool | None = None
    background: bool | None = None
    isolation: Literal["worktree", "off"] | None = None
    network: bool | None = None
    allowed_subagents: tuple[str, ...] = ()
    """The types that it may start; `*` is all."""
    mcp_tools: tuple[str, ...] = ()
    """Names or patterns such as `mcp__server__*`; with a leading `!`, one that is denied."""
    rules: tuple[Rule, ...] = ()
    """Deny rules, which get their anchor when a run is planned."""
    hooks: tuple[Hook, ...] = ()
    waiting_hooks: tuple[Hook, ...] = ()
    """Those that are not trusted yet. The tools that they guard are not among its tools."""
    runner: str | None = None
    engine: str | None = None
    enabled: bool = True
    locked: frozenset[Lockable] = frozenset()
    skills: bool | tuple[str, ...] = True
    """List all skills, offer none, or preload these."""
    memory: MemoryScope | None = None
    source: Source = "builtin"
    path: str | None = None

    @property
    def can_write(self) -> bool:
        return "write" in self.tools or "edit" in self.tools
