"""docs/reference.md, generated from the Structs."""

import inspect
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import inspect as shapes

from subagent_protocol.errors import ErrorKind
from subagent_protocol.events import DATA_TYPES, Event
from subagent_protocol.methods import METHODS, Method
from subagent_protocol.wire import Params, Value, Wire

INTRODUCTION = """# Protocol reference

Generated from the Structs by `make docs`. The [protocol](protocol.md) gives the rules.

[Methods](#methods) · [Events](#events) · [Errors](#errors) · [Types](#types)

A param or field with no default is required. One with a default may be left out, and then holds it.
`T[]` is a list, and `{string: T}` an object with any keys."""

_SCALARS: dict[type[shapes.Type], str] = {
    shapes.AnyType: "any",
    shapes.BoolType: "boolean",
    shapes.FloatType: "number",
    shapes.IntType: "integer",
    shapes.NoneType: "null",
    shapes.BytesType: "base64",
    shapes.StrType: "string",
}
_BOUNDS = {
    "ge": "≥ {:,}",
    "gt": "> {:,}",
    "le": "≤ {:,}",
    "lt": "< {:,}",
    "min_length": "length ≥ {:,}",
    "max_length": "length ≤ {:,}",
}


def markdown() -> str:
    page = _Page()
    parts = [INTRODUCTION, "## Methods"]
    for name in sorted(METHODS):
        parts += page.method(METHODS[name])
    parts += ["## Events", f"Each is an `event` notification whose params are an {page.of(Event)}."]
    names: dict[type, list[str]] = {}
    for name, data in DATA_TYPES.items():
        names.setdefault(data, []).append(f"`{name}`")
    rows = [(", ".join(events), page.of(data)) for data, events in names.items()]
    parts += [_table(("Event", "`data`"), rows), "## Errors"]
    parts += [_table(("Code", "`data.kind`"), [(str(k.value), f"`{k.name}`") for k in ErrorKind])]
    return "\n\n".join(filter(None, [*parts, "## Types", *page.types()])) + "\n"


class _Page:
    """Remembers the Structs that it has linked to, so that each gets a section."""

    def __init__(self) -> None:
        self._linked: list[shapes.StructType] = []

    def of(self, annotation: Any) -> str:
        return self._name(shapes.type_info(annotation))

    def method(self, method: Method[Any, Any]) -> list[str]:
        params = shapes.type_info(method.params)
        assert isinstance(params, shapes.StructType)
        said = [method.summary, _prose(params.cls), f"Result: {self.of(method.result)}."]
        return [f"### `{method.name}`", " ".join(filter(None, said)), self._fields("Param", params)]

    def types(self) -> list[str]:
        sections: dict[str, list[str]] = {}
        for struct in self._linked:  # which grows as their fields link to more
            name = struct.cls.__name__
            if name in sections:
                raise ValueError(f"Two Structs are named {name}, so a link cannot tell them apart.")
            sections[name] = [f"### {name}", _prose(struct.cls), self._fields("Field", struct)]
        return [part for name in sorted(sections) for part in sections[name]]

    def _fields(self, heading: str, struct: shapes.StructType) -> str:
        rows = [(f"`{struct.tag_field}`", _json(struct.tag), "", "")] if struct.tag_field else []
        rows += [
            (f"`{f.encode_name}`", self._name(f.type), _default(f), " ".join(_notes(f.type)))
            for f in sorted(struct.fields, key=lambda field: not field.required)
        ]
        return _table((heading, "Type", "Default", "Notes"), rows)

    def _name(self, shape: shapes.Type) -> str:
        match shape:
            case shapes.Metadata():
                return self._name(shape.type)
            case shapes.UnionType():
                return " or ".join(map(self._name, shape.types))
            case shapes.LiteralType():
                return ", ".join(map(_json, shape.values))
            case shapes.EnumType():
                return ", ".join(_json(member.value) for member in shape.cls)
            case shapes.CollectionType():
                return f"{self._grouped(shape.item_type)}[]"
            case shapes.DictType():
                return f"{{string: {self._name(shape.value_type)}}}"
            case shapes.StructType():
                if all(known.cls is not shape.cls for known in self._linked):
                    self._linked.append(shape)
                return f"[{shape.cls.__name__}](#{shape.cls.__name__.lower()})"
        return _SCALARS[type(shape)]

    def _grouped(self, shape: shapes.Type) -> str:
        name = self._name(shape)
        return f"({name})" if " " in name else name


def _prose(struct: type) -> str:
    """Its docstring, and those of the bases that it has fields from."""
    own = [base for base in struct.__mro__[:-1] if issubclass(base, msgspec.Struct)]
    docs = [base.__doc__ for base in own if base not in (Params, Value, Wire, msgspec.Struct)]
    return " ".join(" ".join(inspect.cleandoc(doc).split()) for doc in docs if doc)


def _notes(shape: shapes.Type) -> list[str]:
    if isinstance(shape, shapes.UnionType):
        return [note for member in shape.types for note in _notes(member)]
    if isinstance(shape, shapes.Metadata):
        description = (shape.extra_json_schema or {}).get("description")
        return [*filter(None, [description]), *_notes(shape.type)]
    # 2**53 is only where JSON's integers end.
    limits = [
        form.format(int(bound) if bound == int(bound) else bound)
        for name, form in _BOUNDS.items()
        if (bound := getattr(shape, name, None)) is not None and bound != 2**53
    ]
    if pattern := getattr(shape, "pattern", None):
        limits.insert(0, "not blank" if pattern == r"\S" else f"matches `{pattern}`")
    return [", ".join(limits)] if limits else []


def _default(field: shapes.Field) -> str:
    if field.required:
        return ""
    if field.default_factory is not msgspec.NODEFAULT:
        return _json(field.default_factory())
    return "absent" if field.default in (msgspec.NODEFAULT, msgspec.UNSET) else _json(field.default)


def _json(value: object) -> str:
    return f"`{msgspec.json.encode(value).decode()}`"


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    """Leaves out empty columns, and is empty without rows."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in zip(*columns, strict=True)
    ]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]]) if lines else ""
