"""SettingsManager: the user's and each project's settings, and all that a change entails."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.events import SettingsChanged, SettingsLoaded
from subagent_protocol.places import Places
from subagent_protocol.results import SettingApplied
from subagent_protocol.settings import Diagnostic, Settings
from subagent_protocol.wire import Wire
from subagentd.config.formats.json_file import BadFile
from subagentd.config.rules.in_force import trust_requests
from subagentd.config.rules.rule_set import KEYS as RULE_KEYS
from subagentd.config.rules.rule_set import RuleSet
from subagentd.config.settings.file import SettingsFile, canonical_key, normalise
from subagentd.config.settings.pi_file import PiSettingsFile
from subagentd.config.settings.project_overrides import DAEMON_WIDE, merge_settings, trust_request
from subagentd.store.trust import TrustStore

USER_FILE = "subagents.json"
PROJECT_FILE = ".pi/subagents.json"

Announce = Callable[[str, Wire, str | None], None]
"""Publishes an event: its name, its data and its project."""


class SettingsManager:
    """Throughout, a `project` is a project's root folder, and None is the user."""

    def __init__(
        self, places: Places, trust: TrustStore, announce: Announce, on_change: Callable[[], None]
    ) -> None:
        self._trust = trust
        self._requests: dict[str | None, list[str]] = {}
        self._announce = announce
        self._on_change = on_change
        self._files: dict[str | None, SettingsFile] = {
            None: SettingsFile(places.config / USER_FILE)
        }
        self._pi_file = PiSettingsFile(places.pi / USER_FILE)
        self._effective: dict[str | None, Settings] = {None: Settings()}
        self._file_access = asyncio.Lock()

    def current(self, project: str | None = None) -> Settings:
        return self._effective.get(project) or self._effective[None]

    async def load(self, project: str | None = None) -> None:
        """Read the file, and carry out whatever was changed in it by hand."""
        if project is not None and project not in self._files:
            self._files[project] = SettingsFile(Path(project, PROJECT_FILE))
        file = self._files[project]
        async with self._file_access:
            first, diagnostics = not file.was_read, file.diagnostics
            changed = await file.reload()
            if project is None:
                changed += [key for key in await self._pi_file.reload() if key not in file.values]
        if first or changed:
            self._recompute()
        settings = self.current(project)
        if changed or file.diagnostics != diagnostics or (first and project is None):
            loaded = SettingsLoaded(settings, file.diagnostics, project)
            self._announce(events.SETTINGS_LOADED, loaded, project)
        if changed and not first:
            announcement = SettingsChanged(settings, changed, True, project)
            self._announce(events.SETTINGS_CHANGED, announcement, project)

    def diagnostics(self, project: str | None) -> list[Diagnostic]:
        levels = dict.fromkeys((None, project))
        ours = [fault for level in levels for fault in self._files[level].diagnostics]
        return ours + self._pi_file.diagnostics

    def is_set(self, key: str, project: str | None) -> bool:
        """Whether a file gives this setting. Setting the default by hand may mean more."""
        return any(key in self._files[level].values for level in (None, project))

    def unsaved_rules(self, project: str | None) -> dict[str, Any]:
        unsaved = self._files[project].unsaved
        return {key: unsaved[key] for key in RULE_KEYS if key in unsaved}

    def requests(self, project: str) -> list[str]:
        """What the project's file asks for that needs trust."""
        return self._requests.get(project, [])

    def refused(self, project: str) -> list[str]:
        return [
            asked for asked in self.requests(project) if asked not in self._trust.granted(project)
        ]

    def trust_changed(self, project: str) -> None:
        before = msgspec.to_builtins(self.current(project))
        self._recompute()
        after = msgspec.to_builtins(settings := self.current(project))
        if changed := [key for key in after if after[key] != before[key]]:
            announcement = SettingsChanged(settings, changed, True, project)
            self._announce(events.SETTINGS_CHANGED, announcement, project)

    def forget(self, project: str) -> bool:
        """Refuses while a change is held only in memory."""
        if (file := self._files.get(project)) and file.unsaved:
            return False
        self._files.pop(project, None)
        self._effective.pop(project, None)
        self._requests.pop(project, None)
        return True

    async def apply(self, key: str, asked: Any, project: str | None = None) -> SettingApplied:
        try:
            key = canonical_key(key)
            value = None if asked is None else normalise(key, asked, raise_to_minimum=True)
        except ValueError as error:
            raise RpcError(ErrorKind.invalidParams, str(error)) from error
        if project is not None and value is not None and key in DAEMON_WIDE:
            message = f"{key} covers the whole daemon, so a project cannot set it."
            raise RpcError(ErrorKind.invalidParams, message)
        file = self._files[project]
        entries = RuleSet({key: value}, str(file.path), "")
        if entries.fault:
            raise RpcError(ErrorKind.invalidParams, f"In {key}, {entries.fault.message}.")
        file.set(key, value)
        if project is not None:
            # The user chose this value, so it needs no further consent.
            others = [r for r in self._trust.granted(project) if not r.startswith(f"set {key} to ")]
            chosen = trust_requests([*entries.rules, *entries.hooks])
            chosen += [trust_request(key, value)] * (key not in RULE_KEYS)
            self._trust.replace(project, [*others, *chosen])
        self._recompute()
        settings = self.current(project)
        effective = msgspec.to_builtins(settings)[key]

        warnings = [f"However, {problem.message}." for problem in entries.problems]
        if value is not None and effective != value and key not in RULE_KEYS:
            warnings.append(f"The project asks for {_show(value)}, but the user's value bounds it.")
        elif type(asked) is type(value) is int and asked != value:
            warnings.append(f"It cannot be {asked}.")
        persisted = True
        try:
            async with self._file_access:
                await file.save()
        except BadFile as error:
            persisted = False
            warnings.append(f"It holds until the daemon stops, and was not saved: {error}.")

        changed = SettingsChanged(self.current(project), [key], persisted, project)
        self._announce(events.SETTINGS_CHANGED, changed, project)
        with contextlib.suppress(RpcError):  # the setting holds even if the store is failing
            await self._trust.stored()
        message = " ".join([f"{key} is now {_show(effective)}.", *warnings])
        return SettingApplied(effective, message, "warning" if warnings else "info", persisted)

    def _recompute(self) -> None:
        self._effective[None] = msgspec.convert(
            self._pi_file.values | self._files[None].values, Settings
        )
        user = msgspec.to_builtins(self._effective[None])
        for project, file in self._files.items():
            if project is not None:
                values, requests = merge_settings(user, file.values, self._trust.granted(project))
                self._effective[project] = msgspec.convert(values, Settings)
                self._requests[project] = requests
        self._on_change()


def _show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
