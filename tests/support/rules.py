"""Rules from their written form."""

from subagentd.config.rules.rule_set import RuleSet


def rules(**lists):
    found = RuleSet({"permissions": lists}, "settings.json", "/")
    assert not found.problems
    return tuple(found.rules)
