"""Rules and hooks as clients are shown them. Pure."""

from subagent_protocol.rules import RuleInfo
from subagentd.config.rules.definitions import Hook, Rule


def describe(entry: Rule | Hook, type_name: str | None = None, *, trusted: bool = True) -> RuleInfo:
    if isinstance(entry, Rule):
        return RuleInfo(entry.effect, str(entry), entry.source, trusted, None, type_name)
    matcher = entry.matcher or None
    return RuleInfo(entry.event, entry.command, entry.source, trusted, matcher, type_name)
