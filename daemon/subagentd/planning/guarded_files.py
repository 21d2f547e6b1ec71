"""Holds a project's agent files and saved prompts to the guard on instructions. It blocks."""

from collections.abc import Iterable, Iterator

from subagent_protocol.agent_types import TypeInfo
from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.formats.json_file import BadFile
from subagentd.config.saved_prompts.prompt_file import SavedPrompt
from subagentd.policy.instruction_guard import InstructionGuard


def require_readable(
    guard: InstructionGuard, saved: SavedPrompt | None, kind: AgentType | None = None
) -> None:
    """Raises RpcError, since a run without its task or its role would be another run."""
    try:
        if saved and saved.source == "project":
            guard.check_shown(saved.path)
        if kind and kind.path and kind.source == "project":
            guard.check_type(kind.path)
    except BadFile as error:
        raise RpcError(ErrorKind.invalidParams, f"Nothing was started. {error}.") from None


def readable_types(
    guard: InstructionGuard, offered: Iterable[TypeInfo], notes: list[str]
) -> Iterator[TypeInfo]:
    for info in offered:
        try:
            if info.path and info.source == "project":
                guard.check_type(info.path)
            yield info
        except BadFile as error:
            notes.append(str(error))
