"""One `subagents.json`: its valid fields, its errors, and changes that are not in it yet."""

import asyncio
import difflib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from subagent_protocol.environment import is_secret
from subagent_protocol.errors import quote, suggest
from subagent_protocol.settings import LOCAL_ENGINE, Diagnostic, EngineSettings, Settings
from subagent_protocol.spelling import fold
from subagentd.config.engines import is_local
from subagentd.config.formats.json_file import BadFile, read_object, write_object

_LEAST_COMPACT_AT = 10_000  # with less, almost every turn would pay for a summary
_SWITCH = {
    **dict.fromkeys(("on", "true", "yes", "y", "1", "enable", "enabled", "always"), "on"),
    **dict.fromkeys(
        ("off", "false", "no", "n", "0", "disable", "disabled", "never", "none"), "off"
    ),
}


@cache
def _fields() -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(Settings)}


def canonical_key(key: str) -> str:
    for name in _fields():
        if fold(name) == fold(key):
            return name
    hint = suggest(key, _fields()) or f" The settings are {', '.join(_fields())}."
    raise ValueError(f"There is no setting {quote(key)}.{hint}")


def normalise(key: str, value: Any, *, raise_to_minimum: bool = False) -> Any:
    """The value as the setting holds it, or a ValueError that says what is wrong with it."""
    kind = _fields()[key].type
    minimum = getattr(msgspec.inspect.type_info(kind), "ge", None)
    if key == "sandbox" and isinstance(value, bool | str):
        value = {True: "on", False: "off"}.get(value) if isinstance(value, bool) else value.lower()
    if key == "notify" and value is not None:
        value = _SWITCH.get(str(value).strip().lower(), value)
        if is_secret("", str(value)):  # settings are stored, and sent to every client
            raise ValueError("notify seems to hold a secret. Put it in a script, and name that.")
    value = value.strip() if isinstance(value, str) else value
    # Never up to 0, which means unlimited.
    if raise_to_minimum and minimum and type(value) is int:
        value = max(value, minimum)
    try:
        held = msgspec.to_builtins(msgspec.convert(value, kind, strict=False))
    except msgspec.ValidationError as error:
        # A runner's entry may hold a key, even when it is mistyped or under another name.
        may_hold_key = key in ("runners", "notify", "permissions", "hooks") or isinstance(
            value, dict
        )
        shown = "that" if may_hold_key else quote(str(value))
        cause = (key == "engines" and _fault_in_engine(value)) or error
        raise ValueError(f"{key} cannot be {shown}: {cause}.") from error
    if key == "compactAt" and 0 < held < _LEAST_COMPACT_AT:
        raise ValueError(f"compactAt counts tokens: give {_LEAST_COMPACT_AT} or more, or 0.")
    if key == "engines" and any(map(is_local, held)):
        raise ValueError(f"engines cannot have the name {LOCAL_ENGINE}, which means this machine.")
    return held


def _fault_in_engine(engines: Any) -> str:
    """msgspec does not say which entry of a dict it refused."""
    for name, entry in engines.items() if isinstance(engines, dict) else ():
        try:
            msgspec.convert(entry, EngineSettings, strict=False)
        except msgspec.ValidationError as error:
            return f"in {quote(name)}, {error}"
    return ""


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.diagnostics: list[Diagnostic] = []
        self.was_read = False
        self._saved: dict[str, Any] = {}
        self._unsaved: dict[str, Any] = {}

    @property
    def values(self) -> dict[str, Any]:
        merged = self._saved | self._unsaved
        return {key: value for key, value in merged.items() if value is not None}

    @property
    def unsaved(self) -> dict[str, Any]:
        return self._unsaved

    def set(self, key: str, value: Any) -> None:
        """None removes the key."""
        self._unsaved[key] = value

    async def reload(self) -> list[str]:
        """Returns the keys that changed. A half-typed edit changes none, so it lifts no limit."""
        try:
            saved, self.diagnostics = await asyncio.to_thread(self._read)
        except BadFile as error:
            saved, self.diagnostics = self._saved, [error.diagnostic]
        changed = [key for key in _fields() if saved.get(key) != self._saved.get(key)]
        for key in changed:
            self._unsaved.pop(key, None)  # a later edit by hand wins
        self._saved, self.was_read = saved, True
        return changed

    async def save(self) -> None:
        changes = dict(self._unsaved)
        await asyncio.to_thread(self._write, changes)
        self._saved |= changes
        for key, value in changes.items():
            if self._unsaved.get(key) == value:
                self._unsaved.pop(key, None)

    def _read(self) -> tuple[dict[str, Any], list[Diagnostic]]:
        """A field that is being mistyped keeps its last good value."""
        values: dict[str, Any] = {}
        faults = []
        blank = "is blank, so the earlier values hold. Write {} to clear it"
        content = read_object(self.path, blank if self._saved else None)
        for written, value in content.items():
            try:
                if value is not None and written != "$schema":
                    key = canonical_key(written)
                    if values.setdefault(key, normalise(key, value)) != normalise(key, value):
                        raise BadFile(self.path, f"gives {key} twice, with different values")
            except ValueError as error:
                faults.append(BadFile(self.path, f"{error} The field is ignored.").diagnostic)
                by_fold = {fold(key): key for key in _fields()}
                # Among all settings, since `engines` is no typo for `engine`.
                for close in difflib.get_close_matches(fold(written[:100]), by_fold, 1, 0.85):
                    if by_fold[close] in self._saved:
                        values.setdefault(by_fold[close], self._saved[by_fold[close]])
        return values, faults

    def _write(self, changes: dict[str, Any]) -> None:
        content = read_object(self.path)
        for key, value in changes.items():
            for written in [w for w in content if fold(w) == fold(key) and w != key]:
                del content[written]
            content[key] = value
            if value is None:
                del content[key]
        write_object(self.path, content)
