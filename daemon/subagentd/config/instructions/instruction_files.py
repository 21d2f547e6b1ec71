"""The instruction files of a user and of a project's folders, with all that they import."""

import itertools
import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

from subagent_protocol.messages import Instructions
from subagent_protocol.places import Places, expand_home
from subagentd.config.formats.json_file import BadFile
from subagentd.config.instructions.imports import imports_in, is_only_imports
from subagentd.config.instructions.project_files import read_as_saved, resolve, tidy
from subagentd.config.instructions.rule_files import ScopedRule, rule_files, split_rule
from subagentd.util.unicode import valid_text

MAX_INSTRUCTION_CHARS = 100_000
MAX_HOPS = 5
MAX_FILES = 300
MAX_IMPORTS_PER_FILE = 200

_OVERRIDE, _LOCAL = "AGENTS.override.md", "CLAUDE.local.md"
_SHARED = ("AGENTS.md", "CLAUDE.md")
FILE_NAMES = (_OVERRIDE, *_SHARED, _LOCAL)
_PROSE_ENDINGS = ("", ".md", ".mdc", ".mdx", ".markdown", ".txt")


class Guard(Protocol):
    """What the agent may be shown. Both methods block."""

    def check(self, path: str, real: str, *, is_users: bool) -> None:
        """Raises BadFile."""

    def masked(self, text: str, real: str) -> str: ...


class _File(NamedTuple):
    path: str
    text: str
    hops: int


class InstructionReader:
    """Gathers the files for one prompt or one tool result. Its methods block."""

    def __init__(self, places: Places, root: str, guard: Guard, notes: list[str]) -> None:
        self.scoped_rules: list[ScopedRule] = []
        self._places = places
        self._root = root
        self._guard = guard
        self._notes = notes
        self._files: list[_File] = []
        self._hops_to: dict[str, int] = {}
        """By real path, for each file that has been read."""

    def add_users(self) -> None:
        if os.access(claude := str(self._places.claude), os.F_OK):
            self._add(f"{claude}/CLAUDE.md", is_users=True)
            self._add_rules(f"{claude}/rules", self._root, is_users=True)
        if os.access(pi := str(self._places.pi), os.F_OK):
            self._add_shared(pi, is_users=True)
        self._add(f"{self._places.config}/AGENTS.md", is_users=True)

    def add_folder(self, folder: str) -> None:
        base = folder.rstrip("/")
        self._add_shared(base, is_users=False)
        claude = f"{base}/.claude"
        if os.access(claude, os.F_OK) and claude != str(self._places.claude):
            self._add_shared(claude, is_users=False)
            self._add_rules(f"{claude}/rules", folder, is_users=False)
        self._add(f"{base}/{_LOCAL}", is_users=False)

    def add_scoped_rule(self, rule: ScopedRule) -> None:
        self._add_rule(rule.path, None, is_users=rule.is_users)

    def take(
        self, limit: int, is_known: Callable[[Instructions], bool] = lambda _: False
    ) -> tuple[Instructions, ...]:
        """What has been added, each text once, within `limit` characters."""
        first: dict[str, _File] = {}
        for file in self._files:
            if not is_known(Instructions(self._name(file.path), file.text)):
                first.setdefault(file.text, file)
        self._files, room, fitted = [], limit, {}
        # Imports give way first. The nearest file is the most specific, so it is the last to go.
        nearest_first = reversed(first.values())
        for path, text, _ in sorted(nearest_first, key=lambda file: file.hops):
            name, kept = self._name(path), text
            if len(text) > room:
                self._notes.append(
                    str(BadFile(path, f"is cut, as {limit:,} characters are allowed"))
                )
                kept = f"{text[:room]}\n[Cut here. The rest is in {name}]"
            room = max(0, room - len(kept))
            fitted[text] = Instructions(name, kept)
        return tuple(fitted[text] for text in first)

    def _name(self, path: str) -> str:
        """The same in every checkout of a project, so that they share a prompt prefix."""
        for folder, start in ((self._root, ""), (str(self._places.home), "~/")):
            if path.startswith(top := folder.rstrip("/") + "/"):
                return valid_text(start + path.removeprefix(top))
        return valid_text(path)

    def _add_shared(self, folder: str, *, is_users: bool) -> None:
        if not self._add(f"{folder}/{_OVERRIDE}", is_users=is_users):
            for name in _SHARED:
                self._add(f"{folder}/{name}", is_users=is_users)

    def _add_rules(self, top: str, folder: str, *, is_users: bool) -> None:
        if os.path.isdir(top):
            for path in rule_files(top, None if is_users else self._root, self._notes):
                self._add_rule(path, folder, is_users=is_users)

    def _add_rule(self, path: str, folder: str | None, *, is_users: bool) -> None:
        """With a `folder`, one that has patterns is only listed."""
        real, text = self._read(path, 0, is_users=is_users)
        try:
            patterns, text = split_rule(text, path)
        except BadFile as error:
            self._notes.append(f"{error}; it applies to every file")
            patterns = ()
        if patterns and folder is not None:
            del self._hops_to[real]  # an import may still ask for it
            if path == valid_text(path) and folder == valid_text(folder):
                self.scoped_rules.append(ScopedRule(path, folder, patterns, is_users))
            else:
                self._notes.append(str(BadFile(path, "has invalid UTF-8 in its path")))
        else:
            self._keep(path, real, text, 0, is_users=is_users)

    def _add(self, path: str, hops: int = 0, *, is_users: bool) -> bool:
        """Whether it had something to say."""
        if not os.access(path, os.F_OK):
            return False
        real, text = self._read(path, hops, is_users=is_users)
        self._keep(path, real, text, hops, is_users=is_users)
        return bool(text)

    def _read(self, path: str, hops: int, *, is_users: bool) -> tuple[str, str]:
        """The real path and the text, which is empty if it is not to be used, or not again."""
        try:
            real = resolve(path, None if is_users else self._root)
            if self._hops_to.get(real, MAX_HOPS + 2) <= hops:
                return real, ""
            if hops > MAX_HOPS:
                raise BadFile(path, f"is left out, as imports go only {MAX_HOPS} deep")
            if len(self._hops_to) >= MAX_FILES:
                raise BadFile(path, f"is left out, as only {MAX_FILES} instruction files are read")
            self._guard.check(path, real, is_users=is_users)
            self._hops_to[real] = hops
            text = read_as_saved(real)
            if hops and "\0" in text:
                raise BadFile(path, "is not text, so it is not imported")
        except BadFile as error:
            self._notes.append(str(error))
            return path, ""
        return real, self._guard.masked(tidy(text), real)

    def _keep(self, path: str, real: str, text: str, hops: int, *, is_users: bool) -> None:
        is_prose = os.path.splitext(path)[1].lower() in _PROSE_ENDINGS
        written = imports_in(text[:MAX_INSTRUCTION_CHARS]) if is_prose else ()
        if len(written) > MAX_IMPORTS_PER_FILE:
            fault = f"has over {MAX_IMPORTS_PER_FILE} imports; the rest are left as written"
            self._notes.append(str(BadFile(path, fault)))
        found = [self._target(each, path, real) for each in written[:MAX_IMPORTS_PER_FILE]]
        if text and not (any(found) and is_only_imports(text)):
            self._files.append(_File(os.path.normpath(path), text, hops))
        is_users = is_users and not self._is_projects(real)
        for target in filter(None, found):
            self._add(target, hops + 1, is_users=is_users and not self._is_projects(target))

    def _is_projects(self, path: str) -> bool:
        """An agent can change such a file, so a user's import of it lends it no more reach."""
        top = self._root.rstrip("/") + "/"
        if f"{os.path.realpath(self._places.home)}/".startswith(top):
            return False
        folders = itertools.accumulate(path.split("/")[:-1], lambda done, name: f"{done}/{name}")
        return any(f"{os.path.realpath(folder or '/')}/".startswith(top) for folder in folders)

    def _target(self, written: str, path: str, real: str) -> str | None:
        """A link's imports are looked for beside its target, and then beside itself."""
        name = expand_home(written, {"HOME": str(self._places.home)})
        for importer in dict.fromkeys((real, path)):
            if os.path.isfile(target := os.path.join(os.path.dirname(importer), name)):
                return target
        # Any other word may be a handle or a package.
        if name.lower().endswith(".md") or written.startswith(("./", "../", "~/")):
            self._notes.append(str(BadFile(path, f"imports @{written[:200]}, which is no file")))
        return None
