"""The value of a `hooks` field, in a settings file or an agent file. Pure."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, get_args

from subagent_protocol.errors import quote
from subagent_protocol.spelling import fold
from subagentd.config.formats.field_values import FLAGS, keyword, misspelling_of
from subagentd.config.rules.definitions import TOOL_EVENTS, Hook, HookEvent
from subagentd.config.rules.hook_conditions import conditions_of, narrowed
from subagentd.config.rules.syntax import Mistyped, NotHonoured, Unneeded

DEFAULT_SECONDS = 600.0
EVENTS: dict[str, HookEvent] = {fold(event): event for event in get_args(HookEvent)}
TYPE_EVENTS: dict[str, HookEvent] = EVENTS | {"stop": "SubagentStop"}
"""In an agent file, `Stop` is that agent's own end."""

_PROJECT_DIR = "${CLAUDE_PROJECT_DIR}"


class SkippedHook(NamedTuple):
    event: str
    matcher: object
    reason: NotHonoured
    landmark: str
    """A string by which to find it in its file."""

    def __str__(self) -> str:
        return f"{quote(self.event, 40)} hook that is not run, as it {self.reason}"


def read_hooks(
    value: dict[Any, Any], source: str, events: Mapping[str, HookEvent] = EVENTS
) -> Iterator[Hook | SkippedHook]:
    for written, groups in value.items():
        for group in _each(groups):
            fields = _folded(group)
            matcher = fields.get("matcher")
            # A lone handler in place of a group is a common slip, and can mean only one thing.
            for handler in _each(fields.get("hooks", group)):
                given = _folded(handler)
                try:
                    yield _hook(_event(str(written), events), matcher, given, source)
                except NotHonoured as reason:
                    landmark = given.get("command") or given.get("prompt") or given.get("url")
                    yield SkippedHook(str(written), matcher, reason, str(landmark or ""))


def as_written(hooks: Iterable[Hook]) -> dict[str, Any]:
    """It reads back as the same hooks."""
    events: dict[str, Any] = {}
    for hook in hooks:
        handler = {"type": "command", "command": hook.command, "timeout": hook.seconds}
        events.setdefault(hook.event, []).append({"matcher": hook.matcher, "hooks": [handler]})
    return events


def _each(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _folded(value: object) -> dict[str, Any]:
    return {fold(str(key)): each for key, each in value.items()} if isinstance(value, dict) else {}


def _event(written: str, events: Mapping[str, HookEvent]) -> HookEvent:
    if not written[:1].isalpha():
        raise Unneeded("is commented out")
    if event := events.get(fold(written)):
        return event
    if meant := misspelling_of(fold(written), EVENTS):
        raise Mistyped(f"has no such event (did you mean {EVENTS[meant]}?)")
    raise Unneeded(f"is for none of {', '.join(EVENTS.values())}")


def _hook(event: HookEvent, matcher: object, fields: dict[str, Any], source: str) -> Hook:
    if (kind := fields.get("type", "command")) and keyword(kind) != "command":
        raise NotHonoured(f"has the type {quote(str(kind), 20)}, and only commands are run")
    if any(FLAGS.get(keyword(str(fields.get(key)))) for key in ("async", "asyncrewake")):
        raise NotHonoured("is asynchronous, which is not supported")
    if "args" not in fields and keyword(fields.get("shell") or "bash") != "bash":
        raise NotHonoured("needs a shell other than bash")
    taken = _matcher(event, "" if matcher is None else matcher, fields.get("if"))
    return Hook(event, taken, _command(fields), _seconds(fields), source)


def _matcher(event: HookEvent, matcher: object, condition: object) -> str:
    """An `if` becomes part of it, so that trust and listings have it too."""
    if not isinstance(matcher, str):
        raise NotHonoured("has a matcher that is not a string")
    if event in TOOL_EVENTS:
        matcher = narrowed(matcher, condition) if condition else matcher
        if conditions_of(matcher):
            return matcher
    elif condition:
        raise NotHonoured("has an `if`, which is only for the events of tools")
    try:
        re.compile("" if matcher.strip() == "*" else matcher)
    except (re.error, RecursionError, OverflowError):
        raise NotHonoured("has a matcher that is not a valid regular expression") from None
    return matcher


def _command(fields: dict[str, Any]) -> str:
    command, args = fields.get("command"), fields.get("args")
    if not isinstance(command, str) or not command.strip():
        raise Mistyped("has no command")
    if args is not None:
        if not isinstance(args, list) or not all(isinstance(arg, str) for arg in args):
            raise Mistyped("has `args` that are not a list of strings")
        command = shlex.join([command, *args]).replace(_PROJECT_DIR, f"'\"{_PROJECT_DIR}\"'")
    if "\0" in command:
        raise Mistyped("has a NUL character in its command")
    return command


def _seconds(fields: dict[str, Any]) -> float:
    timeout = fields.get("timeout")
    try:
        seconds = DEFAULT_SECONDS if timeout is None else float(str(timeout))
    except ValueError:
        seconds = 0
    if not 0 < seconds < 1e9:
        raise Mistyped("has a `timeout` that is not a number of seconds above 0")
    return seconds
