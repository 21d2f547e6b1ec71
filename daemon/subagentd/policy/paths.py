"""One agent's policy as rules on paths. The file tools and the sandbox's mounts both follow it."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from subagent_protocol.places import expand_home
from subagentd.policy import (
    committing,
    git_config,
    protected,
    read_only_lfs,
    tool_settings,
    toolchains,
)
from subagentd.policy import known_places as known
from subagentd.policy.access import Denied, PrivatePath
from subagentd.policy.caches import MovedCaches, writable_caches
from subagentd.policy.covers import Covers
from subagentd.policy.homes import Homes
from subagentd.policy.links import read_link, resolve
from subagentd.policy.one_path import OnePath
from subagentd.policy.path_context import PathContext
from subagentd.policy.path_rules import PathRules, limiting_paths
from subagentd.policy.protected_paths import ProtectedPaths, is_start_up
from subagentd.policy.rules import HIDDEN, READ, WRITE, Rules, is_within, path_and_parents
from subagentd.policy.tracked_files import SETTINGS_FOR_STAND_INS
from subagentd.policy.tree_notes import TreeNotes, alias_of, tree_holding
from subagentd.util.search_path import path_folders


class PathPolicy:
    """Making one blocks. For reading only, it skips the search for what must not be written."""

    def __init__(self, context: PathContext, *, writes: bool, for_shell: bool = False) -> None:
        # Nearly all of its paths begin alike, and beside a busy loop each system call is dear.
        self._read_link = functools.cache(read_link)
        real = self._real
        # Whoever works in a worktree has that as its workspace, whichever project it belongs to.
        tree = tree_holding(f"{real(context.places.state)}/worktrees", context.cwd)
        self.tree_notes = TreeNotes(tree) if tree else None
        checkout = self.tree_notes.checkout if self.tree_notes else None
        self.alias = alias_of(tree, checkout) if tree and checkout else None
        # Where the sandbox has mounts.
        notes = self.tree_notes if context.isolated_from else None
        self.one_path = OnePath.of(notes) if notes else None
        self.root, self.scratch = tree or real(context.root), real(context.scratch)
        self.cwd = real(context.cwd)
        self.home = real(context.env.get("HOME") or context.places.home)
        self.homes = {self.home, real(context.places.home)}
        # For a missing protected path whose placeholder is a file, not a folder.
        self.placeholder_contents: dict[str, bytes | None] = {}
        # Those on the way to a hidden or protected path. Replacing one would get round the rule.
        self.links: set[str] = set()
        self.copies = context.access.copies or ()
        self._context = context
        self._state = [*map(real, context.access.state)]

        workspace = [self.root, *map(real, context.access.writable)]
        self._writable = workspace if writes and context.access.can_write else []
        places = context.places
        self._daemons = [str(each) for each in (places.config, places.state, places.socket)]
        self._chosen = list(self._readable_paths(workspace))
        readable = [
            *workspace,
            *self._chosen,
            *map(real, context.access.readable),
            *protected.git_folders(self.root),
        ]
        readable.append(real(context.root))
        if context.isolated_from:
            readable += [real(context.isolated_from), *protected.git_folders(context.isolated_from)]
        grants = {path: READ for path in readable if self._is_state(path)}
        grants |= dict.fromkeys([*self._state, *self._writable, self.scratch], WRITE)
        self.rules = Rules(grants, {})
        homes = Homes.find(self.homes, real)
        opened = [*readable, *(each for each in context.approved if real(each) == each)]
        # Hidden for want of a reason to show them, so that a person can open any part.
        self._private = {
            each
            for each in (*homes.own, *homes.parents)
            if not any(is_within(each, path) for path in opened)
        }
        for path in self._private:
            self.rules.limit(path, HIDDEN)
        changing = [*workspace, *filter(None, [context.isolated_from])]
        guarded = [*changing, *self.homes, self.scratch, *self._daemons, "/tmp", "/usr"]
        is_changing = context.access.can_write or tree
        self._moved = MovedCaches(context.env, homes, changing if is_changing else [], guarded)
        self._hide(_homes_opened(homes, opened))
        programs = list(self._programs())
        system = [*known.READABLE_IN_RUN, real("/etc/resolv.conf")]
        for path in (*readable, *system, *(each for each in programs if is_within(each, "/run"))):
            if self.rules.hides(path):
                self.rules.grants.setdefault(path, READ)

        named = [
            context.cwd,
            context.root,
            *context.access.readable,
            *context.access.writable,
            *(context.access.readable_paths or ()),
            *context.access.state,
            *self._state,
        ]
        # Each path that the shell and `read` find replaced, and the file that stands in for it.
        self.stand_ins: dict[str, str] = {}
        installed = self._installed(homes, workspace)
        self._show(installed.paths | self._project_toolchains(homes))
        self._show(self._moved.to_show())
        # Commands get a temporary folder in their place.
        self.unusable_caches = self._moved.unusable(self.rules, self.is_private)
        self._show(context.approved)
        self._show_links_to([*named, context.env.get("HOME", ""), context.isolated_from or ""])
        if self.alias:
            self.rules.grants[self.alias] = READ
        self._show_git_config(homes)
        self.replaces_git_config = bool(self.stand_ins)
        self.path_rules = self._path_rules(checkout)
        self.opened_folders = [*workspace, *self._chosen, *context.approved]
        self.covers = Covers()
        settings = read_only_lfs.settings(context.isolated_from or self.root, context.env)
        if self.path_rules and self.path_rules.hides_any and not tree:
            settings |= SETTINGS_FOR_STAND_INS
        self.git_variables = git_config.as_variables(settings, context.env)
        self._cover_settings(installed.settings, workspace)
        needed = [*readable, *named, *programs, *self.homes, self.scratch]
        needed += (cache.path for cache in self._moved.caches.values())
        # The entries of the real /tmp that show through the private one.
        self.shared_tmp = {path.split("/")[2] for path in needed if path.startswith("/tmp/")} - {""}
        self.can_replace_tmp = "/tmp" not in workspace and real("/tmp") == "/tmp"
        self.caches = writable_caches(self.home, self._moved, self.rules, real) if for_shell else []
        logs = (f"{self.home}/{name}" for name in known.LOGS_IN_HOME if for_shell)
        # Hidden folders in whose place commands get an empty one that they can write to.
        self.emptied = {*map(real, logs), *self._moved.holding(known.LOGS_IN_HOME)}
        # No start-up file may appear in these.
        self.writable_homes = {home for home in self.homes if self.rules.level(home) == WRITE}
        if self._writable or self._state:
            self._protect(all_of_root=not (tree and for_shell))
        self._read_link.cache_clear()

    @property
    def venvs(self) -> list[str]:
        """Where the project's Python environment may be."""
        projects = dict.fromkeys(filter(None, (self.root, self.cwd, self._context.isolated_from)))
        usual = [f"{project}/{name}" for project in projects for name in (".venv", "venv")]
        return [*filter(os.path.isabs, (*usual, self._context.env.get("VIRTUAL_ENV", "")))]

    @property
    def disposable_variables(self) -> list[str]:
        """Those that name a cache which may start empty."""
        return [name for name, cache in self._moved.caches.items() if cache.may_start_empty]

    def is_private(self, path: str) -> bool:
        """Whether it is hidden, and a person's approval would show it."""
        return self.rules.hides(path) and self.rules.nearest(path) in self._private

    def check_read(self, path: str, links: Iterable[str] = ()) -> None:
        """For a real path, and the links that led to it."""
        hidden = [each for each in (*links, path) if self.rules.hides(each)]
        for each in hidden:
            if not self.is_private(each):
                raise Denied(
                    f"{each} is hidden from agents: such places hold credentials, or belong to the "
                    "daemon or to other processes. Go on without it, or say what you need from it."
                )
        if hidden:
            raise PrivatePath(path, tuple(hidden))

    def check_write(self, path: str) -> None:
        if not self.is_private(path):
            self.check_read(path)
        if is_within(path, self.scratch):
            return
        area = next((each for each in path_and_parents(path) if each in self._writable), None)
        if area is None and not self._writable:
            raise Denied(
                f"This agent is read-only. It can write only in its temporary folder, "
                f"{self.scratch}. Describe the change in your answer instead."
            )
        if area is None:
            raise Denied(
                f"{path} is outside the workspace. You can write in {', '.join(self._writable)} "
                f"and your temporary folder, {self.scratch}."
            )
        if self.rules.level(path) != WRITE or self._has_protected_name(path, area):
            raise Denied(
                f"{path} is protected: agents cannot change git's own files and hooks, start-up "
                "files, or what defines agents, skills and settings. Describe the change in your "
                "answer instead."
            )

    def _path_rules(self, checkout: str | None) -> PathRules | None:
        rules = limiting_paths(self._context.access.rules or ())
        moves = [(each, checkout) for each in (self.root, self.alias) if each and checkout]
        moves.append((self.scratch, "/tmp"))
        return (
            PathRules(rules, self.root, self.cwd, self.home, moves, self._context.daemon_env)
            if rules
            else None
        )

    def _has_protected_name(self, path: str, area: str) -> bool:
        """Unlike a mount, this also covers names that do not exist, at any depth."""
        homes = [
            home for home in self.writable_homes if is_within(home, area) and is_within(path, home)
        ]
        if any(is_start_up(os.path.relpath(path, home)) for home in homes):
            return True
        names = os.path.relpath(path, area).split("/")
        if self._context.isolated_from and area == self.root and names[0] == ".git":
            del names[0]
        return any(name.casefold() in known.PROTECTED_NAMES for name in names)

    def _real(self, path: str | Path) -> str:
        with contextlib.suppress(OSError):  # a loop of links
            if os.path.isabs(path):
                return resolve(os.fspath(path), self._read_link)[0]
        return os.path.realpath(path)

    def _is_state(self, path: str) -> bool:
        return bool(self._state) and any(is_within(path, each) for each in self._state)

    def _limit(self, path: str, level: int) -> None:
        try:
            target, links = resolve(path, self._read_link)
        except OSError:
            target, links = path, [path]
        if target in self._state or (level == HIDDEN and self._is_state(target)):
            return
        if level == HIDDEN and target in self._chosen:
            return
        self.links.update(links)
        # A history file is often a link to /dev/null.
        for each in {target, os.path.normpath(path)} if level == HIDDEN else {target}:
            if each != os.devnull and (level == HIDDEN or self.rules.level(each) == WRITE):
                self.rules.limit(each, level)

    def _readable_paths(self, workspace: list[str]) -> Iterator[str]:
        """None opens the daemon's own files, or goes by a link that an agent could have made."""
        for path in self._context.access.readable_paths or ():
            with contextlib.suppress(OSError):
                target, links = resolve(os.path.join(self.cwd, path), self._read_link)
                is_planted = any(is_within(link, each) for link in links for each in workspace)
                is_daemons = any(is_within(target, self._real(each)) for each in self._daemons)
                if not is_planted and not is_daemons:
                    yield target

    def _installed(self, homes: Homes, workspace: list[str]) -> toolchains.Installed:
        env = self._context.env
        # What an agent can write must not decide what it sees.
        search_path = [
            folder
            for folder in path_folders(env)
            if not any(is_within(folder, each) for each in workspace)
        ]
        return toolchains.installed(homes, self.home, env, search_path)

    def _project_toolchains(self, homes: Homes) -> set[str]:
        found = toolchains.Toolchains(homes)
        for folder in self.venvs:
            found.add_venv(folder)
        for program in filter(os.path.isfile, self._context.access.readable):
            found.add_program(program)
        return found.paths

    def _show(self, paths: Iterable[str]) -> None:
        """Real paths and links. This opens nothing that is hidden as a credential."""
        for path in sorted(paths):
            if self.is_private(path) and self._real(parent := os.path.dirname(path)) == parent:
                self.rules.grants.setdefault(path, READ)

    def _show_links_to(self, paths: Iterable[str]) -> None:
        for path in filter(os.path.isabs, paths):
            with contextlib.suppress(OSError):
                self._show(resolve(path, self._read_link)[1])

    def _show_git_config(self, homes: Homes) -> None:
        context = self._context
        config = git_config.UserConfig(self.home, context.env, context.daemon_env)
        for folder in committing.git_folders(context.isolated_from or self.root)[-1:]:
            config.add_includes_of(f"{folder}/config")
            self._show(protected.borrowed_objects(folder))
        self._show_programs(homes, config.filter_programs)
        named = [path for path in config.named if os.path.exists(path)]
        self._show(path for path in map(self._real, named) if not homes.is_too_wide(path))
        self._show_links_to([*named, *config.files])
        for name, file in config.files.items():
            path = self._real(name)
            if self.is_private(path) or (file.has_credentials and self._can_cover(path)):
                self.rules.limit(path, HIDDEN)
                self.stand_ins[path] = file.copy_in(f"{context.places.state}/git-config")

    def _show_programs(self, homes: Homes, programs: list[str]) -> None:
        """None that goes by a link that an agent could have made."""
        context, found = self._context, toolchains.Toolchains(homes)
        projects = [self.root, *self._writable, context.isolated_from or self.root]
        for program in programs:
            with contextlib.suppress(OSError):
                target, links = resolve(program, self._read_link)
                if not any(is_within(path, each) for path in (target, *links) for each in projects):
                    found.add_program(program)
        self._show(found.paths)

    def _cover_settings(self, in_toolchains: Iterable[str], workspace: list[str]) -> None:
        """Builds need the mirrors and linkers that are set beside a registry's token."""
        context = self._context
        folders = {f"{self.home}/.cargo", context.env.get("CARGO_HOME", "")}
        cargos = [
            f"{folder}/{name}"
            for folder in folders
            if os.path.isabs(folder) and os.path.isdir(folder)
            for name in known.SETTINGS_IN_CARGO
        ]
        for name in (*cargos, *in_toolchains):
            if not (file := tool_settings.load(name, is_toml=name in cargos)):
                continue
            path, links = resolve(name, self._read_link)
            is_planted = any(is_within(link, each) for link in links for each in workspace)
            is_linked_in = name in cargos and self.is_private(path) and not is_planted
            if is_linked_in or (file.has_credentials and self._can_cover(path)):
                self._show(links if is_linked_in else ())
                self.rules.limit(path, HIDDEN)
                copies = f"{context.places.state}/tool-settings"
                self.stand_ins[path] = git_config.save_copy(file.public, copies)

    def _can_cover(self, path: str) -> bool:
        # Replacing a project's own file would look to git like a change to it.
        is_projects = is_within(path, self.root) and not is_within(self.home, self.root)
        return not (is_projects or path in self._chosen or self.rules.hides(path))

    def _hide(self, other_homes: set[str]) -> None:
        context, homes = self._context, self.homes | other_homes
        hidden = {*known.HIDDEN_IN_SYSTEM, *self._daemons}
        hidden.update(self._moved.holding(known.CREDENTIALS_IN_HOME))
        configs = {f"{home}/.config" for home in homes}
        for env in (context.env, context.daemon_env):
            if os.path.isabs(cargo := env.get("CARGO_HOME", "")):
                hidden |= {f"{cargo}/credentials", f"{cargo}/credentials.toml"}
            if os.path.isabs(pi := expand_home(env.get("PI_CODING_AGENT_DIR", ""), env)):
                hidden |= {os.path.normpath(f"{pi}/{name}.json") for name in ("auth", "models")}
            configs.update(filter(os.path.isabs, [env.get("XDG_CONFIG_HOME", "")]))
            for name in known.HIDING_VARIABLES:
                paths = filter(os.path.isabs, env.get(name, "").split(os.pathsep))
                hidden |= {*map(os.path.normpath, paths)} - {"/", "/tmp", *self.homes}
        for path in (*hidden, *(context.access.hidden or ())):
            self._limit(path, HIDDEN)
        for home in homes:
            self._hide_in(home, known.CREDENTIALS_IN_HOME)
        for config in configs:
            real, links = resolve(config, self._read_link)
            self.links.update(links)
            self._hide_in(real, known.CREDENTIALS_IN_CONFIG)

    def _hide_in(self, folder: str, names: tuple[str, ...]) -> None:
        # Most do not exist, and one listing shows that sooner than a look at each.
        present = {entry.name for entry in protected.entries(folder)}
        for name in names:
            path = f"{folder.rstrip('/')}/{name}"
            if name.partition("/")[0] in present:
                self._limit(path, HIDDEN)
            elif not self._is_state(path):
                self.rules.limit(path, HIDDEN)

    def _programs(self) -> Iterator[str]:
        env = self._context.env
        paths = [*os.get_exec_path(env), env.get("VIRTUAL_ENV", ""), sys.base_prefix, *sys.path]
        paths += [sys.executable, __file__]
        if os.path.exists(f"{self.root}/.venv/pyvenv.cfg"):
            paths.append(f"{self.root}/.venv")
        for path in filter(os.path.isabs, paths):
            yield os.path.normpath(path)
            if path.startswith(("/tmp/", "/run/", self.root)):
                yield self._real(path)

    def _protect(self, all_of_root: bool) -> None:
        found = ProtectedPaths(
            self._context, self.root, self._writable, self.tree_notes, all_of_root
        )
        found.add_definitions(self.homes, self.writable_homes)
        self.placeholder_contents = found.placeholder_contents
        self.rules.grants |= dict.fromkeys(found.opened, WRITE)
        for path in sorted(found.paths):
            self._limit(path, READ)
        for folder in self._writable:
            if folder != self.root and not _is_memory(folder) and self._is_in_protected(folder):
                self.rules.limit(folder, READ)

    def _is_in_protected(self, folder: str) -> bool:
        above = (each for each in path_and_parents(folder) if is_within(each, self.root))
        return any(self.rules.limits.get(each) == READ for each in above)


def _homes_opened(homes: Homes, opened: list[str]) -> set[str]:
    """Those of which a part shows, and so might a credential."""
    found = {home for path in opened if (home := homes.holding(path))}
    found |= {home for home in homes.own if any(is_within(home, path) for path in opened)}
    for parent in homes.parents:
        if any(is_within(parent, path) for path in opened):
            found.update(each.path for each in protected.entries(parent))
    return found


def _is_memory(folder: str) -> bool:
    return os.path.basename(os.path.dirname(folder)) in known.MEMORY_FOLDERS
