"""`{name}` in a step's text. Other braces, as in JSON or a shell command, are left alone. Pure."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from subagent_protocol.spelling import fold

ITEM = "item"
TEXT_FIELDS = ("prompt", "description", "name")
"""The only ones that are filled in."""
NAME = r"[^\W\d][\w-]*"
_PATH = rf"{NAME}(?:\.[\w-]+)*"
_PLACEHOLDER = re.compile(rf"\{{\{{(?P<escaped>{_PATH})\}}\}}|\{{(?P<path>{_PATH})\}}")


class Placeholder(NamedTuple):
    text: str
    name: str
    """Folded."""
    fields: list[str]
    is_escaped: bool
    follows_dollar: bool


class MissingField(Exception):
    pass


def find(text: str, names: Iterable[str]) -> Iterator[Placeholder]:
    known = {*names, ITEM}
    return filter(None, (_read(found, known) for found in _PLACEHOLDER.finditer(text)))


def fill(text: str, values: Mapping[str, Any]) -> str:
    """In one pass, so that braces in a value are never read. Raises MissingField."""
    by_name = {fold(name): value for name, value in values.items()}

    def replacement(found: re.Match[str]) -> str:
        if not (placeholder := _read(found, set(values))):
            return found[0]
        if placeholder.is_escaped:
            return found[0][1:-1]
        value = by_name[placeholder.name]
        for field in placeholder.fields:
            if not isinstance(value, dict) or (key := key_for(field, value)) is None:
                raise MissingField(f"has nothing for {placeholder.text}")
            value = value[key]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return _PLACEHOLDER.sub(replacement, text)


def key_for(field: str, members: Mapping[str, Any]) -> str | None:
    if field in members:
        return field
    return next((key for key in members if fold(key) == fold(field)), None)


def _read(found: re.Match[str], known: set[str]) -> Placeholder | None:
    name, *fields = (found["escaped"] or found["path"]).split(".")
    follows_dollar = found.string.endswith("$", 0, found.start())
    # `${HOME}` is the shell's, even beside an input called `home`.
    if follows_dollar and name not in known:
        return None
    return Placeholder(found[0], fold(name), fields, bool(found["escaped"]), follows_dollar)
