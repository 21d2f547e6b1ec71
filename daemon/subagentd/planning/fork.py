"""Where to cut a conversation for a fork. Pure."""

from collections.abc import Sequence

from msgspec import UNSET, UnsetType

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.messages import AssistantMessage, Message, ToolResult, UserMessage
from subagentd.run.progress import Omission, Progress, SeenFile


def fork_point(transcript: Sequence[Message], turn: int | None) -> Progress:
    """The progress of an agent whose transcript is this one's, up to the end of a whole turn."""
    ends, unanswered = [], 0
    for position, message in enumerate(transcript, 1):
        if isinstance(message, AssistantMessage) and message.stop_reason != "cut":
            unanswered = len(message.calls)
        elif isinstance(message, ToolResult):
            unanswered -= 1
        else:
            continue
        if not unanswered:
            ends.append(position)
    if turn is not None and turn > len(ends):
        message_text = f"There is no turn {turn}: it has finished {len(ends)}."
        raise RpcError(ErrorKind.invalidParams, message_text)
    if turn:
        count = ends[turn - 1]
    elif turn is None and ends:
        count = ends[-1] if unanswered else len(transcript)
    else:
        turns = (n for n, message in enumerate(transcript) if isinstance(message, AssistantMessage))
        count = next(turns, len(transcript))

    progress = Progress(message_count=count)
    for position, message in enumerate(transcript[:count]):
        if isinstance(message, UserMessage) and message.origin == "prompt":
            progress.prompts = [*progress.prompts[:1], position]
        elif isinstance(message, UserMessage) and message.keeps_from:
            progress.context_from = message.keeps_from
    return progress


def omissions_up_to(source: Progress, count: int) -> tuple[Omission, ...] | UnsetType:
    """So that a fork sends what the source sent at that point, and reads its cache."""
    return tuple(each for each in source.omissions or () if each.since <= count) or UNSET


def files_seen_before(source: Progress, count: int) -> dict[str, SeenFile]:
    """Of what the source saw after `count` messages, a fork knows an earlier version or none."""
    return {
        key: seen if seen.since <= count else SeenFile("unknown", count)
        for key, seen in source.seen_files.items()
    }
