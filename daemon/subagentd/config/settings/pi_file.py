"""The user's settings for pi-subagents, as defaults below the daemon's own."""

import asyncio
from pathlib import Path
from typing import Any

from subagent_protocol.settings import Diagnostic
from subagentd.config.formats.json_file import BadFile, read_object
from subagentd.config.settings.file import normalise

# Those that mean the same here. None of them widens an agent's access.
_KEYS = {
    "maxConcurrent": "maxConcurrent",
    "defaultMaxTurns": "defaultMaxTurns",
    "graceTurns": "graceTurns",
    "maxSubagentDepth": "maxDepth",
    "fallbackSubagent": "fallbackSubagent",
}


class PiSettingsFile:
    """It is another program's, so it is never written, and keys that we do not use are no fault."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.values: dict[str, Any] = {}
        self.diagnostics: list[Diagnostic] = []

    async def reload(self) -> list[str]:
        """Returns the keys that changed."""
        try:
            content = await asyncio.to_thread(read_object, self._path)
        except BadFile as error:
            self.diagnostics = [error.diagnostic]
            return []
        old, self.values, self.diagnostics = self.values, {}, []
        for theirs, ours in _KEYS.items():
            if (value := content.get(theirs)) in (None, "none") or value is False:
                continue
            try:
                self.values[ours] = normalise(ours, value, raise_to_minimum=True)
            except ValueError as error:
                fault = BadFile(self._path, f"{error} The field is ignored.")
                self.diagnostics.append(fault.diagnostic)
        return [key for key in _KEYS.values() if self.values.get(key) != old.get(key)]
