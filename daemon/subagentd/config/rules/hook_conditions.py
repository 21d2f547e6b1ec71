"""A hook's matcher or `if` in the syntax of rules, as in `Bash(git commit*)|Write`. Pure."""

import re
from typing import NamedTuple

from subagentd.config.rules.syntax import NotHonoured, parse_rule

NAMES = re.compile(r"[\w ,|-]+")
_WITH_SPECIFIERS = ("Bash", "Read", "Edit", "MultiEdit", "Write", "WebFetch")
_TOOLS = "|".join((*_WITH_SPECIFIERS, "Agent", "Task", "Grep", "Glob", "LS"))
_TOOL_AND_BRACKET = re.compile(rf"(?i)\b(?:{_TOOLS})\s?\(")
# A specifier ends at the bracket after which the text does, or a whole next part begins.
_PART = re.compile(
    r"\s*([\w-]+)\s?(?:\((.*?)\))?\s*(?:\Z|[|,](?=\s*[A-Za-z][\w-]*\s*(?:[(|,]|\Z)))", re.S
)
_IN_NO_NAME = re.compile(r"""\w\s+\w|["'/]|==|(?<!\?):""")
_REGEX_IN_COMMAND = re.compile(r"\w\s?\.\*|\w\|\w|\\[sb]")


class Condition(NamedTuple):
    tool: str
    specifier: str | None

    def __str__(self) -> str:
        return self.tool if self.specifier is None else f"{self.tool}({self.specifier})"

    @property
    def tools(self) -> tuple[str, ...]:
        """As in a rule, a path for Edit is also one for Write."""
        return ("Edit", "Write") if self.tool == "Edit" and self.specifier else (self.tool,)


def takes_all(matcher: str) -> bool:
    return matcher.strip() in ("", "*", ".*")


def conditions_of(matcher: str) -> list[Condition]:
    """Empty if it is plain names or a regular expression. Raises NotHonoured."""
    if _TOOL_AND_BRACKET.search(matcher) and ")?" not in matcher:
        return _parts(matcher)
    choices = re.split("[|,]", matcher) if NAMES.fullmatch(matcher) else [matcher]
    # As a regular expression, one with `||` takes every name.
    if "||" not in matcher and all(map(_IN_NO_NAME.search, choices)):
        raise NotHonoured("has a matcher that fits no tool's name, and is not as in Bash(git *)")
    return []


def narrowed(matcher: str, condition: object) -> str:
    """One matcher for the calls that both it and an `if` take. Raises NotHonoured."""
    if not isinstance(condition, str):
        raise NotHonoured("has an `if` that is not a string")
    parts = _parts(condition)
    if not takes_all(matcher):
        if not NAMES.fullmatch(matcher):
            raise NotHonoured("has an `if`, and a matcher that is more than names")
        names = {name.strip() for name in re.split("[|,]", matcher)}
        parts = [
            part._replace(tool=tools[0])
            for part in parts
            if (tools := [tool for tool in part.tools if tool in names])
        ]
    if not parts:
        raise NotHonoured("has an `if` for a tool that its matcher does not take")
    return "|".join(map(str, parts))


def _parts(text: str) -> list[Condition]:
    parts, place = [], 0
    while place < len(text):
        if not (found := _PART.match(text, place)):
            raise NotHonoured("has a matcher or `if` that is not of the form Tool(specifier)")
        parts.append(_condition(found[1], found[2]))
        place = found.end()
    return parts


def _condition(name: str, written: str | None) -> Condition:
    tool = next((each for each in _TOOLS.split("|") if each.lower() == name.lower()), name)
    if written is None or written.strip() in ("", "*", ".*"):
        return Condition(tool, None)
    if tool not in _WITH_SPECIFIERS:
        raise NotHonoured(
            "matches by a specifier, which only Bash, Read, Edit, Write and WebFetch can"
        )
    if tool == "Bash" and _REGEX_IN_COMMAND.search(written):
        raise NotHonoured("has a regular expression in Bash(…), where only `*` is special")
    try:
        [(_, specifier)] = parse_rule(f"{tool}({written})", "deny")
    except NotHonoured as reason:
        raise NotHonoured(f"has a matcher or `if` that {reason}") from None
    return Condition("Edit" if tool == "MultiEdit" else tool, specifier)
