"""One settings file's rules and hooks. While it is broken, its last good content holds."""

import re
from pathlib import Path
from typing import Any

from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagentd.config.formats.json_file import BadFile, decode, read_small, read_text_and_object
from subagentd.config.rules.rule_set import RuleSet, Weight
from subagentd.util.unicode import valid_text

_BLANK = "is blank, so its earlier rules hold. Write {} to clear it"


class RuleFile:
    def __init__(self, path: Path, anchor: Path | str, *, is_ours: bool = False) -> None:
        self.path = path
        self.is_ours = is_ours
        self.problems: dict[Diagnostic, Weight] = {}
        self.refusal: Diagnostic | None = None
        """The fault, if there is no good content to fall back on."""
        self._names = valid_text(str(path)), valid_text(str(anchor))
        self._content: dict[str, Any] = {}
        self._good = RuleSet({}, *self._names)
        self._good_text: str | None = None

    def current(self, unsaved: dict[str, Any]) -> RuleSet:
        """`unsaved` are fields that were set, and could not be written."""
        if not unsaved:
            return self._good
        saved = {key: value for key, value in self._content.items() if fold(key) not in unsaved}
        return RuleSet(saved | unsaved, *self._names)

    def reload(self) -> None:
        """Blocks."""
        try:
            text, content = read_text_and_object(self.path, _BLANK if self._content else None)
        except BadFile as error:
            is_concerned = not self.is_ours or self._may_hold_rules()
            self.problems = {error.diagnostic: "fault"} if is_concerned else {}
            self.refusal = error.diagnostic if is_concerned and not self._content else None
            return
        found = self._good if text == self._good_text else RuleSet(content, *self._names, text)
        self.problems = found.problems
        if not found.fault:
            self._content, self._good, self._good_text = content, found, text
        self.refusal = None if self._content else found.fault

    def _may_hold_rules(self) -> bool:
        """A broken subagents.json with other settings alone stops no run."""
        try:
            text = decode(read_small(self.path) or b"", "replace")
        except BadFile:
            return False
        return bool(re.search("(?i)permissions|hooks|deny", text))
