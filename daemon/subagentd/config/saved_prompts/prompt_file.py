"""One saved prompt: what its file says, and which of that cannot be honoured."""

import re
from typing import get_args

from msgspec import Struct

from subagent_protocol.agent_types import Source
from subagent_protocol.spelling import fold
from subagent_protocol.wire import ThinkingLevel
from subagentd.config.formats import field_values as values
from subagentd.config.formats import frontmatter
from subagentd.config.formats.field_values import InvalidValue
from subagentd.config.formats.json_file import BadFile
from subagentd.config.saved_prompts.arguments import Dialect

_LEVELS: dict[str, ThinkingLevel] = {level: level for level in get_args(ThinkingLevel)}
_GUARDS = ("disallowedtools", "hooks")
_FIELDS = (
    *("description", "argumenthint", "arguments", "model", "effort", "thinking", "agent"),
    *("allowedtools", "disablemodelinvocation", "userinvocable", *_GUARDS),
)
_SHELL = re.compile(r"(?<!\S)!`[^`\n]+`|^[ \t]*```!", re.MULTILINE)
_NOT_RUN = "The commands marked with `!` above have not been run. Run those whose output you need."
_UNMET = {
    _SHELL: "its `!` commands are not run beforehand, but left to the agent",
    re.compile(r"(?<!\S)@[\w~./-]{0,200}[./]\w"): "its `@` files are left for the agent to read",
    re.compile(
        r"\$\{CLAUDE_(?!PROJECT_DIR\})"
    ): "of its variables, only the project's is filled in",
}


class SavedPrompt(Struct, frozen=True, kw_only=True):
    path: str
    source: Source
    dialect: Dialect
    body: str
    description: str
    argument_hint: str
    argument_names: tuple[str, ...]
    model: str | None
    thinking: ThinkingLevel | None
    agent: str | None
    callers: tuple[str, ...]
    notes: tuple[str, ...]


def read_prompt(data: bytes, path: str, source: Source, dialect: Dialect) -> SavedPrompt:
    """Raises BadFile."""
    document = frontmatter.parse(data, path, _FIELDS.__contains__)
    if not (body := document.body):
        raise BadFile(path, "has no prompt", 1)
    texts: dict[str, str] = {}
    names: list[str] = []
    thinking, callers, notes = None, ["person", "model"], []
    for pair in document.pairs:
        key, value = fold(pair.key), pair.value
        try:
            if not value:
                continue
            if key in _GUARDS:
                raise InvalidValue("cannot be honoured in a prompt; put it in an agent type")
            if key == "allowedtools":
                notes.append("its `allowed-tools` neither allow nor limit anything")
            elif key in ("model", "agent"):
                texts[key] = values.text(value)
            elif key in ("description", "argumenthint"):
                texts[key] = _as_typed(value)
            elif key == "arguments" and dialect == "claude":
                names = values.items(value)
            elif key in ("effort", "thinking"):
                thinking = values.choice(value, _LEVELS, f"one of {', '.join(_LEVELS)}")
            elif key == "disablemodelinvocation" and values.flag(value):
                callers = [caller for caller in callers if caller != "model"]
            elif key == "userinvocable" and not values.flag(value):
                callers = [caller for caller in callers if caller != "person"]
        except InvalidValue as error:
            raise BadFile(path, f"`{pair.key[:40]}` {error}", pair.line) from None
    if dialect == "claude":
        notes += [note for pattern, note in _UNMET.items() if pattern.search(body)]
        if re.search(r"\$1\b", body) and not re.search(r"\$0\b|\$ARGUMENTS\[0\]", body):
            notes.append("its `$1` is the second argument, as `$0` is the first")
        body = f"{body}\n\n{_NOT_RUN}" if _SHELL.search(body) else body
    return SavedPrompt(
        path=path,
        source=source,
        dialect=dialect,
        body=body,
        description=" ".join((texts.get("description") or body.partition("\n")[0]).split())[:200],
        argument_hint=texts.get("argumenthint", "")[:200],
        argument_names=tuple(names),
        model=None if fold(model := texts.get("model", "")) in ("", "inherit") else model,
        thinking=thinking,
        agent=texts.get("agent") or None,
        callers=tuple(callers),
        notes=tuple(notes),
    )


def _as_typed(value: object) -> str:
    """To YAML, the usual hint `[file]` is a list."""
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
