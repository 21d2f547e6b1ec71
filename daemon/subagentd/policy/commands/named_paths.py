"""The files that a command line plainly names. As a program, it answers for a long line."""

import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from subagentd.policy.commands.syntax import Script
from subagentd.policy.commands.words import UNKNOWN, Words, program_of
from subagentd.policy.commands.wrappers import Inner, wrapped_by

_MAX_COMMANDS = 2000
_READERS = re.compile(
    r"cat|head|tail|less|more|nl|tac|wc|sort|cut|diff|cmp|od|xxd|strings|base64|ls"
)
_WRITERS = re.compile(r"rm|rmdir|unlink|mv|tee|touch|truncate|shred|mkdir")
_COPIERS = ("cp", "install", "rsync", "ln")
# Their first operand is a pattern or a program.
_FILTERS = ("grep", "egrep", "rg", "sed", "awk", "jq")
_ONLY_TEXT = ("echo", "printf")
_IN_PLACE = re.compile(r"-[A-Za-z]*i|--in-place")


class NamedPath(NamedTuple):
    path: str
    """It may be a glob, start with `~`, or be relative to where the line starts."""
    use: Literal["read", "run", "write", "unknown"]


def paths_named(text: str) -> list[NamedPath]:
    found: dict[NamedPath, None] = {}
    pending, folder = deque[Inner]([text]), ""

    def placed(word: str) -> str:
        return word if word.startswith("~") else os.path.join(folder, word)

    for _ in range(_MAX_COMMANDS):
        if not pending:
            break
        if isinstance(inner := pending.popleft(), str):
            pending.extendleft(reversed(_steps_of(Script(inner))))
        elif len(inner) == 2 and inner[0] in ("cd", "pushd"):
            folder = placed(inner[1])
        elif inner and (wrapped := wrapped_by(inner)):
            pending.extendleft(reversed(wrapped))
        elif inner:
            found |= {
                NamedPath(placed(word), use): None for word, use in _in_command(inner) if word
            }
    return [each for each in found if not UNKNOWN.search(each.path)]


def _steps_of(script: Script) -> list[Inner]:
    """In their order, with each redirection as a command that does the same to its file."""
    steps: list[tuple[int, Inner]] = [
        (each.commands_before, ("tee" if each.writes else "cat", each.target))
        for each in script.redirections
        if not each.target.isdecimal() and each.target != os.devnull
    ]
    steps += enumerate(command.words for command in script.commands)
    return [*(step for _, step in sorted(steps, key=lambda each: each[0])), *script.inner_scripts]


def _in_command(words: Words) -> Iterator[NamedPath]:
    program = program_of(words[0])
    operands = [word for word in words[1:] if not word.startswith("-")]
    if _READERS.fullmatch(program):
        yield from (NamedPath(word, "read") for word in operands)
    elif program in ("source", "."):
        yield from (NamedPath(word, "run") for word in operands)
    elif _WRITERS.fullmatch(program):
        yield from (NamedPath(word, "write") for word in operands)
    elif program in _COPIERS:
        yield from (NamedPath(word, "read") for word in operands[:-1])
        yield from (NamedPath(word, "write") for word in operands[-1:])
    elif program in _FILTERS:
        if program == "sed" and any(map(_IN_PLACE.match, words[1:])):
            yield from (NamedPath(word, "write") for word in operands[1:])
        # An option's value would pass for the pattern, and the pattern for a file.
        yield from (NamedPath(w, "unknown") for w in operands[1:-1] if _looks_like_a_path(w))
        yield from (NamedPath(word, "read") for word in operands[1:][-1:])
    elif program == "git" and operands[:1] in (["show"], ["cat-file"]):
        yield from (NamedPath(word.partition(":")[2], "read") for word in operands[1:])
    elif program not in _ONLY_TEXT:
        values = (word.rpartition("=")[2] for word in words)
        yield from (NamedPath(word, "unknown") for word in values if _looks_like_a_path(word))


def _looks_like_a_path(word: str) -> bool:
    """In `npm run build`, the last word is no folder."""
    return "/" in word or "." in word


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(paths_named(sys.stdin.buffer.read().decode())))
