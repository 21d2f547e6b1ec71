"""An agent type written as a file."""

import json
import re

from subagentd.config.agent_types.definition import AgentType
from subagentd.config.mcp import tool_patterns
from subagentd.config.rules.hook_entries import as_written

_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off)\Z)[A-Za-z][\w./,; -]*(?<! )")


def to_markdown(kind: AgentType) -> str:
    """It reads back as the same type."""
    allowed, denied = tool_patterns.split(kind.mcp_tools)
    fields = {
        "name": kind.name,
        "description": kind.description or None,
        "display_name": kind.display_name,
        "color": kind.color,
        "tools": ", ".join([*kind.tools, *allowed]) or "none",
        "disallowed_tools": ", ".join([*denied, *map(str, kind.rules)]) or None,
        "model": kind.model,
        "thinking": kind.thinking,
        "max_turns": kind.max_turns,
        "max_cost_usd": kind.max_cost_usd,
        "max_tokens": kind.max_tokens,
        "max_seconds": kind.max_seconds,
        "check": "none" if kind.check == "" else kind.check,
        "check_attempts": kind.check_attempts,
        "merge": kind.merge,
        "fix": kind.fix,
        "prompt_mode": kind.prompt_mode,
        "inherit_context": kind.inherit_context,
        "run_in_background": kind.background,
        "isolation": kind.isolation,
        "network": kind.network,
        "allowed_subagents": kind.allowed_subagents or None,
        "runner": kind.runner,
        "engine": kind.engine,
        "enabled": None if kind.enabled else False,
        "locked": ", ".join(sorted(kind.locked)) or None,
        "skills": None if kind.skills is True else kind.skills,
        "memory": kind.memory,
        "hooks": as_written(kind.hooks) or None,
    }
    lines = [f"{key}: {_yaml(value)}\n" for key, value in fields.items() if value is not None]
    return f"---\n{''.join(lines)}---\n\n{kind.prompt}".rstrip() + "\n"


def _yaml(value: object) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    # JSON is YAML, but for characters that YAML wants escaped.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(
        r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda c: f"\\u{ord(c[0]):04x}", text
    )
