"""Whole calls of an agent's own tools, in forms that are also ordinary data or code. Pure.

Models write these loosely, so brackets are matched and nothing is decoded.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

Schemas = Mapping[str, Mapping[str, Any]]
"""The JSON Schema of each tool's arguments, by the tool's name."""

GAP = r"\s{0,40}+"
NAME = r"[\w.-]{1,80}+"

_TOOL_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")
_LABEL = rf'"(?:id|type|role)"{GAP}:{GAP}"[\w-]{{0,80}}+"'
_OBJECT = (
    rf"""\{{{GAP}(?:{_LABEL}{GAP},{GAP}){{0,3}}["']"""
    rf"""(?:(?:{"|".join(_TOOL_KEYS)})["']{GAP}:{GAP}["']|(?:{"|".join(_ARGUMENT_KEYS)})["'])"""
)
ENVELOPE = rf"""(?:[\[\]{{}},\s]|"(?:tool_calls?|function(?:_call)?)"{GAP}:|{_LABEL}){{0,120}}+"""
"""What an API puts around a call in JSON."""
_TOKEN = (
    r"""(?s)(?:"((?:[^"\\]|\\.)*+)"?|'((?:[^'\\]|\\.)*+)'?|(\w++))"""
    rf"({GAP}[:=](?!=){GAP})?|[][(){{}}]"
)
# The other names that the built-in tools take.
_SYNONYMS = {"filepath": "path"} | dict.fromkeys(
    ("oldtext", "newtext", "oldstring", "newstring"), "edits"
)


class Span(NamedTuple):
    start: int
    end: int
    is_call: bool
    is_bare_code: bool = False
    """Nothing sets it apart from a line of a program."""


def json_calls(text: str, tools: Schemas) -> Iterator[Span]:
    objects, at = re.compile(_OBJECT), 0
    while found := objects.search(text, at):
        fields, at = _fields(text, found.start())
        key = next((key for key in _TOOL_KEYS if key in fields), "")
        name = re.match(rf"""["']({NAME})["']""", fields.pop(key, ""))
        if not name or (schema := _schema_of(name[1], tools)) is None:
            continue
        if arguments := next((fields[key] for key in _ARGUMENT_KEYS if key in fields), ""):
            if arguments[0] in "\"'":  # JSON in a string
                arguments = re.sub(r"\\(.)", lambda m: m[1].strip("nt"), arguments[1:])
            given = _fields(arguments, 0)[0]
            is_definition = {"type", "properties"} <= given.keys()
            # The shape says much here, so a slip in one parameter makes it no less a call.
            is_call = not is_definition and (
                _fits(given, schema) or bool(_plain(given) & _plain(schema.get("properties", ())))
            )
        else:
            is_call = bool(fields) and _fits(fields, schema)
        if is_call:
            yield Span(found.start(), at, True)


def code_at(text: str, start: int, tools: Schemas) -> Span | None:
    """What begins like a call of one of the tools, in Python or with the tool as a tag."""
    head = re.compile(rf"(\[|print\()?({NAME})\((?=\s*+\w+ ?=)|<({NAME})>(?={GAP}<\w+>)")
    found = head.match(text, start)
    if not found or (schema := _schema_of(found[2] or found[3], tools)) is None:
        return None
    if found[3]:
        names, end = _child_tags(text, found.end())
        is_closed = re.compile(rf"{GAP}</{re.escape(found[3])}>").match(text, end)
        return Span(start, end, bool(is_closed) and _fits(names, schema))
    given, end = _fields(text, found.end() - 1)
    is_alone = re.compile(r"(?m)[\]); ]*+(?:$|,)" if found[1] else r"(?m)[; ]*+$").match(text, end)
    is_bare = not found[1] and not found[2].startswith(("default_api.", "functions."))
    return Span(start, end, bool(is_alone) and _fits(given, schema), is_bare)


def _schema_of(name: str, tools: Schemas) -> Mapping[str, Any] | None:
    name = name.lower().removeprefix("default_api.").removeprefix("functions.")
    names = name, name.removesuffix("_file")
    return next((schema for own, schema in tools.items() if own.lower() in names), None)


def _fits(given: Iterable[str], schema: Mapping[str, Any]) -> bool:
    known = _plain(schema.get("properties", ())) | {"description"}
    return _plain(schema.get("required", ())) <= _plain(given) <= known


def _plain(names: Iterable[str]) -> set[str]:
    spelled = (str(name).lower().replace("_", "") for name in names)
    return {_SYNONYMS.get(name, name) for name in spelled}


def _fields(text: str, start: int) -> tuple[dict[str, str], int]:
    """The names and values in the brackets that open at `start`, and where those end."""
    keys: list[re.Match[str]] = []
    depth, end = 0, len(text)
    for token in re.compile(_TOKEN).finditer(text, start):
        if token[0] in "[({":
            depth += 1
        elif token[0] in "])}" and not (depth := depth - 1):
            end = token.end()
            break
        elif token[4] and depth == 1:
            keys.append(token)
    ends = [*(key.start() for key in keys[1:]), end]
    pairs = zip(keys, ends, strict=False)
    return {key[1] or key[2] or key[3] or "": text[key.end() : to] for key, to in pairs}, end


def _child_tags(text: str, at: int) -> tuple[list[str], int]:
    names, opening = [], re.compile(rf"{GAP}<(\w+)>")
    while tag := opening.match(text, at):
        if (closing := text.find(f"</{tag[1]}>", tag.end())) < 0:
            return [], len(text)
        names.append(tag[1])
        at = closing + len(tag[1]) + 3
    return names, at
