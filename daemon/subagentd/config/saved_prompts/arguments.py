"""Putting arguments into a saved prompt, in one pass, so that they stay text. Pure."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

Dialect = Literal["claude", "pi"]

MAX_CHARS = 16 << 20
# A quote groups only whole words, so an apostrophe is a letter like any other.
_WORD = re.compile(r""""([^"]*+)"(?!\S)|'([^']*+)'(?!\S)|(\S++)""")
_CLAUDE = re.compile(
    r"(?P<escape>\\)?\$(?:ARGUMENTS\[(?P<index>[0-9]{1,4})\]|(?P<short>[0-9]{1,4})(?!\w)"
    r"|(?P<all>ARGUMENTS)|\{(?P<variable>CLAUDE_PROJECT_DIR)\}|(?P<name>[A-Za-z_]\w*))"
)
_PI = re.compile(
    r"\$(?:(?P<bare>[0-9]{1,4}|@|ARGUMENTS)"
    r"|\{(?P<braced>[0-9]{1,4}|@|ARGUMENTS):-(?P<default>[^{}]*+)\}"
    r"|\{@:(?P<start>[0-9]{1,4})(?::(?P<count>[0-9]{1,4}))?\})"
)


def substituted(
    body: str, typed: str, dialect: Dialect, names: Sequence[str] = (), project: str = ""
) -> str:
    """Arguments that no placeholder takes are added at the end. Raises ValueError if too long."""
    filler = _Filler(typed, names, project)
    pattern, value_of = (_CLAUDE, filler.claude) if dialect == "claude" else (_PI, filler.pi)
    text = pattern.sub(_bounded(value_of), body)
    return f"{text}\n\nARGUMENTS: {typed}" if typed and not filler.used else text


def _bounded(value_of: Callable[[re.Match[str]], str]) -> Callable[[re.Match[str]], str]:
    room = MAX_CHARS

    def counted(found: re.Match[str]) -> str:
        nonlocal room
        if (room := room - len(value := value_of(found))) < 0:
            raise ValueError(f"would be over {MAX_CHARS:,} characters with these arguments")
        return value

    return counted


class _Filler:
    def __init__(self, typed: str, names: Sequence[str], project: str) -> None:
        self.used = False
        self._typed = typed
        self._words = ["".join(groups) for groups in _WORD.findall(typed)]
        self._names = names
        self._project = project

    def claude(self, found: re.Match[str]) -> str:
        """Counts from 0. A number with no argument stays, as it may be a price."""
        if (name := found["name"]) and name not in self._names:
            return found[0]
        if found["escape"]:
            return found[0][1:]
        if found["variable"]:
            return self._project
        if found["all"]:
            self.used = True
            return self._typed
        index = self._names.index(name) if name else int(found["index"] or found["short"])
        return self._take(index, index + 1, "" if name else found[0])

    def pi(self, found: re.Match[str]) -> str:
        """Counts from 1."""
        if found["start"]:
            start = max(int(found["start"]) - 1, 0)
            return self._take(start, start + int(found["count"]) if found["count"] else None, "")
        which, default = found["bare"] or found["braced"], found["default"] or ""
        if not which.isdigit():
            return self._take(0, None, default)
        return self._take(max(int(which) - 1, 0), int(which), default)

    def _take(self, start: int, end: int | None, otherwise: str) -> str:
        if not (words := self._words[start:end]):
            return otherwise
        self.used = True
        return " ".join(words)
