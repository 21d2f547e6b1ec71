"""Agent types as clients see them."""

from typing import Literal

from subagent_protocol.settings import Diagnostic
from subagent_protocol.wire import ThinkingLevel, Wire

Source = Literal["project", "user", "builtin"]


class TypeInfo(Wire, kw_only=True):
    name: str
    description: str
    tools: list[str]
    model: str | None
    enabled: bool
    source: Source
    path: str | None


class TypeDetail(TypeInfo, kw_only=True):
    """`markdown` is the type as an agent file. Null leaves a choice to the caller."""

    display_name: str | None
    color: str | None
    prompt: str
    prompt_mode: Literal["append", "replace"]
    thinking: ThinkingLevel | None
    max_turns: int | None
    max_cost_usd: float | None
    max_tokens: int | None
    max_seconds: int | None
    check: str | None
    check_attempts: int | None
    merge: bool | None
    fix: bool | None
    inherit_context: bool | None
    background: bool | None
    isolation: Literal["worktree", "off"] | None
    network: bool | None
    allowed_subagents: list[str]
    runner: str | None
    engine: str | None = None
    locked: list[str]
    skills: bool | list[str]
    memory: Literal["project", "local", "user"] | None
    markdown: str


class TypeList(Wire):
    """`folder` is where a new agent file belongs."""

    types: list[TypeInfo]
    diagnostics: list[Diagnostic]
    folder: str


class TypesChanged(Wire):
    """Type names, and the new faults. `cwd` is the project, or null for the user's own types."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    broken: list[Diagnostic]
    cwd: str | None
