"""Finds the programs that a workspace starts, and builds the shell's command line."""

import asyncio
import os
import shutil
import tempfile

from subagentd.policy.access import Denied
from subagentd.policy.path_context import PathContext
from subagentd.policy.rules import is_within
from subagentd.util.search_path import path_folders
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job_runner import refuse_nul

# Linux refuses a single argument over 128 KiB.
_MAX_INLINE_BYTES = 100_000


class ProgramFinder:
    def __init__(self, context: PathContext, files: FileView) -> None:
        self._env = context.env
        self._writable = context.access.writable
        self._files = files
        self._programs: dict[tuple[str, str | None], str] = {}
        self._bash = ""

    def which(self, program: str) -> str | None:
        """Where a program is on the workspace's PATH, unless an agent could have put it there.

        May block.
        """
        key = program, self._env.get("PATH")
        if (known := self._programs.get(key)) and os.access(known, os.X_OK):
            return known
        policy = self._files.reading
        writable = [policy.root, policy.scratch, *map(os.path.realpath, self._writable)]
        writable += [policy.one_path.checkout] if policy.one_path else []
        for folder in path_folders(self._env):
            if found := shutil.which(program, path=folder):
                paths = (os.path.realpath(folder), os.path.realpath(found))
                if not any(is_within(path, each) for path in paths for each in writable):
                    self._programs[key] = found
                    return found
        return None

    def locate(self, command: str) -> str:
        """Blocks. Raises Denied."""
        if os.path.isabs(command):
            found, where = shutil.which(command), "there"
        else:
            found, where = self.which(command), "on PATH, outside the workspace"
        if not found:
            raise Denied(f"{command} was not found: there is no such program {where}.")
        return found

    async def shell_argv(self, command: str) -> list[str]:
        refuse_nul([command])
        self._bash = self._bash or await asyncio.to_thread(self._find_bash)
        source = command.encode()
        if len(source) <= _MAX_INLINE_BYTES:
            return [self._bash, "-c", "--", command]
        return [self._bash, await asyncio.to_thread(self._save_script, source)]

    def _find_bash(self) -> str:
        bash = self.which("bash") or "/bin/bash"
        if not os.path.exists(bash):
            raise Denied("bash is not installed, or not on PATH.")
        return bash

    def _save_script(self, source: bytes) -> str:
        with tempfile.NamedTemporaryFile(dir=self._files.scratch(), delete=False) as script:
            script.write(source)
        return os.path.realpath(script.name)
