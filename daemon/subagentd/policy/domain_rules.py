"""The WebFetch rules that concern a host. Pure."""

import contextlib
from collections.abc import Iterable

from subagentd.config.rules.definitions import Rule
from subagentd.policy.hosts import canonical
from subagentd.policy.wildcards import fits


def rules_for_host(rules: Iterable[Rule], host: str) -> list[Rule]:
    return [
        rule
        for rule in rules
        if rule.tool == "WebFetch" and (not rule.specifier or _matches(rule.specifier, host))
    ]


def denial_of_domain(rules: Iterable[Rule], host: str) -> Rule | None:
    """For the shell. A rule without a domain is about the tool web_fetch alone."""
    denials = (rule for rule in rules if rule.effect == "deny" and rule.specifier)
    return next(iter(rules_for_host(denials, host)), None)


def _matches(specifier: str, host: str) -> bool:
    """A leading `*.` stands for one label or more, and any other `*` stays within its label."""
    pattern = specifier.removeprefix("domain:")
    with contextlib.suppress(UnicodeError):
        pattern = pattern.encode("idna").decode()
    wanted, labels = canonical(pattern).split("."), canonical(host).split(".")
    if wanted[0] == "*":
        labels = labels[-len(wanted) :]
    return len(wanted) == len(labels) and all(
        fits(each.split("*"), label) for each, label in zip(wanted, labels, strict=True)
    )
