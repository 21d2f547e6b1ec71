"""What to summarise and what to keep when a conversation grows too long. Pure.

Sizes are in bytes. `room` is the size that a request must stay under.
"""

from collections.abc import Sequence

from msgspec.json import encode
from msgspec.structs import replace

from subagent_protocol.messages import AssistantMessage, Message, ToolResult, UserMessage
from subagentd.runner.shortening import ends, size_of
from subagentd.runner.summary import Instruction, Summary, bounded

_TO_COVER = """\
Cover: which instructions are fulfilled and which are open; what has been done, and which files \
were changed; what was learned that will be needed again, with exact paths, names, commands and \
errors; what failed and should not be tried again; and what comes next.
Carry over all that still matters from earlier notes. Reply with the notes alone."""
SUMMARISER = f"""\
You write the hand-over notes of a coding agent whose conversation has grown too long. The agent \
will go on with only its instructions, your notes and its last few turns. Do not do the task.
{_TO_COVER}"""
SUMMARISE_NOW = f"""\
Pause the task, and call no tool. This conversation has grown too long, so summarise it in notes \
for yourself. You will go on with only your instructions, these notes and your last few turns.
{_TO_COVER}"""

IMAGES_GONE = "\n(Its images are no longer shown.)"
RESULT_BYTES = 2000
ARGUMENT_BYTES = 1000
MOST_KEPT_BYTES = 80_000
LEAST_SPACE = 6000


def unanswered_from(messages: Sequence[Message]) -> int:
    """Where what the model has not seen begins, with the calls that asked for it."""
    for index in reversed(range(len(messages))):
        if isinstance(message := messages[index], AssistantMessage):
            return index if message.calls else index + 1
        if _has_origin(message, "summary"):
            return index + 1
    return 0


def cut_point(messages: Sequence[Message], keep: int) -> int:
    """The index from which to keep messages.

    What is unanswered is always kept, and no call is parted from its result.
    """
    latest = cut = unanswered_from(messages)
    turns = [i for i, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    size = sum(map(size_of, messages[latest:]))
    # Even a short conversation loses its first turn.
    for index in reversed(range(turns[0] + 1 if turns else latest, latest)):
        if (size := size + size_of(messages[index])) > keep:
            break
        if isinstance(messages[index], AssistantMessage):
            cut = index
    return cut


def plan(
    messages: Sequence[Message],
    used: int,
    room: int,
    *,
    keep_recent: bool,
    only_if_useful: bool,
    wanted: int = 0,
) -> int | None:
    """The cut, or None if a compaction would not be worth its request.

    `wanted` is a size to stay under if that can be done.
    """
    prompts = [i for i, message in enumerate(messages) if _has_origin(message, "prompt")]
    always_sent = {*prompts[:1], *prompts[-1:]}
    gains = [0 if i in always_sent else _gain(message, room) for i, message in enumerate(messages)]
    # Turns have only the space that the instructions and the notes leave them.
    fixed = max(used - sum(gains), 0)
    space = max(room - fixed, room // 8, LEAST_SPACE)
    if wanted:
        space = min(space, max(wanted - fixed, wanted // 2, LEAST_SPACE))
    cut = cut_point(messages, min(space // 4, MOST_KEPT_BYTES) if keep_recent else 0)
    return cut if sum(gains[:cut]) > (space // 3 if only_if_useful else 0) else None


def summary_of(removed: Sequence[Message], notes: str | None, room: int) -> str:
    """With no notes from the model, a bare outline of the turns is still better than nothing."""
    instructions: list[Instruction] = []
    others = []
    has_task = False
    for message in removed:
        if not isinstance(message, UserMessage) or message.origin in ("context", "daemon"):
            others.append(message)
        elif message.origin == "summary":
            instructions = Summary.read(message.content).instructions  # it has those before it
            others.append(message)
        elif has_task or message.origin == "steering":
            gone = IMAGES_GONE if message.images else ""
            instructions.append(Instruction(message.origin, message.content + gone))
        else:
            has_task = True
    limit = _summary_part(room)
    notes = ends(notes, limit) if notes else as_text(others, limit)
    return Summary(bounded(instructions, limit), notes).written()


def without_repeat(messages: Sequence[Message]) -> list[Message]:
    """A summary holds the latest prompt for the day when another takes its place. Send it once."""
    sent = list(messages)
    if len(sent) > 2 and isinstance(third := sent[2], UserMessage) and third.origin == "summary":
        content = Summary.read(third.content).without_latest_prompt().written()
        sent[2] = replace(third, content=content)
    return sent


def as_text(messages: Sequence[Message], limit: int) -> str:
    """For the summariser. Tool output gives way first, then the middle."""
    for result_bytes in (RESULT_BYTES, RESULT_BYTES // 10):
        text = "\n\n".join(_line(message, result_bytes, limit // 8) for message in messages)
        if len(text.encode()) <= limit:
            break
    return ends(text, limit)


def _has_origin(message: Message, origin: str) -> bool:
    return isinstance(message, UserMessage) and message.origin == origin


def _summary_part(room: int) -> int:
    """The most that the instructions may take, and the notes too."""
    return min(max(room // 5, 2000), MOST_KEPT_BYTES)


def _gain(message: Message, room: int) -> int:
    """A summary gives way to another, which is smaller only if the room has shrunk."""
    replacement = 3 * _summary_part(room) if _has_origin(message, "summary") else 0
    return max(size_of(message) - replacement, 0)


def _line(message: Message, result_bytes: int, user_bytes: int) -> str:
    if isinstance(message, UserMessage):
        if message.origin == "summary":
            return f"[earlier notes] {Summary.read(message.content).notes}"
        return f"[user] {ends(message.content, user_bytes)}"
    if isinstance(message, ToolResult):
        return (
            f"[{'error' if message.is_error else 'result'}] {ends(message.content, result_bytes)}"
        )
    calls = [
        f"[call] {call.name} {ends(encode(call.arguments).decode(), ARGUMENT_BYTES)}"
        for call in message.calls
    ]
    return "\n".join([f"[agent] {message.text}", *calls] if message.text else calls)
