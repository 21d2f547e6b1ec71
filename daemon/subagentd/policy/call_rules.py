"""Deny and ask rules for calls: which one counts, and carrying it out."""

from collections.abc import Iterable

from subagent_protocol.notes import DENIED
from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Approver, Denied


def restrictions(rules: Iterable[Rule]) -> list[Rule]:
    """Those that deny, and then those that ask. No allow rule makes an exception to either."""
    limits = [rule for rule in rules if rule.effect != "allow"]
    return sorted(limits, key=lambda rule: rule.effect != "deny")


def named(rule: Rule) -> str:
    return f"rule {rule} in {rule.source}"


def note_refusal(rule: Rule, call: str, approver: Approver) -> None:
    approver.note(f"{DENIED}The {named(rule)} refused a call: {call}", "")


async def enforce(rule: Rule, call: str, approver: Approver, doubt: str = "") -> None:
    """Raises Denied, unless the rule asks and a person agrees."""
    if rule.effect == "ask":
        maybe = " It cannot be told whether this call matches it." if doubt else ""
        await approver.approve_rule(f"The {named(rule)} asks first.{maybe}", call)
        return
    note_refusal(rule, call, approver)
    if doubt:
        raise Denied(f"Not run. The {named(rule)} forbids a command. {doubt}", is_noted=True)
    raise Denied(
        f"Not run. The {named(rule)} forbids this. Do not look for another way to do the same: "
        "do without it, or say what you need.",
        is_noted=True,
    )


async def enforce_first(matching: Iterable[Rule], call: str, approver: Approver) -> None:
    for rule in restrictions(matching)[:1]:
        await enforce(rule, call, approver)
