"""Noticing a model that goes round in circles. Pure.

Calls are known by checksums, which are small enough to store with each turn.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from msgspec.json import encode

from subagent_protocol.messages import ToolCall, ToolResult
from subagentd.run.progress import Repeats

NUDGE_AT = 4
GIVE_UP_AT = 10
REMEMBERED = 32

_LABELS = ("why", "description")
_LAST_LINES, _LAST_CHARS = 30, 4000
# Clock times and durations. Other numbers may be progress, as in "41 of 90".
_TIMES = r"\d(?<!\d\d)\d{0,9}+(?:(?::\d\d){2}(?:[.,]\d+)?|(?:\.\d+)? ?(?:[mµn]?s|sec(?:ond)?s?)\b)"
_SAVED_OUTPUT = r"/output-[0-9a-f]{8}\.log"  # where a long output went: a new file each time


class FinishedCall(NamedTuple):
    """A call that has run. `changes` if a new one may mend what failed before."""

    call: ToolCall
    result: ToolResult
    changes: bool
    waited: bool


class Repetition(NamedTuple):
    """In how many turns the same calls have now failed, or given the same results."""

    turns: int = 0
    tools: str = ""
    failed: bool = False


def after_turn(before: Repeats, turn: Sequence[FinishedCall]) -> tuple[Repeats, Repetition]:
    if not turn or any(made.waited for made in turn):
        return Repeats(seen=before.seen, changes=before.changes), Repetition()
    keys = [_call_key(made.call) for made in turn]
    failures, changes, failing = _count_failures(before, keys, turn)

    # Anything new clears the counts, so they grow only in a cycle, of whatever order and length.
    key = crc32(encode(sorted(set(map(_result_key, keys, turn)))))
    seen, counts = before.seen, {key: 1}
    if key in seen:
        counts = before.counts | {key: before.counts.get(key, 0) + 1}
    else:
        seen = (*seen, key)[-REMEMBERED:]
    loop = failing
    if counts[key] > failing.turns:
        loop = Repetition(
            counts[key], ", ".join(list(dict.fromkeys(m.call.name for m in turn))[:3])
        )
    return Repeats(seen, counts, changes, failures), loop


def _count_failures(
    before: Repeats, keys: list[int], turn: Sequence[FinishedCall]
) -> tuple[dict[int, int], tuple[int, ...], Repetition]:
    """A test that fails between edits is no loop, so a change that is new clears the count."""
    failures, changes = dict(before.failures), before.changes
    failed: dict[int, str] = {}
    for key, made in zip(keys, turn, strict=True):
        if made.result.is_error:
            failed[key] = made.call.name
        elif made.changes and key not in changes:
            changes = (*changes, key)[-REMEMBERED:]
            failures.clear()
            failed.clear()
        else:
            failures.pop(key, None)
            failed.pop(key, None)
    if not failed:
        return failures, changes, Repetition()
    for key in failed:
        failures[key] = failures.pop(key, 0) + 1
    worst = max(failed, key=failures.__getitem__)
    loop = Repetition(failures[worst], failed[worst], failed=True)
    return dict(list(failures.items())[-REMEMBERED:]), changes, loop


def _arguments(call: ToolCall) -> bytes:
    arguments = call.arguments
    if call.name == "bash":
        arguments = {name: value for name, value in arguments.items() if name not in _LABELS}
    return encode(call.malformed or arguments, order="sorted")


def _call_key(call: ToolCall) -> int:
    return crc32(_arguments(call), crc32(call.name.encode()))


def _result_key(key: int, made: FinishedCall) -> int:
    text = made.result.content
    if made.call.name == "bash":
        # Only the end, where programs say how long they took: a pattern is slow on a long output.
        start, *last = ("\n" + text).rsplit("\n", _LAST_LINES)
        end = re.sub(_SAVED_OUTPUT, "", "\n".join(last))
        text = start + (re.sub(_TIMES, "", end) if len(end) <= _LAST_CHARS else end)
    for part in (text, *(image.data for image in made.result.images)):
        key = crc32(part.encode(), key)
    return key
