"""One run's spend, and whether it may make another request."""

from subagent_protocol.records import Usage
from subagentd.admission.budget import OverBudget
from subagentd.admission.daily_spend import DailySpend
from subagentd.admission.groups import Group
from subagentd.run.state import RunState

ASSUMED = (
    "The cost of {model} is an estimate: its price is not known, so a high rate counts towards "
    "the caps. `subagent models` shows the rate, and `cost` in models.json sets the real one."
)


class Meter:
    def __init__(self, state: RunState, daily: DailySpend, above: "Meter | Group | None") -> None:
        """`above` is its parent's meter, or its group. What it spends counts there too."""
        self._state = state
        self._daily = daily
        self._above = above
        self._group: str | None = above._group if isinstance(above, Meter) else state.record.group

    def add(self, usage: Usage) -> None:
        record = self._state.record
        if usage.estimated and not record.runner:
            self._state.note(ASSUMED.format(model=record.model))
        self._state.add_usage(usage)
        self._daily.add(record, self._group, usage)
        self.charge(usage)

    def check(self) -> None:
        if cause := self.reached():
            raise OverBudget(cause)
        if cap := self._daily.reached():
            raise OverBudget(f"The daemon reached its {cap}. Raise it, or resume tomorrow.")

    def charge(self, usage: Usage) -> None:
        self._state.charge(usage)
        if self._above:
            self._above.charge(usage)

    def reached(self) -> str | None:
        """Why no further request may be made, if that is so."""
        state = self._state
        if cap := state.progress.spent.reached(state.spec.caps):
            return f"Agent {state.record.id} reached its {cap}. A resume starts a new count."
        return self._above.reached() if self._above else None
