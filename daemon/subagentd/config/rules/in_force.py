"""The rules and hooks of all levels, added together, less those that wait for trust. Pure."""

import json
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from subagent_protocol.settings import Diagnostic
from subagentd.config.rules.definitions import Hook, Rule
from subagentd.config.rules.rule_file import RuleFile
from subagentd.config.rules.rule_set import Weight


class Level(NamedTuple):
    """The user's files, or a project's."""

    files: Sequence[RuleFile]
    unsaved: dict[str, Any]
    granted: Container[str] | None
    """None for the user's, which need no trust."""
    only_restricts: bool = False
    """For a subfolder's, since trust is given for a whole project."""


def trust_request(entry: Rule | Hook) -> str | None:
    """What a project must be trusted with to have this. It spells out all that would run."""
    if isinstance(entry, Rule):
        return f"allow {_shown(str(entry))}" if entry.effect == "allow" else None
    matcher = f" of {_shown(entry.matcher)}" if entry.matcher else ""
    return f"run {_shown(entry.command)} on {entry.event}{matcher}"


def trust_requests(entries: Iterable[Rule | Hook]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(trust_request, entries))))


def _shown(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class RulesInForce:
    def __init__(self, levels: Iterable[Level]) -> None:
        self.rules: list[Rule] = []
        self.hooks: list[Hook] = []
        self.waiting: list[Rule | Hook] = []
        self.requests: list[str] = []
        """What the project's files ask for that needs trust, granted or not."""
        self.problems: dict[Diagnostic, Weight] = {}
        self.refusal: Diagnostic | None = None
        for level in levels:
            self._add(level)

    def _add(self, level: Level) -> None:
        sets = [file.current(level.unsaved if file.is_ours else {}) for file in level.files]
        hooks_are_off = any(found.disables_hooks for found in sets)
        entries: list[Rule | Hook] = []
        for file, found in zip(level.files, sets, strict=True):
            self.problems |= file.problems
            self.refusal = self.refusal or file.refusal
            entries += found.rules
            entries += found.hooks if file.is_ours or not hooks_are_off else ()
        if level.only_restricts:
            for entry in filter(trust_request, entries):
                message = "its allow rules and hooks count only in the project's top folder"
                weight: Weight = "gap" if isinstance(entry, Hook) else "harmless"
                self.problems[Diagnostic(entry.source, message, None, "warning")] = weight
            entries = [entry for entry in entries if not trust_request(entry)]
        if level.granted is not None:
            self.requests += trust_requests(entries)
        for entry in entries:
            request = None if level.granted is None else trust_request(entry)
            if request and request not in (level.granted or ()):
                self.waiting.append(entry)
            elif isinstance(entry, Rule):
                self.rules.append(entry)
            else:
                self.hooks.append(entry)
