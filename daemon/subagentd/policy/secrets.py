"""Hiding secrets in what a server, a program or a file says."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from subagentd.policy.access import Denied
from subagentd.policy.secret_shapes import (
    FINDERS,
    Finder,
    Span,
    unfinished_key,
)

MARKER = "<hidden>"
CONTEXT_CHARS = 8192
"""How much text to keep beyond a cut, so that a secret which lies across it is still known."""

TAGGED_MARKER = re.compile(r"<hidden:[0-9a-f]{8}>")
# A model may drop the tag, miscopy it or escape the brackets.
_LIKE_A_MARKER = re.compile(
    r"(?:<|&lt;|\\u003c)hidden(?::[\w.]{,16}>?|>|&gt;)|hidden:[0-9a-f]{8}\b"
)
# With a key, a tag is no help in guessing a weak password.
_TAG_KEY = os.urandom(16)
# One search holds the GIL to its end.
_BLOCK_CHARS = 1 << 16


class Secrets:
    def __init__(
        self, values: Iterable[str], *, shortest: int = 8, short_words: bool = False
    ) -> None:
        """A value under `shortest` characters, such as "x", is apt to be part of ordinary text.

        It is left alone, or with `short_words` hidden where it is a whole word.
        """
        spellings = {
            spelling
            for value in values
            if value and (short_words or len(value) >= shortest)
            for spelling in _spellings(value)
        }
        # Longest first, since one may hold another.
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._shortest = shortest

    def hide(self, text: str) -> str:
        """Call it before the text is cut, or a secret's start may remain."""
        if any(spelling in text for spelling in self._spellings):
            return self._pattern.sub(MARKER, text)
        return text

    def split(self, text: str) -> tuple[str, str]:
        """Of a stream's text: what can be shown, and an end that may yet become a secret.

        Put that end before the next piece, or `hide` it if the stream is over.
        """
        starts = set(_unfinished(text, self._spellings))
        for found in self._pattern.finditer(text) if starts else ():
            starts -= set(range(found.start() + 1, found.end()))
        cut = min(starts, default=len(text))
        return self.hide(text[:cut]), text[cut:]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(
            "|".join(
                re.escape(s) if len(s) >= self._shortest else rf"(?<!\w){re.escape(s)}(?!\w)"
                for s in self._spellings
            )
        )


class Known(NamedTuple):
    value: str
    name: str = ""
    """If given, the value is an ordinary word, and secret only where it is assigned to this."""


class Mask:
    """Hides known values and well-known shapes, each behind a marker that can be turned back."""

    def __init__(self, known: Iterable[Known] = ()) -> None:
        finders: dict[str, list[Finder]] = {}
        for value, name in known:
            if name:
                finders.setdefault(name, []).append(_assignments(name, value))
            else:
                for spelling in {*_spellings(value), quote(value, safe="", errors="replace")}:
                    finders.setdefault(spelling, []).append(_occurrences(spelling))
        self._known = finders
        self._known_search = _Search(finders) if finders else None

    def hide(self, text: str, start: int = 0, end: int | None = None) -> str:
        """That part of the text, without any part of a secret. Every line stays a line."""
        end = len(text) if end is None else end
        parts: list[str] = []
        for first, last in self._spans(text):
            if first < end and last > start:
                parts += text[start:first], _marker(text[first:last])
                start = last
        return "".join([*parts, text[start:end]])

    def hide_tail(self, text: str, most_bytes: int) -> str:
        """Of text that was kept with CONTEXT_CHARS more bytes than are to be shown."""
        shown = _encoded(text)[-most_bytes:].decode(errors="ignore")
        return self.hide(text, len(text) - len(shown))

    def split(self, text: str) -> tuple[str, str]:
        """As `Secrets.split`."""
        end = text[-CONTEXT_CHARS:]
        cues = [*FINDERS, *self._known, "-----BEGIN "]
        # A cue, and what follows it on its line, may still grow into a secret.
        line = end.rfind("\n") + 1
        starts = [*_unfinished(end, cues), *(end.find(cue, line) for cue in cues), len(end)]
        cut = min(at for at in (*starts, unfinished_key(end)) if at is not None and at >= 0)
        if cut < len(end):
            cut = max(end.rfind(" ", 0, cut), end.rfind("\n", 0, cut)) + 1
        cut += len(text) - len(end)
        cut = next((first for first, last in self._spans(text) if first < cut < last), cut)
        return self.hide(text, end=cut), text[cut:]

    def restore(self, text: str, original: str) -> str:
        """Text for a file, with the secrets of that file's `original` in place of their markers.

        Raises Denied for any other marker, so a secret is neither lost nor copied elsewhere.
        """
        secrets = [original[first:last] for first, last in self._spans(original)]
        values = {_marker(secret): secret for secret in secrets}
        markers = set((_LIKE_A_MARKER if values else TAGGED_MARKER).findall(text))
        if strange := [m for m in sorted(markers - values.keys()) if m not in original]:
            raise Denied(
                f"Nothing was written: {strange[0]} is a mask, and stands for no secret that is "
                "in this file now. To keep a secret, read the file again and copy its mask "
                "exactly. To copy one from another file, use bash (cp, grep >>)."
            )
        return TAGGED_MARKER.sub(lambda found: values.get(found[0], found[0]), text)

    def _spans(self, text: str) -> list[Span]:
        """In order and apart."""
        spans: list[Span] = []
        for at in range(0, len(text), _BLOCK_CHARS):
            start = max(0, at - CONTEXT_CHARS)
            block = text[start : at + _BLOCK_CHARS + CONTEXT_CHARS]
            data = _encoded(block)
            finders = {FINDERS[cue] for cue in _SHAPE_SEARCH.cues_in(data)}
            if self._known_search:
                finders.update(*(self._known[cue] for cue in self._known_search.cues_in(data)))
            for find in finders:
                found = ((start + first, start + last) for first, last in find(block))
                spans += (span for span in found if at <= span[0] < at + _BLOCK_CHARS)
        return _merged(spans) if spans else spans


def has_marker(text: str) -> bool:
    return "hidden" in text and bool(_LIKE_A_MARKER.search(text))


def refuse_markers(text: str) -> None:
    """For what goes to a program, where a mask would be taken for the value."""
    if found := TAGGED_MARKER.search(text):
        raise Denied(
            f"Nothing was run: {found[0]} is a mask, not the secret. Commands see real values, so "
            "name the variable or the file instead, as in `. ./.env; tool $NAME`. "
            "To change a file around a mask, use your tool for editing files."
        )


class _Search:
    """Looks for many strings in one pass, a hundred times faster than `re`."""

    def __init__(self, cues: Iterable[str]) -> None:
        self._cues = list(cues)
        self._automaton = BytesAhoCorasick(map(_encoded, self._cues), MatchKind.LeftmostLongest)

    def cues_in(self, data: bytes) -> set[str]:
        return {self._cues[found[0]] for found in self._automaton.find_matches_as_indexes(data)}


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


_SHAPE_SEARCH = _Search(FINDERS)


def _marker(secret: str) -> str:
    return f"<hidden:{hashlib.blake2s(_encoded(secret), digest_size=4, key=_TAG_KEY).hexdigest()}>"


def _spellings(value: str) -> set[str]:
    return {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}


def _unfinished(text: str, wholes: Iterable[str]) -> Iterator[int]:
    """Where the text ends in the start of one of these."""
    for whole in wholes:
        start = max(len(text) - len(whole), -1)
        while (start := text.find(whole[0], start + 1)) >= 0:
            if whole.startswith(text[start:]):
                yield start


def _occurrences(value: str) -> Finder:
    def find(text: str) -> Iterator[Span]:
        end = 0
        while (start := text.find(value, end)) >= 0:
            yield start, (end := start + len(value))

    return find


def _assignments(name: str, value: str) -> Finder:
    pattern = rf"""{re.escape(name)}["']?[ \t]*+[=:][ \t]*+["']?({re.escape(value)})(?!\w)"""
    return lambda text: (found.span(1) for found in re.finditer(pattern, text))


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first < merged[-1][1]:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged
