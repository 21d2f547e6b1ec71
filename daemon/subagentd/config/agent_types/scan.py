"""Finds the agent files in some folders, and reads those that have changed. All of it blocks."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from subagent_protocol.agent_types import Source
from subagent_protocol.settings import Diagnostic
from subagentd.config.agent_types.agent_file import is_field, read_type, valid_name
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.formats import frontmatter
from subagentd.config.formats.field_values import InvalidValue
from subagentd.config.formats.json_file import MAX_CONFIG_BYTES, BadFile, decode, read_small
from subagentd.util.gil import GilYielder
from subagentd.util.shortage import is_shortage
from subagentd.util.unicode import valid_text

MAX_DEPTH = 16
MAX_FOLDERS = 5_000
MAX_ENTRIES = 50_000
MAX_TOTAL_BYTES = 256 << 20
# A second write within a tick of the file system's clock leaves the times as they were.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000

_DOCUMENTATION_NAME = re.compile(
    r"(?i:_?(readme|changelog|licen[cs]e|contributing|code[_-]of[_-]conduct)([._-].*)?)"
    # In small letters, these are likely names for a type.
    r"|(AGENTS|CLAUDE|GEMINI|NOTES|TODO|INDEX|SECURITY|SUPPORT|GOVERNANCE|MAINTAINERS|AUTHORS"
    r"|CONTRIBUTORS|CODEOWNERS|COPYING|NOTICE|CHANGES|HISTORY|ROADMAP|INSTALL|USAGE|FAQ"
    r"|(ISSUE|PULL_REQUEST)_TEMPLATE)(\.[\w-]+)?"
)
_START_BYTES = 100_000
_NAME_LINE = re.compile(
    r"""(?im)^[ \t"'{]{0,8}name["' \t]{0,8}[:=][ \t"']{0,8}([^\r\n"'#]{1,200})"""
)


FileStamp = tuple[int, ...] | None


def file_stamp(path: str) -> FileStamp:
    try:
        return _stamp(os.stat(path))
    except OSError:
        return None


def _stamp(status: os.stat_result) -> FileStamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class TypeFile(Struct, frozen=True, kw_only=True):
    root: str
    kind: AgentType | None = None
    names: tuple[str, ...] = ()
    """The type's name. A broken file holds each name that it may stand for, a README none."""
    name_by_path: str | None = None
    """What a broken file, or a nested one with no `name`, answers to if no other file does."""
    had_frontmatter: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()
    identity: tuple[int, int] | None = None
    stamp: FileStamp = None


class FolderScan:
    """`files` is in order of priority: by root, then shallowest first, then by name."""

    def __init__(self, roots: Sequence[str], source: Source, known: Mapping[str, TypeFile]) -> None:
        self.files: dict[str, TypeFile] = {}
        self.folders = set(roots)
        self.links: set[str] = set()
        self.diagnostics: list[Diagnostic] = []
        self._source = source
        self._known = known
        self._visited: set[tuple[int, int]] = set()
        self._entries = self._bytes = 0
        self._yielder = GilYielder()
        for root in roots:
            pending = deque([(root, 0)])
            while pending and not self._exceeded_limit():
                folder, depth = pending.popleft()
                try:
                    pending += [(child, depth + 1) for child in self._read(root, folder, depth)]
                except BadFile as error:
                    self._mark_unreadable(folder, error)
            if limit := self._exceeded_limit():
                self._mark_unreadable(
                    root, BadFile(root, f"is not read to the end: there is over {limit}")
                )

    def _exceeded_limit(self) -> str | None:
        if self._entries > MAX_ENTRIES or len(self._visited) > MAX_FOLDERS:
            return f"the limit of {MAX_ENTRIES:,} files or {MAX_FOLDERS:,} folders"
        return f"{MAX_TOTAL_BYTES >> 20} MiB of Markdown" if self._bytes > MAX_TOTAL_BYTES else None

    def _mark_unreadable(self, folder: str, error: BadFile) -> None:
        """The types that were there keep their names, so that no others take their place."""
        self.diagnostics.append(error.diagnostic)
        for path, old in self._known.items():
            if path.startswith(folder + "/") and path not in self.files:
                errors = (error.diagnostic,)
                self.files[path] = replace(old, kind=None, diagnostics=errors, stamp=None)

    def _read(self, root: str, folder: str, depth: int) -> Iterator[str]:
        """Reads a folder's files, and yields its folders."""
        for entry in self._list(folder, depth):
            if self._exceeded_limit():
                return
            self._yielder.let_the_loop_run()
            is_link = entry.is_symlink()
            if os.path.isdir(entry.path) if is_link else entry.is_dir():
                yield entry.path
                continue
            is_markdown = entry.name.lower().endswith(".md") and entry.name != "SKILL.md"
            if is_link and (is_markdown or not os.path.exists(entry.path)):
                self.links.add(entry.path)
            if is_markdown and (file := self._file(root, entry.path)):
                self.files[entry.path] = file

    def _list(self, folder: str, depth: int) -> list[os.DirEntry[str]]:
        if depth > MAX_DEPTH:
            raise BadFile(folder, f"is nested more than {MAX_DEPTH} deep, so it is not read")
        self.folders.add(folder)
        found = []
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in self._visited:
                return []
            self._visited.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._entries += 1
                    if self._entries > MAX_ENTRIES:
                        return []
                    if entry.name[0] != "." and entry.name != "node_modules":
                        found.append(entry)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            if is_shortage(error):
                raise
            raise BadFile(folder, f"cannot be read: {error.strerror}") from error
        return sorted(found, key=lambda entry: entry.name)

    def _file(self, root: str, path: str) -> TypeFile | None:
        old = self._known.get(path)
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return _load(root, path, self._source, old) if os.path.islink(path) else None
        except OSError:
            return _load(root, path, self._source, old)
        self._bytes += status.st_size if status.st_size <= MAX_CONFIG_BYTES else 0
        stamp = _stamp(status)
        if old and old.stamp == stamp:
            return old
        tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        settled = abs(time.time_ns() - status.st_ctime_ns) > tick
        file = _load(root, path, self._source, old)
        identity = (status.st_dev, status.st_ino)
        return replace(file, identity=identity, stamp=stamp if settled else None)


def _load(root: str, path: str, source: Source, old: TypeFile | None) -> TypeFile:
    shown = valid_text(path)
    stem = os.path.basename(shown)[:-3]
    below_root = "/".join(shown.split("/")[root.count("/") + 1 :])[:-3]
    had_frontmatter = bool(old and old.had_frontmatter)
    is_documentation = _DOCUMENTATION_NAME.fullmatch(stem) and not had_frontmatter
    data = None
    try:
        if (data := read_small(path)) is None:
            raise BadFile(path, "is a link to a file that does not exist")
        document = frontmatter.parse(data, path, is_field)
        if is_documentation and not document.fields.keys() & {"name", "tools"}:
            return TypeFile(root=root)
        if document.header is None and not document.body:
            raise BadFile(path, "is empty", 1)
        named = bool(str(document.fields.get("name") or "").strip())
        kind, diagnostics = read_type(document, shown, "" if named else _name(stem, path), source)
        if document.header is None:
            if had_frontmatter:
                message = "has lost its frontmatter; to set no field, start with two `---` lines"
                raise BadFile(path, message, 1)
            if not _may_lack_frontmatter(path):
                return TypeFile(root=root)
    except BadFile as error:
        start = decode(_start_of(path) if data is None else data[:_START_BYTES], "replace")
        if is_documentation and not start.lstrip().startswith("---"):
            return TypeFile(root=root)
        typed = _NAME_LINE.search(start)
        return TypeFile(
            root=root,
            # The last good name comes first, and so outlasts any number of broken saves.
            names=(*(old.names[:1] if old else ()), typed[1] if typed else stem),
            name_by_path=below_root,
            had_frontmatter=had_frontmatter,
            diagnostics=(error.diagnostic,),
        )
    return TypeFile(
        root=root,
        kind=kind,
        names=(kind.name,),
        name_by_path=below_root if not named and "/" in below_root else None,
        had_frontmatter=document.header is not None,
        diagnostics=tuple(diagnostics),
    )


def _start_of(path: str) -> bytes:
    """Even a file that is too large says which name it holds."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_START_BYTES)
    return b""


def _name(stem: str, path: str) -> str:
    try:
        if name := valid_name(stem):
            return name
    except InvalidValue:
        pass
    raise BadFile(path, "has a file name that cannot be a type's; give it a `name`", 1)


def _may_lack_frontmatter(path: str) -> bool:
    """Without frontmatter, neither nested notes nor a link to a private file become a prompt."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.basename(folder) == "agents" and name.lower().endswith(".md")
