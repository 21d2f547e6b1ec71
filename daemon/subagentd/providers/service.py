"""Where a preset's model is served, and which of the caller's variables are meant for it."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.config.keys import header_safe
from subagentd.config.models import HEADER_NAME

Env = Mapping[str, str]


class Service(Struct, frozen=True):
    base_url: str
    source: str
    """Where the address came from, in words."""
    api: str
    key_variables: tuple[str, ...] = ()
    """The first that is set wins."""
    header_variables: dict[str, str | None] = {}
    """The header that each fills, or None for one that holds `Name: value` lines."""
    bearer: Literal["always", "commands", "never"] = "never"
    """Which keys go as bearer tokens on the Messages API, and not in x-api-key."""
    login: tuple[str, ...] = ()
    """The arguments of `clouds.print_token`, for when there is no key."""
    model_fields: dict[str, str] | None = None
    url: str | None = None


class Header(Struct, frozen=True):
    value: str
    source: str
    """Where it came from, in words."""
    variable: str | None = None


def first_set(env: Env, names: Iterable[str]) -> str | None:
    return next((name for name in names if env.get(name, "").strip()), None)


def is_on(env: Env, name: str) -> bool:
    return env.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def headers_from(env: Env, variables: Mapping[str, str | None]) -> dict[str, Header]:
    """By their names in lower case. A later variable wins."""
    headers = {}
    for variable, header in variables.items():
        text = env.get(variable, "")
        for line in [f"{header}:{text}"] if header else text.split("\n"):
            name, _, value = map(str.strip, line.partition(":"))
            if not value:
                continue
            if not HEADER_NAME.fullmatch(name):
                message = f"${variable} must hold one `Name: value` on each line."
                raise RpcError(ErrorKind.badConfig, message)
            value = header_safe(value, f"${variable}")
            headers[name.lower()] = Header(value, f"a header in ${variable}", variable)
    return headers
