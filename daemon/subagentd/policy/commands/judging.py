"""Holds an agent's shell command to its Bash rules."""

from collections.abc import Sequence

import msgspec

from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Approver, Denied
from subagentd.policy.call_rules import enforce, restrictions
from subagentd.policy.commands.allowing import is_allowed
from subagentd.policy.commands.restricting import first_match
from subagentd.util.child_process import ChildFailed, ask_module

# The parser holds the GIL, and is slow on some malformed text, so a thread would not do.
# Within these limits, the open here-documents also fit in the 1 KB that its scanner has for them.
MAX_INLINE_BYTES = 900
MAX_INLINE_DOCUMENTS = 8
SECONDS = 10
_UNSURE = (
    "What this line runs cannot be told from its text, and it may be that. If it is not, write "
    "the programs and their arguments out in plain commands."
)


async def check_command(rules: Sequence[Rule], command: str, approver: Approver) -> bool:
    """Raises Denied, or asks, as the rules say. Returns whether they allow all of it."""
    if (limits := restrictions(rules)) and (found := await first_rule_met(limits, command)):
        index, is_certain = found
        await enforce(limits[index], f"bash {command}", approver, "" if is_certain else _UNSURE)
        return False
    allowed = [rule.specifier for rule in rules if rule.effect == "allow"]
    return bool(allowed) and is_allowed(allowed, command)


async def first_rule_met(rules: list[Rule], command: str) -> tuple[int, bool] | None:
    specifiers = [rule.specifier for rule in rules]
    if is_quick_to_parse(command):
        return first_match(specifiers, command)
    asked = msgspec.json.encode((specifiers, command))
    answer = await parsed_by_child(first_match.__module__, asked)
    found: tuple[int, bool] | None = msgspec.json.decode(answer, type=tuple[int, bool] | None)
    return found


def is_quick_to_parse(command: str) -> bool:
    return len(command.encode()) <= MAX_INLINE_BYTES and command.count("<<") <= MAX_INLINE_DOCUMENTS


async def parsed_by_child(module: str, asked: bytes) -> bytes:
    try:
        return await ask_module(module, given=asked, seconds=SECONDS)
    except ChildFailed as error:
        raise Denied(
            f"Not run. It must be checked against rules, and the parser {error}. "
            "Use shorter and simpler commands."
        ) from None
