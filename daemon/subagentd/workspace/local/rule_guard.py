"""Refusing a file tool's call that a Read or Edit rule denies, and asking where one asks."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeVar

from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Approver, Denied
from subagentd.policy.call_rules import named, note_refusal
from subagentd.policy.path_patterns import PathPatterns
from subagentd.policy.path_rules import PathRules
from subagentd.util.unicode import valid_text

T = TypeVar("T")

# Calls run side by side, and an approval is for one of them.
_APPROVED: ContextVar[frozenset[Rule]] = ContextVar("approved_rules", default=frozenset())


class RuleDenies(Denied):
    def __init__(self, rule: Rule, path: str) -> None:
        what = "read or changed" if rule.tool == "Read" else "changed"
        super().__init__(
            f"{path} may not be {what}: the {named(rule)} denies that. Do not look "
            "for another way. Go on without it, or say what you need."
        )
        self.rule = rule
        self.path = path


class RuleAsks(Denied):
    def __init__(self, rule: Rule, path: str) -> None:
        super().__init__(f"The {named(rule)} asks before {path} is used.")
        self.rule = rule
        self.path = path


def check(matching: list[Rule], path: str) -> None:
    """Raises RuleDenies, or RuleAsks unless the present call has been approved for each tool."""
    approved = {rule.tool for rule in _APPROVED.get().intersection(matching)}
    for rule in matching:
        if rule.effect == "deny":
            raise RuleDenies(rule, path)
        if rule.tool not in approved:
            raise RuleAsks(rule, path)


def left_out_of_searches(rules: PathRules, top: str) -> PathPatterns:
    """Blocks. Those that ask are among them, unless the search had to be approved for them."""
    passed = set(rules.for_tool("ask", "Read", [top]))
    return rules.patterns({each.rule for each in rules.globs if each.rule.tool == "Read"} - passed)


class RuleGuard:
    def __init__(self, approver: Approver) -> None:
        self._approver = approver

    async def around(self, call: Callable[[str], str], attempt: Callable[[], Awaitable[T]]) -> T:
        """`call` describes it for a path. An attempt that a rule stops must have done nothing."""
        try:
            return await attempt()
        except RuleDenies as denial:
            note_refusal(denial.rule, valid_text(call(denial.path)), self._approver)
            denial.is_noted = True
            raise
        except RuleAsks as question:
            await self._approver.approve_rule(
                *map(valid_text, (str(question), call(question.path)))
            )
            token = _APPROVED.set(_APPROVED.get() | {question.rule})
        try:
            return await self.around(call, attempt)
        finally:
            _APPROVED.reset(token)
