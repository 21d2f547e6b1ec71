"""Scrolling through text of any length. Only the paragraphs in view are ever wrapped."""

import functools
import itertools
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from subagent_client.printable import printable
from subagent_client.top.canvas import Line, Span

LONGEST_PARAGRAPH = 4_000

Position = tuple[int, int]
"""A paragraph, and one of its wrapped lines."""


def paragraphs(text: str, style: str = "none") -> list[Span]:
    return [
        (line[start : start + LONGEST_PARAGRAPH], style)
        for line in text.split("\n")
        for start in range(0, len(line) or 1, LONGEST_PARAGRAPH)
    ]


class Pager:
    def __init__(self, content: list[Span], *, follow: bool = False) -> None:
        self.content = content
        self.at_end = False
        self._follow = self._following = follow
        self._top: Position = (0, 0)
        self._width = self.height = 1
        console = Console()

        @functools.lru_cache(maxsize=512)
        def wrap(text: str, width: int) -> list[str]:
            return [line.plain for line in Text(printable(text)).wrap(console, width, tab_size=4)]

        self._wrap = wrap

    def view(self, width: int, height: int) -> list[Line]:
        """Exactly `height` lines."""
        self._width, self.height = width, max(height, 1)
        last = self._back_from((len(self.content), 0), self.height)
        self._top = last if self._following else min(self._top, last)
        self.at_end = self._top == last
        self._following = self._follow and self.at_end
        lines: list[Line] = [
            [(self._lines(paragraph)[line], self.content[paragraph][1])]
            for paragraph, line in itertools.islice(self._onward(), self.height)
        ]
        return lines + [()] * (self.height - len(lines))

    @property
    def progress(self) -> str:
        return "end" if self.at_end else f"{self._top[0] * 100 // len(self.content)}%"

    def move(self, lines: int) -> None:
        self._following = False
        if lines < 0:
            self._top = self._back_from(self._top, -lines)
        else:
            self._top = max(itertools.islice(self._onward(), lines + 1), default=self._top)

    @property
    def first_paragraph(self) -> int:
        return self._top[0]

    def reveal(self, paragraph: int) -> None:
        """Scroll no further than it takes."""
        self._following = False
        lowest = self._back_from((paragraph + 1, 0), self.height)
        self._top = min(max(self._top, lowest), (paragraph, 0))

    def jump(self, to_end: bool) -> None:
        self._top, self._following = (0, 0), to_end

    def _lines(self, paragraph: int) -> list[str]:
        return self._wrap(self.content[paragraph][0], self._width)

    def _onward(self) -> Iterator[Position]:
        first, skipped = self._top
        for paragraph in range(first, len(self.content)):
            for line in range(skipped, len(self._lines(paragraph))):
                yield paragraph, line
            skipped = 0

    def _back_from(self, start: Position, lines: int) -> Position:
        paragraph, line = min(start, (len(self.content), 0))
        line -= lines
        while line < 0 and paragraph:
            paragraph -= 1
            line += len(self._lines(paragraph))
        return paragraph, max(line, 0)
