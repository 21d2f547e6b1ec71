"""The user's git config, as agents get it: without its credentials. All of it blocks."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from subagent_protocol.places import expand_home
from subagentd.policy.programs import system_program
from subagentd.policy.protected import settings_in
from subagentd.util.files import write_atomically
from subagentd.util.shortage import suppress_unless_shortage

_SECRET_NAME = re.compile(
    r"^credential\.|^(?!alias\.).*\.[^.]*(token|pass|secret|api-?key|auth(?!or)|header|cookie)[^.]*$"
)
_SECRET_TEXT = re.compile(
    r"https?://[^/\s]+@|://[^/\s:]*:[^/\s]+@|authorization:|(token|password|secret) *=",
    re.IGNORECASE,
)
_NAMES_A_PATH = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")
_INCLUDES = ("include.", "includeif.")
_NAMES_MORE = re.compile(rb'\[include|\[filter (?!"lfs")', re.IGNORECASE)
_FULL_PATH_FIRST = re.compile(r"""(["'])(/.*?)\1|~?/\S+""")
_MAX_FILES = 50

_Setting = tuple[str, str | None]


class ConfigFile(NamedTuple):
    settings: list[_Setting]
    """Those that hold no credential."""
    has_credentials: bool

    def copy_in(self, folder: str) -> str:
        return save_copy(os.fsencode(as_text(self.settings)), folder)


class UserConfig:
    """The global files, and all that they or the repository's own include under any condition."""

    def __init__(self, home: str, env: Mapping[str, str], daemon_env: Mapping[str, str]) -> None:
        self._home, self._daemon_env = home, daemon_env
        folder = f"{env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git"
        self.files: dict[str, ConfigFile] = {}
        self.named = [f"{folder}/ignore", f"{folder}/attributes"]
        """What else git reads: ignore rules, attributes, hooks and the message template."""
        self.filter_programs: list[str] = []
        """Those that are named by their full path."""
        for path in (f"{home}/.gitconfig", f"{folder}/config", env.get("GIT_CONFIG_GLOBAL", "")):
            self._add(path)

    def add_includes_of(self, path: str) -> None:
        """For a repository's own file. Most name nothing, which shows without running git."""
        with suppress_unless_shortage():
            if _NAMES_MORE.search(Path(path).read_bytes()) and (file := self._load(path)):
                self._add_named_in(path, file)

    def _add(self, path: str) -> None:
        if path not in self.files and len(self.files) < _MAX_FILES and (file := self._load(path)):
            self.files[path] = file
            self._add_named_in(path, file)

    def _add_named_in(self, path: str, file: ConfigFile) -> None:
        for key, value in file.settings:
            if key.startswith(_INCLUDES):
                self._add(self._target(path, value))
            elif key in _NAMES_A_PATH and (value or "").startswith(("/", "~")):
                self.named.append(self._target(path, value))
            elif key.startswith("filter.") and (found := _FULL_PATH_FIRST.match(value or "")):
                self.filter_programs.append(self._target(path, found[2] or found[0]))

    def _target(self, path: str, value: str | None) -> str:
        return os.path.join(os.path.dirname(path), expand_home(value or "", {"HOME": self._home}))

    def _load(self, path: str) -> ConfigFile | None:
        version = file_version(path)
        git = version and system_program("git", self._daemon_env)
        return _read(git, path, version) if git else None


def save_copy(text: bytes, folder: str) -> str:
    """The file is named for its content, so that all agents share it."""
    copy = f"{folder}/{hashlib.sha256(text).hexdigest()[:32]}"
    if not os.path.exists(copy):
        write_atomically(copy, text, 0o600)
    return copy


def file_version(path: str) -> tuple[int, int, int] | None:
    with contextlib.suppress(OSError):
        if os.path.isabs(path) and os.path.isfile(path):
            status = os.stat(path)
            return status.st_ino, status.st_ctime_ns, status.st_size
    return None


@functools.lru_cache(maxsize=_MAX_FILES)
def _read(git: str, path: str, _version: object) -> ConfigFile:
    settings = settings_in(git, path)
    public = [each for each in settings if not holds_credential(*each)]
    return ConfigFile(public, len(public) < len(settings))


def holds_credential(key: str, value: str | None) -> bool:
    return bool(_SECRET_NAME.search(key) or _SECRET_TEXT.search(f"{key} {value}"))


def as_text(settings: Iterable[_Setting]) -> str:
    return "".join(_format(*each) for each in settings)


def _format(key: str, value: str | None) -> str:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    header = f"[{section} {_quoted(subsection)}]" if dot else f"[{section}]"
    return f"{header}\n\t{name}\n" if value is None else f"{header}\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def as_variables(settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """What to add to `env`, so that git has these settings after those that `env` gives."""
    count = env.get("GIT_CONFIG_COUNT") or "0"
    if not (settings and count.isdecimal()):
        return {}
    variables = {"GIT_CONFIG_COUNT": str(int(count) + len(settings))}
    for number, (key, value) in enumerate(settings.items(), int(count)):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
