"""Results go to stdout and the rest to stderr. Nothing written here can control a terminal."""

import asyncio
import fcntl
import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TextIO
from unicodedata import combining, east_asian_width

from subagent_client.printable import one_line, printable, printable_json

LEAST_ROOM = 16
"""For the last column of a table."""


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    BAD_REQUEST = 2
    NO_DAEMON = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def write(stream: TextIO, text: str) -> None:
    print(printable(text), end="" if text.endswith("\n") else "\n", file=stream, flush=True)


def result(text: str) -> None:
    write(sys.stdout, text)


def note(text: str) -> None:
    write(sys.stderr, text)


def json_line(value: object) -> None:
    # JSON is UTF-8 whatever the locale.
    sys.stdout.buffer.write(printable_json(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def exit_when_unread() -> None:
    """End as soon as a pipe's reader leaves, as `head` does, and not at the next write."""
    out, loop = sys.stdout.fileno(), asyncio.get_running_loop()

    def leave() -> None:
        loop.remove_reader(out)
        os.dup2(os.open(os.devnull, os.O_WRONLY), out)  # for the flush at exit
        sys.exit(ExitStatus.CLOSED_PIPE)

    # The writing end of a pipe counts as readable only once the other end is closed.
    only_writes = fcntl.fcntl(out, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    if only_writes and stat.S_ISFIFO(os.fstat(out).st_mode):
        loop.add_reader(out, leave)


def table(rows: Sequence[Sequence[str]], width: int = 1000) -> None:
    """Align the columns, and shorten the last one to fit `width`."""
    leading = [[one_line(cell) for cell in row[:-1]] for row in rows]
    widths = [column_width(column) for column in zip(*leading, strict=True)]
    room = max(width - sum(widths), LEAST_ROOM)
    lines = []
    for cells, row in zip(leading, rows, strict=True):
        padded = [c + " " * (size - _cells(c)) for c, size in zip(cells, widths, strict=True)]
        lines.append("".join([*padded, shorten(row[-1], room)]).rstrip())
    result("\n".join(lines))


def fields(values: Mapping[str, object]) -> None:
    table([(name, str(value)) for name, value in values.items() if value is not None])


def column_width(cells: Iterable[str]) -> int:
    """With the gap after it."""
    return max(map(_cells, cells)) + 2


def shorten(text: str, width: int) -> str:
    """One line of at most `width` cells."""
    line = one_line(text, width)
    while _cells(line) > width:
        line = line[:-2] + "…"
    return line


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(char) in "WF") for char in text if not combining(char))
