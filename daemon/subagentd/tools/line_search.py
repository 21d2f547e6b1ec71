"""Finding runs of whole lines, exactly if possible, in time linear in the file. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_AS_ASCII = str.maketrans(
    dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
    | dict.fromkeys(range(0x2018, 0x201C), "'")
    | dict.fromkeys(range(0x201C, 0x2020), '"')
    | dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " ")
)
# A miss reads the rest of the file, so after this many only the looser comparisons are tried.
_MAX_MISSES = 200


def _exact(line: bytes) -> bytes:
    return line[:-2] if line.endswith(b"\r\n") else line.removesuffix(b"\n")


def _plain_punctuation(line: bytes) -> bytes:
    if not line.isascii():
        text = line.decode(errors="surrogateescape").translate(_AS_ASCII)
        line = text.encode(errors="surrogateescape")
    return line.strip()


_Form = Callable[[bytes], bytes]
_FORMS: tuple[_Form, ...] = (_exact, bytes.rstrip, bytes.strip, _plain_punctuation)


class _Index:
    """The file with one character for each line, so that `str.find` does the searching."""

    def __init__(self, lines: Sequence[bytes], wanted: Iterable[bytes], form: _Form) -> None:
        codes = {key: chr(n) for n, key in enumerate({form(line) for line in wanted}, 1)}
        self._codes, self._form = codes, form
        self.text = "".join([codes.get(form(line), "\0") for line in lines])
        self._last = {code: at for at, code in enumerate(self.text)}

    def encoded(self, block: Sequence[bytes], start: int) -> str | None:
        """None if one of its lines is nowhere from `start` on."""
        codes = [self._codes[self._form(line)] for line in block]
        return "".join(codes) if all(self._last.get(c, -1) >= start for c in codes) else None


class Match(NamedTuple):
    at: int
    text: str
    block: str

    def again(self, start: int, end: int) -> int:
        """Where as good a match lies wholly between these lines, or -1."""
        return self.text.find(self.block, start, end)


class LineSearch:
    def __init__(self, lines: Sequence[bytes], wanted: Iterable[bytes]) -> None:
        """`wanted` has every line that will be looked for."""
        self._lines, self._wanted = lines, set(wanted)
        self._indexes: dict[_Form, _Index] = {}
        self._misses: Counter[_Form] = Counter()

    def find(self, block: Sequence[bytes], start: int) -> Match | None:
        """The first of the closest matches from that line on."""
        for form in _FORMS:
            if self._misses[form] > _MAX_MISSES and form is not _FORMS[-1]:
                continue
            if form not in self._indexes:
                self._indexes[form] = _Index(self._lines, self._wanted, form)
            index = self._indexes[form]
            if (encoded := index.encoded(block, start)) is not None:
                if (at := index.text.find(encoded, start)) >= 0:
                    return Match(at, index.text, encoded)
                self._misses[form] += 1
        return None
