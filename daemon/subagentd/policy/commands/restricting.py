"""The deny or ask rule that a command line meets. As a program, it answers for a long line."""

import re
import sys
from collections import deque
from collections.abc import Sequence

import msgspec

from subagentd.policy.commands.patterns import CommandPattern, pattern_of, tidy
from subagentd.policy.commands.syntax import Script
from subagentd.policy.commands.words import COMPUTED, VARIABLE, Words, mentioned_in, program_of
from subagentd.policy.commands.wrappers import Inner, other_spellings, wrapped_by
from subagentd.policy.wildcards import fits

# Each wrapper and inner script goes over its part of the line again.
_MAX_PASSES = 12
_SPARE_CHARS = 4000
_GLOB = re.compile(r"[*?]|\[(?=[^][]++\])")

Match = tuple[int, bool]
"""The index of a specifier, and whether it is certain that the line runs what that names."""


def first_match(specifiers: Sequence[str | None], text: str) -> Match | None:
    line = _Line(text)
    for index, pattern in enumerate(map(pattern_of, specifiers)):
        if line.runs(pattern):
            return index, True
        if line.may_run(pattern):
            return index, False
    return None


class _Line:
    def __init__(self, text: str) -> None:
        self._commands: set[str] = set()
        self._statements = {text}
        self._mentioned = set(mentioned_in(text))
        self._computed: set[str] = set()
        """The commands whose very program is computed."""
        self._chars_left = _MAX_PASSES * len(text) + _SPARE_CHARS
        self._pending: deque[tuple[Inner, str]] = deque([(text, COMPUTED)])
        while self._pending and self._chars_left >= 0:
            inner, given = self._pending.popleft()
            if isinstance(inner, str):
                self._add_script(inner)
            elif inner:
                self._add_command(inner, given)
        if self._pending:
            self._computed.add(COMPUTED)
        self._mentioned |= set(map(program_of, self._mentioned))
        self._open = [each for each in self._commands if VARIABLE in each or COMPUTED in each]

    def runs(self, pattern: CommandPattern) -> bool:
        if pattern.is_for_all or any(map(pattern.matches, self._commands)):
            return True
        return pattern.has_operators and any(
            pattern.matches_statement(tidy(each)) for each in self._statements
        )

    def may_run(self, pattern: CommandPattern) -> bool:
        if any(map(pattern.could_match, self._computed)):
            return True
        return (
            not pattern.has_operators
            and any(map(pattern.could_match, self._open))
            and all(map(self._mentions, pattern.mentions))
        )

    def _mentions(self, word: str) -> bool:
        if "*" not in word:
            return word in self._mentioned
        pieces = word.split("*")
        return any(fits(pieces, each) for each in self._mentioned)

    def _add_script(self, text: str) -> None:
        self._chars_left -= len(text)
        script = Script(text)
        self._pending += script.commands
        self._pending += ((inner, COMPUTED) for inner in script.inner_scripts)
        self._statements.update(script.statements)
        if script.is_doubtful:
            self._commands.add(VARIABLE)

    def _add_command(self, words: Words, given: str) -> None:
        program = program_of(words[0])
        text = " ".join((program, *words[1:]))
        self._chars_left -= len(text) + 1
        self._commands |= {text, " ".join(words)}
        self._mentioned.update(words)
        if "=" not in words[0] and COMPUTED in (name := _GLOB.sub(COMPUTED, program)):
            self._computed.add(name)
        self._pending += (
            (inner, given) for inner in wrapped_by(words, given) + other_spellings(words)
        )


if __name__ == "__main__":
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[list[str | None], str])
    sys.stdout.buffer.write(msgspec.json.encode(first_match(*asked)))
