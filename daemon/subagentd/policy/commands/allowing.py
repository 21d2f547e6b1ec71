"""Whether allow rules cover all of a command line. Pure.

It goes by what may appear, as a grant's prefix does, so nothing is allowed through a misreading.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from subagentd.policy.commands.patterns import CommandPattern, pattern_of
from subagentd.policy.commands.words import ASSIGNMENT, Words, program_of
from subagentd.policy.commands.wrappers import wrapped_by
from subagentd.policy.prefixes import plain_commands

_HARMLESS_VARIABLE = re.compile(
    r"(CI|NODE_ENV|NO_COLOR|FORCE_COLOR|TERM|COLUMNS|TZ|LANG|LC_ALL|RUST_LOG|RUST_BACKTRACE"
    r"|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|CGO_ENABLED|GOOS|GOARCH)=[\w.,:=-]*"
)
_NUMBER = re.compile(r"[\d.]+[smhd]?")
# They change what the next command means, or evaluate their arguments.
_SHELL_STATE = re.compile(
    "export|declare|typeset|local|readonly|unset|read|mapfile|readarray|getopts|let|set|shopt"
    "|alias|hash|enable|compgen|complete|bind|fc|jobs|wait|for|select|case|function"
)
_RISKY_OPTIONS = {
    "find": ("-delete", "-fprint", "-fls"),
    **dict.fromkeys(("printf", "test", "["), ("-v",)),
}


def is_allowed(specifiers: Sequence[str | None], line: str) -> bool:
    patterns = [pattern_of(specifier) for specifier in specifiers]
    if any(each.is_for_all or (each.is_exact and each.text == line.strip()) for each in patterns):
        return True
    commands = plain_commands(line)
    return bool(commands) and all(_is_covered(patterns, tuple(words)) for words in commands)


def _is_covered(patterns: list[CommandPattern], words: Words) -> bool:
    spellings = {words, _without_harmless_start(words)} - {()}
    return any(_covers(pattern, each) for pattern in patterns for each in spellings)


def _without_harmless_start(words: Words) -> Words:
    at = sum(1 for _ in takewhile(_HARMLESS_VARIABLE.fullmatch, words))
    while True:
        match words[at : at + 3]:
            case ("nice", "-n", number) if _NUMBER.fullmatch(number):
                at += 3
            case ("timeout", number, _) if _NUMBER.fullmatch(number):
                at += 2
            case ("time" | "nice" | "nohup", program, *_) if not program.startswith("-"):
                at += 1
            case _:
                return words[at:]


def _covers(pattern: CommandPattern, words: Words) -> bool:
    if not pattern.matches_words(words):
        return False
    if pattern.is_exact:
        return True
    # A wildcard may stand for arguments, but not for a variable or for a command that is wrapped.
    written = sum(1 for _ in takewhile(lambda word: "*" not in word, pattern.words))
    while inner := wrapped_by(words):
        if len(inner) > 1 or isinstance(inner[0], str) or program_of(words[0]) == "find":
            return False
        # xargs is given one more word, which stands for its items.
        written -= len(words) - len(inner[0]) + (program_of(words[0]) == "xargs")
        if written < 1 or not (words := inner[0]):
            return False
    program = program_of(words[0])
    is_risky = any(word.startswith(_RISKY_OPTIONS.get(program, ())) for word in words)
    return not (is_risky or _SHELL_STATE.fullmatch(program) or ASSIGNMENT.match(words[0]))
