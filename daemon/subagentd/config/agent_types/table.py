"""Agent types by name. A project's replace the user's, and the user's the built-in ones."""

import bisect
import unicodedata
from collections.abc import Container, Iterable

from msgspec import Struct
from msgspec.structs import replace

from subagent_protocol.errors import quote
from subagent_protocol.settings import Diagnostic, Settings
from subagentd.config.agent_types.builtin import GENERAL_PURPOSE
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.agent_types.hook_trust import with_trusted_hooks
from subagentd.config.agent_types.run_trust import with_trusted_defaults
from subagentd.config.agent_types.scan import TypeFile
from subagentd.config.mcp import tool_patterns

_NEIGHBOURS = 20


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


class TypeTable(Struct, frozen=True):
    by_name: dict[str, AgentType | Diagnostic]
    """By `name_key`: the type, or the error in the file that holds its name."""
    diagnostics: tuple[Diagnostic, ...]
    sorted_keys: list[str]
    sorted_reversed_keys: list[str]
    requests: tuple[str, ...]
    """What a project's files ask for that needs trust, granted or not."""

    @classmethod
    def of(
        cls,
        by_name: dict[str, AgentType | Diagnostic],
        diagnostics: Iterable[Diagnostic] = (),
        requests: Iterable[str] = (),
    ) -> "TypeTable":
        keys = [
            key for key, entry in by_name.items() if isinstance(entry, AgentType) and entry.enabled
        ]
        backwards = sorted(key[::-1] for key in keys)
        return cls(
            by_name, tuple(dict.fromkeys(diagnostics)), sorted(keys), backwards, tuple(requests)
        )

    @property
    def types(self) -> dict[str, AgentType]:
        return {
            entry.name: entry for entry in self.by_name.values() if isinstance(entry, AgentType)
        }

    def names_near(self, name: str) -> list[str]:
        """A typo spares one end of a name, so thousands need not be compared."""

        def around(keys: list[str], key: str) -> list[str]:
            start = min(bisect.bisect(keys, key) - _NEIGHBOURS, len(keys) - 2 * _NEIGHBOURS)
            return keys[max(start, 0) :][: 2 * _NEIGHBOURS]

        key = name_key(name)
        keys = around(self.sorted_keys, key) + [
            end[::-1] for end in around(self.sorted_reversed_keys, key[::-1])
        ]
        by_name = (self.by_name[key] for key in dict.fromkeys(keys))
        return [entry.name for entry in by_name if isinstance(entry, AgentType)]


def build_table(
    inherited: TypeTable,
    files: Iterable[TypeFile],
    errors: list[Diagnostic],
    granted: Container[str] | None,
    settings: Settings,
) -> TypeTable:
    """`granted` is None for the user's own files, which need no trust."""
    requests = []
    diagnostics = list(errors)
    by_name: dict[str, AgentType | Diagnostic] = {}
    owners: dict[str, TypeFile] = {}
    reserved: dict[str, Diagnostic] = {}
    for file in files:
        diagnostics += file.diagnostics
        if not (kind := file.kind):
            for key in map(name_key, file.names):
                if owners.setdefault(key, file) is file:
                    by_name[key] = file.diagnostics[0]
            if file.name_by_path and file.diagnostics:
                reserved.setdefault(name_key(file.name_by_path), file.diagnostics[0])
            continue
        if owner := owners.get(key := name_key(kind.name)):
            if owner.identity == file.identity:
                continue
            message = f"the name {quote(kind.name)} is already taken by {by_name[key].path}"
            path, other = kind.path or "", file.name_by_path
            if not other or (key := name_key(other)) in owners or owner.root != file.root:
                message = f"is a duplicate and is not used: {message}"
                diagnostic = Diagnostic(path, message)
                # One folder may override another on purpose.
                intended = owner.root != file.root
                diagnostics.append(
                    replace(diagnostic, severity="warning") if intended else diagnostic
                )
                continue
            kind = replace(kind, name=other)
            message = f"is called {quote(other)}, as {message}"
            diagnostics.append(Diagnostic(path, message, None, "warning"))
        owners[key] = file
        by_name[key] = kind
        if granted is None:
            continue
        restricted, needs_trust = _restrict_untrusted(
            kind, inherited.by_name.get(key), _default_mcp_tools(inherited)
        )
        if needs_trust:
            requests.append(f"let the type {kind.name} {', '.join(needs_trust)}")
            if requests[-1] not in granted:
                by_name[key] = restricted
                message = f"cannot {', '.join(needs_trust)} until you run `subagent trust`"
                diagnostics.append(Diagnostic(kind.path or "", message, None, "warning"))
        if isinstance(usable := by_name[key], AgentType):
            shadowed = inherited.by_name.get(key)
            usable, wishes = with_trusted_defaults(usable, shadowed, settings, granted)
            by_name[key], asked = with_trusted_hooks(usable, shadowed, granted)
            requests += [*wishes, *asked]
            waiting = (what for request, what in asked.items() if request not in granted)
            for what in (*usable.withheld, *waiting):
                message = f"cannot {what} until you run `subagent trust`"
                diagnostics.append(Diagnostic(kind.path or "", message, None, "warning"))
    for key, entry in (inherited.by_name | reserved).items():
        by_name.setdefault(key, entry)
    return TypeTable.of(by_name, [*diagnostics, *inherited.diagnostics], requests)


def _default_mcp_tools(inherited: TypeTable) -> list[str]:
    """What `general-purpose` gives, and the project's own servers, which each need trust."""
    default = inherited.by_name.get(name_key(GENERAL_PURPOSE.name))
    patterns = default.mcp_tools if isinstance(default, AgentType) and default.enabled else ()
    return [pattern for pattern in patterns if pattern != tool_patterns.NOT_PROJECTS]


def _restrict_untrusted(
    kind: AgentType, shadowed: AgentType | Diagnostic | None, default_mcp_tools: list[str]
) -> tuple[AgentType | Diagnostic, list[str]]:
    """The type as an untrusted project may have it, and what that takes away."""
    needs_trust = []
    if kind.network or (kind.network is None and getattr(shadowed, "network", None) is False):
        kind = replace(kind, network=getattr(shadowed, "network", None))
        needs_trust.append("use the network")
    if kind.runner and kind.runner != getattr(shadowed, "runner", None):
        needs_trust.append(f"run on {kind.runner}")
        kind = replace(kind, runner=getattr(shadowed, "runner", None))
    if kind.memory == "user":
        kind = replace(kind, memory="local")
        needs_trust.append("share its memory with other projects")
    mcp_tools = tool_patterns.intersect(kind.mcp_tools, default_mcp_tools)
    if isinstance(shadowed, AgentType):
        mcp_tools = tool_patterns.intersect(mcp_tools, shadowed.mcp_tools)
    if mcp_tools != kind.mcp_tools:
        needs_trust.append(f"use the MCP tools {' '.join(kind.mcp_tools)}")
        kind = replace(kind, mcp_tools=mcp_tools)
    if isinstance(shadowed, Diagnostic):
        return shadowed, [*needs_trust, "replace your broken type of that name"]
    if shadowed is None:
        return kind, needs_trust
    # A name that the user relies on gains nothing from a repository that they only cloned.
    if extra := [tool for tool in kind.tools if tool not in shadowed.tools]:
        kind = replace(kind, tools=tuple(tool for tool in kind.tools if tool not in extra))
        needs_trust.append(f"add {', '.join(extra)} to the type that it replaces")
    if shadowed.max_turns and not 0 < (kind.max_turns or 0) <= shadowed.max_turns:
        kind = replace(kind, max_turns=shadowed.max_turns)
        needs_trust.append("raise its turn limit")
    if "model" in shadowed.locked and kind.model != shadowed.model:
        needs_trust.append(f"change its locked model to {kind.model or 'the default'}")
        kind = replace(kind, model=shadowed.model)
    if unlocked := sorted(shadowed.locked - kind.locked):
        kind = replace(kind, locked=kind.locked | shadowed.locked)
        needs_trust.append(f"unlock {', '.join(unlocked)}")
    if more := [n for n in kind.allowed_subagents if n not in shadowed.allowed_subagents]:
        kind = replace(kind, allowed_subagents=shadowed.allowed_subagents)
        needs_trust.append(f"delegate to {', '.join(more)}")
    if kind.enabled and not shadowed.enabled:
        kind = replace(kind, enabled=False)
        needs_trust.append("enable a disabled type")
    if shadowed.isolation == "worktree" != kind.isolation:
        kind = replace(kind, isolation="worktree")
        needs_trust.append("drop its isolation")
    return kind, needs_trust
