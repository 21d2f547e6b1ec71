"""How each field of a workflow file is read. A reader raises InvalidValue."""

import json
import re
from collections.abc import Callable
from typing import Any, get_args

from subagent_protocol.environment import is_secret
from subagent_protocol.wire import ThinkingLevel
from subagentd.config.formats import field_values
from subagentd.config.formats.field_values import (
    FLAGS,
    InvalidValue,
    choice,
    dollars,
    flag,
    items,
    keyword,
)
from subagentd.config.formats.yaml_values import Unquoted

Reader = Callable[[Any], Any]

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_TEXT_KEYWORDS = ("title", "description", "pattern", "format", "required", "type", "$comment")
_FLAG_KEYWORDS = ("additionalProperties", "unevaluatedProperties", "uniqueItems", "items")
_VALUE_KEYWORDS = ("enum", "const", "default", "examples")


def text(value: object) -> str:
    if not (found := field_values.text(value)):
        raise InvalidValue("is empty")
    return str(found)


def whole_number(value: object) -> int:
    """The params of a spawn have the bounds."""
    return field_values.count(value, 10**14)


def thinking(value: object) -> str:
    levels = {word: "off" for word, is_on in FLAGS.items() if not is_on}
    names = get_args(ThinkingLevel)
    return choice(value, levels | {name: name for name in names}, f"one of {', '.join(names)}")


def isolation(value: object) -> str:
    options = {word: "worktree" if is_on else "off" for word, is_on in FLAGS.items()}
    return choice(value, options | {"worktree": "worktree", "none": "off"}, "worktree or off")


def variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or any(isinstance(v, list | dict) for v in value.values()):
        raise InvalidValue("must have a `NAME: value` line for each variable")
    env = {str(name): str(given or "") for name, given in value.items()}
    if secret := next((name for name, given in env.items() if is_secret(name, given)), None):
        raise InvalidValue(f"has {secret}, which looks secret; export it and name it in `passEnv`")
    return env


def schema(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidValue("must be a JSON Schema, such as {type: array, items: {type: string}}")
    return dict(_typed(value, "", None))


def _typed(value: Any, key: str, kind: Any) -> Any:
    """An unquoted word gets the type that its keyword needs: among strings, `no` stays text."""
    if isinstance(value, dict):
        return {str(name): _typed(each, name, value.get("type")) for name, each in value.items()}
    if isinstance(value, list):
        return [_typed(each, key, kind) for each in value]
    if value is None:
        return "null" if key == "type" else None
    kinds = (kind if isinstance(kind, list) else [kind]) if key in _VALUE_KEYWORDS else []
    is_bare = isinstance(value, Unquoted) or key in _FLAG_KEYWORDS or key.startswith(("min", "max"))
    if not is_bare or key in _TEXT_KEYWORDS or "string" in kinds:
        return str(value)
    if (key in _FLAG_KEYWORDS or kinds == ["boolean"]) and keyword(value) in FLAGS:
        return flag(value)
    return json.loads(value.lower()) if _JSON_SCALAR.fullmatch(value.lower()) else str(value)


LIMITS: dict[str, Reader] = {
    "maxCostUsd": dollars,
    **dict.fromkeys(("maxTokens", "maxConcurrent", "maxItems"), whole_number),
}
SPAWN_PARAMS: dict[str, Reader] = {
    **dict.fromkeys(("prompt", "description", "name", "type", "model", "runner"), text),
    **dict.fromkeys(("check", "base", "cwd", "engine"), text),
    **dict.fromkeys(
        ("noCheck", "merge", "fix", "network", "approveAll", "includeUncommitted"), flag
    ),
    **dict.fromkeys(("maxTurns", "maxTokens", "maxSeconds", "checkAttempts"), whole_number),
    **dict.fromkeys(("fallbackModels", "models"), items),
    "attempts": whole_number,
    "maxCostUsd": dollars,
    "thinking": thinking,
    "isolation": isolation,
    "env": variables,
    "outputSchema": schema,
}
STEP_FIELDS: dict[str, Reader] = {
    "after": items,
    "each": text,
    "baseFrom": text,
    "projectCheck": flag,
}
