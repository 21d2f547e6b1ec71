"""The user's settings for pi-subagents, as defaults below the daemon's own."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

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
    """It is another program's, so it is never written, and its faults are not reported."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.values: dict[str, Any] = {}

    async def reload(self) -> list[str]:
        """Returns the keys that changed."""
        try:
            content = await asyncio.to_thread(read_object, self._path)
        except BadFile:
            return []
        old, self.values = self.values, {}
        for theirs, ours in _KEYS.items():
            if (value := content.get(theirs)) not in (None, "none"):
                with contextlib.suppress(ValueError):
                    self.values[ours] = normalise(ours, value, raise_to_minimum=True)
        return [key for key in _KEYS.values() if self.values.get(key) != old.get(key)]
