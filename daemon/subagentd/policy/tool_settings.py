"""Package managers' settings that lie inside a toolchain, less their credentials. It blocks."""

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from subagentd.policy.git_config import file_version

_SECRET_NAME = r"token|password|passwd|secret|credential|api[_-]?key|(?<![a-z])(auth|key|otp)\b"
_NAMES_A_SECRET = re.compile(_SECRET_NAME, re.IGNORECASE)
# An assignment, a login in an address, and a token in a conda channel's.
_HOLDS_A_SECRET = re.compile(
    rf"({_SECRET_NAME})[\w\"'-]*\s*[=:]|https?://[^/\s]+@|[^/\s:\"']+:[^/\s]+@|://\S+/t/[\w-]+/",
    re.IGNORECASE,
)


class SettingsFile(NamedTuple):
    public: bytes
    has_credentials: bool


def load(path: str, *, is_toml: bool) -> SettingsFile | None:
    version = file_version(path)
    try:
        return _read(path, is_toml, version) if version else None
    except (PermissionError, FileNotFoundError):
        return None


@functools.lru_cache(maxsize=64)
def _read(path: str, is_toml: bool, _version: object) -> SettingsFile:
    text = Path(path).read_text("utf-8-sig", "replace")
    if is_toml:
        import tomllib  # late, as few daemons need it

        try:
            table = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return SettingsFile(b"", True)
        public = _without_secrets(table)
        lines, has_dropped = [*_assignments(public), ""], public != table
    else:
        lines = [line for line in text.split("\n") if not _HOLDS_A_SECRET.search(line)]
        has_dropped = False
    # A comment may hold one too.
    has_credentials = has_dropped or bool(_HOLDS_A_SECRET.search(text))
    return SettingsFile("\n".join(lines).encode(), has_credentials)


def _without_secrets(table: dict[str, Any], *, is_env: bool = False) -> dict[str, Any]:
    """A table's name is a registry's or a crate's, unless it describes a variable."""
    public = {}
    for name, value in table.items():
        if isinstance(value, dict) and not is_env:
            public[name] = _without_secrets(value, is_env=name == "env")
        elif not _NAMES_A_SECRET.search(name) and not _HOLDS_A_SECRET.search(_format(value)):
            public[name] = value
    return public


def _assignments(table: dict[str, Any]) -> list[str]:
    return [f"{_format(name)} = {_format(value)}" for name, value in table.items()]


def _format(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_assignments(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)
