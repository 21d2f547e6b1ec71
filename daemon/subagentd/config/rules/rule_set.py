"""The rules and hooks in the content of one settings file, and what cannot be honoured. Pure."""

import json
import re
from typing import Any, Literal, get_args

from subagent_protocol.errors import quote
from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagentd.config.formats.field_values import keyword, misspelling_of
from subagentd.config.rules.definitions import Effect, Hook, Rule
from subagentd.config.rules.hook_entries import read_hooks
from subagentd.config.rules.syntax import Mistyped, NotHonoured, Unneeded, parse_rule, short_name

KEYS = ("permissions", "hooks")

Weight = Literal["harmless", "gap", "fault"]
"""A gap is noted in each run. A fault may hide a restriction, so the content is not used."""

_EFFECTS: dict[str, Effect] = {effect: effect for effect in get_args(Effect)}
_ALTERNATIVES = {
    "defaultmode": "; a type's tools and the sandbox decide what an agent may do",
    "additionaldirectories": "; use readablePaths or writablePaths in subagents.json",
}
_LOOKS_ABSOLUTE = re.compile(r"/(Users|home|root|etc|usr|var)/")
_MAX_PROBLEMS = 500


class RuleSet:
    def __init__(self, content: dict[str, Any], source: str, anchor: str, text: str = "") -> None:
        """`text` is the file's, and serves to find lines."""
        self.rules: list[Rule] = []
        self.hooks: list[Hook] = []
        self.problems: dict[Diagnostic, Weight] = {}
        self.disables_hooks = False
        self._source, self._anchor, self._text = source, anchor, text
        for key, value in content.items():
            self._read_field(key, value)

    @property
    def fault(self) -> Diagnostic | None:
        return next((each for each, weight in self.problems.items() if weight == "fault"), None)

    def _read_field(self, key: str, value: Any) -> None:
        name = fold(key)
        if not value or not key[:1].isalpha():  # `_hooks` is how JSON is commented out
            return
        if name == "disableallhooks" and value is True:
            self.disables_hooks = True
            self._report("harmless", f"`{key}` turns off the hooks in this folder's files", key)
        elif name in KEYS and not isinstance(value, dict):
            weight: Weight = "fault" if name == "permissions" else "gap"
            self._report(weight, f"`{key}` must be an object", key)
        elif name == "permissions":
            for inner, entries in value.items():
                if inner[:1].isalpha():
                    self._read_permission(inner, entries)
        elif name == "hooks":
            self._read_hooks(value)
        elif name in _EFFECTS:
            weight = "harmless" if name == "allow" else "gap"
            self._report(weight, f"`{key}` is not read here; move it into `permissions`", key)
        elif isinstance(value, dict) and (meant := misspelling_of(name, KEYS)):
            weight = "fault" if {"deny", "ask"} & set(map(fold, value)) else "gap"
            self._report(weight, f"{quote(key)} is not read (did you mean `{meant}`?)", key)

    def _read_permission(self, key: str, entries: Any) -> None:
        name = fold(key)
        if effect := _EFFECTS.get(name):
            listed = entries if isinstance(entries, list) else [entries] * bool(entries)
            for entry in listed:
                self._read_rule(effect, entry, key)
        elif entries and (meant := misspelling_of(name, ("deny", "ask", "denied"))):
            hint = "ask" if meant == "ask" else "deny"
            self._report("fault", f"{quote(key)} is no list of rules (did you mean `{hint}`?)", key)
        elif entries:
            restricts = name == "defaultmode" and keyword(entries) in ("plan", "dontask")
            message = f"{quote(key, 40)} in `permissions` is not used{_ALTERNATIVES.get(name, '')}"
            self._report("gap" if restricts else "harmless", message, key)

    def _read_rule(self, effect: Effect, entry: object, key: str) -> None:
        text = entry if isinstance(entry, str) else ""
        try:
            if not isinstance(entry, str):
                raise Mistyped("is not a string")
            for tool, specifier in parse_rule(text, effect):
                self.rules.append(Rule(effect, tool, specifier, self._source, self._anchor))
                if tool in ("Read", "Edit") and _LOOKS_ABSOLUTE.match(specifier or ""):
                    message = f"starts at {self._anchor}; an absolute path needs two slashes"
                    self._report(
                        "harmless", f"the {effect} {short_name(text)} {message}", key, text
                    )
        except NotHonoured as reason:
            message = f"the {effect} {short_name(text)} is not applied: it {reason}"
            self._report(_weight(reason, restricts=effect != "allow"), message, key, text)

    def _read_hooks(self, value: dict[str, Any]) -> None:
        for found in read_hooks(value, self._source):
            if isinstance(found, Hook):
                self.hooks.append(found)
                continue
            weight = _weight(found.reason, restricts=True)
            if weight == "fault" and not misspelling_of(fold(found.event), ["pretooluse"]):
                weight = "gap"
            self._report(weight, f"has a {found}", found.event, found.landmark)

    def _report(self, weight: Weight, message: str, *landmarks: str) -> None:
        """The line is that of the last of some strings, each found after the one before."""
        if len(self.problems) >= _MAX_PROBLEMS and (weight != "fault" or self.fault):
            return
        position = -1
        for landmark in filter(None, landmarks):
            written = json.dumps(landmark, ensure_ascii=False)
            position = max(position, self._text.find(written, max(position, 0)))
        line = self._text.count("\n", 0, position) + 1 if position >= 0 else None
        severity: Literal["error", "warning"] = "error" if weight == "fault" else "warning"
        self.problems[Diagnostic(self._source, message, line, severity)] = weight


def _weight(reason: NotHonoured, *, restricts: bool) -> Weight:
    if not restricts or isinstance(reason, Unneeded):
        return "harmless"
    return "fault" if isinstance(reason, Mistyped) else "gap"
