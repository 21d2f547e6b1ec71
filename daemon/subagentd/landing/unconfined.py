"""Running git and gh with the person's keys, where they find nothing of an agent's."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

from subagentd.git import processes
from subagentd.landing.orders import Candidate
from subagentd.policy.access import Denied
from subagentd.policy.programs import system_program
from subagentd.policy.unconfined import AgentWritable
from subagentd.run.commit_message import printable
from subagentd.util.child_process import MAX_ANSWER_BYTES, ChildFailed, output_of

SECONDS = 60
_SAID_CHARS = 2000
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_PAGER": "cat",
    "NO_COLOR": "1",
}
_FOR_A_TERMINAL = ("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "GH_FORCE_TTY", "CLICOLOR_FORCE")
_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.fsync=objects,reference"),
    *("gc.auto=0", "maintenance.auto=false", "submodule.recurse=false"),
)
_URL_SECRETS = re.compile(r"(?<=://)(?:[^/\s]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")


class ProgramFailed(Exception):
    """The message is fit to show."""


def without_logins(text: str) -> str:
    return _URL_SECRETS.sub(r"\1", text)


class Unconfined:
    """Programs run in an empty folder with no terminal, so that no relative path finds anything."""

    def __init__(self, candidate: Candidate, folder: str) -> None:
        """Blocks."""
        plan, self._given = candidate.plan, candidate.variables
        state = Path(plan.root).parents[2]
        others = (f"{state}/worktrees", f"{state}/scratch", *candidate.state.spec.access.writable)
        self._writable = AgentWritable(plan.origin, others, plan.env.get("HOME", ""))
        env = self._writable.environment(self._given) | plan.env | _NO_PROMPTS | processes.mark()
        self._env = {name: value for name, value in env.items() if name not in _FOR_A_TERMINAL}
        self._repository = {"GIT_DIR": f"{plan.origin}/.git", "GIT_WORK_TREE": folder}
        self._git = system_program("git", os.environ) or "git"
        self._settings: list[tuple[str, str]] = []
        self.folder = folder
        self.config: dict[str, str] = {}

    async def load_config(self) -> None:
        listing = await self.git("config", "--list", "-z", "--show-scope", "--show-origin")
        fields = listing.split("\0")[:-1]
        self._settings = [entry.partition("\n")[::2] for entry in fields[2::3]]
        self.config = dict(self._settings)
        # The sandbox protects the repository's own files, but not one linked from the home.
        origins = zip(fields[::3], fields[1::3], strict=True)
        files = {o.removeprefix("file:") for scope, o in origins if scope in ("global", "system")}
        await self.vet("", [], {f"Git's config {file}": file for file in files})

    async def vet(self, keys: str, variables: Iterable[str], commands: Mapping[str, str]) -> None:
        """Refuse git settings that match `keys`, variables and commands that an agent controls."""
        named = [(without_logins(k), value) for k, value in self._settings if re.fullmatch(keys, k)]
        named += ((name, self._given.get(name, "")) for name in variables)

        def check() -> None:
            for setting, command in (*named, *commands.items()):
                self._writable.refuse(setting, command, {**self._given, **self._env})

        try:
            await asyncio.to_thread(check)
        except Denied as denial:
            raise ProgramFailed(str(denial)) from None

    async def which(self, name: str) -> str | None:
        return await asyncio.to_thread(shutil.which, name, path=self._env["PATH"])

    async def git(
        self,
        *arguments: str,
        settings: Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
        given: bytes = b"",
        seconds: float = SECONDS,
    ) -> str:
        options = (word for setting in (*_SETTINGS, *settings) for word in ("-c", setting))
        argv, more = [self._git, *options, *arguments], self._repository | dict(variables or {})
        return await self.run(f"git {arguments[0]}", argv, more, given, seconds)

    async def run(
        self,
        name: str,
        argv: list[str],
        variables: Mapping[str, str],
        given: bytes = b"",
        seconds: float = SECONDS,
    ) -> str:
        with await asyncio.to_thread(tempfile.TemporaryFile) as errors:
            try:
                output = await output_of(
                    argv,
                    self._env | dict(variables),
                    given=given,
                    seconds=seconds,
                    limit=MAX_ANSWER_BYTES,
                    cwd=self.folder,
                    errors=errors.fileno(),
                )
            except ChildFailed as failure:
                errors.seek(0)
                said = (await asyncio.to_thread(errors.read)).decode(errors="replace")
                end = printable(without_logins(said))[-_SAID_CHARS:]
                raise ProgramFailed(f"`{name}` {failure}{': ' if end else '.'}{end}") from None
        return os.fsdecode(output).removesuffix("\n")


@contextlib.asynccontextmanager
async def unconfined(candidate: Candidate) -> AsyncIterator[Unconfined]:
    """Raises ProgramFailed."""
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="subagent-")
    try:
        programs = await asyncio.to_thread(Unconfined, candidate, folder)
        await programs.load_config()
        yield programs
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
