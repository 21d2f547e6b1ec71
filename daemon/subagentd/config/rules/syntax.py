"""One permission rule as it is written: `Tool` or `Tool(specifier)`. Pure.

No message quotes a specifier, since a saved command may hold a key.
"""

import re
from fnmatch import fnmatchcase

from subagent_protocol.environment import is_secret
from subagent_protocol.spelling import fold
from subagentd.config.formats.field_values import misspelling_of
from subagentd.config.mcp import tool_patterns
from subagentd.config.rules.definitions import Effect

_TOOLS = ("Bash", "Read", "Edit", "WebFetch", "Agent", "Write", "Grep", "Glob", "LS")
_NAMES = {fold(name): name for name in _TOOLS} | {
    "task": "Agent",
    "subagent": "Agent",
    "find": "Glob",
    "multiedit": "MultiEdit",
    "notebookedit": "NotebookEdit",
    "notebookread": "NotebookRead",
}
_PATH_TOOLS = {
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), "Edit"),
    **dict.fromkeys(("Read", "Grep", "Glob", "LS", "NotebookRead"), "Read"),
}
_ABSENT_TOOLS = re.compile(
    r"(task|team|todo|cron|enter|exit)[a-z]+|artifact|askuserquestion|bashoutput|cd|lsp|monitor"
    r"|endconversation|kill(shell|bash)|listagents|(list|read)mcpresources?(tool)?|powershell"
    r"|pushnotification|remotetrigger|reportfindings|schedulewakeup|send(message|userfile)|skill"
    r"|shareonboardingguide|slashcommand|toolsearch|waitformcpservers|websearch|workflow"
)
_NAME = re.compile(r"[\w*.:-]{1,200}")
_NEXT_RULE = re.compile(rf"\)[\s,;]{{0,9}}(?:{'|'.join(_TOOLS)})\(")
# Claude Code can also match any other argument of a call, as `Tool(argument:value)`.
_MAIN_ARGUMENT = re.compile(r"(?:command|file_path|notebook_path|path|url)\s*:\s*(?![\s*]*$)")
_OTHER_ARGUMENT = {
    "Bash": re.compile(r"(run_in_background|dangerouslyDisableSandbox|description|timeout)\s*:"),
    "Agent": re.compile(r"(model|isolation|run_in_background|mode|name|description|prompt)\s*:"),
}
_DOMAIN = re.compile(r"(?i:domain)\s*:\s*([\w*.-]+|\[?[0-9A-Fa-f:.]+\]?)")
_HOST_IN_URL = re.compile(r"(?i:domain\s*:\s*)?(?:[\w*]+://)?([\w*.-]+)(?:[:/].*)?")


class NotHonoured(Exception):
    """The message says why, and follows the rule's name."""


class Unneeded(NotHonoured):
    """It concerns something that no agent here can do."""


class Mistyped(NotHonoured):
    """It is surely meant for one of our tools."""


def short_name(text: str) -> str:
    name, bracket, _ = text.strip().partition("(")
    is_name = re.fullmatch(r"[\w*-]{1,80}", name) and not is_secret("", name)
    return f"rule `{name}{'(…)' * bool(bracket)}`" if is_name else "entry"


def parse_rule(text: str, effect: Effect) -> list[tuple[str, str | None]]:
    """Each tool with its specifier. Only a restriction is ever read as more than it says."""
    name, bracket, rest = (part.strip() for part in text.partition("("))
    tool = _NAMES.get(fold(name))
    if re.match(r"\s*(#|//\s)", text):
        raise Unneeded("is a comment")
    if not (tool or _NAME.fullmatch(name)):
        begins_well = fold(name.partition(" ")[0]) in ("bash", "read", "edit", "write")
        kind = Mistyped if begins_well and name[0].isupper() else NotHonoured
        raise kind("is not of the form Tool or Tool(specifier)")
    if _ABSENT_TOOLS.fullmatch(fold(name)):
        raise Unneeded("is for a tool that agents do not have here")
    if bracket and not rest.endswith(")"):
        raise Mistyped("does not end with its closing bracket")
    specifier = None if (inner := rest[:-1].strip()) in ("", "*") else inner
    if bracket and not inner and effect == "allow":
        raise NotHonoured("has nothing in its brackets")
    if _NEXT_RULE.search(inner):
        raise Mistyped("holds several rules; give each a string of its own")
    if "\0" in inner:
        raise Mistyped("holds a NUL character")
    if tool_patterns.is_pattern(name):
        return [(_mcp_pattern(text.strip(), effect), None)]
    if "*" in name:
        return _by_wildcard(name, specifier, effect)
    if tool:
        return [_for_tool(tool, specifier, effect)]
    if match := re.match("(?i)(bash|read|edit|write|webfetch):", name):
        raise Mistyped(f"needs brackets, as in {_NAMES[fold(match[1])]}(…)")
    if name[0].isupper() and (meant := misspelling_of(fold(name), _NAMES)):
        raise Mistyped(f"names no tool (did you mean {_NAMES[meant]}?)")
    raise NotHonoured("names no known tool")


def _mcp_pattern(text: str, effect: Effect) -> str:
    pattern, is_exact = tool_patterns.read_pattern(text)
    if effect == "allow" and not (is_exact and pattern.count("__") > 1):
        raise NotHonoured("must name one server, with no brackets and a `*` only at its end")
    return pattern


def _by_wildcard(name: str, specifier: str | None, effect: Effect) -> list[tuple[str, str | None]]:
    if effect == "allow" or specifier:
        raise NotHonoured("has a `*` in its tool's name, which only a bare deny or ask rule may")
    tools = [tool for tool in _TOOLS if fnmatchcase(tool.lower(), name.lower())]
    found = [_for_tool(tool, None, effect) for tool in tools]
    if fnmatchcase(tool_patterns.EVERY, name.lower()):
        found.append((tool_patterns.EVERY, None))
    if not found:
        raise NotHonoured("matches no tool that agents have here")
    return list(dict.fromkeys(found))


def _for_tool(tool: str, specifier: str | None, effect: Effect) -> tuple[str, str | None]:
    if specifier and effect != "allow":
        if tool in _OTHER_ARGUMENT and _OTHER_ARGUMENT[tool].match(specifier):
            if specifier != "timeout:*":  # the program of that name
                raise NotHonoured("matches by an argument of the call, which is not supported")
        elif named := _MAIN_ARGUMENT.match(specifier):
            specifier = specifier[named.end() :]
        if tool == "Bash":
            specifier = re.sub(r":\s+\*$", ":*", specifier)
    if tool == "Bash" and specifier:
        return tool, specifier.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    if tool == "WebFetch" and specifier:
        return tool, _domain(specifier, effect)
    if tool not in _PATH_TOOLS:
        return tool, specifier
    if effect == "allow" and tool not in ("Read", "Edit", "Write", "MultiEdit"):
        raise Unneeded("adds nothing, as Read and Edit rules decide for all file tools")
    if effect == "allow" and specifier and specifier.startswith(("//", "~", "../")):
        setting = "readablePaths" if tool == "Read" else "writablePaths"
        raise NotHonoured(f"opens nothing outside the workspace: list the path in {setting}")
    if specifier or effect == "allow":
        return _PATH_TOOLS[tool], specifier
    if tool not in _TOOLS:
        raise Unneeded("is for a tool that agents do not have here")
    # Denying Grep takes one tool away, and not the right to read.
    return tool if effect == "deny" else _PATH_TOOLS[tool], None


def _domain(specifier: str, effect: Effect) -> str | None:
    found = _DOMAIN.fullmatch(specifier)
    if not (found := found or (None if effect == "allow" else _HOST_IN_URL.fullmatch(specifier))):
        raise NotHonoured("must name a host, as in WebFetch(domain:example.com)")
    host = found[1].lower().rstrip(".")
    return None if host == "*" else f"domain:{host}"
