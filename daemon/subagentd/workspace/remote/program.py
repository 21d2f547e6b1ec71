"""Running an engine's own program, such as kubectl, podman or docker, for a short answer."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from subagent_protocol.settings import EngineSettings
from subagentd.policy.programs import without_projects
from subagentd.util.child_process import MAX_ANSWER_BYTES, ChildFailed, ChildNotStarted, run_child
from subagentd.workspace.remote.engine import EngineError

_MAX_COMPLAINT = 600
_WARNING = re.compile(r'(?m)^time="[^"\n]*" level=warning .*')
"""Podman logs one for each retry, before the error itself."""


def one_line(said: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in said).split())


class Outcome(NamedTuple):
    status: int | None
    """None if it was killed for taking too long or printing too much. `errors` then says which."""
    output: str
    errors: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def complaint(self) -> str:
        """The end of what it said, as one printable line."""
        said = one_line(_WARNING.sub("", self.errors)) or one_line(
            self.errors or self.output[-4096:]
        )
        return said[-_MAX_COMPLAINT:] or f"it ended with status {self.status}"


class Program:
    """That of the engine's `program` setting, else the first of `usual` on the PATH of `env`."""

    def __init__(
        self, engine: str, settings: EngineSettings, usual: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.env: dict[str, str] = {}
        """It is filled once the program has been found."""
        self._given_env = env
        self._engine = engine
        self._names = [settings.program] if settings.program else usual
        self._path: str | None = None

    async def path(self) -> str:
        """Absolute. Raises EngineError if there is no such program."""
        if not self._path:
            # It runs unconfined, and so do its plugins, so no project may supply them.
            self.env |= await asyncio.to_thread(without_projects, self._given_env)
            self._path = await asyncio.to_thread(self._find)
        return self._path

    async def run(self, *arguments: str, given: bytes = b"", seconds: float = 30) -> Outcome:
        """Raises EngineError only if it cannot be started. Cancelling kills it."""
        path = await self.path()
        try:
            done = await run_child(
                [path, *arguments], self.env, given=given, seconds=seconds, limit=MAX_ANSWER_BYTES
            )
        except ChildNotStarted as error:
            self._path = None
            raise EngineError(f"Engine {self._engine}: {path} {error}.") from None
        except ChildFailed as error:
            return Outcome(None, "", f"{os.path.basename(path)} {error}")
        output, errors = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        return Outcome(done.returncode, output, errors)

    def _find(self) -> str:
        folders = self.env.get("PATH", "" if "PATH" in self._given_env else os.defpath)
        for name in self._names:
            if name.startswith("~/"):
                name = (self.env.get("HOME") or os.path.expanduser("~")) + name[1:]
            if found := shutil.which(name, path=folders):
                return found
        raise EngineError(
            f"Engine {self._engine} needs {' or '.join(self._names)}, which was not found. "
            "Install it, or give its path as the engine's `program`."
        )
