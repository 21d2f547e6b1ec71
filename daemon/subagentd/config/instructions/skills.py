"""Skills: finding SKILL.md folders, listing them within a bound, and preloading them by name."""

import functools
import os
import stat
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from subagent_protocol.errors import quote, suggest
from subagent_protocol.places import Places
from subagentd.config.formats.frontmatter import Document, parse
from subagentd.config.formats.json_file import BadFile
from subagentd.config.instructions.instruction_files import Guard
from subagentd.config.instructions.project_files import read_text, resolve
from subagentd.util.shortage import is_shortage

MAX_LIST_CHARS = 20_000
MAX_PRELOADED_CHARS = 200_000
MAX_FOLDERS = 2_000
_DESCRIPTION_CHARS = (1024, 250, 80)
_NAME_CHARS = 128
_CACHED_SKILLS = 8_192
# File times are coarse, so a file changed this recently can change again and keep its stat.
_SETTLED_NS = 50_000_000


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: str
    alias: str = ""
    """The name of its folder, by which it can be preloaded too."""
    listed: bool = True
    body: str = ""
    """Only when preloaded."""


class Skills(Struct, frozen=True):
    listed: tuple[Skill, ...] = ()
    unlisted: int = 0
    """How many did not fit in the list."""
    preloaded: tuple[Skill, ...] = ()
    folders: tuple[str, ...] = ()
    """Where they all lie."""


class _Source(NamedTuple):
    """A real folder of skills."""

    top: str
    root: str | None
    """The project that its links must stay in. A user's folder has none."""
    guard: Guard

    def check(self, path: str, real: str) -> None:
        if self.root or not real.startswith(self.top + "/"):
            self.guard.check(path, real, is_users=not self.root)


class SkillFinder:
    """Its methods block, and are safe in several threads at once."""

    def __init__(self, places: Places) -> None:
        parents = (places.config, places.pi, places.home / ".agents", places.home / ".claude")
        self._user_folders = [str(parent / "skills") for parent in parents]
        self._cached = functools.lru_cache(_CACHED_SKILLS)(
            lambda path, alias, version: _describe(path, alias)
        )

    def listing(self, root: str, guard: Guard, notes: list[str]) -> Skills:
        by_name: dict[str, Skill] = {}
        folders: dict[str, None] = {}
        for source in self._sources(root, guard, notes):
            folder = source.top
            for skill in self._walk(source, notes):
                if by_name.setdefault(skill.name.casefold(), skill) is skill and skill.listed:
                    folders[
                        folder if skill.path.startswith(folder + "/") else _folder_of(skill)
                    ] = None
        offered = [skill for skill in by_name.values() if skill.listed]
        listed = _shorten_to_fit(offered)
        if unlisted := len(offered) - len(listed):
            notes.append(f"{unlisted} of {len(offered)} skills do not fit in the prompt's list")
        return Skills(listed, unlisted, folders=tuple(folders))

    def preload(self, names: Sequence[str], root: str, guard: Guard, notes: list[str]) -> Skills:
        known: dict[str, Skill] = {}
        for source in self._sources(root, guard, notes):
            skills = [
                *_single_files(names, source, notes),
                *self._walk(source, notes),
            ]
            here = {skill.alias.casefold(): skill for skill in reversed(skills)}
            here |= {skill.name.casefold(): skill for skill in reversed(skills)}
            known = here | known
        loaded: dict[str, Skill] = {}
        room = MAX_PRELOADED_CHARS
        for name in names:
            skill = known.get(name.casefold())
            if skill is None:
                notes.append(f"The skill {quote(name)} was not found.{suggest(name, known)}")
            elif skill.path not in loaded:
                try:
                    body = guard.masked(_parse(skill.path).body.strip(), skill.path)
                    if len(body) > room:
                        limit = f"preloaded skills hold {MAX_PRELOADED_CHARS:,} characters"
                        raise BadFile(skill.path, f"is left out, as {limit}")
                    room -= len(body)
                    loaded[skill.path] = structs.replace(skill, body=body)
                except BadFile as error:
                    notes.append(str(error))
        return Skills(
            preloaded=tuple(loaded.values()), folders=tuple(map(_folder_of, loaded.values()))
        )

    def _sources(self, root: str, guard: Guard, notes: list[str]) -> Iterator[_Source]:
        project = [f"{root.rstrip('/')}/{name}/skills" for name in (".pi", ".agents", ".claude")]
        for folder in dict.fromkeys(project + self._user_folders):
            if os.access(folder, os.F_OK):
                confined_to = None if folder in self._user_folders else root
                try:
                    yield _Source(resolve(folder, confined_to), confined_to, guard)
                except BadFile as error:
                    notes.append(str(error))

    def _walk(self, source: _Source, notes: list[str]) -> Iterator[Skill]:
        """Shallowest first, then by name. A skill's own folder is not searched."""
        top = source.top
        pending, seen = deque([top]), {top}
        while pending:
            for entry in _subfolders(pending.popleft(), notes):
                if len(seen) > MAX_FOLDERS:
                    fault = f"holds over {MAX_FOLDERS:,} folders; the rest are not searched"
                    notes.append(str(BadFile(top, fault)))
                    return
                try:
                    folder = resolve(entry.path, source.root) if entry.is_symlink() else entry.path
                    if folder not in seen:
                        seen.add(folder)
                        if skill := self._skill_in(folder, entry.name, source):
                            yield skill
                        else:
                            pending.append(folder)
                except BadFile as error:
                    notes.append(str(error))

    def _skill_in(self, folder: str, alias: str, source: _Source) -> Skill | None:
        path = written = folder + "/SKILL.md"
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                status = os.stat(path := resolve(path, source.root))
        except OSError:
            return None
        source.check(written, path)
        if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
            found = _describe(path, alias)
        else:
            found = self._cached(path, alias, (status.st_ino, status.st_size, status.st_ctime_ns))
        if not isinstance(found, Skill):
            raise BadFile(path, *found)
        if path == written:
            return found
        return structs.replace(found, description=source.guard.masked(found.description, path))


def _subfolders(folder: str, notes: list[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            found = [
                entry
                for entry in entries
                if entry.name[0] != "." and entry.name != "node_modules"
                if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            ]
    except OSError as error:
        if is_shortage(error):
            raise
        notes.append(str(BadFile(folder, f"cannot be read: {error.strerror}")))
        return []
    return sorted(found, key=lambda entry: entry.name)


def _single_files(names: Sequence[str], source: _Source, notes: list[str]) -> Iterator[Skill]:
    """pi-subagents also preloads NAME.md from the top of a skills folder."""
    for name in names:
        if "/" not in name and os.path.isfile(path := f"{source.top}/{name}.md"):
            try:
                source.check(path, real := resolve(path, source.root))
                yield Skill(name, "", _printable(real), name)
            except BadFile as error:
                notes.append(str(error))


def _printable(path: str) -> str:
    if not path.isprintable():
        raise BadFile(path, "has a control character or invalid UTF-8 in its path")
    return path


def _parse(path: str) -> Document:
    return parse(read_text(path, None).encode() + b"\n", path)


def _describe(path: str, alias: str) -> Skill | tuple[str, int | None]:
    """The skill, or its fault and line as a value, so that a fault is cached too."""
    try:
        _printable(alias)
        document = _parse(_printable(path))
    except BadFile as error:
        return error.diagnostic.message, error.diagnostic.line

    def field(key: str, default: str, limit: int) -> str:
        value = document.fields.get(key)
        return " ".join((str(value or "").strip() or default)[:limit].split())

    first_line = document.body.lstrip("# \n").partition("\n")[0]
    hidden = field("disablemodelinvocation", "false", 8).lower() not in ("false", "no", "off", "0")
    description = field("description", first_line, _DESCRIPTION_CHARS[0])
    return Skill(field("name", alias, _NAME_CHARS), description, path, alias, listed=not hidden)


def _folder_of(skill: Skill) -> str:
    """A skill's folder. A single file has none: its neighbours are not part of it."""
    return skill.path.removesuffix("/SKILL.md")


def _shorten_to_fit(skills: list[Skill]) -> tuple[Skill, ...]:
    """Descriptions are shortened before any skill is left out."""
    for limit in _DESCRIPTION_CHARS:
        room, count = MAX_LIST_CHARS, 0
        for skill in skills:
            room -= len(skill.name) + len(skill.path) + min(len(skill.description), limit)
            if room < 0:
                break
            count += 1
        if count == len(skills):
            break
    return tuple(
        structs.replace(skill, description=skill.description[: limit - 1] + "…")
        if len(skill.description) > limit
        else skill
        for skill in skills[:count]
    )
