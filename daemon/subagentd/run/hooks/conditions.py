"""Whether a call meets a matcher in the syntax of rules. In doubt it does."""

import asyncio
import importlib
from urllib.parse import urlsplit

from subagentd.config.rules.definitions import Hook, Rule
from subagentd.config.rules.hook_conditions import conditions_of
from subagentd.policy.access import Denied
from subagentd.policy.domain_rules import rules_for_host
from subagentd.run.hooks.tool_formats import Input, spellings
from subagentd.workspace.base import Workspace

_FIELDS = {"bash": "command", "web_fetch": "url"}


async def is_met(hook: Hook, tool: str, tool_input: Input, workspace: Workspace) -> bool:
    """For a tool that the matcher takes."""
    names = set(spellings(tool))
    own = [each for each in conditions_of(hook.matcher) if names.intersection(each.tools)]
    subject = tool_input.get(_FIELDS.get(tool, "file_path"))
    if not (own and all(each.specifier for each in own) and isinstance(subject, str)):
        return True
    try:
        if tool not in _FIELDS:
            patterns = [each.specifier or "" for each in own]
            return await asyncio.to_thread(workspace.fits_hook, hook, patterns, subject)
        rules = [Rule("deny", each.tool, each.specifier, hook.source, "") for each in own]
        if tool == "web_fetch":
            host = urlsplit(subject).hostname
            return not host or bool(rules_for_host(rules, host))
        await asyncio.to_thread(importlib.import_module, "subagentd.policy.commands.judging")
        from subagentd.policy.commands.judging import first_rule_met

        return await first_rule_met(rules, subject) is not None
    except (Denied, OSError, ValueError):
        return True
