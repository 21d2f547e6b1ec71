"""Putting each run's situation before its prompt, in what a model is sent. Pure."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from subagent_protocol.messages import Message, UserMessage

HEADING = "# Your situation\n\n"
TASK_HEADING = "\n\n# Your task\n\n"


def with_situations(
    history: Iterable[tuple[int, Message]], situations: dict[int, str], start: int = 0
) -> Iterator[Message]:
    """One is told only if it is news, as it is again once a compaction has dropped its prompt.

    The model already has the messages before `start`.
    """

    def at(position: int) -> str:
        known = (text for begun, text in reversed(situations.items()) if text and begun <= position)
        return next(known, "")

    told = at(start - 1)
    for position, message in history:
        if position in situations and isinstance(message, UserMessage) and at(position) != told:
            told = at(position)
            yield replace(message, content=f"{HEADING}{told}{TASK_HEADING}{message.content}")
        else:
            yield message
