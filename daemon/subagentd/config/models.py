"""Reading models.json. Its shape is Pi's, and fields that we do not use are ignored."""

import re
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, inspect

from subagent_protocol.spelling import fold
from subagent_protocol.wire import NonBlank
from subagentd.config.formats.json_file import BadFile, read_object

Price = Annotated[float, Meta(ge=0, le=1e9)]
Tokens = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600)]
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_COMMAND_VARIABLE = re.compile(
    r"(?:\$\{?|\b(?:printenv|getenv|environ(?:\.get)?|process\.env)\W+)([A-Za-z_]\w*)", re.ASCII
)
# Tools need these, and they hold no key.
_ORDINARY_VARIABLE = re.compile(
    r"PATH|HOME|USER|LOGNAME|UID|HOSTNAME|SHELL|PWD|TMPDIR|TERM|TZ|LANG|DISPLAY|EDITOR|VIRTUAL_ENV"
    r"|(LC|XDG)_\w+|\w+_(HOME|DIR)"
)


class Entry(Struct, rename="camel", frozen=True):
    pass


class Rates(Entry, frozen=True):
    """US dollars a million tokens. A cache rate that is left out is the input rate."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None
    input_tokens_above: int = 0


class Prices(Rates, frozen=True):
    tiers: tuple[Rates, ...] = ()


class Compat(Entry, frozen=True):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None


class Endpoint(Entry, frozen=True, kw_only=True):
    """What a provider sets for all its models, and a model may set for itself."""

    api: str | None = None
    base_url: str | None = None
    headers: dict[str, str] = {}
    compat: Compat = Compat()

    def __post_init__(self) -> None:
        if not all(map(HEADER_NAME.fullmatch, self.headers)):
            raise ValueError("A name in `headers` is not a valid HTTP header name")


class ModelEntry(Endpoint, frozen=True):
    id: NonBlank
    type: str = "chat"
    context_window: Tokens | None = None
    max_tokens: Tokens | None = None
    reasoning: bool | None = None
    thinking_level_map: dict[str, str | None] = {}
    input: tuple[str, ...] | None = None
    cost: Prices | None = None


class RequestLimits(Struct, frozen=True):
    """A provider's own timeouts and number of retries. None stands for the default."""

    connect_timeout_seconds: float | None = None
    idle_timeout_seconds: float | None = None
    retries: int | None = None


class ProviderEntry(Endpoint, frozen=True):
    api_key: str | None = None
    max_concurrent: Annotated[int, Meta(gt=0)] | None = None
    connect_timeout_seconds: Seconds | None = None
    idle_timeout_seconds: Seconds | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] | None = None
    models: tuple[ModelEntry, ...] = ()


class ModelsFile(Struct, frozen=True):
    """A broken provider keeps its place, as the text of its fault."""

    providers: dict[str, ProviderEntry | str] = {}
    secret_variables: frozenset[str] = frozenset()


def read_models(path: Path) -> ModelsFile:
    """Blocks. Raises BadFile if the file as a whole is unusable."""
    content = read_object(path)
    content.pop("$schema", None)
    found = [value for key, value in content.items() if fold(key) == "providers"]
    entries = found[0] if found else {}
    if not isinstance(entries, dict) or (content and len(found) != 1):
        raise BadFile(path, 'needs one "providers" object at its top level')
    shape = inspect.type_info(ProviderEntry)
    providers: dict[str, ProviderEntry | str] = {}
    for name, entry in entries.items():
        try:
            if not name or "/" in name:
                raise ValueError("A provider's name cannot be empty or hold a slash")
            providers[name] = msgspec.convert(_normalise(entry, shape), ProviderEntry, strict=False)
        except (msgspec.ValidationError, ValueError) as error:
            providers[name] = f"{path}: providers.{name}: {error}"
    return ModelsFile(providers, _secret_variables(entries))


def _normalise(value: Any, shape: inspect.Type) -> Any:
    """Respell and trim. Ignored as unknown, a `baseURL` would send prompts to another address."""
    if isinstance(shape, inspect.UnionType):
        shape = shape.types[0]  # the other one is None
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list) and isinstance(shape, inspect.VarTupleType):
        return [_normalise(item, shape.item_type) for item in value]
    if not (isinstance(value, dict) and isinstance(shape, inspect.StructType)):
        return value
    fields = {fold(field.name): field for field in shape.fields}
    tidied: dict[str, Any] = {}
    for key, item in value.items():
        if item is not None and (field := fields.get(fold(key))):
            item = _normalise(item, field.type)
            if field.encode_name in tidied and tidied[field.encode_name] != item:
                raise ValueError(f"`{field.encode_name}` is given twice, once as `{key}`; keep one")
            tidied[field.encode_name] = item
    return tidied


def _secret_variables(entries: dict[str, Any]) -> frozenset[str]:
    """Taken from the raw JSON, so that a broken entry's key is kept from tools too."""
    names: set[str] = set()
    stack: list[tuple[Any, bool]] = [(entries, False)]
    while stack:
        value, secret = stack.pop()
        if isinstance(value, dict):
            for key, item in value.items():
                stack.append((item, secret or fold(key) in ("apikey", "headers")))
        elif isinstance(value, list):
            stack += [(item, secret) for item in value]
        elif secret and isinstance(value, str):
            is_command = value.lstrip().startswith("!")
            names.update(
                _COMMAND_VARIABLE.findall(value)
                if is_command
                else Template(value).get_identifiers()
            )
    return frozenset(name for name in names if not _ORDINARY_VARIABLE.fullmatch(name))
