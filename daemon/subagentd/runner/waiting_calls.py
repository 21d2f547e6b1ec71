"""Telling a call that waits for something from one that is only slow."""

import asyncio
import importlib
import re

from subagent_protocol.messages import ToolCall
from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Denied

LEAST_WAIT_SECONDS = 1

_WORDS = frozenset(("sleep", "wait", "watch", "poll"))
_COMMANDS = (
    *("sleep", "wait", "watch", "pidwait", "inotifywait", "wait-on", "wait-for-it"),
    *("kubectl wait", "docker wait", "aws * wait", "subagent wait", "gh run watch"),
    *("gh * --watch", "timeout * tail -f"),
)
_MENTION = r"sleep|wait|watch|tail -f"


async def has_waited(call: ToolCall, seconds: float) -> bool:
    """Time alone does not tell: a slow test that is run again and again is a loop."""
    if seconds < LEAST_WAIT_SECONDS:
        return False
    if call.name == "bash":
        return await _runs_a_wait(str(call.arguments.get("command")))
    names = [call.name.rpartition("__")[2], *(name for name, on in call.arguments.items() if on)]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+", " ".join(names))]
    return not _WORDS.isdisjoint([*words, str(call.arguments.get("action"))])


async def _runs_a_wait(command: str) -> bool:
    if not re.search(_MENTION, command):  # most commands need no parser
        return False
    await asyncio.to_thread(importlib.import_module, "subagentd.policy.commands.judging")
    from subagentd.policy.commands.judging import first_rule_met

    rules = [
        Rule("deny", "Bash", f"{each}{rest}", "", "") for each in _COMMANDS for rest in ("", " *")
    ]
    try:
        found = await first_rule_met(rules, command)
    except Denied:
        return False
    return bool(found and found[1])
