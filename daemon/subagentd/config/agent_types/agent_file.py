"""An agent file's fields as an AgentType. A restriction that cannot be read refuses the file."""

import contextlib
import re
import unicodedata
from collections.abc import Callable
from typing import Any, Literal, get_args

from subagent_protocol.agent_types import Source
from subagent_protocol.errors import quote
from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagent_protocol.wire import ThinkingLevel
from subagentd.config.agent_types.definition import BUDGETS, AgentType, Lockable, MemoryScope
from subagentd.config.agent_types.tool_limits import TOOL_NAMES, ToolLimits
from subagentd.config.formats import field_values as values
from subagentd.config.formats.field_values import FLAGS, InvalidValue, keyword, misspelling_of
from subagentd.config.formats.frontmatter import Document
from subagentd.config.formats.json_file import BadFile
from subagentd.config.formats.yaml_values import YamlField

MAX_NAME_CHARS = 200
_OFF = ("none", "off", "no", "false")
_LOCKABLE = {fold(name): name for name in get_args(Lockable)}


def valid_name(value: object) -> str:
    name = unicodedata.normalize("NFC", " ".join(values.text(value).split()))
    if len(name) > MAX_NAME_CHARS or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InvalidValue(
            f"must be at most {MAX_NAME_CHARS} characters, with no control character"
        )
    return name


def _one_of(words: tuple[str, ...], **others: Any) -> Callable[[object], Any]:
    options = {word: word for word in words} | others
    return lambda value: values.choice(value, options, f"{', '.join(words[:-1])} or {words[-1]}")


def _model(value: object) -> str | None:
    return None if keyword(value) == "inherit" else values.text(value) or None


def _check(value: object) -> str:
    """`false` is a command like any other."""
    return "" if keyword(value) in ("none", "off", "no") else values.text(value)


def _attempts(value: object) -> int:
    with contextlib.suppress(InvalidValue):
        if attempts := values.count(value, 100):
            return attempts
    raise InvalidValue("must be a whole number from 1 to 100")


def _skills(value: object) -> bool | tuple[str, ...]:
    switches = FLAGS | {"all": True, "*": True, "none": False}
    if keyword(value) in switches:
        return switches[keyword(value)]
    if isinstance(value, list):
        return tuple(values.text(name) for name in value if name) or False
    return tuple(values.items(value)) or False


def _subagents(value: object) -> tuple[str, ...]:
    names = _skills(value)  # the same forms: all, none or a list
    return ("*",) * names if isinstance(names, bool) else names


def _locked(value: object) -> bool | frozenset[str]:
    switches = FLAGS | {"all": True, "none": False}
    if keyword(value) in switches:
        return switches[keyword(value)]
    shown = "true, or some of model, thinking, max_turns, inherit_context, background, isolation"
    # A caller cannot override the other fields anyway.
    options = {key: _LOCKABLE.get(fold(field), "") for key, field in _KEYS.items()}
    return frozenset(values.choice(item, options, shown) for item in values.items(value)) - {""}


_READERS: dict[str, Callable[[Any], Any]] = {
    "name": valid_name,
    "description": values.text,
    "display_name": values.text,
    "color": values.text,
    "model": _model,
    "thinking": _one_of(get_args(ThinkingLevel), inherit=None, **dict.fromkeys(_OFF, "off")),
    "max_turns": values.count,
    "max_cost_usd": values.dollars,
    "max_tokens": lambda value: values.count(value, 10**12),
    "max_seconds": lambda value: values.count(value, 10**9),
    "check": _check,
    "check_attempts": _attempts,
    "merge": values.flag,
    "fix": values.flag,
    "prompt_mode": _one_of(("append", "replace")),
    "inherit_context": values.flag,
    "background": values.flag,
    "isolation": _one_of(("worktree", "off"), **dict.fromkeys(_OFF, "off")),
    "runner": lambda value: values.text(value) or None,
    "engine": lambda value: values.text(value) or None,
    "network": values.flag,
    "allowed_subagents": _subagents,
    "enabled": values.flag,
    "disabled": values.flag,
    "locked": _locked,
    "skills": _skills,
    "inherit_skills": _skills,
    "memory": _one_of(get_args(MemoryScope), **dict.fromkeys(_OFF)),
}
_LIMITS: dict[str, Callable[[ToolLimits, Any], None]] = {
    "tools": ToolLimits.allow,
    "disallowed_tools": ToolLimits.deny,
    "permission_mode": ToolLimits.permission_mode,
    "permission": ToolLimits.permission,
    "sandbox_mode": ToolLimits.sandbox_mode,
    "readonly": ToolLimits.read_only,
    "hooks": ToolLimits.hooks,
}
_KEYS = {fold(field): field for field in (*_LIMITS, *_READERS)} | {
    "allowedtools": "tools",
    "deniedtools": "disallowed_tools",
    "excludetools": "disallowed_tools",
    "permissions": "permission",
    "disable": "disabled",
    "colour": "color",
    "effort": "thinking",
    "systempromptmode": "prompt_mode",
    "runinbackground": "background",
}
_RESTRICTING = (
    *_LIMITS,
    "name",
    "max_turns",
    "isolation",
    "network",
    "runner",
    "engine",
    "enabled",
    "disabled",
    "locked",
)
# A value that cannot be read refuses the file, but a key that only looks like one is a warning.
_GUARDING = (*BUDGETS, "check", "merge")
# Words that also begin a line of a description.
_PLAIN_WORDS = ("check", "merge", "fix")
_OTHER_NAMES = {
    other: field
    for field, others in {
        "max_cost_usd": "maxcost maxusd costlimit budget maxbudget budgetusd maxbudgetusd",
        "max_tokens": "tokenlimit tokenbudget",
        "max_seconds": "maxtime maxsecs maxminutes maxduration timelimit timeout timeoutseconds",
        "max_turns": "turns turnlimit",
        "check": "checkcommand checkcmd verify",
        "check_attempts": "checkretries maxattempts",
        "merge": "automerge",
        "fix": "autofix",
        "isolation": "worktree isolated isolate",
    }.items()
    for other in others.split()
}
_MOST_ANSWER_TOKENS = 32_768
# Fields of other products that are close to one of ours.
_NOT_TYPOS = ("mode", "models", "skill", "date", "game", "books", "inheritprojectcontext")
_TOOL = "|".join(TOOL_NAMES)
# A stray character may have landed anywhere in the key.
_TOOLS_KEY = "|".join(r"[\W_]?".join(key) for key in ("disallowedtools", "allowedtools", "tools"))
_TOOL_LIST = re.compile(
    # At the start of a line, or glued to the one before.
    rf"""(?:^[ \t>*"'-]{{0,40}}|(?<=\S))({_TOOLS_KEY})\b\W{{1,40}}"""
    rf"""(?:{_TOOL}|none)(?: (?:{_TOOL})){{0,9}}["']? ?(?:[,(\]-]|$)""",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD_LINE = re.compile(
    r"^[ \t]{0,40}((?:dis)?(?:allowed[ _-]?)?tools|permission_?mode|enabled|name)[ \t]?[:=]",
    re.IGNORECASE | re.MULTILINE,
)
_SEARCHED_BODY_CHARS = 20_000


def is_field(key: str) -> bool:
    field = _KEYS.get(key) or _misspelt_field(key)
    return field is not None and field not in _PLAIN_WORDS


def _misspelt_field(key: str) -> str | None:
    close = None if key in _NOT_TYPOS else misspelling_of(key, _KEYS)
    return close and _KEYS[close]


def read_type(
    document: Document, path: str, default_name: str, source: Source
) -> tuple[AgentType, list[Diagnostic]]:
    """The type and the problems that do not disable it. Raises BadFile if it must not be used."""
    reader = _Reader(path)
    for pair in document.pairs:
        reader.read(pair)
    _refuse_misplaced_limits(document, path)
    found = reader.found
    if found.pop("disabled", False):
        found["enabled"] = False
    found.setdefault("skills", found.pop("inherit_skills", True))
    locked = found.pop("locked", False)
    if locked is True:
        locked = [_LOCKABLE[fold(field)] for field in found if fold(field) in _LOCKABLE]
    if found.get("merge") and found.setdefault("isolation", "worktree") == "off":
        raise BadFile(path, "has `merge` with `isolation: off`, but only a worktree can be merged")
    found.setdefault("prompt_mode", "replace" if document.body else "append")
    kind = AgentType(
        name=found.pop("name", "") or default_name,
        prompt=document.body,
        tools=reader.limits.tools,
        mcp_tools=reader.limits.mcp_tools,
        rules=tuple(reader.limits.rules),
        hooks=tuple(reader.limits.runnable_hooks),
        locked=frozenset(locked or ()),
        source=source,
        path=path,
        **found,
    )
    return kind, reader.diagnostics


class _Reader:
    def __init__(self, path: str) -> None:
        self.found: dict[str, Any] = {}
        self.diagnostics: list[Diagnostic] = []
        self.limits = ToolLimits(
            path, lambda message: self._report(message, "warning"), self._report
        )
        self._path = path
        self._limits_seen: dict[str, Any] = {}

    def read(self, pair: YamlField) -> None:
        self._pair = pair
        key = fold(pair.key)
        field = _KEYS.get(key)
        try:
            if field is None:
                self._unknown(key, pair.value)
            elif pair.value is None and field != "tools":
                pass
            elif field in _LIMITS:
                self._set_once(self._limits_seen, key, pair.value)
                _LIMITS[field](self.limits, pair.value)
            else:
                self._set_once(self.found, field, _READERS[field](pair.value))
                if field == "max_tokens" and 0 < self.found[field] <= _MOST_ANSWER_TOKENS:
                    self._report("is for a whole run, not one answer, so this is low", "warning")
        except InvalidValue as error:
            # A mapping in place of a value may be the fields below it, indented by mistake.
            if (
                field is None
                or field in (*_RESTRICTING, *_GUARDING)
                or isinstance(pair.value, dict)
            ):
                raise BadFile(self._path, self._with_field_name(str(error)), pair.line) from None
            self._report(f"{error}; it is ignored")

    def _set_once(self, seen: dict[str, Any], key: str, value: Any) -> None:
        if seen.setdefault(key, value) != value:
            raise InvalidValue("is given twice, with different values; keep one")

    def _unknown(self, key: str, value: object) -> None:
        if meant := _misspelt_field(key):
            message = f"is not a field (did you mean `{meant}`?)"
            if meant in _RESTRICTING:
                raise InvalidValue(message)
            self._report(message, "warning")
        elif meant := _OTHER_NAMES.get(key):
            self._report(f"is not a field (did you mean `{meant}`?)", "warning")
        elif re.search("tool|allow|deny|denied|forbid|block|restrict", key) and re.search(
            rf"(?i)(?:^|[:,\[{{] ?'?)(?:{_TOOL}|none)(?:['(,]|$| (?:{_TOOL})\b)",
            f"{key},{value}" if value else "",
        ):
            raise InvalidValue("is not a field; limit tools with `tools` or `disallowed_tools`")

    def _report(self, message: str, severity: Literal["error", "warning"] = "error") -> None:
        if len(self.diagnostics) < 20 or severity == "error":
            line = self._pair.line
            self.diagnostics.append(
                Diagnostic(self._path, self._with_field_name(message), line, severity)
            )

    def _with_field_name(self, message: str) -> str:
        return f"`{quote(self._pair.key, 40)[1:-1]}` {message}"


def _refuse_misplaced_limits(document: Document, path: str) -> None:
    """A limit that was typed but is no field: badly indented, say, or beyond a stray fence."""
    given = {_KEYS.get(key) for key in document.fields}

    def refuse(pattern: re.Pattern[str], text: str, first_line: int, fix: str) -> None:
        for found in pattern.finditer(text):
            key = re.sub(r"\W", "", fold(found[1]))
            if _KEYS.get(key) not in given:
                line = first_line + text.count("\n", 0, found.start())
                raise BadFile(path, f"{quote(found[1])} is not read as a field here; {fix}", line)

    start = document.body[:_SEARCHED_BODY_CHARS]
    fix = "put the fields between two `---` lines at the very top"
    if document.header is None:
        refuse(_FIELD_LINE, start, document.body_line, fix)
        return
    refuse(_TOOL_LIST, document.header, document.header_line, "start a line with it and a colon")
    # The prompt may well show an agent file, but in a code block.
    before, fence, _ = start.partition("```")[0].partition("\n---")
    if fence:
        head, gap, last = before.rpartition("\n\n")
        refuse(_FIELD_LINE, last, document.body_line + (head + gap).count("\n"), fix)
