"""YAML as text, lists and mappings, within limits. No scalar is typed, so `off` stays `off`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_DEPTH = 20
MAX_VALUES = 10_000
MAX_CHARS = 1 << 20
_NULLS = ("", "~", "null", "Null", "NULL")


class InvalidYaml(Exception):
    def __init__(self, line: int | None = None) -> None:
        self.line = line


class YamlRefused(Exception):
    """Valid YAML, perhaps, that is not to be read in any other way either."""

    def __init__(self, message: str, line: int) -> None:
        self.message, self.line = message, line


class YamlField(NamedTuple):
    key: str
    value: Any
    line: int


class YamlMapping(dict[str, Any]):
    """One that knows its members' lines."""

    def __init__(self, pairs: list[YamlField]) -> None:
        super().__init__((pair.key, pair.value) for pair in pairs)
        self.pairs = pairs


class Unquoted(str):
    """Text that was written bare, and so may stand for a number or a boolean."""


def load_fields(text: str, first_line: int, *, marked: bool = False) -> list[YamlField]:
    """The members of a mapping, in order, with any that repeat a key.

    With `marked`, values are YamlMapping and Unquoted where those apply.
    """
    import yaml

    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        return _Builder(events, first_line, marked).document()
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InvalidYaml from error


class _Builder:
    """Works on events, because a loader builds all of a hostile document before it can be seen."""

    def __init__(self, events: Iterator[Any], first_line: int, marked: bool) -> None:
        self._events = events
        self._marked = marked
        self._first_line = first_line
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._chars = 0

    def document(self) -> list[YamlField]:
        _, start = next(self._events), next(self._events)
        if _kind(start) == "StreamEnd":
            return []
        if _kind(next(self._events)) != "MappingStart":
            raise InvalidYaml
        pairs = self._pairs(1)
        _, end = next(self._events), next(self._events)
        if _kind(end) != "StreamEnd":
            raise InvalidYaml
        return pairs

    def _pairs(self, depth: int) -> list[YamlField]:
        pairs: list[YamlField] = []
        merged: list[YamlField] = []
        while _kind(event := next(self._events)) != "MappingEnd":
            key, value = self._value(event, depth), self._value(next(self._events), depth)
            if not isinstance(key, str):
                raise InvalidYaml(self._line(event))
            if key == "<<" and isinstance(value, dict):
                members = (YamlField(*member, self._line(event)) for member in value.items())
                (merged if self._marked else pairs).extend(members)
            else:
                pairs.append(YamlField(str(key), value, self._line(event)))
        own = {pair.key for pair in pairs}
        return pairs + [pair for pair in merged if pair.key not in own]

    def _value(self, event: Any, depth: int) -> Any:
        kind, values, chars = _kind(event), self._values, self._chars
        if depth > MAX_DEPTH:
            raise YamlRefused(f"is nested more than {MAX_DEPTH} deep", self._line(event))
        if kind == "Alias":
            if event.anchor not in self._anchors:
                raise InvalidYaml(self._line(event))
            value, values, chars = self._anchors[event.anchor]
            self._count_towards_limits(event, values, chars)
            return value
        # Read as a tag, the `!Bash` of `tools: !Bash` would vanish.
        if event.tag and event.tag.startswith("!"):
            raise InvalidYaml(self._line(event))
        self._count_towards_limits(event, 1, len(event.value.encode()) if kind == "Scalar" else 0)
        if kind == "Scalar":
            value = None if not event.style and event.value in _NULLS else event.value
            if self._marked and value and not event.style:
                value = Unquoted(value)
        elif kind == "SequenceStart":
            value = []
            while _kind(item := next(self._events)) != "SequenceEnd":
                value.append(self._value(item, depth + 1))
        else:
            value = {}
            for key, member, line in (pairs := self._pairs(depth + 1)):
                if value.setdefault(key, member) != member:
                    raise YamlRefused("repeats a nested key with another value; keep one", line)
            if self._marked:
                value = YamlMapping(pairs)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values, self._chars - chars
        return value

    def _count_towards_limits(self, event: Any, values: int, chars: int) -> None:
        self._values += values
        self._chars += chars
        if self._values > MAX_VALUES or self._chars > MAX_CHARS:
            message = f"expands to over {MAX_VALUES:,} values or 1 MiB"
            message = message if self._marked else f"has frontmatter that {message}"
            raise YamlRefused(message, self._line(event))

    def _line(self, event: Any) -> int:
        return self._first_line + int(event.start_mark.line)


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")
