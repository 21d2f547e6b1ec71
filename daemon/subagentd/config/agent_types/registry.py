"""AgentTypeRegistry: the types that the user, or one project, can spawn."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from msgspec import convert
from msgspec.structs import asdict

from subagent_protocol.agent_types import Source, TypeDetail, TypeInfo, TypeList, TypesChanged
from subagent_protocol.delegation import DELEGATING
from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.places import Places
from subagent_protocol.settings import Diagnostic, Settings
from subagentd.config.agent_types.builtin import BUILTIN_TYPES
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.agent_types.markdown import to_markdown
from subagentd.config.agent_types.scan import FolderScan, TypeFile, file_stamp
from subagentd.config.agent_types.table import TypeTable, build_table, name_key
from subagentd.config.mcp import server_list
from subagentd.util.unicode import valid_text

PROJECT_FOLDERS = (".pi/agents", ".agents/agents", ".claude/agents")
_NAMES_SHOWN = 20


class AgentTypeRegistry:
    """With the MCP servers that their tools come from. Only `reload` touches the disk."""

    def __init__(
        self,
        roots: Sequence[str],
        mcp_path: Path,
        project: str | None,
        user: "AgentTypeRegistry | None",
    ) -> None:
        self.granted: frozenset[str] | None = frozenset() if user else None
        """The project's requests that the user trusts. Counts from the next reload."""
        self.settings = Settings()
        """A project's type needs trust to exceed their budgets. Counts from the next reload."""
        self.watched: tuple[set[str], set[str]] = (set(roots), set())
        """The folders whose every entry matters, and the links whose targets do."""
        self.mcp_path = mcp_path
        self.mcp = server_list.McpServers()
        self._roots = roots
        self._project = project
        self._user = user
        self._builtin = TypeTable.of({name_key(kind.name): kind for kind in BUILTIN_TYPES})
        self._table: TypeTable = user._table if user else self._builtin
        self._files: dict[str, TypeFile] = {}
        self._reloading = asyncio.Lock()

    @property
    def requests(self) -> tuple[str, ...]:
        return self._table.requests + self.mcp.requests

    @property
    def all(self) -> list[AgentType]:
        return list(self._table.types.values())

    @classmethod
    def for_user(cls, places: Places) -> "AgentTypeRegistry":
        parents = (places.config, places.pi, places.home / ".claude")
        roots = [str(parent / "agents") for parent in parents]
        return cls(roots, places.config / server_list.USER_FILE, None, None)

    def for_project(self, root: str) -> "AgentTypeRegistry":
        # In a project at the user's home, `.claude/agents` is still the user's own.
        folders = (os.path.join(root, folder) for folder in PROJECT_FOLDERS)
        roots = [folder for folder in folders if folder not in self._roots]
        return AgentTypeRegistry(roots, Path(root, server_list.PROJECT_FILE), root, self)

    async def reload(self) -> TypesChanged | None:
        async with self._reloading:
            inherited = self._user._table if self._user else self._builtin
            scan, self._table, self.mcp, changes = await asyncio.to_thread(self._read, inherited)
            self._files, self.watched = scan.files, (scan.folders, scan.links)
            return changes

    def file_has_changed(self, name: str) -> bool:
        """Blocks. True also for a name that stands for no usable type, as one may just be saved."""
        kind = self._table.by_name.get(name_key(name))
        if not isinstance(kind, AgentType):
            return True
        if kind.path is None:
            return False
        file = (self._user if self._user and kind.source == "user" else self)._files.get(kind.path)
        return not file or not file.stamp or file.stamp != file_stamp(kind.path)

    def resolve(self, name: str, fallback: str | None) -> tuple[AgentType, str | None]:
        """The type, and a note if it is the fallback. Only an unknown name falls back."""
        by_name, note = self._table.by_name, None
        if fallback and name_key(name) not in by_name:
            if name_key(fallback) in by_name:
                note = f"There is no agent type {quote(name)}; fallbackSubagent chose {fallback}."
                name = fallback
            elif name_key(fallback) not in ("none", "false"):
                raise self._unknown(name, f" Nor is there {quote(fallback)}, the fallbackSubagent.")
        kind = self._find(name)
        if not kind.enabled:
            message = f"The agent type {quote(kind.name)} is disabled; see {kind.path}."
            raise RpcError(ErrorKind.unknownType, message)
        return kind, note

    def usable(self, name: str) -> AgentType | None:
        entry = self._table.by_name.get(name_key(name))
        return entry if isinstance(entry, AgentType) else None

    def listing(self) -> TypeList:
        infos = [
            TypeInfo(
                name=kind.name,
                description=kind.description,
                tools=[*self._tools_of(kind), *DELEGATING * bool(kind.allowed_subagents)],
                model=kind.model,
                enabled=kind.enabled,
                source=kind.source,
                path=kind.path,
            )
            for kind in self._table.types.values()
        ]
        folder = valid_text(self._roots[0])
        return TypeList(infos, [*self._table.diagnostics, *self.mcp.diagnostics], folder)

    def detail(self, name: str) -> TypeDetail:
        kind = self._find(name)
        fields = asdict(kind) | {"locked": sorted(kind.locked), "markdown": to_markdown(kind)}
        fields["tools"] = self._tools_of(kind)
        return convert(SimpleNamespace(**fields), TypeDetail, from_attributes=True)

    def _tools_of(self, kind: AgentType) -> list[str]:
        given = self.mcp.given_by(kind.mcp_tools) if kind.mcp_tools else []
        return [*kind.tools, *(pattern for _, patterns in given for pattern in patterns)]

    def _find(self, name: str) -> AgentType:
        entry = self._table.by_name.get(name_key(name))
        if entry is None:
            raise self._unknown(name)
        if isinstance(entry, Diagnostic):
            message = f"The agent type {quote(name)} cannot be used until this is mended: {entry}"
            raise RpcError(ErrorKind.unknownType, message)
        return entry

    def _unknown(self, name: str, more: str = "") -> RpcError:
        names = self._table.names_near(name)
        few = 0 < len(names) <= _NAMES_SHOWN
        listed = f" The types are {', '.join(names)}." if few else " `subagent types` lists them."
        hint = suggest(name, names) or listed
        return RpcError(ErrorKind.unknownType, f"There is no agent type {quote(name)}.{hint}{more}")

    def _read(
        self, inherited: TypeTable
    ) -> tuple[FolderScan, TypeTable, server_list.McpServers, TypesChanged | None]:
        """Blocks, and changes nothing, so a cancelled reload leaves no trace."""
        source: Source = "project" if self._user else "user"
        scan = FolderScan(self._roots, source, self._files)
        old = self._table
        new = build_table(
            inherited, scan.files.values(), scan.diagnostics, self.granted, self.settings
        )
        users = self._user.mcp if self._user else server_list.McpServers()
        mcp = server_list.read_servers(self.mcp_path, users, self.granted)
        if new.by_name == old.by_name and new.diagnostics == old.diagnostics and mcp == self.mcp:
            return scan, new, mcp, None
        before, after, known = old.types, new.types, {*old.diagnostics, *self.mcp.diagnostics}

        def differs(was: AgentType, kind: AgentType) -> bool:
            patterns = kind.mcp_tools
            return was != kind or self.mcp.given_by(patterns) != mcp.given_by(patterns)

        problems = [d for d in (*new.diagnostics, *mcp.diagnostics) if d.severity == "error"]
        changes = TypesChanged(
            added=[name for name in after if name not in before],
            changed=[
                name
                for name, kind in after.items()
                if name in before and differs(before[name], kind)
            ],
            removed=[name for name in before if name not in after],
            broken=[problem for problem in problems if problem not in known],
            cwd=self._project,
        )
        return scan, new, mcp, changes
