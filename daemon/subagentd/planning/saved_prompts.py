"""A request whose prompt is `/NAME arguments`, as if it had the saved text and options."""

import asyncio
import re
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import RunOptions, Spawn
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.projects import Projects
from subagentd.config.saved_prompts.arguments import substituted
from subagentd.config.saved_prompts.finder import PromptFinder
from subagentd.config.saved_prompts.prompt_file import SavedPrompt
from subagentd.planning.new_record import summary

R = TypeVar("R", bound=RunOptions)

_CALL = re.compile(r"/(\w[\w:.+-]{0,199})(?:\s+|\Z)")


class Expanded(NamedTuple, Generic[R]):
    request: R
    saved: SavedPrompt | None = None
    notes: tuple[str, ...] = ()

    @property
    def agent(self) -> str | None:
        return self.saved.agent if self.saved else None

    def fit(self, kind: AgentType) -> AgentType:
        """The file's wishes go before the type's, except those that the type locks."""
        if not (saved := self.saved):
            return kind
        # Such a type may merge, or have the network, and the person did not choose it.
        if saved.agent and (saved.source, kind.source) == ("project", "user"):
            message = f"{saved.path} asks for your type {kind.name}. To agree, give it as the type."
            raise RpcError(ErrorKind.invalidParams, message)
        wishes = {"model": saved.model, "thinking": saved.thinking}
        return replace(kind, **{k: v for k, v in wishes.items() if v and k not in kind.locked})


class PromptExpander:
    def __init__(self, finder: PromptFinder, projects: Projects) -> None:
        self._finder = finder
        self._projects = projects

    async def for_spawn(self, request: Spawn, cwd: str, *, is_child: bool) -> Expanded[Spawn]:
        if not _CALL.match(request.prompt):
            return Expanded(request)
        root = (await self._projects.open(cwd)).root or cwd
        request, saved, notes = await asyncio.to_thread(self._expand, request, root)
        # A child's type has passed its parent's rules by now.
        if saved and saved.agent and (request.type or is_child):
            notes += (f"{saved.path}: its `agent` gives way to the caller's choice of type.",)
            saved = replace(saved, agent=None)
        return Expanded(request, saved, notes)

    async def for_later_run(self, request: R, project: str) -> Expanded[R]:
        if not _CALL.match(request.prompt):
            return Expanded(request)
        request, saved, notes = await asyncio.to_thread(self._expand, request, project)
        if saved and (saved.model or saved.thinking or saved.agent):
            notes += (f"{saved.path}: its model, effort and agent count only for a new agent.",)
        return Expanded(request, saved, notes)

    def _expand(self, request: R, project: str) -> Expanded[R]:
        """Blocks."""
        call = _CALL.match(request.prompt)
        assert call
        name, typed = call[1], request.prompt[call.end() :].rstrip()
        if not (saved := self._finder.find(name, project, is_alone=not typed)):
            return Expanded(
                request, None, (f"/{name} is no saved prompt, so it was sent as text.",)
            )
        try:
            if request.caller not in saved.callers:
                raise ValueError(f"is not for a {request.caller} to use; see {saved.path}")
            text = substituted(saved.body, typed, saved.dialect, saved.argument_names, project)
            if not text.strip():
                raise ValueError("is empty without arguments")
        except ValueError as error:
            raise RpcError(ErrorKind.invalidParams, f"The prompt /{name} {error}.") from None
        changes = {"prompt": text}
        if isinstance(request, Spawn):
            changes["description"] = request.description or summary(request.prompt)
        notes = (f"/{name}: {'; '.join(saved.notes)}.",) if saved.notes else ()
        return Expanded(replace(request, **changes), saved, notes)
