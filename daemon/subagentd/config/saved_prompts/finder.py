"""Finds saved prompts by name. They are read when they are used, so nothing watches them."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from subagent_protocol.agent_types import Source
from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.places import Places
from subagent_protocol.saved_prompts import PromptInfo, PromptList
from subagentd.config.formats.json_file import BadFile, read_small
from subagentd.config.instructions.project_files import markdown_files, resolve
from subagentd.config.saved_prompts.arguments import Dialect
from subagentd.config.saved_prompts.prompt_file import SavedPrompt, read_prompt
from subagentd.util.unicode import valid_text

MAX_FOLDERS = 1_000


class _File(NamedTuple):
    name: str
    path: str
    dialect: Dialect
    project: str | None
    """None for one of the user's."""

    def read(self) -> SavedPrompt:
        real = resolve(self.path, self.project)
        # A link must not make a prompt of a project's `.env`.
        if self.project and not real.lower().endswith(".md"):
            raise BadFile(self.path, "is a link to a file that is not Markdown")
        if (data := read_small(real)) is None:
            raise BadFile(self.path, "is a link to a file that does not exist")
        source: Source = "project" if self.project else "user"
        return read_prompt(data, valid_text(self.path), source, self.dialect)


class PromptFinder:
    """Its methods block."""

    def __init__(self, places: Places) -> None:
        self._users: dict[str, Dialect] = {
            str(places.config / "prompts"): "pi",
            str(places.pi / "prompts"): "pi",
            str(places.claude / "commands"): "claude",
        }

    def find(self, name: str, project: str, *, is_alone: bool = True) -> SavedPrompt | None:
        """None if the word is rather a path, or the start of a sentence. Raises RpcError."""
        files, key = self._files(project), name.casefold()
        nested = [file for whole, file in files.items() if whole.endswith(f":{key}")]
        found = [files[key]] if key in files else nested
        if len(found) > 1:
            names = ", ".join(f"/{file.name}" for file in found[:10])
            raise RpcError(ErrorKind.ambiguous, f"/{name} fits several prompts: {names}.")
        if found:
            try:
                return found[0].read()
            except BadFile as error:
                message = f"The prompt /{name} cannot be used until this is mended: {error}"
                raise RpcError(ErrorKind.invalidParams, message) from None
        path = name.rstrip(":.")
        if "." in path or any(os.path.lexists(f"{top}/{path}") for top in ("", project)):
            return None
        hint = suggest(f"/{name}", [f"/{file.name}" for file in files.values()])
        if not (hint or is_alone):  # as in "/health returns 500"
            return None
        message = (
            f"There is no saved prompt {quote(f'/{name}')}.{hint} `subagent prompts` lists them. "
            "To send this as it is, put a space before the slash."
        )
        raise RpcError(ErrorKind.notFound, message)

    def listing(self, project: str | None) -> PromptList:
        listed = PromptList([], [])
        for _, file in sorted(self._files(project).items()):
            try:
                saved = file.read()
            except BadFile as error:
                listed.diagnostics.append(error.diagnostic)
                continue
            about = saved.description, saved.argument_hint, saved.source, saved.path
            listed.prompts.append(PromptInfo(file.name, *about, list(saved.notes)))
        return listed

    def _files(self, project: str | None) -> dict[str, _File]:
        """By folded name. The first place that has a name wins."""
        own: dict[str, Dialect] = {
            f"{project}/.pi/prompts": "pi",
            f"{project}/.claude/commands": "claude",
        }
        files: dict[str, _File] = {}
        for folder, dialect in ((own if project else {}) | self._users).items():
            owner = None if folder in self._users else project
            for path in _markdown_in(folder, owner):
                name = valid_text("-".join(path[len(folder) + 1 : -3].replace("/", ":").split()))
                files.setdefault(name.casefold(), _File(name, path, dialect, owner))
        return files


def _markdown_in(top: str, project: str | None) -> Iterator[str]:
    found = markdown_files(top, project, MAX_FOLDERS, notes=[])
    return (path for path in found if not path.lower().endswith("/readme.md"))
