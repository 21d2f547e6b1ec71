"""A workflow as its file defines it. Each run stores a copy."""

from typing import Any

from msgspec import field

from subagent_protocol.wire import Wire
from subagent_protocol.workflows import WorkflowLimits


class Step(Wire, kw_only=True):
    name: str
    params: dict[str, Any]
    """Those of `agents.spawn`, with placeholders not yet filled in."""
    after: list[str] = []
    each: str | None = None
    base_from: str | None = None
    project_check: bool = False
    lines: dict[str, int] = {}
    """By field. That of the step itself is under the empty name."""

    @property
    def needs(self) -> list[str]:
        return [*dict.fromkeys(filter(None, (*self.after, self.each, self.base_from)))]

    def line_of(self, *fields: str) -> int | None:
        return next((self.lines[name] for name in (*fields, "") if name in self.lines), None)


class Workflow(Wire, kw_only=True):
    name: str
    description: str = ""
    inputs: dict[str, str | None] = {}
    limits: WorkflowLimits = field(default_factory=WorkflowLimits)
    steps: list[Step] = []
    lines: dict[str, int] = {}
