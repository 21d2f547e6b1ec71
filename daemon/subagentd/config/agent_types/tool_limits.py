"""The tools that an agent file allows. A limit that cannot be enforced removes the whole tool."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from subagent_protocol.errors import quote
from subagent_protocol.spelling import fold
from subagentd.config.agent_types.definition import ALL_TOOLS, WEB_FETCH
from subagentd.config.formats import field_values as values
from subagentd.config.formats.field_values import InvalidValue, keyword, misspelling_of
from subagentd.config.mcp import tool_patterns
from subagentd.config.rules.definitions import Hook, Rule
from subagentd.config.rules.hook_entries import TYPE_EVENTS, read_hooks
from subagentd.config.rules.syntax import NotHonoured, parse_rule
from subagentd.util.listing import first_few

_BUILTIN_TOOLS = (*ALL_TOOLS, WEB_FETCH)
TOOL_NAMES = {fold(name): name for name in _BUILTIN_TOOLS} | {"glob": "find", "multiedit": "edit"}
_ANY_TOOL = (*_BUILTIN_TOOLS, tool_patterns.EVERY)
_EVERYTHING = ("*", "all")
_NOTHING = ("none", "false", "no", "off")
_NEGATIONS = re.findall(
    r"\w+",
    "except not but without never avoid exclude excluding minus deny disallow forbid dont don",
)
_WRITING = ("write", "edit")
# A rule about paths covers every tool that reads them, or that changes them.
_TOOLS_UNDER_RULE = {"read": ("read", "grep", "bash"), "edit": _WRITING, "write": _WRITING}
_OTHER_PRODUCTS_TOOLS = re.compile(
    r"mcp.*|ext:.*|(task|team|todo|notebook|web|cron|enter|exit)[a-z]*|agent|subagent|skill|lsp"
    r"|askuserquestion|sendmessage|slashcommand|bashoutput|killshell|killbash|powershell|monitor"
    r"|toolsearch|(list|read)mcpresources?(tool)?|askparent|notifyparent"
)
_RESEMBLES_BUILTIN = re.compile("read|write|edit|bash|grep|glob|find|shell|exec|command|patch|file")
_BLOCKING_HOOKS = ("pretooluse", "permissionrequest")
_MODES = ("default", "manual", "acceptedits", "auto", "dontask", "bypasspermissions", "delegate")


class ToolLimits:
    """Each method reads one field, and can only take tools away."""

    def __init__(
        self, path: str, warn: Callable[[str], None], error: Callable[[str], None]
    ) -> None:
        self.rules: list[Rule] = []
        self.runnable_hooks: list[Hook] = []
        self._path = path
        self._listed: set[str] | None = None
        self._listed_mcp: tuple[str, ...] = ()
        self._denied: dict[str, None] = {}
        """Tools and MCP patterns, in the file's order."""
        self._warn = warn
        self._error = error

    @property
    def tools(self) -> tuple[str, ...]:
        listed = ALL_TOOLS if self._listed is None else self._listed
        return tuple(tool for tool in _BUILTIN_TOOLS if tool in listed and tool not in self._denied)

    @property
    def mcp_tools(self) -> tuple[str, ...]:
        return tool_patterns.combine(self._listed_mcp, self._denied)

    def allow(self, value: Any) -> None:
        if isinstance(value, dict):
            switches = {name: values.flag(on) for name, on in value.items()}
            self.deny([name for name, on in switches.items() if not on])
            value = [name for name, on in switches.items() if on] or ["all" if value else "none"]
        if value is None:
            self._warn("is empty, which gives no tools; write `none` or `all`")
        granted: set[str] = set()
        patterns, scoped, unavailable, unknown, typos = [], [], [], [], []
        names = ["all"] if keyword(value) == "alltools" else values.items(value)
        for item in names:
            name, is_scoped = _name_and_scope(item)
            if item[0] in "!-" or name in _NEGATIONS:
                raise InvalidValue(f"cannot exclude with {quote(item)}; use `disallowed_tools`")
            if name in _NOTHING:
                if len(names) > 1:
                    raise InvalidValue(f"has {quote(item)} beside other names")
            elif name in _EVERYTHING or name in TOOL_NAMES:
                if is_scoped:
                    scoped.append(item)
                else:
                    granted.update(ALL_TOOLS if name in _EVERYTHING else [TOOL_NAMES[name]])
            elif tool_patterns.is_pattern(item):
                pattern, is_exact = tool_patterns.read_pattern(item)
                patterns += [pattern] * is_exact
                scoped += [item] * (not is_exact)
            elif _OTHER_PRODUCTS_TOOLS.fullmatch(name):
                unavailable.append(item)
            elif meant := misspelling_of(name, TOOL_NAMES):
                typos.append(f"{quote(item)} (did you mean {meant!r}?)")
            else:
                unavailable.append(item)
                unknown += [item] * item.isalnum()
        if unknown and any(fold(item) in _EVERYTHING and item != "*" for item in names):
            raise InvalidValue(
                f"has `all` beside {_quoted_list(unknown)}; list the tools, or only `all`"
            )
        if typos:
            message = f"names no such tool as {', '.join(typos[:5])}"
            if not granted:
                raise InvalidValue(message)
            self._error(message)
        if unknown and not granted:
            raise InvalidValue(
                f"has only {_quoted_list(unknown)}; the tools are {', '.join(ALL_TOOLS)}"
            )
        if scoped:
            self._warn(f"cannot grant part of a tool, so {_quoted_list(scoped)} grants nothing")
        if unavailable:
            self._warn(f"names tools that are not available here: {_quoted_list(unavailable)}")
        if self._listed is None:
            self._listed, self._listed_mcp = granted, tuple(patterns)
        else:
            self._listed &= granted
            self._listed_mcp = tool_patterns.intersect(self._listed_mcp, patterns)

    def deny(self, value: Any) -> None:
        for item in values.items(value):
            name, is_scoped = _name_and_scope(item)
            if name in _EVERYTHING:
                self._deny_all(_ANY_TOOL)
            elif name == tool_patterns.PROJECTS:
                self._deny_all([name])
            elif name.startswith("mcp"):
                self._deny_all([_mcp_pattern_or_all(item)])
            elif is_scoped and (rules := self._deny_rules(item)):
                self.rules += rules
            elif (tool := TOOL_NAMES.get(name)) and is_scoped:
                self._deny_and_warn(
                    _TOOLS_UNDER_RULE.get(tool, [tool]), f"cannot deny only {quote(item)}"
                )
            elif tool:
                self._deny_all([tool])
            elif name not in _NOTHING and not _is_other_products_tool(item, name):
                meant = misspelling_of(name, TOOL_NAMES)
                hint = f"did you mean {meant!r}?" if meant else f"use {', '.join(ALL_TOOLS)}"
                raise InvalidValue(f"names no such tool as {quote(item)} ({hint})")

    def permission_mode(self, value: Any) -> None:
        modes = dict.fromkeys(_MODES, False) | {"plan": True, "readonly": True}
        shown = "default, acceptEdits, auto, dontAsk, bypassPermissions or plan"
        if values.choice(value, modes, shown):
            self.read_only("true")

    def sandbox_mode(self, value: Any) -> None:
        modes = {"readonly": True, "workspacewrite": False, "dangerfullaccess": False}
        self.read_only(str(values.choice(value, modes, "read-only or workspace-write")))

    def read_only(self, value: Any) -> None:
        if values.flag(value):
            self._deny_all(_WRITING)
            self._deny_and_warn([tool_patterns.EVERY], "cannot keep an MCP server from writing")

    def permission(self, value: Any) -> None:
        """A rule for each tool. Only a plain `allow` keeps it."""
        rules = value if isinstance(value, dict) else {"*": value}
        allowed = {TOOL_NAMES.get(fold(name)) for name, rule in rules.items() if _allows(rule)}
        for name, rule in rules.items():
            if _allows(rule):
                continue
            if tool := TOOL_NAMES.get(fold(name)):
                removed = set(_TOOLS_UNDER_RULE.get(tool, [tool]))
            elif fold(name).startswith("mcp"):
                removed = {_mcp_pattern_or_all(name)}
            elif _is_other_products_tool(name, fold(name)):
                continue
            else:
                removed = set(_ANY_TOOL).difference(allowed if name == "*" else ())
            self._deny_and_warn(removed, f"has a rule for {quote(name)} other than `allow`")

    def hooks(self, value: Any) -> None:
        if not value:
            return
        if not isinstance(value, dict):
            raise InvalidValue("must map events to their hooks")
        for found in read_hooks(value, self._path, TYPE_EVENTS):
            if isinstance(found, Hook):
                self.runnable_hooks.append(found)
                continue
            is_guard = misspelling_of(fold(found.event), _BLOCKING_HOOKS)
            guarded = _tools_matched_by(found.matcher) if is_guard else ()
            if not self._deny_and_warn(guarded, message := f"has a {found}"):
                self._warn(message)

    def _deny_rules(self, item: str) -> list[Rule]:
        """None for `Bash(rm, mv)`: that may be meant as a list, and as a rule it stops neither."""
        try:
            parsed = [] if "," in item else parse_rule(item, "deny")
        except NotHonoured:
            return []
        return [Rule("deny", tool, part, self._path, "") for tool, part in parsed if part]

    def _deny_and_warn(self, tools: Iterable[str], why: str) -> bool:
        """Whether the type had any of them."""
        tools_before, mcp_before = self.tools, self.mcp_tools
        self._deny_all(tools)
        gone = sorted(set(tools_before) - set(self.tools))
        if gone := gone + ["MCP tools"] * (self.mcp_tools != mcp_before):
            self._warn(f"{why}, so the type loses {', '.join(gone)}")
        return bool(gone)

    def _deny_all(self, tools: Iterable[str]) -> None:
        self._denied |= dict.fromkeys(tools)


def unguarded(
    tools: tuple[str, ...], mcp_tools: tuple[str, ...], hooks: Iterable[Hook]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The tools and MCP patterns that are safe to have while these hooks are not run."""
    guards = [hook for hook in hooks if hook.event == "PreToolUse"]
    guarded = {tool for hook in guards for tool in _tools_matched_by(hook.matcher)}
    left = tuple(tool for tool in tools if tool not in guarded)
    return left, () if tool_patterns.EVERY in guarded else mcp_tools


def _mcp_pattern_or_all(item: str) -> str:
    """The MCP tools that a restriction may mean: all, if it is not spelt as a pattern."""
    is_readable = tool_patterns.is_pattern(item)
    return tool_patterns.read_pattern(item)[0] if is_readable else tool_patterns.EVERY


def _name_and_scope(item: str) -> tuple[str, bool]:
    name, bracket, scope = item.partition("(")
    return fold(name), bool(bracket) and scope.strip() != "*)"


def _is_other_products_tool(item: str, name: str) -> bool:
    """Surely another product's tool or an extension's, and not one of ours by another name."""
    if _OTHER_PRODUCTS_TOOLS.fullmatch(name):
        return True
    if _RESEMBLES_BUILTIN.search(name) or misspelling_of(name, TOOL_NAMES):
        return False
    return re.fullmatch(r"[A-Za-z0-9]+(?:[_:-]+[\w*]+)++", item) is not None


def _allows(rule: object) -> bool:
    rules = rule.values() if isinstance(rule, dict) else [rule]
    return all(keyword(each) == "allow" for each in rules)


def _tools_matched_by(matcher: object) -> Iterable[str]:
    """A pattern that is more than names may match anything: a file's regex is never run."""
    if not isinstance(matcher, str):
        return _ANY_TOOL
    names = [fold(name) for name in re.split("[|,]", matcher.strip("^$()"))]
    if all(name in TOOL_NAMES or _OTHER_PRODUCTS_TOOLS.fullmatch(name) for name in names):
        ours = [TOOL_NAMES[name] for name in names if name in TOOL_NAMES]
        return ours + [tool_patterns.EVERY for name in names if name.startswith("mcp")]
    return _ANY_TOOL


def _quoted_list(names: list[str]) -> str:
    return first_few([quote(name) for name in names])
