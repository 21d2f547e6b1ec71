"""The user's configuration and each project's, loaded on first use and kept fresh while in use."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from subagent_protocol import events
from subagent_protocol.agent_types import TypeList
from subagent_protocol.places import Places
from subagent_protocol.rules import RuleList
from subagent_protocol.settings import EngineSettings
from subagent_protocol.trust import RevokeGrants, Trust
from subagentd.config import engines
from subagentd.config.agent_types.registry import AgentTypeRegistry
from subagentd.config.agent_types.scan import FileStamp, file_stamp
from subagentd.config.folders import CLAUDE_SETTINGS, locate, original_checkout
from subagentd.config.mcp.server_list import McpServers
from subagentd.config.rules.in_force import Level, RulesInForce
from subagentd.config.rules.listing import describe
from subagentd.config.rules.rule_file import RuleFile
from subagentd.config.settings.manager import PROJECT_FILE, USER_FILE, Announce, SettingsManager
from subagentd.config.watching.plan import WatchedPaths
from subagentd.config.watching.watcher import Watcher
from subagentd.store.trust import TrustStore

if TYPE_CHECKING:
    from subagentd.config.workflows.catalog import WorkflowCatalog

IDLE_SECONDS = 600.0


class Project:
    """The files of one project, or with no `root`, the user's own."""

    def __init__(
        self,
        root: str | None,
        types: AgentTypeRegistry,
        watch_roots: tuple[str, ...],
        files: set[str],
        rule_files: list[RuleFile],
        reload: Callable[["Project"], Awaitable[None]],
    ) -> None:
        self.root = root
        self.types = types
        self.rule_files = rule_files
        self.loaded = False
        self.recently_used = True
        self._watch_roots = watch_roots
        self._files = {*files, str(types.mcp_path), *(str(file.path) for file in rule_files)}
        self._reload = reload
        self._stamps: list[FileStamp] = []
        self._reading_rules = asyncio.Lock()

    @property
    def watched_paths(self) -> WatchedPaths:
        folders, files = self.types.watched
        return WatchedPaths(self._watch_roots, set(folders), files | self._files)

    async def reload(self) -> None:
        async with self._reading_rules:
            stamps = await asyncio.to_thread(self._stamp_and_read_rules)
        await self._reload(self)
        self._stamps = stamps

    def has_changed(self) -> bool:
        """Blocks. Sees all that the watcher would, except an agent file rewritten in place."""
        return self._stamps != self._stamp_all()

    def _stamp_and_read_rules(self) -> list[FileStamp]:
        stamps = self._stamp_all()
        for file in self.rule_files:
            file.reload()
        return stamps

    def _stamp_all(self) -> list[FileStamp]:
        return [file_stamp(path) for path in (*sorted(self.types.watched[0]), *self._files)]


class Projects:
    def __init__(
        self,
        places: Places,
        settings: SettingsManager,
        trust: TrustStore,
        announce: Announce,
        reload_models: Callable[[], Awaitable[None]],
        in_use: Callable[[str], bool],
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        self._settings = settings
        self._config = places.config
        self._state = str(places.state)
        self._trust = trust
        self._announce = announce
        self._reload_models = reload_models
        self._in_use = in_use
        self._idle_seconds = idle_seconds
        self._watcher = Watcher()
        self._open: dict[str, Project] = {}
        files = {str(places.config / name) for name in (USER_FILE, "models.json", "auth.json")}
        files.add(str(places.pi / USER_FILE))
        watch_roots = (str(places.home), str(places.config))
        rule_files = [
            RuleFile(places.config / USER_FILE, places.config, is_ours=True),
            RuleFile(places.claude / "settings.json", places.claude),
        ]
        types = AgentTypeRegistry.for_user(places)
        self._user = Project(None, types, watch_roots, files, rule_files, self._reload)

    async def start(self) -> None:
        await self._user.reload()
        self._watching = asyncio.create_task(self._watcher.run())

    async def close(self) -> None:
        self._watcher.close()
        await self._watching

    async def open(self, cwd: str | None, *, fresh: bool = False) -> Project:
        """The project that holds this folder, or for None the user's own."""
        if cwd is None:
            return await self.at(None, fresh=fresh)
        _, root = await asyncio.to_thread(self._locate, cwd)
        return await self.at(root, fresh=fresh)

    async def for_spawn(self, cwd: str, type_name: str) -> tuple[str, Project]:
        """The real folder and its project as saved up to this instant, for a few stats."""

        def look() -> tuple[str, str, bool]:
            real, root = self._locate(cwd)
            known = self._open.get(root, self._user)
            changed = any(level.has_changed() for level in {self._user, known})
            return real, root, changed or known.types.file_has_changed(type_name)

        real, root, changed = await asyncio.to_thread(look)
        return real, await self.at(root, fresh=changed)

    async def at(self, root: str | None, *, fresh: bool = False) -> Project:
        """`fresh` reads the files now: the watcher takes a moment to see a save."""
        fresh = fresh or not self._watcher.reliable
        if fresh:
            await self._user.reload()
        if root is None:
            return self._user
        if not (project := self._open.get(root)):
            files = {os.path.join(root, PROJECT_FILE)}
            types = self._user.types.for_project(root)
            project = Project(root, types, (root,), files, self._rule_files(root), self._reload)
            self._open[root] = project
            self._close_if_idle(root)
        project.recently_used = True
        if fresh or not project.loaded:
            await project.reload()
        return project

    async def rules_at(self, project: Project, cwd: str | None) -> RulesInForce:
        """With those of the folders on the way down to a real folder of the project."""
        if not (cwd and project.root) or cwd == project.root:
            return self.rules(project)
        return self.rules(project, await asyncio.to_thread(_files_below, project.root, cwd))

    def rules(self, project: Project, below: Sequence[RuleFile] = ()) -> RulesInForce:
        levels = [Level(self._user.rule_files, self._settings.unsaved_rules(None), None)]
        if root := project.root:
            unsaved = self._settings.unsaved_rules(root)
            levels.append(Level(project.rule_files, unsaved, self._trust.granted(root)))
        return RulesInForce([*levels, Level(below, {}, None, only_restricts=True)])

    async def list_rules(self, cwd: str | None) -> RuleList:
        project = await self.open(cwd, fresh=True)
        found = await self.rules_at(project, cwd)
        entries = [*map(describe, found.rules), *map(describe, found.hooks)]
        entries += [describe(entry, trusted=False) for entry in found.waiting]
        for kind in project.types.all:
            entries += [describe(rule, kind.name) for rule in kind.rules]
            entries += [describe(hook, kind.name) for hook in kind.hooks]
            entries += [describe(hook, kind.name, trusted=False) for hook in kind.waiting_hooks]
        return RuleList(entries, list(found.problems))

    def list_types(self, project: Project) -> TypeList:
        """With what is wrong with the rules and hooks, which bind every type."""
        listing = project.types.listing()
        listing.diagnostics += self.rules(project).problems
        return listing

    async def mcp_servers(self, root: str) -> McpServers:
        return (await self.at(root)).types.mcp

    async def engine(self, name: str, root: str | None) -> EngineSettings:
        """With its image. Raises RpcError if there is none of that name, or it cannot be used."""
        found = engines.named(name, self._settings.current(), self._settings.diagnostics(None))
        granted = self._trust.granted(root) if root else ()
        return await asyncio.to_thread(engines.completed, name, found, root, granted)

    async def workflows(self, cwd: str) -> "WorkflowCatalog":
        return self._workflows_of(await self.open(cwd, fresh=True))

    def _workflows_of(self, project: Project) -> "WorkflowCatalog":
        from subagentd.config.workflows.catalog import WorkflowCatalog

        root = project.root
        assert root
        settings, granted = self._settings.current(root), self._trust.granted(root)
        return WorkflowCatalog(self._config, root, settings, project.types, granted)

    async def trust(self, cwd: str, requests: list[str] | None = None) -> Trust:
        """With `requests`, trust those and no others."""
        project = await self.open(cwd, fresh=True)
        root = project.root
        assert root
        if requests is not None:
            self._trust.replace(root, requests)
            self._settings.trust_changed(root)
            await self._reload_types(project)
            await self._trust.stored()
        granted = self._trust.granted(root)
        asked = [*self._settings.requests(root), *project.types.requests]
        asked += self.rules(project).requests
        asked += await asyncio.to_thread(self._workflows_of(project).requests)
        asked += await asyncio.to_thread(engines.trust_requests, self._settings.current(), root)
        return Trust(
            root,
            [r for r in asked if r in granted],
            [r for r in asked if r not in granted],
            list(self._trust.grants(root)),
        )

    async def revoke_grants(self, request: RevokeGrants) -> Trust:
        root = (await self.open(request.cwd)).root
        assert root
        self._trust.revoke_grants(root, request.grants)
        await self._trust.stored()
        return await self.trust(request.cwd)

    def _rule_files(self, root: str) -> list[RuleFile]:
        files = [RuleFile(Path(root, PROJECT_FILE), root, is_ours=True)]
        files += [RuleFile(Path(root, name), root) for name in CLAUDE_SETTINGS]
        # In a project at the user's home, `.claude/settings.json` is still the user's own.
        users = [file.path for file in self._user.rule_files]
        return [file for file in files if file.path not in users]

    def _locate(self, cwd: str) -> tuple[str, str]:
        real, root = locate(cwd, must_exist=True)
        return real, original_checkout(root, self._state)

    async def _reload(self, project: Project) -> None:
        await self._settings.load(project.root)
        if project is self._user:
            await self._reload_models()
        if await self._reload_types(project) and project is self._user:
            for other in list(self._open.values()):
                await self._reload_types(other)
        project.loaded = True
        if project is self._user or self._open.get(project.root or "") is project:
            self._watcher.add(project.reload, project.watched_paths)

    async def _reload_types(self, project: Project) -> bool:
        if project.root:
            project.types.granted = self._trust.granted(project.root)
            project.types.settings = self._settings.current(project.root)
        changes = await project.types.reload()
        if changes and project.loaded:
            self._announce(events.TYPES_CHANGED, changes, project.root)
        return changes is not None

    def _close_if_idle(self, root: str) -> None:
        project = self._open[root]
        if project.recently_used or self._in_use(root) or not self._settings.forget(root):
            project.recently_used = False
            asyncio.get_running_loop().call_later(self._idle_seconds, self._close_if_idle, root)
        else:
            self._watcher.remove(self._open.pop(root).reload)


def _files_below(root: str, cwd: str) -> list[RuleFile]:
    """Blocks."""
    real = Path(os.path.realpath(cwd))
    folders = [each for each in (real, *real.parents) if Path(root) in each.parents]
    files = [RuleFile(folder / name, folder) for folder in folders for name in CLAUDE_SETTINGS]
    for file in files:
        file.reload()
    return files
